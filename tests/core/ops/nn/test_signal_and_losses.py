import ml_dtypes
import numpy as np
import pytest

import tensorbus
from tests.core.ops.nn.harness import Fixed, Random, check
from tests.helpers import onnxruntime_outputs, text_model


@pytest.mark.parametrize(("parts", "given"), [(1, {}), (1, {"onesided": 1}), (2, {}), (2, {"inverse": 1})])
@pytest.mark.parametrize("length", [None, np.array(4), np.array(9)])
def test_dft(parts, given, length):
    x = Random()(2, 7, 6, parts)
    check("DFT", x, length, opset=17, atol=1e-4, **given)
    check("DFT", x, length, np.array(2), opset=20, atol=1e-4, **given)


def test_stft():
    random = Random()
    check("STFT", random(2, 50, 1), Fixed(5), random(16), atol=1e-4)
    check("STFT", random(2, 50), Fixed(5), random(16), Fixed(16), atol=1e-4)
    check("STFT", random(1, 50, 1), np.array(7), None, np.array(8), onesided=0, atol=1e-4)


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op, periodic):
    check(op, np.array(11), periodic=periodic)


@pytest.mark.parametrize("bands", [8, 80])
def test_mel_weights(bands):
    check(
        "MelWeightMatrix", np.array(bands), np.array(400), np.array(16000), np.float32(20), np.float32(7600)
    )


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses(op, reduction):
    random, labels = Random(), np.array([[0, 3, -100], [2, 2, 1]])
    check(op, random(2, 4, 3), labels, random.positive(4), reduction=reduction, ignore_index=-100, opset=13)


def test_the_faint_bins_of_a_short_time_transform_are_not_rounded_to_zero():
    turns = np.arange(20) / 20
    window = (0.5 - 0.5 * np.cos(2 * np.pi * turns, dtype=np.float32)).astype(np.float32)
    text = "g (float[n, 20, 1] x) => (float[n, 1, 11, 2] y) { y = STFT(x, step, window) }"
    levels = np.linspace(0.01, 1, 200, dtype=np.float32)[:, None]
    model = tensorbus.load(text_model(text, step=np.int64(5), window=window))
    real, imaginary = model.run({"x": np.repeat(levels, 20, 1)[..., None]})["y"][:, 0].transpose(2, 0, 1)
    exact = levels * (window @ np.exp(-2j * np.pi * np.outer(turns, np.arange(11))))
    assert 0 < np.abs(exact).min() < 1e-8
    np.testing.assert_allclose(real + 1j * imaginary, exact, rtol=1e-4)


@pytest.mark.parametrize("size", [6, 12, 16, 20, 100, 400, 512])
@pytest.mark.parametrize("call", ["STFT(x, step, window)", "DFT <onesided = 1> (x)", "DFT(x)"])
def test_a_negative_offset_puts_the_first_bin_on_onnx_runtimes_side_of_the_axis(call, size):
    """That side decides whether an exported atan2 gives π or -π."""
    text = f"g (float[n, {size}, 1] x) => (y) {{ y = {call} }}"
    source = text_model(text, step=np.int64(5), window=np.hanning(size).astype(np.float32))
    inputs = {"x": Random()(8, size, 1) / 10 - 1}
    actual, expected = (
        outputs["y"].reshape(8, -1, 2)[:, 0]
        for outputs in (tensorbus.load(source).run(inputs), onnxruntime_outputs(source, inputs))
    )
    np.testing.assert_array_equal(actual > 0, expected > 0)
    assert np.abs(actual[:, 1]).max() < 1e-15


@pytest.mark.parametrize(
    ("kind", "level"),
    [
        ("float16", np.float16(-1)),
        ("bfloat16", ml_dtypes.bfloat16(-1)),
        ("float", np.float32(-1e-30)),
        ("double", np.float64(-1)),
    ],
)
def test_a_negative_first_bin_lies_just_above_the_axis_in_every_type(kind, level):
    source = text_model(f"g ({kind}[1, 6, 1] x) => (y) {{ y = DFT(x) }}")
    real, imaginary = tensorbus.load(source).run({"x": np.full((1, 6, 1), level)})["y"][0, 0]
    assert float(real / level) == pytest.approx(6)
    assert 0 < imaginary < np.spacing(-real)


def test_an_infinite_first_bin_stays_on_the_axis():
    source = text_model("g (float[1, 3, 1] x) => (y) { y = DFT(x) }")
    spectrum = tensorbus.load(source).run({"x": np.float32([[[0], [-np.inf], [0]]])})["y"]
    assert spectrum[0, 0].tolist() == [-np.inf, 0]
