"""Converters for slicing, gathering, scattering and embedding bags."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import INT64, LAST, LayerBuilder, Operand
from tensorbus._frontends.openvino.layers.elementwise import floor_divide
from tensorbus._frontends.openvino.layers.movement import inverse
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded, dims, integer, is_float, literal, rank, size
from tensorbus._graph import Array

_REDUCTIONS = {"none": "none", "copy": "none", "sum": "add", "sub": "add", "mean": "add", "prod": "mul"}
_REDUCTIONS |= {"min": "min", "max": "max"}


@converts("Slice")
def _slice(
    b: LayerBuilder, x: Value, start: Value, stop: Value, step: Value, axes: Value | None = None
) -> Value:
    return b.op("Slice", x, b.vector(start), b.vector(stop), axes and b.vector(axes), b.vector(step))


@converts("StridedSlice")
def _strided_slice(
    b: LayerBuilder, x: Value, begin: Value, end: Value, strides: Value | None = None
) -> Value:
    count = size(begin, 0)
    open_begin, open_end, new, shrink, ellipsis = (
        np.array((b.layer.integers(f"{name}_mask") + [0] * count)[:count], bool)
        for name in ("begin", "end", "new_axis", "shrink_axis", "ellipsis")
    )
    new &= ~ellipsis
    shrink &= ~(new | ellipsis)
    # Once the new axes are in, entry i is about axis i, counted from the end after an ellipsis.
    axes = np.arange(count) - count * (np.cumsum(ellipsis) > 0)
    if new.any():
        x = b.op("Unsqueeze", x, axes[new])
    sliced = np.flatnonzero(
        ~(new | ellipsis) & (shrink | ~(open_begin & open_end) | _may_skip(strides, count))
    )
    if sliced.size:
        steps = b.value([1] * count) if strides is None else b.op("Where", shrink, 1, b.vector(strides))
        forward = b.op("Greater", steps, 0)
        starts = _masked(b, open_begin, b.op("Where", forward, 0, -1), b.vector(begin))
        stops = _masked(b, open_end, b.op("Where", forward, LAST, -LAST), b.vector(end))
        if shrink.any():
            stops = b.op(
                "Where", shrink, b.op("Where", b.op("Equal", starts, -1), LAST, b.op("Add", starts, 1)), stops
            )
        starts, stops, steps = (b.op("Gather", each, sliced) for each in (starts, stops, steps))
        x = b.op("Slice", x, starts, stops, axes[sliced], steps)
    return b.op("Squeeze", x, axes[shrink]) if shrink.any() else x


def _may_skip(strides: Value | None, count: int) -> Array:
    listed = np.ones(count) if strides is None else literal(strides)
    return np.ones(count, bool) if listed is None else np.asarray(listed != 1)


def _masked(b: LayerBuilder, mask: Array, instead: Value, given: Value) -> Value:
    return b.op("Where", mask, instead, given) if mask.any() else given


@converts("SliceScatter")
def _slice_scatter(b: LayerBuilder, x: Value, updates: Value, *bounds: Value) -> Value:
    shape = b.op("Shape", x)
    places = _slice(b, b.op("Reshape", b.count_to(b.op("Size", x)), shape, allowzero=1), *bounds)
    flat = b.op("ScatterElements", *(b.op("Reshape", each, [-1]) for each in (x, places, updates)))
    return b.op("Reshape", flat, shape, allowzero=1)


def _indices(b: LayerBuilder, indices: Value) -> Value:
    return indices if indices.dtype == ir.DataType.INT32 else b.cast(indices, INT64)


@converts("Gather")
def _gather(b: LayerBuilder, x: Value, indices: Value, axis: Value) -> Value:
    along, batch = integer(axis), b.layer.integer("batch_dims", 0)
    batch += len(dims(indices)) if batch < 0 else 0
    if not batch:
        return b.op("Gather", x, _indices(b, indices), axis=along)
    along %= rank(x)
    batch = bounded(batch, "batch_dims", along)
    moved = b.transpose(x, [*range(batch), along, *range(batch, along), *range(along + 1, rank(x))])
    picked = b.op("GatherND", moved, b.op("Unsqueeze", b.cast(indices, INT64), [-1]), batch_dims=batch)
    given, after = rank(indices), rank(indices) + along - batch
    rest = range(after, after + rank(x) - along - 1)
    return b.transpose(picked, [*range(batch), *range(given, after), *range(batch, given), *rest])


@converts("GatherElements")
def _gather_elements(b: LayerBuilder, x: Value, indices: Value) -> Value:
    return b.op("GatherElements", x, _indices(b, indices), axis=b.layer.integer("axis"))


@converts("GatherND")
def _gather_nd(b: LayerBuilder, x: Value, indices: Value) -> Value:
    batch = b.layer.integer("batch_dims", 0)
    picked = b.op("GatherND", x, b.cast(indices, INT64), batch_dims=batch)
    if b.layer.opset < 8 and batch > 1:  # the first version merges the batch axes
        return b.op("Reshape", picked, b.join([-1], b.op("Shape", picked, start=batch)))
    return picked


@converts("ScatterUpdate")
def _scatter_update(b: LayerBuilder, x: Value, indices: Value, updates: Value, axis: Value) -> Value:
    along, given = integer(axis) % rank(x), len(dims(indices))
    order = [along, *range(along), *range(along + 1, rank(x))]
    updates = b.transpose(
        updates, [*range(along, along + given), *range(along), *range(along + given, given + rank(x) - 1)]
    )
    places = b.op("Unsqueeze", b.cast(indices, INT64), [-1])
    return b.transpose(b.op("ScatterND", b.transpose(x, order), places, updates), inverse(order))


@converts("ScatterNDUpdate")
def _scatter_nd(b: LayerBuilder, x: Value, indices: Value, updates: Value) -> Value:
    reduction = b.layer.text("reduction", "none")
    updates = b.op("Neg", updates) if reduction == "sub" else updates
    return b.op("ScatterND", x, b.cast(indices, INT64), updates, reduction=_REDUCTIONS[reduction])


@converts("ScatterElementsUpdate")
def _scatter_elements(b: LayerBuilder, x: Value, indices: Value, updates: Value, axis: Value) -> Value:
    reduction, keeps = b.layer.text("reduction", "none"), b.layer.flag("use_init_val", True)

    def scatter(into: Value, what: Value, how: str) -> Value:
        return b.op("ScatterElements", into, _indices(b, indices), what, axis=integer(axis), reduction=how)

    def each(fill: float) -> Value:
        return b.filled(fill, x, b.op("Shape", updates))

    if not keeps and reduction != "none":
        x = scatter(x, updates if reduction in ("min", "max") else each(reduction == "prod"), "none")
    result = scatter(x, updates, _REDUCTIONS[reduction])
    if reduction != "mean":
        return result
    counts = b.op("Max", scatter(b.filled(keeps, x, b.op("Shape", x)), each(1), "add"), 1.0)
    return b.op("Div", result, counts) if is_float(x) else floor_divide(b, result, counts)


@converts("OneHot")
def _one_hot(b: LayerBuilder, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    axis, indices, depth = b.layer.integer("axis"), b.cast(indices, INT64), b.scalar(b.cast(depth, INT64))
    after = -axis - 1 if axis < 0 else len(dims(indices)) - axis
    if b.layer.text("negative_indices_mode", "") == "normalize":
        indices = b.op("Where", b.op("Less", indices, 0), b.op("Add", indices, depth), indices)
    classes = b.op("Reshape", b.count_to(depth), [-1] + [1] * bounded(after, "rank after the axis", 64))
    return b.op("Where", b.op("Equal", b.op("Unsqueeze", indices, [axis]), classes), on, off)


def _embeddings(b: LayerBuilder, table: Value, indices: Value, weights: Value | None) -> Value:
    rows = b.op("Gather", table, _indices(b, indices))
    return rows if weights is None else b.op("Mul", rows, _per_row(b, weights, table))


def _per_row(b: LayerBuilder, x: Value, table: Value) -> Value:
    return b.op("Unsqueeze", x, list(range(1 - rank(table), 0))) if rank(table) > 1 else x


@converts("EmbeddingBagPacked", "EmbeddingBagPackedSum")
def _packed_bags(b: LayerBuilder, table: Value, indices: Value, weights: Value | None = None) -> Value:
    name = "ReduceMean" if b.layer.text("reduction", "sum") == "mean" else "ReduceSum"
    return b.op(name, _embeddings(b, table, indices, weights), [1], keepdims=0)


@converts("EmbeddingBagOffsets", "EmbeddingBagOffsetsSum")
def _offset_bags(b: LayerBuilder, table: Value, indices: Value, offsets: Value, *optional: Value) -> Value:
    count = b.extent(indices, 0)
    starts = b.op(
        "ScatterElements",
        b.op("Expand", 0, b.op("Add", count, 1)),
        b.vector(offsets),
        b.op("Expand", 1, b.extent(offsets, 0)),
        reduction="add",
    )
    bags = b.op("Sub", b.op("CumSum", b.op("Slice", starts, [0], [-1]), 0), 1)
    bags = b.op("Where", b.op("Less", bags, 0), b.extent(offsets, 0), bags)  # before the first offset
    return _segments(b, table, indices, bags, b.extent(offsets, 0), *optional)


@converts("EmbeddingSegmentsSum")
def _segments(
    b: LayerBuilder,
    table: Value,
    indices: Value,
    bags: Value,
    count: Value,
    default: Value | None = None,
    weights: Value | None = None,
) -> Value:
    places, count = b.op("Unsqueeze", b.cast(bags, INT64), [1]), b.vector(count)

    def summed(rows: Value, row_shape: Operand) -> Value:
        zeros = b.filled(0, table, b.join(b.op("Add", count, 1), row_shape))  # a spare for rows in no bag
        return b.op("Slice", b.op("ScatterND", zeros, places, rows, reduction="add"), [0], [-1])

    sums = summed(_embeddings(b, table, indices, weights), b.op("Shape", table, start=1))
    sizes = _per_row(b, summed(b.filled(1, table, b.extent(indices, 0)), []), table)
    if b.layer.text("reduction", "sum") == "mean":
        sums = b.op("Div", sums, b.op("Max", sizes, 1.0))
    if default is None or integer(default) < 0:
        return sums
    return b.op("Where", b.op("Equal", sizes, 0.0), b.op("Gather", table, integer(default)), sums)
