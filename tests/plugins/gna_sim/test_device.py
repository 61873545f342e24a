"""Refusals, saturation, memory, reports and the demo."""

import hashlib
import json
import subprocess
import sys
import warnings

import numpy as np
import pytest

import tensorbus
from tensorbus.errors import ConfigError, FallbackWarning, PlacementError, TensorbusWarning
from tensorbus.testing import DeviceConformance
from tensorbus_gna_sim._task import GnaTask
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model
from tests.plugins.gna_sim.models import layers, model_of, on_gna
from tests.project.commands import ROOT

pytestmark = pytest.mark.filterwarnings("error::tensorbus.errors.TensorbusWarning")

DIGITS = ROOT / "examples" / "digits"
BOTH = ("gna_sim", "cpu")
MLP = model_of({"x": (1, 40)}, "a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, v)", w=(40, 96), v=(96, 5))


@pytest.mark.thorough
class TestConformance(DeviceConformance):
    device = "gna_sim"
    depth = "quick"
    failures = None


def conv(shape, weights, attributes=""):
    return model_of({"x": shape}, f"y = Conv{attributes}(x, w)", w=weights)


@pytest.mark.parametrize(
    ("generation", "case", "reason"),
    [
        ("3.5", model_of({"x": (1, 8)}, "y = Softmax(x)"), "no layer for Softmax"),
        ("3.5", model_of({"x": (2, 2), "z": (2, 2)}, "y = MatMul(x, z)"), "constant weights"),
        ("3.5", model_of({"x": (2, 8), "z": (1, 8)}, "y = Add(x, z)"), "only constants, but 'z' is [1, 8]"),
        ("3.5", model_of({"x": (1, 8)}, "y = Exp(x)"), "calibration"),
        ("3.5", model_of({"x": (2, 8)}, "y = Transpose(x)"), "only moves data"),
        ("3.5", conv((1, 4, 20), (4, 4, 3), "<dilations=[2]>"), "dilation of 1, not 2"),
        ("3.5", conv((1, 4, 20), (4, 4, 2), "<strides=[3]>"), "kernel, 2, not 3"),
        ("3.5", conv((1, 1, 4, 4, 4), (1, 1, 2, 2, 2)), "at most 2 axes, not 3"),
        ("3.5", conv((1, 1025, 4, 4), (1, 1025, 2, 2)), "1024 channels in 2D, not 1025"),
        ("3.0", conv((1, 8, 12, 20), (8, 8, 3, 3)), "height of 16 to 384, not 12"),
        ("3.0", conv((1, 64, 16, 16), (8, 64, 7, 7)), "at most 7x5 on 64 channels, not 7x7"),
        ("2.0", conv((1, 8, 16, 16), (8, 8, 3, 3)), "1 axis only, but this 3x3 window"),
        (
            "2.0",
            conv((1, 100, 20), (4, 100, 8)),
            "768 taps (kernel times channels) in a 1D convolution, not 800",
        ),
        (
            "2.0",
            model_of({"x": (1, 4, 20)}, "y = MaxPool<kernel_shape=[7]>(x)"),
            "6 positions in a 1D pooling window, not 7",
        ),
    ],
)
def test_a_refusal_gives_the_limit_and_the_value(generation, case, reason):
    model, inputs = case
    with pytest.warns(FallbackWarning, match="runs none"):
        loaded = on_gna(model, BOTH, generation=generation)
    (record,) = loaded.placement
    assert record.device == "cpu"
    assert reason in record.reason
    assert relative_error(loaded.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < 1e-5
    with pytest.raises(PlacementError, match="gna_sim"):
        on_gna(model, generation=generation)


def test_a_shape_that_breaks_a_limit_moves_on_when_it_comes():
    model = text_model("m (float[n, 8] x) => (y) { y = MatMul(x, w) }", w=normal(8, 2))
    loaded = on_gna(model, BOTH, generation="2.0")
    loaded.run({"x": normal(8 * 4096, 8)})
    inputs = {"x": normal(8 * 4096 + 1, 8)}
    with pytest.warns(FallbackWarning, match="at most 4096 layers, and these shapes need 4097"):
        actual = loaded.run(inputs)
    assert relative_error(actual["y"], onnxruntime_outputs(model, inputs)["y"]) < 1e-5


def test_a_magnitude_stays_off_the_device_and_a_product_alone_does_not():
    body = "a = Mul(x, x)  b = Mul(z, z)  c = Add(a, b)  y = Sqrt(c)  p = Mul(x, z)"
    model, inputs = model_of({"x": (1, 8), "z": (1, 8)}, body, "y, p")
    placement = on_gna(model, BOTH, calibration=inputs).placement
    assert sorted(record.device for record in placement) == [*["cpu"] * 4, "gna_sim"]


@pytest.mark.parametrize("options", [{"generation": "1.0"}, {"precision": "int4"}, {"input_range": 0}])
def test_bad_options(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        on_gna(MLP[0], **options)


@pytest.mark.parametrize("value", [100.0, -100.0, np.inf, np.nan])
def test_an_input_that_saturates_is_counted_and_warned_of(value):
    loaded, x = on_gna(MLP[0]), np.zeros((1, 40), np.float32)
    x[0, :3] = value
    with pytest.warns(TensorbusWarning, match="saturation in input x"):
        assert np.isfinite(loaded.run({"x": x})["y"]).all()
    assert loaded.steps[0].counters == {"saturation": 3}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_layer_that_saturates_is_counted_on_either_side(sign):
    """Calibration saw inputs that cancel. Below its first segment the hardware would raise no flag."""
    model, _ = model_of(
        {"x": (1, 8)}, "a = MatMul(x, w)  y = MatMul(a, v)", w=np.ones((8, 3), "f"), v=np.eye(3, 1, dtype="f")
    )
    loaded = on_gna(model, calibration={"x": np.float32([[1, -1, 1, -1, 1, -1, 1, 0]])})
    with pytest.warns(TensorbusWarning, match="saturation in affine"):
        assert loaded.run({"x": np.full((1, 8), sign, np.float32)})["y"].item() == pytest.approx(
            2 * sign, 1e-3
        )
    assert [step.counters for step in loaded.steps if step.unit == "gna"] == [{"saturation": 3}, {}]


@pytest.mark.parametrize(("value", "counter"), [(100, "saturation"), (1e-3, "underflow")])
def test_a_model_warns_once_and_counts_for_every_layer(value, counter):
    body = "a = MatMul(x, w)  b = Softmax(a)  c = Mul(b, z)  y = MatMul(c, w)"  # two subgraphs
    loaded = on_gna(model_of({"x": (1, 8), "z": (1, 8)}, body, w=(8, 8))[0], BOTH)
    with pytest.warns(TensorbusWarning, match=f"^gna_sim: {counter} in input x") as caught:
        loaded.run({name: np.full((1, 8), value, np.float32) for name in "xz"})
    assert len(caught) == 1
    assert "--option gna_sim.calibration=FILE" in str(caught[0].message)
    counted = {step.label for step in loaded.steps if counter in step.counters}
    assert {"input x", "input z"} <= counted


def test_a_filter_for_the_released_warning_still_applies():
    released = (
        "gna_sim: saturation in input x at .*: values went beyond their range and were clamped. "
        "Calibrate on inputs like these, or raise input_range.*model.counters has the counts$"
    )
    with pytest.warns(TensorbusWarning, match=released):
        on_gna(MLP[0]).run({"x": np.full((1, 40), 100, np.float32)})


@pytest.mark.parametrize("body", ["y = Reciprocal(x)", "y = Pow(x, p)"])
@pytest.mark.parametrize("nearest", [0.001, -0.001])
def test_a_reciprocal_that_rounding_would_spoil_is_refused(body, nearest):
    model, _ = model_of({"x": (1, 1)}, body, p=np.float32(-1))
    with warnings.catch_warnings(action="ignore"):  # of the fallback
        (record,) = on_gna(model, BOTH, calibration={"x": np.float32([[nearest], [2]])}).placement
    assert record.device == "cpu"
    assert "span a factor of 2,000, which makes that 6.1%" in record.reason  # half of 2 / 16,384, over 0.001


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("y = Reciprocal(x)", 0.02, 1),
        ("y = Reciprocal(x)", 1, 200),
        ("y = Reciprocal(x)", 400, 1e6),
        ("y = Pow(x, root)", 0.02, 4),
        ("n = Neg(x)  e = Exp(n)  s = Add(e, one)  y = Reciprocal(s)", -8, 8),
        ("q = Mul(x, x)  s = Add(q, one)  y = Reciprocal(s)", -15, 15),
        ("r = Reciprocal(x)  y = Tanh(r)", 1e-4, 4),
    ],
)
def test_a_reciprocal_that_keeps_the_tolerance_needs_no_other_device(body, low, high):
    model, _ = model_of({"x": (1, 64)}, body, one=np.float32(1), root=np.float32(-0.5))
    feed = {"x": (np.geomspace if low > 0 else np.linspace)(low, high, 64, dtype=np.float32)[None]}
    with warnings.catch_warnings(action="ignore"):  # of too few segments
        found = on_gna(model, calibration=feed).run(feed)["y"]
    (expected,) = onnxruntime_outputs(model, feed).values()
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.0065 * expected.max() + 8 / 2048)


def test_ranges_that_noise_blows_up_are_warned_of():
    model, _ = model_of({"x": (1, 8)}, "a = MatMul(x, w)  y = Sigmoid(a)", w=normal(8, 8) * 500)
    with pytest.warns(TensorbusWarning, match="set the option calibration"):
        on_gna(model)


def test_an_activation_that_misses_its_error_is_warned_of():
    with pytest.warns(TensorbusWarning, match="128 segments bring"):
        on_gna(model_of({"x": (1, 8)}, "y = Tanh(x)")[0], activation_error=1e-6)


def test_the_last_bits_of_a_calibration_change_nothing():
    model, inputs = MLP
    samples = normal(50, 40)
    digests = {
        hashlib.sha256(
            on_gna(model, calibration={"x": samples * np.float32(factor)}).run(inputs)["y"]
        ).digest()
        for factor in (1, 1 + 1e-6, 1 - 1e-6)
    }
    assert len(digests) == 1


def test_tensors_and_weights_lie_in_the_arena(mocker):
    spy = mocker.spy(GnaTask, "bind")
    model, inputs = MLP
    loaded = on_gna(model)
    y = loaded.run(inputs)["y"]
    arena = spy.call_args.args[0].arena
    found = {name: arena.image[offset:][:size] for name, offset, size in arena.regions}
    assert list(found) == ["inputs", "outputs", "scratch", "read-only"]
    np.testing.assert_array_equal(found["inputs"].view(np.int16)[:40], np.round(inputs["x"][0] * 2048))
    assert (
        np.ptp(found["outputs"].view(np.int32)[:5] / y[0])
        < 1e-6 * found["outputs"].view(np.int32)[0] / y[0, 0]
    )
    assert found["read-only"].size >= 2 * (40 * 96 + 96 * 5)
    assert loaded.memory["gna_sim"].in_use == arena.nbytes
    assert arena.nbytes % 4096 == 0


def region_sizes(loaded):
    (regions,) = loaded.memory_maps.values()
    assert all(region.offset % 64 == 0 for region in regions)
    return {region.name: region.nbytes for region in regions}


def test_scratch_is_reused_and_int8_halves_the_weights():
    body = " ".join(f"a{i + 1} = MatMul(a{i}, w{i})" for i in range(6))
    model, _ = model_of({"a0": (1, 256)}, body, "a6", **{f"w{i}": (256, 256) for i in range(6)})
    wide, narrow = (region_sizes(on_gna(model, precision=each)) for each in ("int16", "int8"))
    assert wide["scratch"] == 2 * 256 * 2
    assert narrow["read-only"] / wide["read-only"] == pytest.approx(0.5, abs=0.02)


def test_the_steps_of_an_lstm_share_their_weights():
    def read_only(steps):
        model, _ = model_of(
            {"x": (steps, 1, 8)}, "y = LSTM<hidden_size=64>(x, w, r)", w=(1, 256, 8), r=(1, 256, 64)
        )
        return region_sizes(on_gna(model))["read-only"]

    assert read_only(12) < 1.25 * read_only(2)


def test_state_streams_from_its_own_region():
    shapes = {"x": (1, 1, 8), "h": (1, 1, 16)}
    model, inputs = model_of(
        shapes, 'y, n = GRU<hidden_size=16>(x, w, r, "", "", h)', "y, n", w=(1, 48, 8), r=(1, 48, 16)
    )
    loaded, hidden = on_gna(model, state={"h": "n"}), np.zeros_like(inputs["h"])
    for x in normal(20, 1, 1, 8):
        hidden = onnxruntime_outputs(model, {"x": x, "h": hidden})["n"]
        assert relative_error(loaded.run({"x": x})["y"][0], hidden) < 0.01
    assert region_sizes(loaded)["states"] == 128


@pytest.mark.parametrize(
    ("generation", "cycles"), [("2.0", 40 * 96 // 48 + 96), ("3.0", 40 * 96 // 64 + 96 // 16)]
)
def test_estimates(generation, cycles):
    loaded = on_gna(MLP[0], generation=generation, clock_mhz=200)
    first = next(step.estimate for step in loaded.steps if step.estimate)
    assert layers(loaded) == ["affine+pwl(Relu)", "affine"]
    assert (first.cycles, first.seconds) == (cycles, cycles / 200e6)


@pytest.mark.parametrize(("precision", "most_lost"), [("int16", 0.005), ("int8", 0.01)])
def test_the_demo_keeps_its_accuracy(precision, most_lost):
    inputs, labels = {"pixels": np.load(DIGITS / "samples.npy")}, np.load(DIGITS / "labels.npy")
    loaded = on_gna(DIGITS / "digits.onnx", BOTH, precision=precision, calibration=DIGITS / "calibration.npy")
    answers = loaded.run(inputs), onnxruntime_outputs(DIGITS / "digits.onnx", inputs)
    ours, exact = (np.mean(answer["probabilities"].argmax(1) == labels) for answer in answers)
    assert exact - ours <= most_lost
    assert [record.op for record in loaded.placement if record.device == "cpu"] == ["Softmax"]


def test_explain_shows_the_memory_map_and_the_cycles():
    command = [sys.executable, "-m", tensorbus.__name__, "explain", ROOT / "configs" / "demo-gna.yaml"]
    shown = subprocess.run([*command, "--details"], capture_output=True, text=True, check=True).stdout
    assert all(
        word in shown for word in ("Memory map", "read-only", "Estimated cycles", "affine+pwl(Relu) x45")
    )
    report = json.loads(subprocess.run([*command, "--json"], capture_output=True, check=True).stdout)
    (regions,) = report["memory_maps"].values()
    assert regions[0] == {"name": "inputs", "offset": 0, "nbytes": 360 * 64 * 2}
    assert report["steps"][0]["estimate"]["cycles"] == 360 * (64 * 64 // 64 + 64 // 16)
