"""Slice and Pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Dim, Shape, Symbol, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import STRING
from tensorbus._ops.partial import carry
from tensorbus._ops.shapes import (
    check_choice,
    check_scalar,
    check_sizes,
    dims_of,
    int_array,
    ints,
    normalize_axes,
    same_type,
    unknown_shape,
)
from tensorbus._ops.upgrades import attributes_to_inputs, first_input, scalar_like

_TO_THE_END = 2**31 - 1  # exporters write this, or more, for an open end


def _flat(array: Array | None) -> list[int] | None:
    return None if array is None else array.ravel().tolist()


def _window(x: Array, slices: list[slice]) -> Array:
    return x[tuple(slices)] if slices else x


def _span(length: int, start: int, end: int, step: int) -> tuple[int, int]:
    """The start and the stop of a slice, clamped to an axis of this length as ONNX does."""
    start, end = (start + length if start < 0 else start), (end + length if end < 0 else end)
    if step > 0:
        return min(max(start, 0), length), min(max(end, 0), length)
    return min(max(start, 0), length - 1), min(max(end, -1), length - 1)


def _sliced_dim(length: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if step == 0:
        raise ValueError("a step cannot be 0")
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        if isinstance(length, int):
            first, stop = _span(length, start, end, step)
            return max(-((first - stop) // step), 0)
        if (start, step) == (-1, -1) and end <= -_TO_THE_END:
            return length
    whole = (start, step) == (0, 1) and (end is length or (isinstance(end, int) and end >= _TO_THE_END))
    return length if whole else Symbol()


def _by_axis(
    rank: int, starts: Sequence[Any], ends: Sequence[Any], axes: list[int] | None, steps: Sequence[Any] | None
) -> list[tuple[int, Any, Any, Any]]:
    chosen = normalize_axes(range(len(starts)) if axes is None else axes, rank)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(chosen) == len(steps):
        raise ValueError("starts, ends, axes and steps must be equally long")
    return list(zip(chosen, starts, ends, steps, strict=True))


def _slice_rule(
    x: TensorInfo,
    starts: TensorInfo,
    ends: TensorInfo,
    axes: TensorInfo | None = None,
    steps: TensorInfo | None = None,
) -> TensorInfo:
    dtype, chosen = same_type(x), ints(axes)
    firsts, lasts, strides = dims_of(starts), dims_of(ends), None if steps is None else dims_of(steps)
    count = next((len(known) for known in (chosen, firsts, lasts) if known is not None), None)
    if x.shape is None or count is None or (axes is not None and chosen is None):
        return TensorInfo(dtype, unknown_shape(x.rank))
    dims = list(x.shape)
    if firsts is None or lasts is None or (steps is not None and strides is None):
        firsts = lasts = strides = [Symbol()] * count
    for axis, start, end, step in _by_axis(len(dims), firsts, lasts, chosen, strides):
        dims[axis] = _sliced_dim(dims[axis], start, end, step)
    result = TensorInfo(dtype, tuple(dims))
    if x.partial is None or starts.value is None or ends.value is None or (steps and steps.value is None):
        return result
    bounds: list[Any] = [bound and bound.value for bound in (starts, ends, axes, steps)]
    return carry(result, lambda known: _slice(known, *bounds), x)


def _slice(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    index = [slice(None)] * x.ndim
    bounds = _by_axis(x.ndim, starts.ravel().tolist(), ends.ravel().tolist(), _flat(axes), _flat(steps))
    for axis, start, end, step in bounds:
        span = range(*_span(x.shape[axis], start, end, step), step)
        index[axis] = slice(span.start, None if span.stop < 0 else span.stop, step) if span else slice(0)
    return _window(x, index)


def _widths(rank: int, pads: Sequence[Any], axes: list[int] | None) -> list[tuple[Any, Any]]:
    """The padding before and after each axis."""
    chosen = normalize_axes(range(rank) if axes is None else axes, rank)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(pads)}")
    widths = [(0, 0)] * rank
    for position, axis in enumerate(chosen):
        widths[axis] = (pads[position], pads[position + len(chosen)])
    return widths


def _padded(shape: Shape, widths: list[tuple[Any, Any]], mode: str) -> Shape:
    for dim, (before, after) in zip(shape, widths, strict=True):
        if mode != "constant" and isinstance(dim, int) and isinstance(before, int) and isinstance(after, int):
            kept = dim + min(before, 0) + min(after, 0)
            if kept <= 0 < max(before, after):
                raise ValueError(f"mode {mode!r} cannot pad a dimension with no elements")
    dims = [dim + before + after for dim, (before, after) in zip(shape, widths, strict=True)]
    return check_sizes(dims, "the padded shape")


def _pad_rule(
    x: TensorInfo,
    pads: TensorInfo,
    value: TensorInfo | None = None,
    axes: TensorInfo | None = None,
    *,
    mode: str = "constant",
) -> TensorInfo:
    check_choice(mode, ("constant", "reflect", "edge", "wrap"), "mode")
    check_scalar(value, "constant_value")
    dtype, chosen = same_type(x, value), ints(axes)
    amounts = None if pads.value is None and pads.partial is None else dims_of(pads)
    shape = unknown_shape(len(amounts) // 2) if x.shape is None and amounts and axes is None else x.shape
    if shape is None or (axes is not None and chosen is None):
        return TensorInfo(dtype, unknown_shape(x.rank))
    if amounts is None:
        amounts = [Symbol()] * (2 * len(shape if chosen is None else chosen))
    return TensorInfo(dtype, _padded(shape, _widths(len(shape), amounts, chosen), mode))


def _pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: Any = "constant"
) -> Array:
    widths = _widths(x.ndim, pads.ravel().tolist(), _flat(axes))
    shape: Any = _padded(x.shape, widths, mode)
    crops = [slice(max(-a, 0), max(dim + min(b, 0), 0)) for dim, (a, b) in zip(x.shape, widths, strict=True)]
    kept = _window(x, crops)
    added = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant" and kept.size and kept.ndim:
        return np.asarray(np.pad(kept, added, mode))
    fill = ("" if x.dtype == STRING else 0) if value is None else value.reshape(())
    result = np.full(shape, fill, x.dtype)
    if kept.size:
        inside = [slice(before, before + dim) for dim, (before, _) in zip(kept.shape, added, strict=True)]
        _window(result, inside)[...] = kept
    return result


def _pad_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 11:
        return None
    x, given = first_input(node), attributes(node)
    pads = int_array(given["paddings" if opset < 2 else "pads"])
    return builder.op("Pad", x, pads, scalar_like(builder, given.get("value"), x), mode=given.get("mode"))


OPERATORS = [
    Operator(
        "Slice",
        _slice_rule,
        _slice,
        shape_inputs=(1, 2, 3, 4),
        upgrade=attributes_to_inputs(10, "starts", "ends", "axes"),
    ),
    Operator("Pad", _pad_rule, _pad, shape_inputs=(1, 3), upgrade=_pad_upgrade),
]
