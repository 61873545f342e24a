"""Each recipe against ONNX Runtime, or against the kernel in float64 at the extremes."""

import tracemalloc

import numpy as np
import pytest

import tensorbus
from tensorbus.errors import PlacementError, ShapeError
from tests.core.ops.parts.devices import Few, load, one_node
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model

pytestmark = pytest.mark.thorough

F32 = np.float32
PLAIN = "Relu Sigmoid Tanh Gelu HardSwish HardSigmoid Elu Selu Softplus Mish Softsign ThresholdedRelu Neg Abs"
ACTIVATIONS = [
    *((op, {}) for op in f"{PLAIN} Sign Reciprocal LeakyRelu".split()),
    ("Gelu", {"approximate": "tanh"}),
    ("LeakyRelu", {"alpha": -2.0}),
    ("Celu", {"alpha": 2.0}),
    ("Swish", {"alpha": 1.5, "opset": 24}),
    ("Shrink", {"bias": 0.25}),
]
OVER_AXES = [
    ("LayerNormalization", [normal(5), normal(5, seed=1)], {}),
    ("LayerNormalization", [normal(3, 5)], {"axis": 2, "epsilon": 1e-12}),
    ("RMSNormalization", [normal(5)], {}),
    ("BatchNormalization", [normal(4), normal(4, seed=1), normal(4, seed=2), normal(4) ** 2 + 4], {}),
    ("InstanceNormalization", [normal(4), normal(4, seed=1)], {}),
    ("GroupNormalization", [normal(4), normal(4, seed=1)], {"num_groups": 2}),
    ("LpNormalization", [], {"axis": 1}),
    ("LpNormalization", [], {"p": 1}),
    ("MeanVarianceNormalization", [], {}),
    ("LRN", [], {"size": 3}),
    ("PRelu", [normal(4, 1, 1)], {}),
    ("Softmax", [], {"axis": 1}),
    ("LogSoftmax", [], {}),
    ("GlobalAveragePool", [], {}),
    ("GlobalMaxPool", [], {}),
    ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    *((f"Reduce{op}", [np.array([0, -1])], {"keepdims": 0}) for op in ("Mean", "Min", "L2", "LogSumExp")),
]


def run(model, x, device=None):
    with load(model, device or Few()) as loaded:
        assert all(record.part_of for record in loaded.placement)
        return loaded.run({"x": x})["y"]


def exact(op, x, constants=(), **attributes):
    wide = [each.astype(np.float64) if each.dtype.kind == "f" else each for each in (x, *constants)]
    with load(one_node(op, *wide, **attributes), "cpu", options={"cpu": {"jit": False}}) as loaded:
        return loaded.run({"x": wide[0]})["y"]


def extremes(dtype):
    sizes = [0, np.finfo(dtype).smallest_normal, 1e-4, 0.03, 0.5, 1, 3, 12, 90, 6e4, np.finfo(dtype).max / 2]
    return np.array([*sizes, np.inf, *(-size for size in sizes), -np.inf], dtype)


@pytest.mark.parametrize(("op", "attributes"), ACTIVATIONS)
def test_an_activation_holds_from_tiny_values_to_infinity(op, attributes):
    for dtype, rtol, atol in ((F32, 1e-5, 1e-37), (np.float16, 1e-2, 1e-4), (np.float64, 1e-10, 1e-300)):
        x = extremes(dtype)
        # Without float32 to compute in, float16 meets the recipes themselves.
        got = run(one_node(op, x, **attributes), x, Few(dtypes=[np.dtype(dtype).name]))
        with np.errstate(over="ignore"):
            wanted = exact(op, x, **attributes).astype(dtype)
        defined = ~np.isnan(wanted)
        cancels = op in ("Gelu", "HardSwish", "HardSigmoid")  # as their formulas do
        atol = 4 * np.finfo(dtype).eps if cancels else atol
        np.testing.assert_allclose(got[defined], wanted[defined], rtol=rtol, atol=atol)


@pytest.mark.parametrize(
    ("op", "ops"),
    [
        ("Relu", "Clip"),
        ("Gelu", "Tanh Mul Add Clip"),
        ("Gelu", "Exp Mul Add Div Max"),
        ("Sigmoid", "Tanh Mul Add"),
        ("Tanh", "Sigmoid Mul Add"),
        ("Elu", "Relu Exp Mul Add"),
        ("Softplus", "Relu Exp Log Neg Add"),
        ("Mish", "Softplus Tanh Mul"),
        ("HardSwish", "Relu Min Mul Add"),
        ("LogSoftmax", "ReduceMax Sub Exp ReduceSum Log"),
        ("ThresholdedRelu", "Greater Where"),
    ],
)
def test_a_device_gets_the_recipe_that_it_has_the_operators_for(op, ops):
    x = np.linspace(-12, 12, 997, dtype=F32)
    model = one_node(op, x, opset=21)
    np.testing.assert_allclose(run(model, x, Few(ops)), onnxruntime_outputs(model, {"x": x})["y"], 1e-5, 2e-6)


@pytest.mark.parametrize("exponent", [1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, 0.75])
def test_small_constant_powers(exponent):
    x = np.abs(normal(50)) if exponent % 1 else normal(50)
    np.testing.assert_allclose(run(one_node("Pow", x, F32(exponent)), x), x**exponent, 2e-6)


@pytest.mark.parametrize(("op", "constants", "attributes"), OVER_AXES)
def test_one_loaded_model_serves_every_shape(op, constants, attributes):
    model = one_node(op, normal(2, 4, 3, 5), *constants, dynamic=range(4), **attributes)
    with load(model, Few()) as loaded:
        for x in (normal(2, 4, 3, 5), normal(7, 4, 3, 5) * 30 + 5):
            wanted = onnxruntime_outputs(model, {"x": x})["y"]
            assert relative_error(loaded.run({"x": x})["y"], wanted) < 1e-5
        empty = normal(0, 4, 3, 5)
        np.testing.assert_array_equal(
            loaded.run({"x": empty})["y"], exact(op, empty, constants, **attributes)
        )


@pytest.mark.parametrize("dtypes", [None, ["float16"]])
@pytest.mark.parametrize(("op", "constants", "attributes"), OVER_AXES)
def test_float16_overflows_only_where_the_result_does(op, constants, attributes, dtypes):
    constants = [each.astype(np.float16) if each.dtype == F32 else each for each in constants]
    with load(
        one_node(op, np.float16(normal(2, 4, 3, 5)), *constants, **attributes), Few(dtypes=dtypes)
    ) as loaded:
        for scale in (0, 0.01, 1, 4000):
            x = np.float16((normal(2, 4, 3, 5) + 2) * scale)
            assert relative_error(loaded.run({"x": x})["y"], exact(op, x, constants, **attributes)) < 4e-3


def test_a_float16_mean_counts_beyond_the_largest_float16():
    x = np.full((1, 1, 300, 300), 900, np.float16)
    for dynamic in ((), (2, 3)):
        got = run(one_node("GlobalAveragePool", x, dynamic=dynamic), x, Few(dtypes=["float16"]))
        np.testing.assert_allclose(got, [[[[900]]]], 2e-3)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "ReduceLogSumExp"])
def test_masked_scores_and_long_rows(op):
    x = np.zeros((3, 50_000), F32)
    x[1], x[1, :2], x[2] = -np.inf, 3e38, normal(50_000) * 20
    constants = [np.array([1])] * op.startswith("Reduce")
    np.testing.assert_allclose(run(one_node(op, x, *constants), x), exact(op, x, constants), 2e-5, 1e-6)


def random_window(rng, rank):
    kernel = rng.integers(1, 5, rank).tolist()
    given = {"kernel_shape": kernel, "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.3:
        given["strides"] = list(map(min, given["strides"], kernel))
        return given | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    pads = [int(rng.integers(size)) for size in kernel * 2]
    return given | {"pads": pads, "dilations": rng.integers(1, 3, rank).tolist()}


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_windows_with_fixed_and_varying_sizes(op):
    rng = np.random.default_rng(0)
    for trial in range(24):
        rank = trial % 3 + 1
        given, constants = random_window(rng, rank), []
        if op.startswith("Conv"):
            group = given["group"] = int(rng.choice([1, 2, 4]))
            filters = int(rng.choice([4, 8]))
            sides = (filters, 4 // group) if op == "Conv" else (4, filters // group)
            constants = [normal(*sides, *given["kernel_shape"]), normal(filters)][: 1 + trial % 2]
        elif "pads" in given:
            given["ceil_mode"] = int(rng.integers(2))
        if op == "AveragePool":
            given["count_include_pad"] = int(rng.integers(2))
        inputs = [normal(batch, 4, *rng.integers(7, 11, rank)) - 1 for batch in (2, 1)]
        dynamic = [(), (0,), range(rank + 2), (2,)][trial % 4]
        model = one_node(op, inputs[0], *constants, dynamic=dynamic, opset=21, **given)
        with load(model, Few()) as loaded:
            for x in inputs[: 1 + (trial % 4 == 2)]:
                wanted = onnxruntime_outputs(model, {"x": x})["y"]
                np.testing.assert_allclose(loaded.run({"x": x})["y"], wanted, 1e-4, 1e-4, err_msg=str(given))
            if 0 in dynamic:
                assert loaded.run({"x": x[:0]})["y"].shape == (0, *wanted.shape[1:])


class Matrices(Few):
    def supports(self, node, session):
        if node.op_type == "MatMul" and tensorbus.plugin.constant(node.inputs[1]) is None:
            return "needs constant weights on the right"
        return super().supports(node, session)


@pytest.mark.parametrize(("group", "device"), [(1, Matrices), (4, lambda: Few("Mul Add Slice Pad"))])
def test_convolution_without_a_general_product(group, device):
    x = normal(2, 4, 9, 8)
    model = one_node("Conv", x, normal(4, 4 // group, 3, 3), normal(4), group=group, pads=[1] * 4, opset=21)
    assert relative_error(run(model, x, device()), onnxruntime_outputs(model, {"x": x})["y"]) < 1e-6


def test_an_image_smaller_than_the_kernel_is_an_error_as_before():
    loaded = load(one_node("Conv", normal(1, 1, 9), normal(1, 1, 5), dynamic=[2]), Few())
    with pytest.raises(ShapeError, match="a window of 5 is larger"):
        loaded.run({"x": normal(1, 1, 3)})


def test_a_large_kernel_is_not_unfolded_at_once():
    x = normal(1, 8, 64, 64)
    model = one_node("Conv", x, normal(8, 1, 13, 13), group=8, pads=[6] * 4, opset=21)
    with load(model, Few()) as loaded:
        tracemalloc.start()
        got = loaded.run({"x": x})["y"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert relative_error(got, onnxruntime_outputs(model, {"x": x})["y"]) < 1e-6
    assert peak < 40 * x.nbytes  # of 169


NORM = "m = ReduceMean(x, last) c = Sub(x, m) s = Pow(c, two) v = ReduceMean(s, last) e = Add(v, tiny)"
RMS = "s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, tiny)"
GELU = "o = Add(t, one) p = Mul(x, o) y = Mul(p, half)"


@pytest.mark.parametrize("dtype", [F32, np.float16])
@pytest.mark.parametrize(
    "body",
    [
        f"{NORM} r = Sqrt(e) y = Div(c, r)",
        f"{NORM} r = Pow(e, half) y = Div(c, r)",
        f"{NORM} r = Pow(e, minus_half) y = Mul(c, r)",
        f"{RMS} r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i)",
        f"d = Div(x, root) t = Erf(d) {GELU}",
        f"c = Pow(x, three) k = Mul(c, cubic) a = Add(x, k) d = Mul(a, scale) t = Tanh(d) {GELU}",
        "s = Sigmoid(x) y = Mul(x, s)",
        "s = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, s)",
        "a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)",
        "a = Add(x, three) r = Relu(a) c = Min(r, six) p = Mul(x, c) y = Div(p, six)",
    ],
)
def test_a_device_with_the_operators_of_the_file_runs_what_was_fused(body, dtype):
    numbers = {"zero": 0, "one": 1, "two": 2, "three": 3, "six": 6, "half": 0.5, "minus_half": -0.5}
    numbers |= {"tiny": 1e-3, "root": 2**0.5, "cubic": 0.044715, "scale": (2 / np.pi) ** 0.5}
    kind, x = "float" if dtype is F32 else "float16", normal(3, 8).astype(dtype)
    constants = {name: dtype(number) for name, number in numbers.items()}
    model = text_model(f"g ({kind}[n, 8] x) => ({kind}[n, 8] y) {{ {body} }}", last=[-1], **constants)
    ops = " ".join(node.op_type for node in model.graph.node)

    with pytest.raises(PlacementError):
        load(model, Few(ops), parts=False)
    error = relative_error(run(model, x, Few(ops)), onnxruntime_outputs(model, {"x": x}, optimise=False)["y"])
    assert error < 4 * np.finfo(dtype).eps


def test_moves_fall_back_to_reshape_and_slice():
    model = text_model(
        """g (float[n, 6] x) => (float[n, 4] y) {
            a, b = Split<axis = 1>(x, sizes)
            u = Unsqueeze(a, one)
            s = Shape<end = 1>(x)
            shape = Concat<axis = 0>(s, rest)
            e = Expand(u, shape)
            f = Flatten(e)
            y = Add(f, b)
        }""",
        sizes=[2, 4],
        one=[1],
        rest=[2, 1],
    )
    x = normal(3, 6)
    got = load(model, Few("Reshape Slice Pad Mul Add")).run({"x": x})["y"]
    np.testing.assert_array_equal(got, np.tile(x[:, :2], 2) + x[:, 2:])
