"""Converters for reductions, sorting and searching."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import BOOL, INT64, LayerBuilder, Operand
from tensorbus._frontends.openvino.layers.sources import output_type
from tensorbus._frontends.openvino.layers.table import by_kind, converts
from tensorbus._frontends.openvino.values import dims, integer, is_float, literal, rank

_REDUCTIONS = by_kind(
    {f"Reduce{name}": f"Reduce{name}" for name in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum")}
)


def _reduced(b: LayerBuilder, name: str, x: Value, axes: Value) -> Value:
    listed = literal(axes)
    may_be_empty = None if listed is not None and listed.size else 1
    return b.op(
        name, x, b.vector(axes), keepdims=int(b.layer.flag("keep_dims")), noop_with_empty_axes=may_be_empty
    )


@converts(*_REDUCTIONS)
def _reduce(b: LayerBuilder, x: Value, axes: Value) -> Value:
    name, listed, count = _REDUCTIONS[b.layer.kind], literal(axes), len(dims(x))
    # This is what OpenVINO's converter makes of GlobalAveragePool.
    is_pool = name == "ReduceMean" and count > 3 and is_float(x) and b.layer.flag("keep_dims")
    if is_pool and listed is not None and sorted(listed.reshape(-1) % count) == list(range(2, count)):
        return b.op("GlobalAveragePool", x)
    return _reduced(b, name, x, axes)


@converts("ReduceLogicalAnd", "ReduceLogicalOr")
def _reduce_logical(b: LayerBuilder, x: Value, axes: Value) -> Value:
    return _reduced(b, "ReduceMin" if b.layer.kind.endswith("and") else "ReduceMax", b.cast(x, BOOL), axes)


@converts("CumSum")
def _cumulative_sum(b: LayerBuilder, x: Value, axis: Value | None = None) -> Value:
    flags = {name: int(b.layer.flag(name)) for name in ("exclusive", "reverse")}
    return b.op("CumSum", x, 0 if axis is None else integer(axis), **flags)


def top(
    b: LayerBuilder, x: Value, count: Operand, axis: int = -1, *, largest: bool = True
) -> Sequence[Value]:
    """Add a TopK, and return its sorted values and their indices."""
    results = b.ops("TopK", 2, x, count, axis=axis, largest=int(largest))
    results[1].dtype = INT64
    return results


@converts("TopK")
def _top_k(b: LayerBuilder, x: Value, k: Value) -> list[Value]:
    axis = b.layer.integer("axis")
    count = b.op("Min", b.vector(k), b.extent(x, axis))
    values, indices = top(b, x, count, axis, largest=b.layer.text("mode") == "max")
    if b.layer.text("sort", "value") == "index":
        indices, order = top(b, indices, count, axis, largest=False)
        values = b.op("GatherElements", values, order, axis=axis)
    return [values, b.cast(indices, output_type(b, "index_element_type", "i32"))]


@converts("NonZero")
def _non_zero(b: LayerBuilder, x: Value) -> Value:
    return b.cast(b.op("NonZero", x), output_type(b))


@converts("Unique")
def _unique(b: LayerBuilder, x: Value, axis: Value | None = None) -> list[Value]:
    values, *places = b.ops(
        "Unique", 4, x, axis=axis and integer(axis), sorted=int(b.layer.flag("sorted", True))
    )
    results = [values]
    for found, attribute in zip(places, ("index", "index", "count"), strict=True):
        found.dtype = INT64
        results.append(b.cast(found, output_type(b, f"{attribute}_element_type")))
    return results


def _places_among(b: LayerBuilder, edges: Value, x: Value, *, after_equal: bool) -> Value:
    passed = b.op("GreaterOrEqual" if after_equal else "Greater", b.op("Unsqueeze", x, [-1]), edges)
    return b.cast(b.op("ReduceSum", b.cast(passed, INT64), [-1], keepdims=0), output_type(b))


@converts("Bucketize")
def _bucketize(b: LayerBuilder, x: Value, edges: Value) -> Value:
    if x.dtype != edges.dtype:
        x, edges = b.cast(x, ir.DataType.DOUBLE), b.cast(edges, ir.DataType.DOUBLE)
    return _places_among(b, edges, x, after_equal=not b.layer.flag("with_right_bound", True))


@converts("SearchSorted")
def _search_sorted(b: LayerBuilder, edges: Value, x: Value) -> Value:
    edges = b.op("Unsqueeze", edges, [-2]) if rank(edges) > 1 else edges
    return _places_among(b, edges, x, after_equal=b.layer.flag("right_mode"))
