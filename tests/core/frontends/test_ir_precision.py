"""Quantised and compressed IR."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tensorbus
from tests.core.frontends.ir_files import NUMPY_TIER, assert_agrees, ov, save_function
from tests.helpers import normal, text_model

op = ov.opset16


def specified(x, low, high, out_low, out_high, levels):
    """FakeQuantize as its specification defines it."""
    with np.errstate(all="ignore"):
        level = np.round((x - low) * (levels - 1) / (high - low))
    inside = level / (levels - 1) * (out_high - out_low) + out_low
    return np.where(
        x <= np.minimum(low, high), out_low, np.where(x > np.maximum(low, high), out_high, inside)
    )


BY_CHANNEL = np.array([[1], [0.5], [0.25]])


@pytest.mark.parametrize(
    ("limits", "levels", "linear"),
    [
        ((0, 255, 0, 255), 256, True),
        ((-64, 63.5, -128, 127), 256, True),
        ((-127, 127, -12.7, 12.7), 255, True),
        ((-3, 12, -6, 24), 16, True),
        ((-127 * BY_CHANNEL, 128 * BY_CHANNEL, 0, 51), 256, True),
        ((-1.125, 2.875, 3, 5), 17, True),
        ((4, -4, -1, 1), 9, False),
        ((0.5, 0.5, -1, 1), 2, False),
        ((-512, 512, -1, 1), 1025, True),
        ((-256, 255.9921875, -256, 255.9921875), 65536, True),
        ((0.125 - BY_CHANNEL, 0.125 + BY_CHANNEL, 0, 1), 3, False),
        ((-64, 64, -1, 3), 2**32 - 1, False),
    ],
)
def test_fake_quantize_follows_its_specification_ties_included(limits, levels, linear, tmp_path):
    x = np.tile(np.arange(-300, 300, 0.125, np.float32), (1, 3, 1))
    constants = [np.array(limit, np.float32) for limit in limits]
    path, inputs = save_function(tmp_path, lambda x: op.fake_quantize(x, *constants, levels), x)
    with tensorbus.load(path, options=NUMPY_TIER) as model:
        (result,) = model.run(inputs).values()
        assert ("QuantizeLinear" in [record.op for record in model.placement]) == linear
    np.testing.assert_allclose(result, specified(x.astype(np.float64), *limits, levels), rtol=1e-6, atol=1e-6)


def test_fake_quantize_with_computed_limits(tmp_path):
    def build(x, high):
        return op.convert(
            op.fake_quantize(x, op.negative(high), high, np.float32(0), np.float32(255), 256), "u8"
        )

    assert_agrees(*save_function(tmp_path, build, normal(4, 50), np.array(1.7, np.float32)))


@pytest.mark.parametrize(
    ("element", "low", "high"), [("u8", 0, 256), ("i8", -128, 128), ("u4", 0, 16), ("i4", -8, 8)]
)
def test_integer_weights_become_dequantize_linear(element, low, high, tmp_path):
    def integers(*shape):
        values = np.random.default_rng(0).integers(low, high, shape)
        return op.convert(
            ov.op.Constant(getattr(ov.Type, element), ov.Shape(shape), values.ravel().tolist()), "f32"
        )

    def build(x):
        weights = op.multiply(op.subtract(integers(5, 7), integers(5, 1)), normal(5, 1) / high)
        return op.matmul(x, weights, False, True)

    assert "DequantizeLinear" in assert_agrees(*save_function(tmp_path, build, normal(2, 7)))


@pytest.mark.parametrize("element", ["bf16", "f8e4m3", "f8e5m2", "f4e2m1", "nf4", "u2", "u1"])
def test_narrow_constants(element, tmp_path):
    values = np.arange(33) * 7 // 3 % 2 ** int(element[1]) if element[0] == "u" else np.linspace(-1, 1, 33)
    weights = ov.op.Constant(getattr(ov.Type, element), ov.Shape([33]), values.tolist())
    assert_agrees(*save_function(tmp_path, lambda x: op.add(x, op.convert(weights, "f32")), normal(33)))


@pytest.mark.parametrize("fp16", [False, True])
def test_layers_join_into_the_operators_of_the_onnx_twin(fp16, tmp_path):
    def build(x):
        y = op.add(
            op.group_convolution(x, normal(4, 8, 1, 9, 9), [1, 1], [4, 4], [4, 4], [1, 1]),
            normal(1, 32, 1, 1),
        )
        y = op.mvn(op.hswish(y), np.int64([-1]), True, 1e-5, "inside_sqrt")
        y = op.add(op.multiply(y, normal(1, 1, 1, 40)), normal(1, 1, 1, 40, seed=1))
        return op.matmul(op.gelu(y, "erf"), normal(50, 40) / 9, False, True)

    placed = assert_agrees(*save_function(tmp_path, build, normal(1, 4, 5, 40), fp16=fp16))
    assert placed == ["Conv", "HardSwish", "LayerNormalization", "Gelu", "MatMul"]


def test_a_half_precision_model_computes_in_float32(tmp_path):
    def build(x):
        return op.divide(op.multiply(x, x), op.constant(np.float16([1000])))

    path, inputs = save_function(tmp_path, build, np.float16([1000, -2000]))
    with tensorbus.load(path, options=NUMPY_TIER) as model:
        (result,) = model.run(inputs).values()
    np.testing.assert_array_equal(result, np.float16([1000, 4000]), strict=True)


def test_random_uniform_fills_its_range(tmp_path):
    path, inputs = save_function(
        tmp_path,
        lambda shape: op.random_uniform(shape, np.int32(-2), np.int32(3), "i32", 1, 2),
        np.int64([20, 30]),
    )
    with tensorbus.load(path, options=NUMPY_TIER) as model:
        (result,) = model.run(inputs).values()
    assert (result.dtype, result.shape, set(result.flat)) == (np.int32, (20, 30), {-2, -1, 0, 1, 2})


@pytest.mark.parametrize("bits", [3, 6])
def test_constants_of_three_and_six_bits(bits, tmp_path):
    steps = np.random.default_rng(0).integers(0, 2**bits, (5, 7))
    packed = ov.op.Constant(getattr(ov.Type, f"u{bits}"), ov.Shape(steps.shape), steps.ravel().tolist())
    weights = op.multiply(op.subtract(op.convert(packed, "f32"), np.float32(3)), np.float32(0.25))
    path, inputs = save_function(tmp_path, lambda x: op.matmul(x, weights, False, False), normal(2, 5))
    (result,) = tensorbus.load(path).run(inputs).values()
    np.testing.assert_allclose(result, inputs["x0"] @ ((steps - 3) * 0.25), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("version", "dtype"), [("10", np.float32), ("11", np.float16)])
def test_the_borders_of_a_half_precision_file(version, dtype, tmp_path):
    path, _ = save_function(tmp_path, op.relu, np.zeros(2, np.float16))
    path.write_text(path.read_text().replace('version="11"', f'version="{version}"'))
    inputs = {"x0": np.array([1234.567, 0.1], dtype)}
    assert_agrees(path, inputs)
    assert tensorbus.load(path).outputs[0].dtype == dtype


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "zero", "native"),
    [(np.uint8, 121, True), (np.int8, 0, True), (np.uint8, [9, 0, 200, 7], False)],
)
def test_integer_convolutions_are_exact(dtype, zero, native, groups, tmp_path):
    random = np.random.default_rng(0)
    model = text_model(
        f"""g (uint8[N, 8, 6, 6] x, uint8 z) => (int32[N, 4, 6, 6] y) {{
            y = ConvInteger<pads = [1, 1, 1, 1], group = {groups}>(x, w, z, v) }}""",
        w=random.integers(0, 256, (4, 8 // groups, 3, 3)).astype(dtype),
        v=np.array(zero, dtype),
    )
    ov.save_model(ov.Core().read_model(model.SerializeToString()), tmp_path / "model.xml")
    inputs = {"x": random.integers(0, 256, (2, 8, 6, 6), np.uint8), "z": np.array(77, np.uint8)}
    with tensorbus.load(tmp_path / "model.xml") as loaded:
        np.testing.assert_array_equal(loaded.run(inputs)["y"], ReferenceEvaluator(model).run(None, inputs)[0])
        assert (
            ("ConvInteger", "jit") in [(record.op, record.kernel) for record in loaded.placement]
        ) == native
