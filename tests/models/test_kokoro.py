"""A speech model with dynamically quantised LSTMs, whose samples no two runtimes agree on."""

import numpy as np
import pytest

import tensorbus
from benchmarks.sources import HubFile
from tests.helpers import normal, onnxruntime_outputs

pytestmark = pytest.mark.more_models


def test_it_speaks_as_long_and_as_loud_as_on_onnx_runtime():
    source = HubFile("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    path = source.folder() / "model_quantized.onnx"
    inputs = {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": normal(1, 256) / 50,  # louder noise drives ONNX Runtime too far beyond the range of sound
        "speed": np.float32([1]),
    }
    (expected,) = onnxruntime_outputs(path, inputs).values()
    with tensorbus.load(path) as model:
        (speech,) = model.run(inputs).values()
        assert {record.op for record in model.placement if record.kernel == "reference"} == set()
    assert speech.size == pytest.approx(expected.size, rel=0.05)
    assert speech.std() == pytest.approx(expected.std(), rel=0.15)
