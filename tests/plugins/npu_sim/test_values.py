import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats

import tensorbus
from tensorbus.testing import check_device
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model
from tests.plugins.npu_sim.chips import EXACT, on_chip

pytestmark = pytest.mark.filterwarnings("error::tensorbus.TensorbusWarning")

X, W, V = normal(5, 64), normal(64, 32, seed=1), normal(32, 8, seed=2)
PRODUCT = text_model("g (float[n, 64] x) => (y) { [fc] y = MatMul(x, w) }", w=W)
TWO = text_model(
    "g (float[n, 64] x) => (y) { [first] p = MatMul(x, w) r = Relu(p) [second] y = MatMul(r, v) }", w=W, v=V
)


def mx(rows, block_format):
    blocks = rows.astype(np.float64).reshape(-1, 32)
    rounded = [gfloat.quantize_block(block_format, block, gfloat.compute_scale_amax) for block in blocks]
    return np.reshape(rounded, rows.shape)


def symmetric(array, top, axis=None, peak=None):
    """The codes and the scale."""
    scale = np.float32((peak or np.abs(array).max(axis, keepdims=True)) / np.float32(top))
    return np.clip(np.rint(array / scale), -top, top).astype(np.float64), scale


def test_mx_blocks_run_along_the_summed_axis_of_both_sides():
    got = on_chip(PRODUCT, weights="mxfp4", activations="mxfp8").run({"x": X})["y"]
    wanted = mx(X, formats.format_info_mxfp8_e4m3) @ mx(W.T, formats.format_info_mxfp4_e2m1).T
    assert relative_error(got, wanted) < 1e-6 < 0.05 < relative_error(got, X @ W)


def test_a_convolutions_blocks_run_along_its_channels():
    x, w = normal(1, 32, 5, 5), normal(4, 32, 3, 3, seed=1)
    text = "g (float[1, 32, 5, 5] x) => (y) { y = Conv(x, w) }"
    got = on_chip(text_model(text, w=w), weights="mxfp4", activations="mxfp4").run({"x": x})["y"]
    x, w = (np.moveaxis(mx(np.moveaxis(a, 1, 3), formats.format_info_mxfp4_e2m1), 3, 1) for a in (x, w))
    wanted = onnxruntime_outputs(text_model(text, w=w.astype(np.float32)), {"x": x.astype(np.float32)})
    assert relative_error(got, wanted["y"]) < 1e-6


def test_int4_weights_come_in_blocks_of_32():
    codes, scales = symmetric(W.reshape(2, 32, 32), 7, axis=1)
    got = on_chip(PRODUCT, weights="int4", activations="float32").run({"x": X})["y"]
    assert relative_error(got, X @ (codes * scales).reshape(W.shape)) < 1e-6


def test_activations_beyond_the_calibration_saturate_and_are_counted():
    model = on_chip(PRODUCT, calibration={"x": np.full((1, 64), 2, np.float32)}, zero_points=False)
    (x, x_scale), (w, w_scale) = symmetric(X, 127, peak=2), symmetric(W, 127, axis=0)
    assert relative_error(model.run({"x": X})["y"], x @ w * x_scale * w_scale) < 1e-6
    assert model.counters == {"saturation": {"fc": np.count_nonzero(np.abs(X) / x_scale > 127.5)}}


def test_a_percentile_gives_up_an_outlier_for_finer_steps():
    samples = normal(400, 64, seed=3)
    samples[0, 0] = 1000

    def error(**rule):
        return relative_error(on_chip(PRODUCT, calibration={"x": samples}, **rule).run({"x": X})["y"], X @ W)

    assert error(ranges="percentile", percentile=99.99) < 0.03
    with pytest.warns(tensorbus.TensorbusWarning, match="underflow"):
        assert error() > 0.5


@pytest.mark.parametrize("chip", [{"calibration": {"x": X}}, {"activations": "float8_e4m3"}])
def test_values_far_below_their_format_are_reported(chip):
    model = on_chip(PRODUCT, **chip)
    with pytest.warns(tensorbus.TensorbusWarning, match="underflow at node 'fc'"):
        model.run({"x": X / 1000})
    assert model.counters == {"underflow": {"fc": X.size}}


def test_without_calibration_integer_scales_come_from_the_run_and_a_warning_says_so():
    with pytest.warns(tensorbus.TensorbusWarning, match="no `calibration`"):
        assert relative_error(on_chip(PRODUCT).run({"x": X})["y"], X @ W) < 0.02


@pytest.mark.parametrize("body", ["Gemm <transB = 1> (x, t, b)", "Conv(x, f, b)", "ConvTranspose(x, u, b)"])
def test_a_narrow_accumulator_saturates_the_integer_sums(body):
    x, bias = X.reshape(5, 64, *[1, 1] * ("Conv" in body)), normal(32, seed=4)
    constants = {"t": W.T.copy(), "f": W.T.reshape(32, 64, 1, 1), "u": W.reshape(64, 32, 1, 1), "b": bias}
    graph = text_model(f"g (float{list(x.shape)} x) => (y) {{ [fc] p = {body} y = Neg(p) }}", **constants)
    model = on_chip(graph, calibration={"x": x[None]}, zero_points=False, accumulator_bits=16)
    with pytest.warns(tensorbus.TensorbusWarning, match="accumulator_bits"):
        got = model.run({"x": x})["y"]
    (codes, x_scale), (w, w_scale) = symmetric(X, 127), symmetric(W, 127, axis=0)
    sums = np.clip(codes @ w, -32768, 32767)
    assert relative_error(got.reshape(5, 32), -(sums * x_scale * w_scale + bias)) < 1e-6
    assert model.counters == {"overflow": {"fc": np.count_nonzero(sums != codes @ w)}}


def test_a_dynamic_sum_that_outgrows_the_accumulator_is_not_silent():
    graph = text_model("g (float[1, k] a, float[k, 1] b) => (y) { [dot] y = MatMul(a, b) }")

    def ones(length):
        return {"a": np.ones((1, length), np.float32), "b": np.ones((length, 1), np.float32)}

    model = on_chip(graph, calibration={name: x[None] for name, x in ones(2).items()})
    model.run(ones(33_025))  # 33,025 * 255 * 255 is just under 2**31
    with pytest.warns(tensorbus.TensorbusWarning, match="'dot'.* are not saturated"):
        model.run(ones(33_026))


def test_weights_that_saturate_in_many_layers_give_one_warning():
    body = "[first] p = MatMul(x, w) r = Relu(p) [second] y = MatMul(r, v)"
    graph = text_model(f"g (float[n, 64] x) => (y) {{ {body} }}", w=W * 1000, v=V * 1000)
    with pytest.warns(tensorbus.TensorbusWarning, match="'first'.* saturate in") as caught:
        on_chip(graph, **EXACT | {"weights": "float8_e4m3"}).run({"x": X})
    assert len(caught) == 1


def test_a_layer_can_have_other_formats():
    def half(array, dtype=ml_dtypes.bfloat16):
        return array.astype(dtype).astype(np.float32)

    layers = {"*": "float32", "sec*": {"weights": "float8_e4m3"}, "second": {"activations": "bfloat16"}}
    got = on_chip(TWO, layers=layers).run({"x": X})["y"]
    assert relative_error(got, half(np.maximum(X @ W, 0)) @ half(V, ml_dtypes.float8_e4m3fn)) < 1e-4
    with pytest.warns(tensorbus.TensorbusWarning, match="'secnd', which matches no node.*'second'"):
        on_chip(TWO, layers={"secnd": "int4"}, **EXACT)


def test_batch_norm_is_folded_in_before_the_filters_are_rounded():
    gain = np.linspace(0.1, 3, 32, dtype=np.float32)
    constants = {"w": W.T.reshape(32, 64, 1), "g": gain, "zero": gain * 0, "one": gain * 0 + 1}
    body = "c = Conv(x, w) y = BatchNormalization <epsilon = 0.0> (c, g, one, zero, one)"
    model = on_chip(
        text_model(f"g (float[5, 64, 1] x) => (y) {{ {body} }}", **constants),
        **EXACT | {"weights": "int6_tensor"},
    )
    codes, scale = symmetric(W * gain, 31)
    assert relative_error(model.run({"x": X[..., None]})["y"][..., 0], X @ codes * scale + 1) < 1e-6


def test_a_residual_is_stored_in_the_format_of_intermediates():
    body = "a = MatMul(x, e) b = MatMul(a, z) c = Add(a, b) y = MatMul(c, e)"
    eye = np.eye(64, dtype=np.float32)
    model = text_model(f"g (float[5, 64] x) => (y) {{ {body} }}", e=eye, z=eye * 0)
    got = on_chip(model, intermediates="float8_e5m2", **EXACT).run({"x": X})["y"]
    np.testing.assert_array_equal(got, X.astype(ml_dtypes.float8_e5m2).astype(np.float32))


@pytest.mark.parametrize("outputs", ["y", "y, masked"])
def test_an_attention_mask_does_not_take_up_the_range(outputs):
    body = "s = MatMul(x, w) masked = Add(s, mask) p = Softmax(masked) y = MatMul(p, v)"
    model = text_model(f"g (float[5, 64] x, float[32] mask) => ({outputs}) {{ {body} }}", w=W / 8, v=V)
    inputs = {"x": X, "mask": np.where(np.arange(32) < 20, 0, -3e38).astype(np.float32)}
    got = on_chip(model, calibration={name: array[None] for name, array in inputs.items()}).run(inputs)
    assert relative_error(got["y"], onnxruntime_outputs(model, inputs)["y"]) < 0.03


def test_a_models_own_quantisation_is_kept_whatever_the_chips_formats():
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        f = DequantizeLinear <axis = 0> (w, ws) t = Transpose(f) y = MatMul(d, t)"""
    codes, scales = symmetric(W.T, 127, axis=1)
    constants = {"s": np.float32(0.03), "z": np.uint8(120), "w": codes.astype(np.int8), "ws": scales[:, 0]}
    graph = text_model(f"g (float[5, 64] x) => (y) {{ {body} }}", **constants)
    model = on_chip(graph, weights="int2", activations="int2")
    wanted = onnxruntime_outputs(graph, {"x": X}, optimise=False)["y"]
    assert relative_error(model.run({"x": X})["y"], wanted) < 1e-6
    assert W.size <= model.memory["npu_sim"].weights < W.size + 100


@pytest.mark.models
def test_it_passes_the_kit(tmp_path):
    operators = ["ConvTranspose", "Gemm"]
    report = check_device("npu_sim", depth="quick", operators=operators, failures=tmp_path)
    assert report.passed, report.failures
