"""The fallback to onnx's inference and `onnx.reference`."""

import numpy as np
import onnx_ir as ir
import pytest

from tensorbus import ExecutionError, ModelError, ShapeError
from tensorbus._graph import Symbol, TensorInfo
from tensorbus._ops import Operation, has_reference, reference_operator

FLOAT32 = np.dtype(np.float32)


def node(op, inputs=1, version=22, domain="", **attributes):
    values = [ir.Value(name=f"x{index}") for index in range(inputs)]
    return ir.node(op, values, attributes, domain=domain, version=version, name="n")


def fallback(*arguments, **keywords):
    made = node(*arguments, **keywords)
    return Operation(made, reference_operator(made))


def test_it_infers_and_computes():
    det = fallback("Det")
    [found] = det.infer([TensorInfo(FLOAT32, (Symbol(), 5, 2, 2))])
    assert (found.dtype, found.rank, found.shape[1]) == (FLOAT32, 2, 5)
    assert det.compute([np.diag(np.array([2, 3], FLOAT32))]) == [6]


def test_it_keeps_the_meaning_of_the_node_s_version():
    [result] = fallback("Clip", version=6, max=1.0).compute([np.array([0, 5], FLOAT32)])
    assert result.tolist() == [0, 1]


def test_its_faults_name_the_node():
    with pytest.raises(ShapeError, match="node 'n'"):
        fallback("Det").infer([TensorInfo(FLOAT32, (2, 3))])
    with pytest.raises(ExecutionError, match="node 'n'"):
        fallback("Det").compute([np.zeros((2, 3), FLOAT32)])


def test_random_operators_are_marked():
    assert reference_operator(node("RandomUniformLike")).random
    assert not reference_operator(node("Det")).random


def test_an_unknown_operator_has_none():
    unknown = node("Frobnicate", domain="example.org")
    assert has_reference(node("Det"))
    assert not has_reference(unknown)
    with pytest.raises(ModelError, match=r"example\.org\.Frobnicate"):
        reference_operator(unknown)
