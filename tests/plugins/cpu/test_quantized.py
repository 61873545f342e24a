"""Integer kernels, bit for bit against `onnx.reference`. ONNX Runtime's own saturate on some processors."""

import dataclasses

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import tensorbus
from tensorbus.plugin import NumpyDevice
from tensorbus_cpu._jit import library, plan, target
from tensorbus_cpu._jit.kernels import integer_gemm
from tensorbus_cpu._jit.kernels.integer_gemm import ByteGemm, ShortGemm, SignedByteGemm
from tensorbus_cpu._jit.llvm import F32, I32, Type
from tensorbus_cpu._jit.weights import Weights
from tests.helpers import normal
from tests.plugins.cpu.graphs import graph
from tests.plugins.cpu.test_kernels import check as check_with_onnx_runtime

u8, i8, f4 = np.uint8, np.int8, np.float32


def integers(dtype, *shape, most=None):
    """Any values of the type, or any up to a size."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if most is None else (-most, most)
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def xs(dtype, *shapes):
    return [{"x": integers(dtype, *shape)} for shape in shapes]


def scales(count, exponent):
    """Powers of two, with which floats are exact too."""
    return (2.0 ** (exponent - np.arange(count) % 3)).astype(f4)


def _products(name, most):
    """Small weights suit the kernel on bytes, and the others need that on int16, or VNNI."""

    def w(*shape):
        return integers(i8, *shape, most=most)

    qlinear = {"s": 2.0**-4, "ws": scales(9, -5), "wz": np.zeros(9, i8), "t": 0.5}
    graphs = {
        "matmul": graph(
            "y = MatMulInteger(x, w, z)",
            *xs(u8, (2, 13, 37), (1, 1, 37), (2, 0, 37), (1, 160, 37)),
            types={"y": "i4"}, w=w(37, 45), z=u8(131),
        ),
        "deep signed matmul": graph(
            "y = MatMulInteger(x, w)", *xs(i8, (7, 3200)), types={"y": "i4"}, w=w(3200, 20)
        ),
        "greatest sums": graph(
            "y = MatMulInteger(x, w)", {"x": np.full((3, 64), 255, u8)},
            types={"y": "i4"}, w=np.tile(np.array([-most, most], i8), (64, 1)),
        ),
        "dynamic": graph(
            """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) r = Cast<to = 1>(p)
            t = Mul(s, ws) y = Mul(r, t)""",
            {"x": (2, 5, 24)}, {"x": (1, 33, 24)}, w=w(24, 19), ws=scales(19, -3),
        ),
        "qlinear matmul": graph(
            "y = QLinearMatMul(x, s, z, w, ws, wz, t, z)",
            *xs(i8, (5, 30), (14, 30)), types={"y": i8}, w=w(30, 9), z=i8(-3), **qlinear,
        ),
        "conv with a zero point at each run": graph(
            "y = ConvInteger<pads = [1, 2, 0, 1], strides = [2, 1]>(x, w, z)",
            *({"x": integers(u8, n, 3, h, 9), "z": u8(z)} for n, h, z in [(2, 8, 7), (1, 3, 255)]),
            types={"y": "i4"}, w=w(21, 3, 3, 3),
        ),
        "conv on planes": graph(
            "y = ConvInteger<pads = [3, 1, 2, 0]>(x, w, z) y2 = ConvInteger(x, w)",
            *xs(i8, (2, 3, 5, 37), (1, 3, 2, 1)), types={"y": "i4", "y2": "i4"}, w=w(21, 3, 2, 1), z=i8(-7),
        ),
        "grouped conv": graph(
            "y = ConvInteger<group = 2, dilations = [2], pads = [2, 2]>(x, w, z)",
            *xs(i8, (2, 16, 11), (1, 16, 1)), types={"y": "i4"}, w=w(10, 8, 3), z=i8(-100),
        ),
        "qlinear conv": graph(
            "y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, ws, wz, t, z, b)",
            *xs(u8, (1, 8, 6, 7), (2, 8, 1, 2)),
            types={"y": u8}, w=w(9, 8, 3, 3), z=u8(120), b=integers("i4", 9, most=9000), **qlinear,
        ),
        "depthwise qlinear conv": graph(
            "y = QLinearConv<group = 9, pads = [1, 1, 1, 1]>(x, s, z, w, ws, wz, t, z, b)",
            *xs(u8, (1, 9, 6, 7), (2, 9, 1, 2)),
            types={"y": u8}, w=w(9, 1, 3, 3), z=u8(120), b=integers("i4", 9, most=9000), **qlinear,
        ),
        "qdq residual block": graph(
            """a = DequantizeLinear(x, s, z) v = DequantizeLinear<axis = 0>(w, ws, wz)
            c = DequantizeLinear<axis = 0>(b, ws) p = Conv<pads = [1, 1, 1, 1]>(a, v, c)
            q = QuantizeLinear(p, t, z) d = DequantizeLinear(q, t, z) e = Add(d, a)
            y = QuantizeLinear(e, t, z) y_pooled = MaxPool<kernel_shape = [2, 2]>(a)""",
            *xs(i8, (1, 9, 6, 7), (2, 9, 2, 3)),
            types={"y": i8}, w=w(9, 9, 3, 3), z=i8(-20), b=integers("i4", 9, most=900), **qlinear,
        ),
        "qdq gemm": graph(
            """a = DequantizeLinear(x, s, z) v = DequantizeLinear<axis = 0>(w, ws, wz)
            y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(a, v, ws)""",
            *xs(u8, (20, 3), (20, 11)), w=w(9, 20), z=u8(9), **qlinear,
        ),
    }  # fmt: skip
    return {f"{kind}, {name}": each for kind, each in graphs.items()}


_EDGES = np.array([0.25, 0.75, -0.25, -0.75, 63.75, 64.25, -64.25, 1e9, -1e9, 2e6, 3.0], f4) * np.ones(
    (2, 1), f4
)

GRAPHS = {
    **_products("small weights", 64),
    **_products("full weights", 127),
    "just past the byte kernel's limit": _products("", 65)["greatest sums, "],
    **{
        f"neighbours that add up to {127 + other}": graph(
            "y = MatMulInteger(x, w)", {"x": np.full((3, 7), 255, u8)},
            types={"y": "i4"}, w=np.outer([127, other, -127, 127, other, 127, 127], [1, -1]).astype(i8),
        )
        for other in (1, 2)
    },
    "weights with zero points": graph(
        "y = MatMulInteger(x, w, z, wz)", *xs(u8, (5, 70)),
        types={"y": "i4"}, w=integers(u8, 70, 11), z=u8(255), wz=integers(u8, 11),
    ),
    "winograd": graph(
        "y = ConvInteger<pads = [1, 2, 0, 1]>(x, w, z, wz)",
        *xs(u8, (2, 18, 7, 9), (1, 18, 2, 1)),
        types={"y": "i4"}, w=integers(u8, 21, 18, 3, 3), z=u8(200), wz=u8(3),
    ),
    "winograd's greatest sums": graph(
        "y = ConvInteger(x, w, z, wz) y_beyond = ConvInteger(x, v, z, wz)",
        {"x": np.full((1, 920, 10, 10), 255, u8)}, types={"y": "i4", "y_beyond": "i4"},
        w=np.full((16, 920, 3, 3), 254, u8), v=np.full((16, 920, 3, 3), 255, u8), z=u8(0), wz=u8(0),
    ),
    "ties and saturation": graph(
        "y = QuantizeLinear(x, s, z) y_plain = QuantizeLinear(x, s) y_wide = QuantizeLinear(x, s, wide)",
        {"x": _EDGES}, types={"y": i8, "y_plain": u8, "y_wide": "u2"}, s=0.5, z=i8(-1), wide=np.uint16(301),
    ),
    "a scale for each slice": graph(
        "y = QuantizeLinear<axis = -2>(x, s, z) y_back = DequantizeLinear(y, s, z)",
        {"x": (2, 5, 19), "s": np.abs(normal(5)) / 50, "z": integers(u8, 5)}, types={"y": u8},
    ),
    "dynamic range": graph(
        "y, y_scale, y_zero = DynamicQuantizeLinear(x)",
        {"x": (3, 7)}, {"x": (9, 5001)}, {"x": np.abs(normal(2, 9)) + 1}, {"x": -np.abs(normal(2, 9))},
        types={"y": u8, "y_zero": u8},
    ),
    "weights that the graph quantises": graph(
        """a = DequantizeLinear(x, s) q = QuantizeLinear(w, ws, wz) v = DequantizeLinear(q, ws, wz)
        y = MatMul(a, v) y_weights = Neg(v) y_steps = Identity(q)""",
        *xs(u8, (4, 6)), types={"y_steps": i8},
        s=0.25, w=(6, 5), ws=scales(5, -4), wz=integers(i8, 5, most=9),
    ),
    "scales along the depth": graph(
        "a = DequantizeLinear(x, s) v = DequantizeLinear<axis = 0>(w, ws) y = MatMul(a, v)",
        *xs(u8, (4, 6)), s=0.25, w=integers(i8, 6, 6), ws=scales(6, -2),
    ),
}  # fmt: skip


def check(each, **options):
    proto = each.model()
    oracle = ReferenceEvaluator(proto)
    with tensorbus.load(proto, options={"cpu": options}) as model:
        for feed in each.feeds:
            for (name, actual), expected in zip(model.run(feed).items(), oracle.run(None, feed), strict=True):
                np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)
        assert [record.op for record in model.placement if record.kernel != "jit"] == []


@pytest.mark.parametrize("name", GRAPHS)
def test_exact_between_guard_pages(name, guarded):
    check(GRAPHS[name], threads=1)


@pytest.mark.parametrize(
    "name", ["dynamic, small weights", "qlinear conv, full weights", "ties and saturation"]
)
def test_exact_on_every_isa(name, isa, guarded):
    check(GRAPHS[name], isa=isa, threads=1)


@pytest.mark.parametrize("name", GRAPHS)
def test_exact_on_two_threads(name, monkeypatch):
    monkeypatch.setattr(plan, "_CYCLES_PER_CHUNK", 1)
    monkeypatch.setattr(plan, "_CYCLES_TO_WAKE", 0)
    check(GRAPHS[name], threads=2)


def test_winograd_takes_integers_unless_its_sums_could_overflow():
    case = GRAPHS["winograd's greatest sums"]
    with tensorbus.load(case.model()) as model:
        model.run(case.feeds[0])
        labels = [step.label for step in model.steps if "Conv" in step.label]
    assert labels == ["WinogradConvInteger(int8)", "ConvInteger(int8)"]


class EmulatedVnni(ByteGemm):
    def multiply_add(self, left, right, total):
        products = left.view(Type.of(self.left)).to(I32) * right.view(Type.of(self.right)).to(I32)
        parts = (products.shuffle(range(byte, products.type.lanes, 4)) for byte in range(4))
        return sum(parts, total.view(I32)).view(F32)


class EmulatedSdot(EmulatedVnni):
    left = SignedByteGemm.left


@pytest.mark.parametrize("name", [name for name in GRAPHS if name.endswith("full weights")])
@pytest.mark.parametrize("kind", [EmulatedVnni, EmulatedSdot])
@pytest.mark.thorough
def test_bytes_are_exact_on_full_weights_where_sums_do_not_saturate(name, kind, monkeypatch):
    monkeypatch.setattr(integer_gemm.IntegerGemm, "for_weights", lambda *_: kind)
    check(GRAPHS[name])


@pytest.mark.parametrize(
    ("level", "extra", "weights", "kind", "instruction"),
    [
        ("arm", {"dotprod"}, "full", SignedByteGemm, "sdot"),
        ("avx512", {"avx512vnni"}, "full", ByteGemm, "vpdpbusd\t%zmm"),
        ("avx2", {"avxvnni"}, "full", ByteGemm, "vpdpbusd\t%ymm"),
        ("avx512", set(), "small", ByteGemm, "vpmaddubsw\t%zmm"),
        ("avx512", set(), "full", ShortGemm, "vpmaddwd\t%zmm"),
        ("avx2", set(), "full", ShortGemm, "vpmaddwd\t%ymm"),
    ],
)
def test_each_processor_gets_its_instruction(level, extra, weights, kind, instruction, monkeypatch):
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    arm = target.Target("portable", "aarch64-unknown-linux-gnu", "generic", frozenset(), 4, 32)
    plain = arm if level == "arm" else target.x86_target(level, "x86_64-unknown-linux-gnu")
    foreign, routines = dataclasses.replace(plain, features=plain.features | extra), []
    monkeypatch.setattr(target, "host_targets", lambda: {"auto": foreign})
    monkeypatch.setattr(library.Library, "address", lambda self, routine: routines.append(routine) or 0)
    tensorbus.load(GRAPHS[f"matmul, {weights} weights"].model(), options={"cpu": {"threads": 1}}).close()
    (kernel,) = (routine for routine in routines if type(routine) is kind)
    module = binding.parse_assembly(kernel.generate(foreign).module("product"))
    module.verify()
    assert instruction in library._machine(foreign).emit_assembly(module)


def test_a_constant_tensor_and_an_empty_one_get_a_scale_of_one():
    each = graph(
        "y, y_scale, y_zero = DynamicQuantizeLinear(x)",
        {"x": (3,)},
        {"x": (0,)},
        types={"y": u8, "y_zero": u8},
    )
    with tensorbus.load(each.model()) as model:
        for size in (3, 0):
            outputs = model.run({"x": np.zeros(size, f4)})
            assert [array.tolist() for array in outputs.values()] == [[0] * size, 1, 0]


def test_infinities_saturate_and_nan_becomes_the_lowest_value():
    each = graph("y = QuantizeLinear(x, s, z)", {"x": (3,)}, types={"y": i8}, s=0.5, z=i8(5))
    with tensorbus.load(each.model()) as model:
        assert model.run({"x": np.array([np.inf, -np.inf, np.nan], f4)})["y"].tolist() == [127, -128, -128]


def test_activations_that_another_device_dequantised():
    class Dequantizer(NumpyDevice):
        name = "dequantizer"

        def claim(self, offer):
            for node in offer.nodes:
                if node.op_type == "DequantizeLinear" and node.inputs[0].name == "x":
                    offer.take(node)

    each = GRAPHS["qdq residual block, full weights"]
    proto, feed = each.model(), each.feeds[0]
    with tensorbus.Runtime() as runtime:
        runtime.register(Dequantizer())
        model = runtime.compile(proto, ["dequantizer", "cpu"])
        assert [stage.device for stage in model.stages] == ["dequantizer", "cpu"]
        np.testing.assert_array_equal(model.run(feed)["y"], ReferenceEvaluator(proto).run(["y"], feed)[0])


def test_weights_in_blocks_of_four_bits_are_dequantised_once(monkeypatch):
    steps, scale = integers(i8, 16, 5, most=7), scales(10, -1).reshape(2, 5)
    feed = {"x": integers(i8, 3, 16).astype(f4), "u": np.zeros((16, 5), f4)}
    proto = graph(
        "v = DequantizeLinear<axis = 0, block_size = 8>(w, s) y = MatMul(x, v) y_sum = Add(u, v)",
        feed,
        s=scale,
    ).model()
    proto.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, steps.shape, steps.ravel()))
    weights = steps * scale.repeat(8, 0)
    with tensorbus.load(proto) as model:
        monkeypatch.delattr(Weights, "contents")
        outputs = model.run(feed)
        assert {record.kernel for record in model.placement} == {"jit"}
    np.testing.assert_array_equal(outputs["y"], feed["x"] @ weights)
    np.testing.assert_array_equal(outputs["y_sum"], weights)


@pytest.mark.parametrize("dtype", [i8, u8])
def test_max_pooling_of_bytes(dtype):
    """`onnx.reference` cannot pad integers."""
    body = "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)"
    pool = graph(body, *xs(dtype, (2, 11, 7, 9), (1, 11, 1, 2)), types={"y": dtype}, tolerance=0)
    check_with_onnx_runtime(pool)
