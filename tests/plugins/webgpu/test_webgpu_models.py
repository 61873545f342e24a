"""Real models, wholly on the device, against ONNX Runtime."""

import pytest

from benchmarks.harness import Expectation
from benchmarks.models import CASES


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        pytest.param("minilm-16", [{}, {"length": 1}, {"length": 19, "batch": 2}], marks=pytest.mark.models),
        pytest.param("ocr-rec", [{}], marks=pytest.mark.models),
        pytest.param("ocr-det", [{"shape": (1, 3, 96, 160)}], marks=pytest.mark.models),
        pytest.param("ocr-det", [{}], marks=pytest.mark.more_models),
        pytest.param("resnet50", [{}], marks=pytest.mark.models),
    ],
)
def test_a_model_is_one_subgraph_and_right(load, name, sizes):
    case = CASES[name]
    model = load(case.path())
    assert len(model.stages) == 1
    for size in sizes:
        inputs = case.inputs(**size)
        assert Expectation.of(case, inputs).error(model.run(inputs)) < 1e-3
