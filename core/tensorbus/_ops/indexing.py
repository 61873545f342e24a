"""Gathers and scatters. NumPy's indexing checks every index, and counts negative ones from the end."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Shape, Symbol, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import INT64, INTEGERS, Types, widen
from tensorbus._ops.partial import carry
from tensorbus._ops.shapes import (
    check_choice,
    check_rank,
    check_sizes,
    check_type,
    normalize_axis,
    same_dim,
    same_shape,
    same_type,
    unknown_shape,
    with_dim,
)

INDICES = Types("int32 or int64", [np.dtype(np.int32), INT64])

_COMBINE: dict[str, np.ufunc | None] = {
    "none": None,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "mean": np.add,
}


def _gather_rule(data: TensorInfo, indices: TensorInfo, *, axis: int = 0) -> TensorInfo:
    check_type(indices, INDICES, "the indices")
    if data.shape is None or indices.shape is None:
        return TensorInfo(same_type(data), None)
    axis = normalize_axis(axis, len(data.shape))
    result = TensorInfo(same_type(data), with_dim(data.shape, axis, *indices.shape))
    chosen = indices.value
    if data.partial is None or chosen is None:
        return result
    return carry(result, lambda dims: _gather(dims, chosen, axis=axis), data)


def _gather(data: Array, indices: Array, *, axis: int = 0) -> Array:
    # `take` would first copy the whole of a table that is unaligned, as a mapped one may be.
    index: Any = (*[slice(None)] * normalize_axis(axis, data.ndim), indices, ...)
    return np.asarray(data[index])


def _element_shape(data: TensorInfo, indices: TensorInfo, axis: int) -> Shape | None:
    """The shape of indices that pick single elements along `axis`."""
    check_type(indices, INDICES, "the indices")
    if data.shape is None:
        return indices.shape
    shape = check_rank(indices, len(data.shape), "the indices")
    axis = normalize_axis(axis, len(shape))
    for other, (count, length) in enumerate(zip(shape, data.shape, strict=True)):
        if other != axis and isinstance(count, int) and isinstance(length, int) and count > length:
            raise ValueError(f"the indices are larger than the data in dimension {other}")
    return shape


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _gather_elements_rule(data: TensorInfo, indices: TensorInfo, *, axis: int = 0) -> TensorInfo:
    return TensorInfo(same_type(data), _element_shape(data, indices, axis))


def _slices_shape(data: TensorInfo, indices: TensorInfo, batch_dims: int = 0) -> Shape | None:
    """The shape of all the slices that tuples of indices pick."""
    check_type(indices, INDICES, "the indices")
    if data.shape is None or indices.shape is None:
        return None
    if not 0 <= batch_dims < min(len(data.shape), len(indices.shape)):
        raise ValueError(f"the data and the indices need a rank above batch_dims, {batch_dims}")
    batch = same_shape(data.shape[:batch_dims], indices.shape[:batch_dims], "the batch dimensions") or ()
    depth = indices.shape[-1]
    if isinstance(depth, Symbol):
        return None
    if batch_dims + depth > len(data.shape):
        raise ValueError(f"tuples of {depth} indices are too long for the data")
    return check_sizes((*batch, *indices.shape[batch_dims:-1], *data.shape[batch_dims + depth :]))


def _slices_index(indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    """An index into `data[None]`, whose new axis keeps even empty tuples an array index."""
    outer = indices.shape[:-1] or (1,)
    columns = [indices[..., position].reshape(outer) for position in range(indices.shape[-1])]
    return (np.zeros(outer, np.intp), *np.indices(outer, sparse=True)[:batch_dims], *columns)


def _gather_nd_rule(data: TensorInfo, indices: TensorInfo, *, batch_dims: int = 0) -> TensorInfo:
    return TensorInfo(same_type(data), _slices_shape(data, indices, batch_dims))


def _gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    picked = data[None][_slices_index(indices, batch_dims)]
    return picked.reshape(indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :])


def _scattered(data: TensorInfo, updates: TensorInfo, expected: Shape | None, reduction: str) -> TensorInfo:
    check_choice(reduction, _COMBINE, "reduction")
    same_shape(updates.shape, expected, "the shapes of the updates and of what the indices pick")
    return TensorInfo(same_type(data, updates), data.shape)


def _scatter(data: Array, index: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    combine = _COMBINE[reduction]
    if combine is None:
        result = data.copy()
        result[index] = updates
        return result
    exact = reduction == "mean" and data.dtype in INTEGERS  # the mean fits the type, though the sum may not
    result = data.astype(object) if exact else np.array(widen(data))
    combine.at(result, index, updates.astype(result.dtype, copy=False))
    if reduction == "mean":
        counts = np.ones(data.shape, INT64)
        np.add.at(counts, index, 1)
        result = result // counts.astype(object) if exact else result / counts
    return result.astype(data.dtype, copy=False)


def _scatter_elements_rule(
    data: TensorInfo, indices: TensorInfo, updates: TensorInfo, *, axis: int = 0, reduction: str = "none"
) -> TensorInfo:
    result = _scattered(data, updates, _element_shape(data, indices, axis), reduction)
    return TensorInfo(result.dtype, unknown_shape(indices.rank)) if result.shape is None else result


def _scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scatter(data, _element_index(indices, axis), updates, reduction)


def _scatter_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    return builder.op("ScatterElements", *node.inputs, **attributes(node))


def _scatter_nd_rule(
    data: TensorInfo, indices: TensorInfo, updates: TensorInfo, *, reduction: str = "none"
) -> TensorInfo:
    return _scattered(data, updates, _slices_shape(data, indices), reduction)


def _scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    slices = updates[None] if indices.ndim == 1 else updates
    return _scatter(data[None], _slices_index(indices), slices, reduction)[0, ...]


def _tensor_scatter_rule(
    cache: TensorInfo,
    update: TensorInfo,
    starts: TensorInfo | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> TensorInfo:
    check_choice(mode, ("linear", "circular"), "mode")
    if cache.shape is not None:
        axis = normalize_axis(axis, len(cache.shape))
        if axis == 0:
            raise ValueError("axis cannot be the batch's")
        shape = check_rank(update, len(cache.shape), "the update")
        others = with_dim(cache.shape, axis), with_dim(shape, axis)
        known = same_shape(*others, f"the dimensions other than {axis}") or ()
        if starts is not None:
            check_type(starts, INDICES, "write_indices")
            same_dim(check_rank(starts, 1, "write_indices")[0], shape[0], "the batch sizes")
        return TensorInfo(same_type(cache, update), (*known[:axis], cache.shape[axis], *known[axis:]))
    return TensorInfo(same_type(cache, update), None)


def _tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    length = cache.shape[axis]
    first = np.zeros(len(cache), INT64) if starts is None else starts
    positions = first[:, None] + np.arange(update.shape[axis])
    if mode == "circular" and length:
        positions %= length
    if positions.size and not 0 <= positions.min() <= positions.max() < length:
        raise IndexError(f"positions {positions.min()} to {positions.max()} do not fit a cache of {length}")
    result = cache.copy()
    np.moveaxis(result, axis, 1)[np.arange(len(cache))[:, None], positions] = np.moveaxis(update, axis, 1)
    return result


OPERATORS = [
    Operator("Gather", _gather_rule, _gather),
    Operator(
        "GatherElements",
        _gather_elements_rule,
        lambda data, indices, axis=0: data[_element_index(indices, axis)],
    ),
    Operator("GatherND", _gather_nd_rule, _gather_nd),
    Operator("Scatter", _scatter_elements_rule, _scatter_elements, version=9, upgrade=_scatter_upgrade),
    Operator("ScatterElements", _scatter_elements_rule, _scatter_elements),
    Operator("ScatterND", _scatter_nd_rule, _scatter_nd),
    Operator("TensorScatter", _tensor_scatter_rule, _tensor_scatter, version=24),
]
