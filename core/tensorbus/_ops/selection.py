"""Operators that choose or reorder elements by their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorbus._graph import Array, Symbol, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import ANY, BOOLS, INT64, INTEGERS, NUMBERS, STRING, widen
from tensorbus._ops.shapes import (
    check_rank,
    check_scalar,
    check_sizes,
    check_type,
    dims_of,
    normalize_axis,
    same_dim,
    same_type,
    with_dim,
)
from tensorbus._ops.upgrades import attributes_to_inputs


def _top_k_rule(
    x: TensorInfo, k: TensorInfo, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[TensorInfo, TensorInfo]:
    check_type(x, NUMBERS)
    check_scalar(k, "k")
    [count] = check_sizes(dims_of(k) or [Symbol()], "k")
    shape = x.shape
    if shape is not None:
        axis = normalize_axis(axis, len(shape))
        length = shape[axis]
        if isinstance(count, int) and isinstance(length, int) and count > length:
            raise ValueError(f"k is {count}, but axis {axis} has only {length} elements")
        shape = with_dim(shape, axis, count)
    return TensorInfo(x.dtype, shape), TensorInfo(INT64, shape)


def _top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    """TopK, always sorted. Of equal elements the first comes first, and NaN is the largest of all."""
    rows = widen(x).swapaxes(axis, -1)
    if largest:
        order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(rows, kind="stable")
    indices = order[..., : k.item()].swapaxes(axis, -1).astype(INT64)
    return np.take_along_axis(x, indices, axis), indices


def _non_zero_rule(x: TensorInfo) -> TensorInfo:
    check_type(x, ANY)
    return TensorInfo(INT64, (Symbol() if x.shape is None else len(x.shape), Symbol()))


def _compress_rule(x: TensorInfo, condition: TensorInfo, *, axis: int | None = None) -> TensorInfo:
    check_type(condition, BOOLS, "the condition")
    check_rank(condition, 1, "the condition")
    return _with_unknown_length(x, axis, Symbol())


def _with_unknown_length(x: TensorInfo, axis: int | None, length: Symbol) -> TensorInfo:
    if axis is None:
        return TensorInfo(same_type(x), (length,))
    shape = None if x.shape is None else with_dim(x.shape, normalize_axis(axis, len(x.shape)), length)
    return TensorInfo(same_type(x), shape)


def _unique_rule(x: TensorInfo, *, axis: int | None = None, sorted: int = 1) -> tuple[TensorInfo, ...]:
    count = Symbol()
    for_each = TensorInfo(INT64, (count,))
    return _with_unknown_length(x, axis, count), for_each, TensorInfo(INT64, (Symbol(),)), for_each


def _unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    if axis is None:
        x, axis = x.ravel(), 0
    keys = widen(x)
    if x.ndim > 1 and x.dtype == STRING:  # NumPy cannot compare rows of objects, so they go by rank
        keys = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(keys, True, True, True, axis if x.ndim > 1 else None)
    inverse = inverse.ravel()
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return x.take(first, axis), first.astype(INT64), inverse.astype(INT64), counts.astype(INT64)


def _reverse_sequence_rule(
    x: TensorInfo, lengths: TensorInfo, *, batch_axis: int = 1, time_axis: int = 0
) -> TensorInfo:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("one of batch_axis and time_axis must be 0, and the other 1")
    check_type(lengths, INTEGERS, "the lengths")
    [batch] = check_rank(lengths, 1, "the lengths")
    if x.shape is not None:
        normalize_axis(1, len(x.shape))
        same_dim(x.shape[batch_axis], batch, "the batch size and the number of lengths")
    return TensorInfo(same_type(x), x.shape)


def _reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    times, ends = np.arange(x.shape[time_axis]), lengths[:, None]
    if ((ends < 0) | (ends > len(times))).any():
        raise ValueError(f"the lengths must be from 0 to {len(times)}")
    sources = np.where(times < ends, ends - 1 - times, times)
    return x.swapaxes(0, batch_axis)[np.arange(len(ends))[:, None], sources].swapaxes(0, batch_axis)


OPERATORS = [
    Operator("TopK", _top_k_rule, _top_k, shape_inputs=(1,), upgrade=attributes_to_inputs(10, "k")),
    Operator("NonZero", _non_zero_rule, lambda x: np.argwhere(widen(x)).T.astype(INT64), data_dependent=True),
    Operator(
        "Compress",
        _compress_rule,
        lambda x, condition, axis=None: np.compress(condition, x, axis),
        data_dependent=True,
    ),
    Operator("Unique", _unique_rule, _unique, data_dependent=True),
    Operator("ReverseSequence", _reverse_sequence_rule, _reverse_sequence),
]
