"""A speech model with dynamically quantised LSTMs, whose samples no two runtimes agree on."""

import numpy as np
import onnx
import pytest

import tensorbus
from benchmarks.sources import HubFile
from tests.helpers import normal, onnxruntime_outputs

pytestmark = pytest.mark.more_models


INPUTS = {
    "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
    "style": normal(1, 256) / 50,  # louder noise drives ONNX Runtime too far beyond the range of sound
    "speed": np.float32([1]),
}


@pytest.fixture
def path():
    source = HubFile("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    return source.folder() / "model_quantized.onnx"


def test_it_speaks_about_as_long_and_as_loud_as_on_onnx_runtime(path):
    (expected,) = onnxruntime_outputs(path, INPUTS).values()
    with tensorbus.load(path) as model:
        (speech,) = model.run(INPUTS).values()
        assert {record.op for record in model.placement if record.kernel == "reference"} == set()
    assert speech.size == pytest.approx(expected.size, rel=0.05)
    # Not the deviation, which a few clicks decide: it triples when the style is scaled by 1.0001.
    assert abs(20 * np.log10(np.abs(speech).mean() / np.abs(expected).mean())) < 3  # decibels


def test_given_onnx_runtimes_roundings_it_is_as_loud(path):
    """The LSTMs round their state there, and the STFT's rounding noise decides the sign of some phases."""
    model = onnx.load(path)
    graph = model.graph
    given = [node.output[0] for node in graph.node if node.op_type in ("DynamicQuantizeLSTM", "STFT")]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, given))
    expected = onnxruntime_outputs(model, INPUTS)
    del graph.output[1:]
    for node in graph.node:
        node.output[:] = [f"unused {name}" if name in given else name for name in node.output]
    for name in given:
        graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, expected[name].shape)
        )
    with tensorbus.load(model) as loaded:
        speech = loaded.run(INPUTS | {name: expected[name] for name in given})["waveform"]
    assert speech.shape == expected["waveform"].shape
    assert np.abs(speech).mean() == pytest.approx(np.abs(expected["waveform"]).mean(), rel=0.03)
