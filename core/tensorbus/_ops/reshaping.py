"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Dim, Shape, Symbol, TensorInfo, attributes, format_shape
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import INT64
from tensorbus._ops.partial import with_elements
from tensorbus._ops.shapes import (
    check_rank,
    check_sizes,
    dims_of,
    int_array,
    ints,
    normalize_axes,
    product,
    same_dim,
    same_type,
    unknown_shape,
)
from tensorbus._ops.upgrades import attributes_to_inputs, first_input


def _shape_rule(x: TensorInfo, *, start: int = 0, end: int | None = None) -> TensorInfo:
    if x.shape is None:
        return TensorInfo(INT64, (Symbol(),))
    dims = x.shape[start:end]
    if Symbol in map(type, dims):
        return TensorInfo(INT64, (len(dims),), None, np.array(dims, object))
    return TensorInfo(INT64, (len(dims),), np.array(dims, INT64))


def _size_rule(x: TensorInfo) -> TensorInfo:
    return with_elements(TensorInfo(INT64, ()), Symbol() if x.shape is None else product(x.shape))


def _reshaped(x: TensorInfo, shape: Shape | None) -> TensorInfo:
    if x.partial is None or shape is None or Symbol in map(type, shape):
        return TensorInfo(same_type(x), shape)
    result = TensorInfo(x.dtype, shape)
    return TensorInfo(x.dtype, shape, None, x.partial.reshape(result.static_shape))


def _left_over(source: Shape, taken: Sequence[Dim]) -> Dim:
    """The dimension that -1 stands for. Symbols and zeros cancel, so an empty batch keeps its other sizes."""
    rest, divisor = list(source), 1
    for dim in taken:
        if isinstance(dim, int) and dim:
            divisor *= dim
        elif dim in rest:
            rest.remove(dim)
        elif dim == 0 and Symbol not in map(type, rest):
            raise ValueError("-1 cannot be worked out beside a 0")
        else:
            return Symbol()
    factor = math.prod(dim for dim in rest if isinstance(dim, int))
    symbols = [dim for dim in rest if isinstance(dim, Symbol)]
    return product(symbols) if symbols and factor == divisor else product(rest) // divisor


def _target(source: Shape | None, wanted: Sequence[Dim], allowzero: int) -> Shape:
    """The output shape of a Reshape, with its 0 and -1 resolved."""
    dims = list(wanted)
    if not allowzero and 0 in dims:
        if source is not None and 0 in dims[len(source) :]:
            raise ValueError(f"a 0 in {format_shape(wanted)} has no dimension to copy")
        dims = [dim if dim != 0 else Symbol() if source is None else source[i] for i, dim in enumerate(dims)]
    if -1 in dims:
        free = dims.index(-1)
        taken = dims[:free] + dims[free + 1 :]
        if -1 in taken:
            raise ValueError(f"{format_shape(wanted)} holds -1 more than once")
        dims[free] = Symbol() if source is None else _left_over(source, check_sizes(taken))
    before, after = Symbol() if source is None else product(source), product(check_sizes(dims))
    if isinstance(before, int) and isinstance(after, int) and before != after:
        raise ValueError(f"its {before} elements do not fill the shape {format_shape(wanted)}")
    return tuple(dims)


def _reshape_rule(x: TensorInfo, shape: TensorInfo, *, allowzero: int = 0) -> TensorInfo:
    check_rank(shape, 1, "the shape")
    wanted = dims_of(shape)
    return _reshaped(x, None if wanted is None else _target(x.shape, wanted, allowzero))


def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    dims: Any = _target(x.shape, shape.tolist(), allowzero)
    return x.reshape(tuple(dims))


def _reshape_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 5:
        return None
    return builder.op("Reshape", first_input(node), int_array(attributes(node).get("shape", ())))


def _flatten_rule(x: TensorInfo, *, axis: int = 1) -> TensorInfo:
    if x.shape is None:
        return TensorInfo(x.dtype, (Symbol() if axis else 1, Symbol()))
    if not -len(x.shape) <= axis <= len(x.shape):
        raise ValueError(f"axis {axis} is out of range for rank {len(x.shape)}")
    return _reshaped(x, (product(x.shape[:axis]), product(x.shape[axis:])))


def _flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze_rule(x: TensorInfo, axes: TensorInfo | None = None) -> TensorInfo:
    chosen = [] if axes is None else dims_of(axes)
    if x.shape is None or chosen is None:
        return _reshaped(x, None)
    if not chosen:  # a symbol may turn out to be 1
        return _reshaped(x, None if Symbol in map(type, x.shape) else tuple(n for n in x.shape if n != 1))
    known = ints(axes)
    if known is None:
        return _reshaped(x, unknown_shape(len(x.shape) - len(chosen)))
    dropped = normalize_axes(known, len(x.shape))
    for axis in dropped:
        same_dim(x.shape[axis], 1, f"dimension {axis} and 1")
    return _reshaped(x, tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped))


def _squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None or not axes.size else tuple(axes.ravel().tolist()))


def _unsqueeze_rule(x: TensorInfo, axes: TensorInfo) -> TensorInfo:
    chosen, known = dims_of(axes), ints(axes)
    if x.shape is None or chosen is None:
        return _reshaped(x, None)
    rank = len(x.shape) + len(chosen)
    if known is None:
        return _reshaped(x, unknown_shape(rank))
    dims = list(x.shape)
    for axis in sorted(normalize_axes(known, rank)):
        dims.insert(axis, 1)
    return _reshaped(x, check_sizes(dims))


def _transpose_rule(x: TensorInfo, *, perm: Sequence[int] | None = None) -> TensorInfo:
    if perm is None:
        return TensorInfo(same_type(x), None if x.shape is None else x.shape[::-1])
    shape = check_rank(x, len(perm))
    if sorted(perm) != list(range(len(perm))):
        raise ValueError(f"perm {list(perm)} must name each axis once")
    return TensorInfo(same_type(x), tuple([shape[axis] for axis in perm]))


OPERATORS = [
    Operator("Shape", _shape_rule, lambda x, start=0, end=None: int_array(x.shape[start:end])),
    Operator("Size", _size_rule, lambda x: int_array(x.size)),
    Operator("Identity", lambda x: TensorInfo(x.dtype, x.shape, None, x.partial, x.kind), lambda x: x),
    Operator("Reshape", _reshape_rule, _reshape, shape_inputs=(1,), upgrade=_reshape_upgrade),
    Operator("Flatten", _flatten_rule, _flatten),
    Operator("Squeeze", _squeeze_rule, _squeeze, shape_inputs=(1,), upgrade=attributes_to_inputs(13, "axes")),
    Operator(
        "Unsqueeze",
        _unsqueeze_rule,
        lambda x, axes: np.expand_dims(x, axes.ravel().tolist()),
        shape_inputs=(1,),
        upgrade=attributes_to_inputs(13, "axes"),
    ),
    Operator("Transpose", _transpose_rule, lambda x, perm=None: x.transpose(perm)),
]
