"""A speech model with dynamically quantised LSTMs, whose samples no two runtimes agree on."""

import statistics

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
    """Clicks decide one run's deviation: ONNX Runtime's own halves when the style changes by 0.01%."""
    levels = []
    with tensorbus.load(path) as model:
        assert {record.op for record in model.placement if record.kernel == "reference"} == set()
        for seed in range(8):
            inputs = INPUTS | {"style": normal(1, 256, seed=seed) / 50}
            speech, expected = model.run(inputs)["waveform"], onnxruntime_outputs(path, inputs)["waveform"]
            assert speech.size == pytest.approx(expected.size, rel=0.05)
            levels.append(np.abs(speech).mean() / np.abs(expected).mean())
    assert statistics.geometric_mean(levels) == pytest.approx(1, rel=0.15)


def test_given_onnx_runtimes_roundings_it_is_as_loud(path):
    """The LSTMs round their state there, and rounding noise decides the phase of the STFT's highest bin."""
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
