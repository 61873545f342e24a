"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorbus._graph import Array, Dim, Symbol, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS, NUMBERS, widen
from tensorbus._ops.shapes import (
    check_rank,
    check_scalar,
    check_sizes,
    check_type,
    dims_of,
    normalize_axis,
    same_dim,
    same_type,
)
from tensorbus._ops.upgrades import dropping


def _constant_of_shape_rule(shape: TensorInfo, *, value: Array | None = None) -> TensorInfo:
    if value is not None:
        check_scalar(TensorInfo.of(value), "value")
    dims = dims_of(shape)
    return TensorInfo(FLOAT32 if value is None else value.dtype, None if dims is None else check_sizes(dims))


def _constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return np.full(shape.ravel().tolist(), fill, fill.dtype)


def _count(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = (widen(x).item() for x in (start, limit, delta))
    if step == 0:
        raise ValueError("delta cannot be 0")
    if isinstance(step, int):
        return max(-((first - last) // step), 0)
    return max(math.ceil((last - first) / step), 0)


def _range_rule(start: TensorInfo, limit: TensorInfo, delta: TensorInfo) -> TensorInfo:
    for x, what in ((start, "start"), (limit, "limit"), (delta, "delta")):
        check_type(x, NUMBERS, what)
        check_scalar(x, what)
    count: Dim = Symbol()
    if start.value is not None and delta.value is not None:
        if limit.value is not None:
            count = _count(start.value, limit.value, delta.value)
        elif limit.partial is not None and (start.value.item(), delta.value.item()) == (0, 1):
            [count] = dims_of(limit) or [count]
    return TensorInfo(same_type(start, limit, delta), (count,))


def _range(start: Array, limit: Array, delta: Array) -> Array:
    wide = INT64 if start.dtype in INTEGERS else FLOAT64
    steps = np.arange(_count(start, limit, delta), dtype=wide)
    return np.asarray(start.astype(wide).ravel() + steps * delta.astype(wide).ravel()).astype(start.dtype)


def _depth(depth: Array) -> int:
    count = int(depth.item())
    if count < 0:
        raise ValueError(f"depth cannot be negative, but is {count}")
    return count


def _one_hot_rule(
    indices: TensorInfo, depth: TensorInfo, values: TensorInfo, *, axis: int = -1
) -> TensorInfo:
    check_type(indices, NUMBERS, "the indices")
    check_type(depth, NUMBERS, "depth")
    check_scalar(depth, "depth")
    same_dim(check_rank(values, 1, "values")[0], 2, "the number of values and 2")
    if indices.shape is None:
        return TensorInfo(values.dtype, None)
    axis = normalize_axis(axis, len(indices.shape) + 1)
    count = Symbol() if depth.value is None else _depth(depth.value)
    return TensorInfo(values.dtype, (*indices.shape[:axis], count, *indices.shape[axis:]))


def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Any:
    count, axis = _depth(depth), normalize_axis(axis, indices.ndim + 1)
    chosen = np.expand_dims(indices.astype(INT64), axis)
    classes = np.arange(count).reshape(count, *[1] * (indices.ndim - axis))
    return np.where(np.where(chosen < 0, chosen + count, chosen) == classes, values[1, ...], values[0, ...])


OPERATORS = [
    Operator("ConstantOfShape", _constant_of_shape_rule, _constant_of_shape, shape_inputs=(0,)),
    Operator("Range", _range_rule, _range, shape_inputs=(0, 1, 2), upgrade=dropping("stash_type")),
    Operator("OneHot", _one_hot_rule, _one_hot, shape_inputs=(1,)),
]
