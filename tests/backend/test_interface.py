import unittest
import warnings

import numpy as np
import onnx
import onnx.backend.test
import pytest

from tensorbus import ConfigError, InputError, onnx_backend
from tests.helpers import normal, text_model

pytestmark = pytest.mark.thorough

MODEL = text_model(
    "g (float[N] a, float[N] b) => (float[N] sum, float[N] gap) { sum = Add(a, b) gap = Sub(a, b) }"
)
A, B = normal(3), normal(3, seed=1)


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}])
def test_inputs_and_outputs_go_by_position_or_name(inputs):
    outputs = onnx_backend.run_model(MODEL, inputs)
    np.testing.assert_array_equal(outputs[0], A + B)
    np.testing.assert_array_equal(outputs["gap"], A - B)


def test_the_number_of_inputs_is_checked():
    with pytest.raises(InputError, match=r"expected 2 inputs \('a', 'b'\), but got 1"):
        onnx_backend.run_model(MODEL, A)


def test_keywords_reach_load():
    with onnx_backend.prepare(MODEL, shapes={"a": [3]}).model as model:
        assert model.inputs[0].shape == (3,)
    with pytest.raises(ConfigError, match="cpu"):
        onnx_backend.prepare(MODEL, devices=["cpv"])


def test_only_host_memory_is_supported():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(ConfigError, match="CUDA"):
        onnx_backend.prepare(MODEL, "CUDA")


def test_run_node_takes_an_opset():
    node = onnx.helper.make_node("Clip", ["x"], ["y"], max=0.0)
    np.testing.assert_array_equal(onnx_backend.run_node(node, [A], opset_version=9)[0], np.minimum(A, 0))
    node = onnx.helper.make_node("Clip", ["x", "", "max"], ["y"])
    np.testing.assert_array_equal(onnx_backend.run_node(node, [A, np.float32(0)]).y, np.minimum(A, 0))


def test_the_stock_runner_drives_the_module():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(onnx_backend)
    tests = runner.test_cases["OnnxBackendNodeModelTest"]
    result = unittest.TestResult()
    unittest.TestSuite(map(tests, ["test_add_cpu", "test_sequence_insert_at_back_cpu"])).run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (2, [], [], [])
