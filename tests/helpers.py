"""Small models and comparisons that many tests share."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege, and Wine has none")


def text_model(text, opset=18, **constants):
    """A model from ONNX's text syntax, with the keywords as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>\n{text}')
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def onnxruntime_outputs(model, inputs, optimise=True):
    """What ONNX Runtime makes of a model or a path, by output name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimise:  # some of its fusions lower the precision
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def relative_error(actual, expected):
    """The L2 distance over the L2 size of the expected values."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1.0))


def assert_outputs_match(actual, expected, rtol=1e-4, atol=1e-5):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        if array.dtype == object:
            np.testing.assert_array_equal(actual[name], array, err_msg=name)
        else:
            np.testing.assert_allclose(actual[name], array, rtol=rtol, atol=atol, err_msg=name)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
