"""Operators that join, split or repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Dim, Symbol, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import INT64
from tensorbus._ops.partial import Opaque, carry, elements, with_elements
from tensorbus._ops.shapes import (
    MAX_RANK,
    broadcast,
    check_rank,
    check_sizes,
    dims_of,
    int_array,
    normalize_axis,
    same_dim,
    same_shape,
    same_type,
    with_dim,
)
from tensorbus._ops.upgrades import first_input


def _concat_rule(*inputs: TensorInfo, axis: int) -> TensorInfo:
    dtype = same_type(*inputs)
    shapes = [x.shape for x in inputs if x.shape is not None]
    if not inputs:
        raise ValueError("there is nothing to join")
    if not shapes:
        return TensorInfo(dtype, None)
    rank = len(shapes[0])
    axis = normalize_axis(axis, rank)
    common = with_dim(shapes[0], axis)
    length: Dim = 0 if len(shapes) == len(inputs) else Symbol()
    for shape in shapes:
        if len(shape) != rank:
            raise ValueError(f"the ranks must be equal, but are {rank} and {len(shape)}")
        others = with_dim(shape, axis)
        if others != common:
            common = same_shape(common, others, f"the dimensions other than {axis}") or ()
        length = length + shape[axis]
    result = TensorInfo(dtype, (*common[:axis], length, *common[axis:]))
    if rank == 1 and dtype == INT64 and isinstance(length, int) and length <= MAX_RANK:
        return _joined_dims(result, inputs)
    return carry(result, lambda *parts: np.concatenate(parts, axis), *inputs)


def _joined_dims(result: TensorInfo, inputs: Sequence[TensorInfo]) -> TensorInfo:
    """Join the pieces of a shape, keeping its known dimensions beside those computed from data."""
    if all(x.value is not None for x in inputs) or all(elements(x) is None for x in inputs):
        return result
    dims: list[Dim] = []
    for x in inputs:
        known = elements(x)
        dims += [Opaque() for _ in range(x.size)] if known is None else known.tolist()
    return with_elements(result, dims)


def _concat_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    return builder.op("Concat", *node.inputs, axis=1) if opset < 4 and "axis" not in node.attributes else None


def _equal_parts(length: Dim, count: int, wanted: int) -> list[Dim]:
    """The first `wanted` of `count` parts. The last is smaller if they cannot be equal."""
    if count < wanted:
        raise ValueError(f"{count} parts cannot fill {wanted} outputs")
    if isinstance(length, Symbol):
        return [Symbol() for _ in range(wanted)]
    size = -(-length // count)
    return [max(0, min(size, length - index * size)) for index in range(wanted)]


def check_parts(parts: Sequence[Dim], length: Dim) -> None:
    """Raise `ValueError` unless the lengths of a split are not negative and add up to `length`."""
    if any(isinstance(part, int) and part < 0 for part in parts):
        raise ValueError(f"the parts {list(parts)} cannot be negative")
    same_dim(sum(parts), length, "the sum of the parts and the dimension")


def cut(x: Array, parts: Sequence[Any], axis: int) -> list[Array]:
    """Views of consecutive parts of these lengths."""
    before = (slice(None),) * normalize_axis(axis, x.ndim)
    return [x[(*before, slice(start, end))] for start, end in pairwise(accumulate(parts, initial=0))]


def _check_split(parts: Sequence[Dim], length: Dim, outputs: int) -> None:
    if len(parts) != outputs:
        raise ValueError(f"split has {len(parts)} sizes, but the node has {outputs} outputs")
    check_parts(parts, length)


def _split_rule(
    x: TensorInfo,
    split: TensorInfo | None = None,
    *,
    outputs: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[TensorInfo]:
    dtype = same_type(x)
    if x.shape is None:
        return [TensorInfo(dtype, None)] * outputs
    axis = normalize_axis(axis, len(x.shape))
    if split is None:
        parts = _equal_parts(x.shape[axis], outputs if num_outputs is None else num_outputs, outputs)
    elif split.value is None and split.partial is None:
        parts = [Symbol() for _ in range(outputs)]
    else:
        parts = dims_of(split) or []
        _check_split(parts, x.shape[axis], outputs)
    results = [TensorInfo(dtype, with_dim(x.shape, axis, part)) for part in parts]
    if x.partial is None or Symbol in map(type, parts):
        return results
    return list(map(with_elements, results, cut(x.partial, parts, axis)))


def _split(
    x: Array, split: Array | None = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> tuple[Array, ...]:
    if split is None:
        return tuple(cut(x, _equal_parts(x.shape[axis], num_outputs or outputs, outputs), axis))
    _check_split(split.tolist(), x.shape[axis], outputs)
    return tuple(cut(x, split.tolist(), axis))


def _split_upgrade(builder: Builder, node: ir.Node, opset: int) -> Sequence[ir.Value] | None:
    given, count = attributes(node), len(node.outputs)
    if "num_outputs" in given or (len(node.inputs) > 1 and node.inputs[1] is not None):
        return None
    if given.get("split"):
        return builder.ops(
            "Split", count, first_input(node), int_array(given["split"]), axis=given.get("axis")
        )
    return builder.ops("Split", count, first_input(node), axis=given.get("axis"), num_outputs=count)


def _expand_rule(x: TensorInfo, shape: TensorInfo) -> TensorInfo:
    wanted = dims_of(shape)
    result = TensorInfo(same_type(x), None if wanted is None else broadcast(x.shape, check_sizes(wanted)))
    return carry(result, lambda dims: np.broadcast_to(dims, result.static_shape), x)


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.ravel().tolist())))


def _tile_rule(x: TensorInfo, repeats: TensorInfo) -> TensorInfo:
    counts = dims_of(repeats)
    if counts is None:
        return TensorInfo(same_type(x), None if x.shape is None else tuple(Symbol() for _ in x.shape))
    pairs = zip(check_rank(x, len(counts)), check_sizes(counts, "the repeats"), strict=True)
    return TensorInfo(same_type(x), tuple(dim * count for dim, count in pairs))


OPERATORS = [
    Operator(
        "Concat", _concat_rule, lambda *inputs, axis: np.concatenate(inputs, axis), upgrade=_concat_upgrade
    ),
    Operator("Split", _split_rule, _split, shape_inputs=(1,), counts_outputs=True, upgrade=_split_upgrade),
    Operator("Expand", _expand_rule, _expand, shape_inputs=(1,)),
    Operator("Tile", _tile_rule, lambda x, repeats: np.tile(x, repeats.ravel().tolist()), shape_inputs=(1,)),
]
