import numpy as np
import pytest

import tensorbus
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model
from tests.plugins.npu_sim.chips import EXACT, on_chip

MODEL = text_model(
    "g (float[1, 3, h, 9] x) => (y) { [conv] c = Conv(x, w) [soft] y = Softmax(c) }", w=normal(4, 3, 5, 5)
)
INPUTS = {"x": normal(1, 3, 9, 9)}


def roof(**chip):
    model = on_chip(MODEL, **EXACT, **chip)
    model.run(INPUTS)
    return model.steps[0].estimate.roof


def test_options_win_over_a_preset_even_where_they_are_the_default():
    assert roof(chip="nvdla_2048") == (2048e9, 20e9)
    assert roof(chip="NVDLA-2048", dram_gb_per_s=8) == (2048e9, 8e9)


def test_a_file_gives_the_options(tmp_path):
    file = tmp_path / "chip.yaml"
    file.write_text("version: 1\r\narray: [8, 4]\r\nclock_mhz: 250\r\ndram_gb_per_s: 1e0\r\n", "utf-8-sig")
    assert roof(chip=file) == (8e9, 1e9)
    assert roof(chip=str(file), clock_mhz=500) == roof(chip=file, array="8 x 8") == (16e9, 1e9)
    file.write_text("array: [8, 4]\nweights: int99\n")
    with pytest.raises(tensorbus.ConfigError, match=r"chip\.yaml:2: weights: unknown number format 'int99'"):
        roof(chip=file)
    file.write_text("# to do\n")
    with pytest.raises(tensorbus.ConfigError, match=r"chip\.yaml: the file is empty"):
        roof(chip=file)


def test_a_file_may_leave_the_samples_for_its_ranges_to_the_config(tmp_path):
    file = tmp_path / "chip.yaml"
    file.write_text("ranges: percentile\npercentile: 90\n")
    model = on_chip(MODEL, chip=file, calibration=INPUTS)
    model.run(INPUTS)
    assert model.counters["saturation"]["conv"] == pytest.approx(0.2 * INPUTS["x"].size, abs=5)
    with pytest.raises(tensorbus.ConfigError, match="Give `calibration`"):
        on_chip(MODEL, chip=file)


@pytest.mark.parametrize(
    ("chip", "message"),
    [
        (
            {"array": [256, 256], "sram_kib": 64},
            r"sram_kib: 64 KiB cannot hold .* at least 130, or a smaller",
        ),
        ({"sram_kib": 4, "layers": {"conv": "float32"}}, "sram_kib: .* float32 weights .* at least 9"),
        ({"weights": "mxfp5"}, r"npu_sim\.weights: unknown number format 'mxfp5'\. Did you mean"),
        ({"layers": {"conv": "int1"}}, r"layers\.conv: unknown number format .* int2 to int16"),
        ({"accumulator_bits": 12}, "accumulator_bits: 12 bits cannot hold one product .* at least 16"),
        ({"array": [0, 32]}, r"array\[0\]: expected at least 1"),
        ({"dataflow": "row_stationary"}, "dataflow: expected one of weight_stationary"),
        ({"without": ["Sofmax"]}, "without: .*'Sofmax'. Did you mean 'Softmax'"),
        ({"ranges": "percentile"}, "ranges: .* Give `calibration`"),
        ({"chip": "nvdla_2000"}, "chip: there is no preset 'nvdla_2000', and no file .* Did you mean"),
    ],
)
def test_a_chip_that_cannot_be_names_the_key_and_the_remedy(chip, message):
    with pytest.raises(tensorbus.ConfigError, match=message):
        on_chip(MODEL, ["npu_sim", "cpu"], **chip)


def test_an_operator_that_it_lacks_is_split_or_falls_back():
    wanted = onnxruntime_outputs(MODEL, INPUTS)["y"]
    split = on_chip(MODEL, without=["Softmax"], **EXACT)
    assert {record.op for record in split.placement} == {
        "Conv",
        "ReduceMax",
        "Sub",
        "Exp",
        "ReduceSum",
        "Div",
    }
    assert relative_error(split.run(INPUTS)["y"], wanted) < 1e-5
    _, soft = on_chip(MODEL, ["npu_sim", "cpu"], operators=["Conv"], **EXACT).placement
    assert soft.device == "cpu"
    assert "has no Softmax" in soft.reason


def test_limits_hold_at_load_and_for_each_shape():
    chip = {"operators": ["Conv"], **EXACT}
    with pytest.warns(tensorbus.FallbackWarning, match="runs none"):
        conv, _ = on_chip(MODEL, ["npu_sim", "cpu"], limits={"Conv": {"kernel": 3}}, **chip).placement
    assert conv.device == "cpu"
    assert "`limits.Conv.kernel` is 3, and this node needs 5" in conv.reason
    model = on_chip(MODEL, ["npu_sim", "cpu"], limits={"Conv": {"dimension": 10}}, **chip)
    model.run(INPUTS)
    assert model.placement[0].device == "npu_sim"
    with pytest.warns(tensorbus.TensorbusWarning, match="dimension` is 10, and this node needs 11"):
        model.run({"x": normal(1, 3, 11, 9)})


def test_weights_must_fit_the_dram_in_their_format():
    model = text_model(
        "g (float[1, 1024] x) => (y) { y = MatMul(x, w) }", w=np.ones((1024, 1024), np.float32)
    )
    chip = {"dram_mib": 1, "activations": "float16"}
    assert on_chip(model, weights="mxfp4", **chip).memory["npu_sim"].weights == 1024**2 * 4.25 / 8
    with pytest.raises(tensorbus.TensorbusError, match="out of memory"):
        on_chip(model, weights="float16", **chip)
