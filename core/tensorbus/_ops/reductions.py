"""Reductions and running totals along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorbus._graph import Array, Shape, Symbol, TensorInfo
from tensorbus._ops.binary import divide
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    INTEGERS,
    NUMBERS,
    NUMBERS_OR_BOOLS,
    Types,
    in_float32,
    widen,
)
from tensorbus._ops.shapes import (
    check_scalar,
    check_type,
    dims_of,
    ints,
    normalize_axes,
    normalize_axis,
    unknown_shape,
)
from tensorbus._ops.upgrades import attributes_to_inputs

Axes = tuple[int, ...]


def _axes(given: list[int], rank: int, noop_with_empty_axes: int) -> Axes:
    if given or noop_with_empty_axes:
        return tuple({normalize_axis(axis, rank) for axis in given})
    return tuple(range(rank))


def _reduced(shape: Shape, axes: Axes, keepdims: int) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else dim for axis, dim in enumerate(shape)])
    return tuple([dim for axis, dim in enumerate(shape) if axis not in axes])


def _reduction(name: str, compute: Callable[[Array, Axes], Any], types: Types = NUMBERS) -> Operator:
    """A Reduce operator. `compute` must keep the reduced axes."""

    def infer(
        x: TensorInfo, axes: TensorInfo | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> TensorInfo:
        check_type(x, types)
        given = [] if axes is None or axes.shape == (0,) else ints(axes)
        if x.shape is None:
            return TensorInfo(x.dtype, () if given == [] and not (keepdims or noop_with_empty_axes) else None)
        if given is not None:
            return TensorInfo(
                x.dtype, _reduced(x.shape, _axes(given, len(x.shape), noop_with_empty_axes), keepdims)
            )
        if keepdims:
            return TensorInfo(x.dtype, tuple(1 if dim == 1 else Symbol() for dim in x.shape))
        unknown = axes and dims_of(axes)
        return TensorInfo(x.dtype, unknown_shape(len(x.shape) - len(unknown)) if unknown else None)

    def kernel(
        x: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        chosen = _axes([] if axes is None else axes.ravel().tolist(), x.ndim, noop_with_empty_axes)
        result = np.asarray(compute(x, chosen))
        return result if keepdims else result.squeeze(chosen)

    upgrade = attributes_to_inputs(13 if name == "ReduceSum" else 18, "axes")
    return Operator(name, infer, in_float32(kernel), shape_inputs=(1,), upgrade=upgrade)


def _sum(x: Array, axes: Axes) -> Any:
    # NumPy adds pairwise only along contiguous memory, and a plain float32 sum drifts over long axes.
    plain = x.dtype in INTEGERS or (x.flags.c_contiguous and min(axes, default=0) == x.ndim - len(axes))
    return np.add.reduce(x, axes, None if plain else FLOAT64, keepdims=True)


def _mean(x: Array, axes: Axes) -> Any:
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    return divide(total, np.array(max(count, 1), total.dtype)) if x.dtype in INTEGERS else total / count


def _limits(x: Array) -> tuple[Any, Any]:
    if x.dtype == BOOL:
        return False, True
    return (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype in INTEGERS else (-np.inf, np.inf)


def _max(x: Array, axes: Axes) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=_limits(x)[0])


def _min(x: Array, axes: Axes) -> Any:
    return np.minimum.reduce(x, axes, keepdims=True, initial=_limits(x)[1])


def _real(x: Array) -> Array:
    return x.astype(FLOAT64) if x.dtype in INTEGERS else x


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    x = _real(x)
    peak = np.nan_to_num(_max(x, axes), posinf=0, neginf=0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


def _arg_rule(x: TensorInfo, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> TensorInfo:
    check_type(x, NUMBERS)
    if x.shape is None:
        return TensorInfo(INT64, None)
    axis = normalize_axis(axis, len(x.shape))
    if x.shape[axis] == 0:
        raise ValueError(f"axis {axis} has no elements to choose from")
    return TensorInfo(INT64, _reduced(x.shape, (axis,), keepdims))


def _arg(name: str, find: Callable[..., Any]) -> Operator:
    def kernel(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        found = find(widen(np.flip(x, axis) if select_last_index else x), axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, INT64)

    return Operator(name, _arg_rule, kernel)


def _running_rule(x: TensorInfo, axis: TensorInfo, *, exclusive: int = 0, reverse: int = 0) -> TensorInfo:
    check_type(x, NUMBERS)
    check_scalar(axis, "axis")
    chosen = ints(axis)
    if x.shape is not None and chosen is not None:
        normalize_axes(chosen, len(x.shape))
    return TensorInfo(x.dtype, x.shape)


def _running(name: str, combine: np.ufunc, version: int | None = None) -> Operator:
    def kernel(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        along, order = normalize_axis(int(axis.item()), x.ndim), slice(None, None, -1 if reverse else 1)
        result = np.empty(x.shape, x.dtype)
        source, target = x.swapaxes(along, -1)[..., order], result.swapaxes(along, -1)[..., order]
        if exclusive:
            target[..., :1] = combine.identity
            source, target = source[..., :-1], target[..., 1:]
        combine.accumulate(source, -1, x.dtype, target)
        return result

    return Operator(name, _running_rule, in_float32(kernel), version=version)


OPERATORS = [
    _reduction("ReduceSum", _sum),
    _reduction("ReduceMean", _mean),
    _reduction("ReduceMax", _max, NUMBERS_OR_BOOLS),
    _reduction("ReduceMin", _min, NUMBERS_OR_BOOLS),
    _reduction("ReduceProd", lambda x, axes: np.multiply.reduce(x, axes, keepdims=True)),
    _reduction("ReduceL1", lambda x, axes: _sum(np.abs(x), axes)),
    _reduction("ReduceL2", lambda x, axes: np.sqrt(_sum(np.square(_real(x)), axes))),
    _reduction("ReduceSumSquare", lambda x, axes: _sum(np.square(x), axes)),
    _reduction("ReduceLogSum", lambda x, axes: np.log(_sum(x, axes))),
    _reduction("ReduceLogSumExp", _log_sum_exp),
    _arg("ArgMax", np.argmax),
    _arg("ArgMin", np.argmin),
    _running("CumSum", np.add),
    _running("CumProd", np.multiply, version=26),
]
