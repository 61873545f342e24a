"""Each version of an operator keeps its own meaning."""

import numpy as np
import pytest

from tests.core.ops.nn.harness import Fixed, Random, check, run

X = Random()(2, 1, 6)


@pytest.mark.parametrize(
    ("op", "opsets", "inputs", "attributes"),
    [
        ("Clip", [7, 10], [X], {"min": -0.5}),
        ("Clip", [7], [X], {"min": -0.5, "max": 0.25}),
        ("Clip", [11, 12], [X, None, np.float32(0.1)], {}),
        ("Slice", [7, 9], [X], {"starts": [1, -4], "ends": [9, -1], "axes": [0, 2]}),
        ("Slice", [7], [X], {"starts": [1], "ends": [2]}),
        ("Pad", [7, 10], [X], {"pads": [0, 1, 2, 1, 0, -1], "value": 1.5}),
        ("Pad", [7], [X], {"pads": [0, 0, 2, 0, 0, 1], "mode": "reflect"}),
        ("Squeeze", [7, 11, 12], [X], {"axes": [1]}),
        ("Squeeze", [7, 13], [X], {}),
        ("Unsqueeze", [7, 12], [X], {"axes": [4, 0]}),
        ("Split", [7, 11], [X], {"axis": 2, "split": [1, 5], "outputs": 2}),
        ("Split", [7, 13, 17], [X], {"axis": 2, "outputs": 3}),
        ("Split", [13], [X, Fixed([2, 4])], {"axis": -1, "outputs": 2}),
        ("TopK", [7, 9], [X], {"k": 2, "outputs": 2}),
        ("ReduceSum", [7, 12], [X], {"axes": [0, 2], "keepdims": 0}),
        ("ReduceMean", [7, 13, 17], [X], {"axes": [2]}),
        ("ReduceMax", [7, 17], [X], {"keepdims": 0}),
        ("Scatter", [9, 10], [X, np.array([[[4]]]), np.ones((1, 1, 1), np.float32)], {"axis": 2}),
        ("Dropout", [7, 10], [X], {"ratio": 0.3}),
        ("Dropout", [12, 13], [X, np.float32(0.3)], {"outputs": 2}),
        ("CastLike", [15, 19], [X, np.zeros(0, np.float16)], {}),
        ("PRelu", [7, 9], [X, X[0]], {}),
    ],
)
def test_old_forms_agree_with_onnx_runtime(op, opsets, inputs, attributes):
    for opset in opsets:
        check(op, *inputs, opset=opset, **attributes)


def test_broadcasting_before_opset_7_starts_at_an_axis():
    x, y = Random()(2, 3, 3), np.array([1, 2, 3], np.float32)
    np.testing.assert_array_equal(run("Add", x, y, opset=6, broadcast=1, axis=1), x + y[:, None])
    np.testing.assert_array_equal(run("Mul", x, y, opset=6, broadcast=1), x * y)
    np.testing.assert_array_equal(run("PRelu", x, y, opset=6), np.where(x < 0, x * y[:, None], x))


def test_the_first_opset():
    np.testing.assert_array_equal(run("Relu", X, opset=1, consumed_inputs=[0]), np.maximum(X, 0))
    assert run("Reshape", X, opset=1, shape=[3, -1]).shape == (3, 4)
    assert run("Concat", X, X, opset=1).shape == (2, 2, 6)
    assert run("Cast", X, opset=1, to="INT32").dtype == np.int32
