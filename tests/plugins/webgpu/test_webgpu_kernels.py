"""Kernels against ONNX Runtime. The conformance kit, among the `more_models` tests, tries far more."""

import numpy as np
import pytest

from tensorbus.testing import check_device
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

VISION = """g (float[n, 4, h, w] x) => (float[n, 6, ?, ?] y, float[n, 6, 1, 1] mean) {
    c = Conv <group = 2, strides = [2, 1], pads = [1, 2, 0, 1], dilations = [1, 2]> (x, grouped, bias)
    b = BatchNormalization(c, bias, bias, bias, variance)
    s = HardSwish(b)
    p = AveragePool <kernel_shape = [2, 2], pads = [1, 0, 0, 1]> (s)
    t = ConvTranspose <group = 6, strides = [2, 2], pads = [1, 0, 0, 1]> (p, depthwise)
    y = Resize <mode = "linear"> (t, , scales)
    mean = GlobalAveragePool(y)
}"""

TEXT = """g (int64[n, l] ids, int64[n, l] mask) => (float[n, l, ?] y) {
    e = Gather(table, ids)
    q = LayerNormalization(e, gain, gain)
    k = Transpose <perm = [0, 2, 1]> (q)
    scores = MatMul(q, k)
    wide = Unsqueeze(mask, one)
    keep = Cast <to = 9> (wide)
    masked = Where(keep, scores, lowest)
    p = Softmax(masked)
    y = Concat <axis = -1> (p, e)
}"""


def assert_right(model, source, **inputs):
    assert_outputs_match(model.run(inputs), onnxruntime_outputs(source, inputs))


def test_a_vision_model_compiles_nothing_for_a_new_shape(load, calls):
    source = text_model(
        VISION,
        grouped=normal(6, 2, 3, 3),
        bias=normal(6),
        variance=np.abs(normal(6)) + 1,
        depthwise=normal(6, 1, 3, 3),
        scales=np.float32([1, 1, 1.5, 0.7]),
    )
    model = load(source)
    assert_right(model, source, x=normal(2, 4, 9, 11))
    compiled = calls("GPUDevice", "create_shader_module")
    assert_right(model, source, x=normal(1, 4, 20, 5))
    assert not compiled.called


def test_a_text_model_compiles_nothing_for_a_new_shape(load, calls):
    source = text_model(
        TEXT, table=normal(50, 300), gain=normal(300) / 9, one=np.int64([1]), lowest=np.float32(-1e30)
    )
    model, compiled = load(source), calls("GPUDevice", "create_shader_module")
    for shape in [(2, 7), (1, 1), (3, 130), (1, 0)]:
        ids = np.random.default_rng(0).integers(-50, 50, shape)
        inputs = {"ids": ids, "mask": np.int64(ids % 3 > 0)}
        if ids.size:
            assert_right(model, source, **inputs)
        else:
            assert model.run(inputs)["y"].shape == (1, 0, 300)
        assert compiled.called == (shape == (2, 7))
        compiled.reset_mock()


def test_it_moves_elements_as_onnx_runtime_does(load):
    source = text_model(
        """g (float[m, 6] x) => (float[2, ?, 4] y, float[?, 4] rest) {
        padded = Pad <mode = "reflect"> (x, pads)
        reversed = Slice(padded, last, lowest, zero, back)
        half, rest = Split <axis = 1, num_outputs = 2> (reversed)
        y = Expand(half, twice)
    }""",
        pads=np.int64([2, -1, 1, 3]),
        last=np.int64([-1]),
        lowest=np.int64([-(1 << 63)]),
        zero=np.int64([0]),
        back=np.int64([-2]),
        twice=np.int64([2, 1, 1]),
    )
    assert_right(load(source), source, x=normal(5, 6))


def test_an_epilogue_that_broadcasts_its_input_gets_a_kernel_of_its_own(load):
    source = text_model("g (float[m, n] x, float[k, n] b) => (float[?, n] y) { r = Relu(x) y = Add(r, b) }")
    model = load(source)
    for rows, other_rows in [(3, 3), (3, 1), (1, 3)]:
        assert_right(model, source, x=normal(rows, 5), b=normal(other_rows, 5, seed=1))


def test_a_long_chain_is_cut_before_it_binds_more_tensors_than_webgpu_allows(load):
    steps = " ".join(f"t{i + 1} = Add(t{i}, w{i})" for i in range(9))
    source = text_model(
        f"g (float[1, 1, 3] x) => (float[1, 1, 3] t9) {{ t0 = Conv(x, one, bias) {steps} }}",
        one=normal(1, 1, 1),
        bias=normal(1),
        **{f"w{i}": normal(3, seed=i) for i in range(9)},
    )
    assert_right(load(source), source, x=normal(1, 1, 3))


@pytest.mark.parametrize("tile", [4, 16])
def test_other_tiles_give_the_same_product(load, tile):
    source = text_model("g (float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }")
    assert_right(load(source, tile=tile), source, a=normal(37, 21), b=normal(21, 35))


def test_a_long_row_does_not_meet_the_drivers_cap_on_loops(load):
    source = text_model("g (float[m, n] x) => (float[m, n] y) { y = Softmax(x) }")
    y = load(source).run({"x": normal(2, 150_001)})["y"]
    np.testing.assert_allclose(y.sum(axis=1), 1, rtol=1e-4)


def test_the_deepest_product_that_it_takes_does_not_meet_that_cap_either(load):
    source = text_model("g (float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }")
    ones = np.ones((9, 59_900), np.float32)
    np.testing.assert_array_equal(load(source).run({"a": ones, "b": ones.T})["y"], np.full((9, 9), 59_900))


@pytest.mark.more_models
def test_it_passes_the_conformance_kit(runtime, tmp_path):
    report = check_device("webgpu", {"adapter": "", "limits": "portable"}, failures=tmp_path)
    assert report.passed, report.failures
