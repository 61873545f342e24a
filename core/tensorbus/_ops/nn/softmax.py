"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import widen
from tensorbus._ops.nn.common import inputs_of, shared_type
from tensorbus._ops.shapes import normalize_axis


def _infer(x: TensorInfo, *, axis: int = -1) -> TensorInfo:
    if x.shape is not None:
        normalize_axis(axis, len(x.shape))
    return TensorInfo(shared_type(x), x.shape)


def _below_maximum(x: Array, axis: int) -> Array:
    wide = widen(x)
    return np.asarray(wide - wide.max(axis, keepdims=True, initial=-np.inf))


def softmax(x: Array, *, axis: int = -1) -> Array:
    result = _below_maximum(x, axis)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result.astype(x.dtype, copy=False)


def log_softmax(x: Array, *, axis: int = -1) -> Array:
    result = _below_maximum(x, axis)
    # The maximum's own term, 1, stays out of the sum, where it would swallow small probabilities.
    highest = result == 0
    others = np.where(highest, 0, np.exp(result)).sum(axis, keepdims=True)
    result -= np.log1p(others + (highest.sum(axis, keepdims=True) - 1).astype(result.dtype))
    return result.astype(x.dtype, copy=False)


def _hardmax(x: Array, *, axis: int = -1) -> Array:
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, widen(x).argmax(axis, keepdims=True), 1, axis)
    return result


def on_trailing_axes(builder: Builder, operator: str, x: ir.Value, axis: int) -> ir.Value:
    """Apply the operator over `axis` and all later axes together, as it was defined before opset 13."""
    shape = info(x).shape
    if axis == -1 or (shape is not None and all(dim == 1 for dim in shape[axis:][1:])):
        return builder.op(operator, x, axis=axis)
    rows = builder.op(operator, builder.op("Flatten", x, axis=axis), axis=-1)
    return builder.op("Reshape", rows, builder.op("Shape", x), allowzero=1)


def _upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 13:
        return None
    return on_trailing_axes(builder, node.op_type, inputs_of(node, 1)[0], attributes(node).get("axis", 1))


OPERATORS = [
    Operator("Softmax", _infer, softmax, upgrade=_upgrade),
    Operator("LogSoftmax", _infer, log_softmax, upgrade=_upgrade),
    Operator("Hardmax", _infer, _hardmax, upgrade=_upgrade),
]
