"""Converters for layers that rearrange a tensor's elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import LAST, LayerBuilder
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded, dims, integer, integers, literal, rank, size, stored


@converts("Reshape")
def _reshape(b: LayerBuilder, x: Value, shape: Value) -> Value:
    return b.op("Reshape", x, b.vector(shape), allowzero=int(not b.layer.flag("special_zero")))


@converts("Squeeze")
def _squeeze(b: LayerBuilder, x: Value, axes: Value | None = None) -> Value:
    listed = [] if axes is None else integers(axes)
    if not listed:
        return b.op("Squeeze", x)
    if dims(x):  # an axis that is longer than 1 stays
        listed = sorted({axis % rank(x) for axis in listed if dims(x)[axis] in (1, None)})
    elif stored(x):
        return x
    if b.layer.flag("allow_axis_skip") and dims(x) and any(dims(x)[axis] is None for axis in listed):
        for axis in reversed(listed):
            x = _squeeze_if_one(b, x, axis)
        return x
    return b.op("Squeeze", x, listed) if listed else x


def _squeeze_if_one(b: LayerBuilder, x: Value, axis: int) -> Value:
    return b.choose(b.op("Equal", b.extent(x, axis), 1), lambda b: b.op("Squeeze", x, [axis]), lambda _: x)


@converts("Unsqueeze")
def _unsqueeze(b: LayerBuilder, x: Value, axes: Value) -> Value:
    return b.op("Unsqueeze", x, b.vector(axes))


@converts("Transpose")
def _transpose(b: LayerBuilder, x: Value, order: Value) -> Value:
    listed = integers(order)
    listed = [axis + len(listed) if axis < 0 else axis for axis in listed]
    return b.transpose(x, listed) if listed else b.op("Transpose", x)


@converts("Concat")
def _concat(b: LayerBuilder, *parts: Value) -> Value:
    return b.op("Concat", *parts, axis=b.layer.integer("axis"))


@converts("Split")
def _split(b: LayerBuilder, x: Value, axis: Value) -> Sequence[Value]:
    count = len(b.layer.outputs)
    return b.ops("Split", count, x, axis=integer(axis), num_outputs=count)


@converts("VariadicSplit")
def _variadic_split(b: LayerBuilder, x: Value, axis: Value, lengths: Value) -> Sequence[Value]:
    listed, lengths = literal(lengths), b.vector(lengths)
    if listed is None or (listed < 0).any():  # -1 takes the rest
        rest = b.op("Sub", b.extent(x, integer(axis)), b.op("ReduceSum", b.op("Max", lengths, 0)))
        lengths = b.op("Where", b.op("Less", lengths, 0), rest, lengths)
    return b.ops("Split", len(b.layer.outputs), x, lengths, axis=integer(axis))


@converts("Broadcast")
def _broadcast(b: LayerBuilder, x: Value, shape: Value, mapping: Value | None = None) -> Value:
    if mapping is not None and b.layer.text("mode", "numpy") == "explicit":
        kept = integers(mapping)
        if added := [axis for axis in range(bounded(size(shape, 0), "rank", 64)) if axis not in kept]:
            x = b.op("Unsqueeze", x, added)
    return b.op("Expand", x, b.vector(shape))


@converts("Tile")
def _tile(b: LayerBuilder, x: Value, repeats: Value) -> Value:
    extra = bounded(size(repeats, 0), "rank", 64) - len(dims(x))
    x = b.op("Unsqueeze", x, list(range(extra))) if extra > 0 else x
    return b.op("Tile", x, b.join([1] * -extra, b.vector(repeats)) if extra < 0 else b.vector(repeats))


@converts("Pad")
def _pad(b: LayerBuilder, x: Value, begin: Value, end: Value, fill: Value | None = None) -> Value:
    mode = b.layer.text("pad_mode")
    if mode != "symmetric":
        fill = b.scalar(fill) if fill is not None and mode == "constant" else None
        return b.op("Pad", x, b.join(b.vector(begin), b.vector(end)), fill, mode=mode)
    for axis, (before, after) in enumerate(zip(integers(begin), integers(end), strict=True)):
        if before or after:
            length = b.extent(x, axis)
            places = b.op("Sub", b.count_to(b.op("Add", length, before + after)), before)
            mirrored = b.op("Max", places, b.op("Sub", -1, places))
            from_end = b.op("Sub", b.op("Sub", b.op("Mul", length, 2), 1), places)
            x = b.op("Gather", x, b.op("Min", mirrored, from_end), axis=axis)
    return x


def flipped(b: LayerBuilder, x: Value, axes: Sequence[int]) -> Value:
    """`x`, reversed along these axes."""
    return b.op("Slice", x, [-1] * len(axes), [-LAST] * len(axes), axes, [-1] * len(axes)) if axes else x


@converts("Reverse")
def _reverse(b: LayerBuilder, x: Value, axes: Value) -> Value:
    by_mask = b.layer.text("mode") == "mask"
    return flipped(
        b, x, [axis for axis, on in enumerate(integers(axes)) if on] if by_mask else integers(axes)
    )


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return [order.index(axis) for axis in range(len(order))]


@converts("ReverseSequence")
def _reverse_sequence(b: LayerBuilder, x: Value, lengths: Value) -> Value:
    first = [b.layer.integer("batch_axis", 0) % rank(x), b.layer.integer("seq_axis", 1) % rank(x)]
    order = first + [axis for axis in range(rank(x)) if axis not in first]
    result = b.op("ReverseSequence", b.transpose(x, order), b.vector(lengths), batch_axis=0, time_axis=1)
    return b.transpose(result, inverse(order))


@converts("Roll")
def _roll(b: LayerBuilder, x: Value, shifts: Value, axes: Value) -> Value:
    listed = integers(axes)
    shifts = b.op("Expand", b.vector(shifts), [len(listed)])
    for index, axis in enumerate(listed):
        cut = b.op("Mod", b.op("Neg", b.op("Gather", shifts, [index])), b.op("Max", b.extent(x, axis), 1))
        x = b.op(
            "Concat", b.op("Slice", x, cut, [LAST], [axis]), b.op("Slice", x, [0], cut, [axis]), axis=axis
        )
    return x


@converts("ShuffleChannels")
def _shuffle_channels(b: LayerBuilder, x: Value) -> Value:
    axis = b.layer.integer("axis", 1) % rank(x)
    grouped = b.op(
        "Reshape", x, b.join([0] * axis + [b.layer.integer("group", 1), -1], b.op("Shape", x, start=axis + 1))
    )
    swapped = b.transpose(grouped, [*range(axis), axis + 1, axis, *range(axis + 2, rank(x) + 1)])
    return b.op("Reshape", swapped, b.op("Shape", x))


def _split_blocks(b: LayerBuilder, x: Value, kept: int, blocks: Sequence[int]) -> tuple[Value, Value]:
    """Split each axis after the first `kept` into a count of blocks and a block. Also gives those counts."""
    counts = b.op("Div", b.op("Shape", x, start=kept), blocks)
    pairs = b.op("Concat", b.op("Unsqueeze", counts, [1]), np.array(blocks, np.int64)[:, None], axis=1)
    return b.op("Reshape", x, b.join([0] * kept, b.op("Reshape", pairs, [-1]))), counts


@converts("SpaceToDepth")
def _space_to_depth(b: LayerBuilder, x: Value) -> Value:
    block, count = b.layer.integer("block_size", 1), rank(x) - 2
    blocks_first = b.layer.text("mode") == "blocks_first"
    if count == 2 and blocks_first:
        return b.op("SpaceToDepth", x, blocksize=block)
    split, counts = _split_blocks(b, x, 2, [block] * count)
    outer, inner = range(2, 2 + 2 * count, 2), range(3, 3 + 2 * count, 2)
    moved = b.transpose(split, [0, *inner, 1, *outer] if blocks_first else [0, 1, *inner, *outer])
    return b.op("Reshape", moved, b.join([0, -1], counts))


@converts("DepthToSpace")
def _depth_to_space(b: LayerBuilder, x: Value) -> Value:
    block, count = b.layer.integer("block_size", 1), rank(x) - 2
    blocks_first = b.layer.text("mode") == "blocks_first"
    if count == 2:
        return b.op("DepthToSpace", x, blocksize=block, mode="DCR" if blocks_first else "CRD")
    spatial, blocks = b.op("Shape", x, start=2), [block] * count
    split = b.op("Reshape", x, b.join([0, *blocks, -1] if blocks_first else [0, -1, *blocks], spatial))
    channels, first_block = (count + 1, 1) if blocks_first else (1, 2)
    pairs = [each for axis in range(count) for each in (count + 2 + axis, first_block + axis)]
    return b.op(
        "Reshape", b.transpose(split, [0, channels, *pairs]), b.join([0, 0], b.op("Mul", spatial, block))
    )


@converts("SpaceToBatch")
def _space_to_batch(b: LayerBuilder, x: Value, block_shape: Value, begin: Value, end: Value) -> Value:
    blocks = integers(block_shape)[1:]
    split, counts = _split_blocks(b, b.op("Pad", x, b.join(b.vector(begin), b.vector(end))), 1, blocks)
    limit = 1 + 2 * len(blocks)
    moved = b.transpose(split, [*range(2, limit, 2), 0, *range(1, limit, 2)])
    return b.op("Reshape", moved, b.join([-1], counts))


@converts("BatchToSpace")
def _batch_to_space(b: LayerBuilder, x: Value, block_shape: Value, begin: Value, end: Value) -> Value:
    blocks, rest = integers(block_shape)[1:], b.op("Shape", x, start=1)
    count = len(blocks)
    pairs = [each for axis in range(count) for each in (count + 1 + axis, axis)]
    moved = b.transpose(b.op("Reshape", x, b.join([*blocks, -1], rest)), [count, *pairs])
    whole = b.op("Reshape", moved, b.join([0], b.op("Mul", rest, blocks)))
    return b.op("Slice", whole, b.vector(begin), b.op("Sub", b.op("Shape", whole), b.vector(end)))
