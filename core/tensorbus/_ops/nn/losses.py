"""Classification losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorbus._graph import Array, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import INTEGERS, widen
from tensorbus._ops.nn.common import check_min_rank, check_shape, shared_type
from tensorbus._ops.nn.softmax import log_softmax
from tensorbus._ops.shapes import check_choice, check_type, same_shape, with_dim


def _infer_likelihood(
    x: TensorInfo,
    labels: TensorInfo,
    weights: TensorInfo | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> TensorInfo:
    check_choice(reduction, ("none", "sum", "mean"), "reduction")
    check_type(labels, INTEGERS, "the labels")
    shape = labels.shape
    if x.shape is not None:
        check_min_rank(x.shape, 2)
        check_shape(weights, x.shape[1:2], "the weights")
        shape = same_shape(shape, with_dim(x.shape, 1), "the shapes of the labels and of each class's scores")
    return TensorInfo(shared_type(x, weights), shape if reduction == "none" else ())


def _likelihood(
    x: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
) -> Array:
    counted = np.full(labels.shape, True) if ignore_index is None else labels != ignore_index
    classes = labels[counted]
    if ((classes < 0) | (classes >= x.shape[1])).any():
        raise ValueError(f"a label is not one of the {x.shape[1]} classes")
    picked = widen(np.moveaxis(x, 1, -1)[*counted.nonzero(), classes])
    factors = np.ones_like(picked) if weights is None else widen(weights)[classes]
    losses = -picked * factors
    if reduction == "none":
        result = np.zeros(labels.shape, x.dtype)
        result[counted] = losses
        return result
    return np.asarray(losses.sum() / (factors.sum() if reduction == "mean" else 1)).astype(x.dtype)


def _infer_cross_entropy(x: TensorInfo, *rest: Any, **attributes: Any) -> tuple[TensorInfo, TensorInfo]:
    return _infer_likelihood(x, *rest, **attributes), TensorInfo(x.dtype, x.shape)


def _cross_entropy(x: Array, *rest: Any, **attributes: Any) -> tuple[Array, Array]:
    logs = log_softmax(widen(x), axis=1)
    return _likelihood(logs, *rest, **attributes).astype(x.dtype), logs.astype(x.dtype, copy=False)


OPERATORS = [
    Operator("NegativeLogLikelihoodLoss", _infer_likelihood, _likelihood),
    Operator("SoftmaxCrossEntropyLoss", _infer_cross_entropy, _cross_entropy),
]
