"""Real models run as parts on a device that has only the basic operators."""

import onnx
import pytest

from benchmarks.models import CASES
from tests.core.ops.parts.devices import Few, load
from tests.helpers import onnxruntime_outputs, relative_error

pytestmark = pytest.mark.models


def assert_right(case, *devices):
    inputs = case.inputs(0)
    with load(case.path(), *devices) as model:
        outputs = model.run(inputs)
    for name, expected in onnxruntime_outputs(case.path(), inputs).items():
        assert relative_error(outputs[name], expected) < 1e-4


@pytest.mark.parametrize("name", ["resnet50", "minilm-128", "ocr-rec"])
def test_the_basic_operators_suffice(name):
    assert_right(CASES[name], Few())


def test_the_operators_of_the_file_suffice_although_the_core_fuses_them():
    case = CASES["minilm-16"]
    assert_right(case, Few(" ".join(node.op_type for node in onnx.load(case.path()).graph.node)))
