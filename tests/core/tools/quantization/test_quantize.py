"""`tensorbus quantize`, with ONNX Runtime as the judge of the files."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus._tools.peers import openvino_model
from tensorbus._tools.quantization import judging, pipeline, writer
from tensorbus_gna_sim._device import GnaDevice
from tests.core.tools.quantization import models
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model
from tests.project.commands import DIGITS, TENSORBUS, run


@pytest.fixture(autouse=True)
def quickly_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(judging, "_TURN_SECONDS", 1e-4)


def quantize(model, calibration=None, **more):
    options = {"cpu": {"threads": 1, "jit": False}}  # compiling takes longer than these models run
    result = tensorbus.quantize(model, "out.onnx", calibration, options=options, **more)
    if result.path:
        onnx.checker.check_model(result.path, full_check=True)
    return result


def cli(*args, status=0):
    result = CliRunner().invoke(main, ["quantize", *map(str, args), "-o", "out.onnx"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def error_of(model, **inputs):
    return relative_error(
        onnxruntime_outputs("out.onnx", inputs)["y"], onnxruntime_outputs(model, inputs)["y"]
    )


def error_in_openvino(model, **inputs):
    got = openvino_model(Path("out.onnx"), 1)(inputs)["y"]
    return relative_error(got, onnxruntime_outputs(model, inputs)["y"])


def test_the_file_keeps_the_models_face_and_its_answers():
    model = models.convolutional()
    result = quantize(model, {"x": normal(16, 3, 8, 8)})
    made = onnx.load("out.onnx")
    assert (made.graph.input, made.graph.output) == (model.graph.input, model.graph.output)
    assert (made.metadata_props, made.doc_string) == (model.metadata_props, model.doc_string)
    assert [each.version for each in made.opset_import] == [13]
    makers = {name: node.op_type for node in made.graph.node for name in node.output}
    products = [node for node in made.graph.node if node.op_type in ("Conv", "Gemm")]
    assert [node.name for node in products] == ["stem", "depthwise", "pointwise", "last", "head"]
    assert {makers[name] for node in products for name in node.input} == {"DequantizeLinear"}
    assert (result.integer_share, result.calibrated_on, result.judged_on) == (1, 12, 4)
    assert result.size == Path("out.onnx").stat().st_size
    unseen = normal(5, 3, 11, 6, seed=9)
    assert error_of(model, x=unseen) < 0.02
    assert error_in_openvino(model, x=unseen) < 0.02
    assert [path.name for path in Path().iterdir()] == ["out.onnx"]


@pytest.mark.parametrize(
    ("sizes", "result", "reader", "tail"),
    [
        ((1, 1), "n, 24, 1, 1", "Neg", "y = Neg(b)"),
        ((3,), "n, 4", "Gather", "c = Gather<axis = 2>(b, first) y = MatMul(c, v)"),
    ],
    ids=["one position", "an axis dropped"],
)
def test_openvino_reads_a_result_whose_channels_differ_much(sizes, result, reader, tail):
    spread, ones = np.geomspace(0.01, 1, 24, dtype=np.float32)[:, None], [1] * len(sizes)
    face = f"net (float[n, 6, {', '.join(map(str, sizes))}] x) => (float[{result}] y)"
    model = text_model(
        f"{face} {{ a = Conv(x, w) b = Relu(a) {tail} }}",
        w=(normal(24, 6) * spread).reshape(24, 6, *ones),
        **({"first": np.int64(0), "v": normal(24, 4) / spread} if reader == "Gather" else {}),
    )
    quantize(model, {"x": abs(normal(256, 6, *sizes))}, task="values")
    assert error_in_openvino(model, x=abs(normal(3, 6, *sizes, seed=9))) < 0.05
    assert [node.op_type for node in onnx.load("out.onnx").graph.node if "b" in node.input] == [reader]


def test_an_old_opset_is_raised_to_the_first_with_scales_by_channel():
    model = models.convolutional(opset=11)
    assert quantize(model, {"x": normal(8, 3, 8, 8)}).opset == 13
    assert error_of(model, x=normal(2, 3, 8, 8, seed=9)) < 0.02


def test_sums_of_large_products_do_not_saturate_in_onnxruntime():
    model = text_model(
        "net (float[n, 64] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=1 + normal(64, 8) / 20
    )
    quantize(model, {"x": 5 + normal(16, 64) / 9})
    codes = next(each for each in onnx.load("out.onnx").graph.initializer if each.dims == [64, 8])
    assert onnx.numpy_helper.to_array(codes).astype(int).reshape(32, 2, 8).sum(1).max() <= 128
    # Rounding the weights would shift every result by 0.1%, were the bias not corrected.
    assert error_of(model, x=5 + normal(9, 64, seed=9) / 9) < 4e-4


def test_the_layer_that_costs_most_for_the_least_arithmetic_stays_in_float():
    model, unseen = models.touchy(), normal(64, 64, seed=9)
    with pytest.warns(tensorbus.TensorbusWarning, match="with everything quantised.*Give a tolerance"):
        quantize(model, {"x": normal(64, 64)})
    assert error_of(model, x=unseen) > 0.1
    result = quantize(model, {"x": normal(64, 64)}, tolerance=0.05)
    assert [layer.name for layer in result.float_layers] == ["gate"]
    assert result.integer_share == pytest.approx(64 / 65)
    assert error_of(model, x=unseen) < 0.05


def test_it_is_judged_on_samples_that_gave_no_ranges():
    samples = normal(8, 64)
    samples[3::4] *= 20
    model = text_model("net (float[n, 64] x) => (float[n, 8] y) { y = MatMul(x, w) }", w=normal(64, 8))
    result = quantize(model, samples, tolerance=1)
    assert result.figures["error"] == pytest.approx(error_of(model, x=samples[3::4]), rel=0.01)
    assert result.figures["error"] > 0.5


def test_a_budget_that_cannot_be_met_is_status_1_and_leaves_the_old_file():
    onnx.save(models.convolutional(), "net.onnx")
    np.save("x.npy", normal(4, 3, 4, 4))
    Path("out.onnx").write_text("mine")
    result = cli("net.onnx", "--calibration=x.npy", "--tolerance=1e-7", "--option=cpu.jit=false", status=1)
    assert "the budget cannot be met" in result.stderr
    assert "for the budget" in result.stdout
    assert Path("out.onnx").read_text() == "mine"
    assert len(list(Path().iterdir())) == 3


def test_tables_become_bytes_and_are_not_widened_whole():
    model, ids = models.textual(), np.random.default_rng(0).integers(0, 512, (24, 9))
    result = quantize(model, {"ids": ids[:16]})
    assert result.size < 0.33 * result.float_size
    assert error_of(model, ids=ids[16:]) < 0.04


@pytest.mark.parametrize(
    ("model", "inputs", "types"),
    [
        (models.textual(), {"ids": np.arange(24).reshape(4, 6)}, {"INT4": 2, "INT8": 3}),
        (models.convolutional(), {"x": normal(4, 3, 8, 8)}, {"INT4": 2}),
    ],
    ids=["text", "images"],
)
def test_int4_needs_no_samples_and_leaves_the_activations(model, inputs, types):
    result = quantize(model, weights="int4", inputs={name: each.tolist() for name, each in inputs.items()})
    made = onnx.load("out.onnx")
    assert (result.opset, result.integer_share, result.quantized_share) == (21, 0, 1)
    assert "QuantizeLinear" not in {node.op_type for node in made.graph.node}
    assert Counter(
        onnx.TensorProto.DataType.Name(each.data_type) for each in made.graph.initializer
    ) >= Counter(types)
    assert error_of(model, **inputs) < 0.12
    assert error_in_openvino(model, **inputs) < 0.12


def test_bodies_are_quantised_where_samples_reach_them():
    model = models.branching()
    result = quantize(model, {"x": normal(32, 32)}, constants={"first": True})
    assert [(each.name, each.reason) for each in result.float_layers] == [
        ("idle", "no calibration sample reached it")
    ]
    assert 1e-3 < error_of(model, x=normal(4, 32, seed=9), first=np.array(True)) < 0.05
    assert error_of(model, x=normal(4, 32, seed=9), first=np.array(False)) < 1e-6


@pytest.mark.parametrize(("listed", "kept"), [(["gain"], ["x", "gain"]), (["gain", "w"], ["x"])])
def test_an_input_keeps_its_default_unless_weights_are_listed_too(listed, kept):
    text = "net (float[n, 64] x) => (float[n, 8] y) { a = MatMul(x, w) y = Mul(a, gain) }"
    constants = {"w": normal(64, 8), "gain": normal(8, seed=1)}
    model, x = text_model(text, **constants), normal(4, 64, seed=9)
    for name in listed:
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, constants[name].shape))
    quantize(model, normal(64, 64))
    assert [each.name for each in onnx.load("out.onnx").graph.input] == kept
    assert error_of(model, x=x) < 0.02
    assert error_of(model, x=x, **{name: normal(8, seed=2) for name in kept[1:]}) < 0.02


def test_state_is_carried_through_the_samples():
    model = models.recurrent()
    quantize(model, {"x": normal(40, 16)}, state={"past": "present"})
    assert error_of(model, x=normal(1, 16, seed=8), past=np.tanh(normal(1, 16, seed=9))) < 0.05


def test_a_config_bounds_the_accuracy_on_a_device():
    config = {
        "model": str(DIGITS / "digits.onnx"),
        "devices": ["ascend_sim", "cpu"],
        "dataset": {"path": str(DIGITS / "samples.npy"), "labels": str(DIGITS / "labels.npy"), "limit": 60},
        "expect": {"accuracy": "90%"},
    }
    Path("digits.json").write_text(json.dumps(config))
    report = json.loads(cli("digits.json", "--calibration", DIGITS / "calibration.npy", "--json").stdout)
    assert (report["judged_on"], report["estimated"]) == (60, True)
    name = onnx.load("out.onnx").graph.input[0].name
    scores, *_ = onnxruntime_outputs(
        "out.onnx", {name: np.load(DIGITS / "samples.npy")[:60].astype("f4")}
    ).values()
    assert report["figures"]["accuracy"] == pytest.approx(
        np.mean(scores.argmax(1) == np.load(DIGITS / "labels.npy")[:60])
    )


@pytest.mark.thorough
def test_it_takes_what_exec_records(monkeypatch):
    onnx.save(models.touchy(), "net.onnx")
    Path("app.py").write_text(
        "import numpy as np, onnxruntime\n"
        "session = onnxruntime.InferenceSession('net.onnx')\n"
        "for rows in range(1, 9):\n"
        "    session.run(None, {'x': np.random.default_rng(rows).standard_normal((rows, 64), 'f4')})\n"
    )
    run(TENSORBUS, "exec", "--record", "recorded", "--", sys.executable, "app.py", cwd=Path.cwd())
    monkeypatch.setattr(pipeline, "least_times", lambda *_: [1.0, 2.0])
    result = cli("recorded/net.yaml", "--option=cpu.jit=false")
    assert "Calibrated on 6 samples, and judged on 2 samples" in result.stdout
    assert "slower than the float one" in result.stderr


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros((0, 64), "f4"), "there are no samples"),
        (np.zeros((8, 64), "f4"), "the data is constant"),
        (np.tile(normal(64), (8, 1)), "every sample is the same"),
        (
            np.where(np.arange(8)[:, None] == 1, np.nan, normal(8, 64)),
            r"\[1\]': input 'x' holds NaN or infinity",
        ),
        (
            np.where(np.arange(8)[:, None] == 3, np.inf, normal(8, 64)),
            r"\[3\]': input 'x' holds NaN or infinity",
        ),
        (normal(1, 64), "only one sample"),
        (None, "Give --calibration"),
    ],
)
def test_useless_samples_are_refused(samples, message):
    with pytest.raises(tensorbus.TensorbusError, match=message):
        quantize(models.touchy(), samples, tolerance=0.1)
    assert not list(Path().iterdir())


def test_models_and_settings_that_make_no_sense_are_refused():
    quantize(models.touchy(), normal(4, 64), tolerance=9)
    with pytest.raises(tensorbus.InvalidParameterError, match="is the model itself"):
        quantize("out.onnx", normal(4, 64))
    with pytest.raises(tensorbus.ModelError, match="is already quantised"):
        quantize(Path("out.onnx").read_bytes(), normal(4, 64))
    with pytest.raises(tensorbus.ModelError, match="it has no Conv, MatMul or Gemm"):
        quantize(text_model("net (float[n, 64] x) => (float[n, 64] y) { y = Relu(x) }"), normal(4, 64))
    with pytest.raises(tensorbus.InvalidParameterError, match="expected int8, int4"):
        quantize(models.touchy(), normal(4, 64), weights="int3")


@pytest.mark.parametrize("name", ["net.onnx", "net.data", "good.onnx", "x.npy", "run.yaml"])
def test_it_writes_over_none_of_its_own_inputs(name):
    onnx.save(models.touchy(), "net.onnx", save_as_external_data=True, location="net.data")
    onnx.save(models.touchy(), "good.onnx")
    np.save("x.npy", normal(4, 64))
    Path("run.yaml").write_text("model: net.onnx\nbaseline: good.onnx\ndataset: x.npy")
    before = Path(name).read_bytes()
    with pytest.raises(tensorbus.InvalidParameterError, match="Name another file"):
        tensorbus.quantize("run.yaml", name)
    assert Path(name).read_bytes() == before


def test_a_sidecar_does_not_replace_the_weights_of_a_renamed_model(monkeypatch):
    monkeypatch.setattr(writer, "_MOST_INLINE_BYTES", 0)
    onnx.save(models.touchy(), "float.onnx", save_as_external_data=True, location="out.onnx.data")
    before = Path("out.onnx.data").read_bytes()
    with pytest.raises(tensorbus.InvalidParameterError, match="their weights"):
        quantize("float.onnx", normal(4, 64), tolerance=9)
    assert Path("out.onnx.data").read_bytes() == before


@pytest.mark.parametrize("form", [list, lambda rows: [{"x": row[None]} for row in rows]])
def test_samples_may_come_as_a_list(form):
    quantize(models.touchy(), normal(12, 64), tolerance=9)
    expected = Path("out.onnx").read_bytes()
    quantize(models.touchy(), form(normal(12, 64)), tolerance=np.float32(9))
    assert Path("out.onnx").read_bytes() == expected


def test_a_bound_that_cannot_be_measured_is_refused_before_the_search():
    with pytest.raises(tensorbus.ConfigError, match=r"expect\.accuracy: .*no sample has a label"):
        quantize(models.touchy(), normal(4, 64), expect={"accuracy": "90%"})


def test_each_warning_is_given_once():
    with pytest.warns(tensorbus.TensorbusWarning) as caught:
        quantize(models.convolutional(), normal(4, 3, 4, 4), tolerance=9, devices=["npu_sim", "cpu"])
    assert sum("there is no `calibration`" in str(each.message) for each in caught) == 1


def test_a_device_that_refuses_the_quantised_model_is_named_and_its_simulator_is_not_timed(monkeypatch):
    text = "net (float[1, 64] x) => (float[1, 8] y) { y = MatMul(x, w) }"
    claim = GnaDevice.claim

    def only_float(self, offer):
        if not any(node.op_type == "QuantizeLinear" for node in offer.nodes):
            claim(self, offer)

    monkeypatch.setattr(GnaDevice, "claim", only_float)
    with pytest.warns(tensorbus.TensorbusWarning) as caught:
        result = quantize(
            text_model(text, w=normal(64, 8)), normal(4, 64), tolerance=9, devices=["gna_sim", "cpu"]
        )
    assert any("runs 0% of the quantised model's arithmetic" in str(each.message) for each in caught)
    assert result.estimated


def test_a_pin_may_name_a_node_that_is_folded_away():
    pin = {"cpu": {"nodes": ["stem"], "ops": ["BatchNormalization"]}}
    result = quantize(models.convolutional(), normal(4, 3, 4, 4), devices=["ascend_sim", "cpu"], pin=pin)
    assert 0 < result.figures["offloaded"] < 1


def test_a_layer_that_clips_only_on_a_judged_sample_is_found():
    model = text_model(
        """net (float[n, 64] x, float[n, 64] z) => (float[n, 64] y) {
            [clipped] a = MatMul(x, w1)
            [noisy] b = MatMul(z, w2)
            y = Add(a, b)
        }""",
        w1=normal(64, 64) / 9,
        w2=normal(64, 64, seed=1),
    )
    x = normal(16, 64)
    x[7] *= 9
    result = quantize(model, {"x": x, "z": normal(16, 64, seed=1)}, tolerance=0.03)
    assert ([layer.name for layer in result.float_layers], result.missed) == (["clipped"], [])
