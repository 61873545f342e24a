"""The option `precision: bfloat16`."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import tensorbus
from tensorbus.errors import TensorbusWarning
from tensorbus_cpu._jit import library, precision, target
from tensorbus_cpu._jit.kernels.gemm import BFloat16Gemm
from tensorbus_cpu._jit.llvm import U32, bfloat16
from tests.helpers import normal, onnxruntime_outputs, relative_error
from tests.plugins.cpu.bfloat16 import spell_out_where_missing, spelled_out
from tests.plugins.cpu.graphs import graph, x

GRAPHS = {
    "products": graph(
        """p = MatMul(x, w) y = Add(p, b) y2 = MatMul(x, v)
        t = Transpose(x) y3 = Gemm<transA=1, transB=1>(t, u)""",
        *x((13, 790), (1, 790), (0, 790)),
        w=(790, 45), b=(45,), v=(2, 790, 3), u=(17, 790),
    ),
    "convolutions": graph(
        """y = Conv<pads=[1,0,2,1], strides=[2,1]>(x, w) y2 = Conv<group=2, dilations=[1,2]>(x, v)
        y3 = ConvTranspose<strides=[2,2], pads=[1,0,0,1]>(x, u)""",
        *x((2, 12, 9, 14), (1, 12, 3, 5)),
        w=(19, 12, 3, 3), v=(18, 6, 2, 3), u=(12, 9, 3, 2),
    ),
}  # fmt: skip
LINEAR = graph("y = MatMul(x, w)", *x((5, 64)), w=(64, 40))


@pytest.fixture
def instruction(monkeypatch):
    spell_out_where_missing(monkeypatch)


def load(case, **options):
    return tensorbus.load(case.model(), options={"cpu": {"precision": "bfloat16", "threads": 1} | options})


def rounded(arrays):
    return {name: array.astype(ml_dtypes.bfloat16).astype(np.float32) for name, array in arrays.items()}


def labels(model):
    return [step.label for step in model.steps if step.label != "reorder"]


@pytest.mark.parametrize("name", GRAPHS)
def test_factors_are_rounded_and_sums_are_not(name, isa, instruction, guarded):
    case = GRAPHS[name]
    model = load(case, isa=isa)
    twin = dataclasses.replace(case, constants=case.constants | rounded(_but_bias(case.constants)))
    for feed in case.feeds:
        actual = model.run(feed)
        for output, expected in onnxruntime_outputs(twin.model(), rounded(feed)).items():
            np.testing.assert_allclose(actual[output], expected, rtol=0, atol=2e-4, strict=True)
    assert all(label.endswith("(bfloat16)") for label in labels(model))


def _but_bias(constants):
    return {name: array for name, array in constants.items() if name != "b"}


def test_rounding_is_to_nearest_even_and_keeps_what_is_not_finite(instruction):
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0xFF800000, 0x7F800001, 0xFFFFFFFF, 0xBF80FFFF]
    column = np.array(bits, np.uint32).view(np.float32)
    feed = {"x": np.stack([column, np.zeros_like(column)], 1)}
    actual = load(graph("y = MatMul(x, w)", feed, w=np.ones((2, 1), np.float32))).run(feed)["y"]
    np.testing.assert_array_equal(
        actual[:, 0], [1, 1 + 2**-6, 1 + 2**-7, np.inf, -np.inf, np.nan, np.nan, -1 - 2**-7]
    )


def test_small_winograd_tiles_are_rounded_and_large_ones_are_not(instruction, guarded):
    body = "y = Conv<pads=[1,1,1,1]>(x, w) y2 = Conv<pads=[1,1,1,1]>(z, w)"
    case = graph(body, {"x": (1, 18, 8, 9), "z": (1, 18, 16, 17)}, w=(21, 18, 3, 3))
    model, expected = load(case), onnxruntime_outputs(case.model(), case.feeds[0])
    actual = model.run(case.feeds[0])
    assert labels(model) == ["WinogradConv(bfloat16)", "WinogradConv"]
    assert relative_error(actual["y"], expected["y"]) < 2**-7
    assert relative_error(actual["y2"], expected["y2"]) < 1e-5


@pytest.mark.parametrize(("queries", "keys"), [(19, 1), (33, 18), (70, 401), (20, 0)])
def test_attention_rounds_both_of_its_products(queries, keys, isa, instruction, guarded):
    body = """t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) a = Add(s, mask) p = Softmax(a)
    y = MatMul(p, v)"""
    mask = np.where(np.arange(keys) < keys // 2, -np.inf, 0).astype(np.float32)
    shapes = [{"q": (3, queries, 12), "k": (1, n, 12), "v": (1, n, 21)} for n in (keys, keys + 1)]
    case = graph(body, shapes[0] | {"mask": mask}, shapes[1] | {"mask": (keys + 1,)})
    model = load(case, isa=isa)
    for feed in case.feeds:
        exact = rounded(feed) | {"mask": feed["mask"]}
        powers = np.exp(exact["q"].astype(float) @ exact["k"].transpose(0, 2, 1) + exact["mask"])
        weights = powers / powers.sum(-1, keepdims=True)
        # Each weight is rounded to 8 bits.
        error = abs(model.run(feed)["y"] - weights @ exact["v"])
        assert (error <= 2**-8 * weights @ abs(exact["v"]) + 1e-5).all()
    assert labels(model) == ["Attention(bfloat16)"]


def test_an_odd_depth_stays_in_float32(instruction):
    case = graph("y = MatMul(x, w)", *x((5, 63)), w=(63, 40))
    actual = load(case).run(case.feeds[0])["y"]
    assert relative_error(actual, case.feeds[0]["x"] @ case.constants["w"]) < 1e-6


def _swapped(left, right, total):
    words = left.view(U32)
    return spelled_out(words << 16 | words >> 16, right, total)


@pytest.mark.parametrize(
    ("dot", "options", "reason"),
    [
        (None, {}, "no bfloat16 instructions"),
        (_swapped, {}, "wrong sum"),
        (None, {"jit": False}, "`jit` is off"),
    ],
)
def test_float32_is_used_and_announced(dot, options, reason, monkeypatch):
    monkeypatch.setattr(bfloat16, "instruction", lambda _: dot)
    monkeypatch.setattr(library, "_loaded", {})
    with pytest.warns(TensorbusWarning, match=f"cpu computes in float32.*{reason}"):
        model = load(LINEAR, cache=False, **options)
    feed = {"x": normal(5, 64)}
    assert relative_error(model.run(feed)["y"], feed["x"] @ LINEAR.constants["w"]) < 1e-6


_X86 = target.x86_target("avx512", "x86_64-unknown-linux-gnu")


@pytest.mark.parametrize(
    ("foreign", "mnemonic"),
    [
        (dataclasses.replace(_X86, features=_X86.features | {"avx512bf16"}), "vdpbf16ps"),
        (
            target.Target("portable", "aarch64-unknown-linux-gnu", "generic", frozenset({"bf16"}), 4, 32),
            "bfdot",
        ),
    ],
    ids=["avx512", "aarch64"],
)
def test_each_processor_gets_its_instruction(foreign, mnemonic, monkeypatch):
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    routines = [precision.TrialProduct()]
    monkeypatch.setattr(target, "host_targets", lambda: {"auto": foreign})
    monkeypatch.setattr(precision, "bfloat16_obstacle", lambda _: None)
    monkeypatch.setattr(library.Library, "address", lambda self, routine: routines.append(routine) or 0)
    load(LINEAR).close()
    for routine in (routines[0], *(each for each in routines if type(each) is BFloat16Gemm)):
        module = binding.parse_assembly(routine.generate(foreign).module("product"))
        module.verify()
        assert mnemonic in library._machine(foreign).emit_assembly(module)
    assert BFloat16Gemm in map(type, routines)
