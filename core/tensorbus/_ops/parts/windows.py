"""Recipes for pooling, and the padding and slicing that all sliding windows share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._ops.nn.lowering import Size, dtype_of
from tensorbus._ops.nn.window import Window
from tensorbus._ops.parts.geometry import Travel, travels
from tensorbus._ops.parts.writer import (
    Writer,
    is_float,
    is_half,
    rank_of,
    recipes,
    require,
    shape_of,
    through_float32,
)

OPEN_END = 2**63 - 1


def pad(graph: Writer, x: ir.Value, widths: Mapping[int, tuple[Size, Size]], fill: float = 0) -> ir.Value:
    """Pad `x`. `widths` maps an axis to the padding before and after."""
    pads = [widths.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank_of(x))]
    if all(size == 0 for size in pads):
        return x
    return graph.op("Pad", x, graph.vector(*pads), graph.scalar(fill, x) if fill else None)


def ones(graph: Writer, sizes: list[Size], like: ir.Value) -> ir.Value:
    """A tensor of ones, whose sizes need not be known until a run."""
    pads = [*(0 for _ in sizes), *(graph.size("Sub", size, 1) for size in sizes)]
    one = graph.scalar(1, like)
    return graph.op("Pad", one.reshape((1,) * len(sizes)), graph.vector(*pads), one)


def taps(
    graph: Writer, x: ir.Value, axis: int, offsets: Iterable[int], extent: int, stride: int
) -> Iterator[ir.Value]:
    """For each offset, the slice of `x` that its tap reads as a window slides along a padded axis.

    The ends are counted from the back, so they hold for every length.
    """
    for offset in offsets:
        yield graph.slice(x, axis, offset, offset + 1 - extent or OPEN_END, stride)


def _slide(graph: Writer, combine: str, x: ir.Value, window: Window, index: int) -> ir.Value:
    extent = window.extents[index]
    offsets = range(0, extent, window.dilations[index])
    return graph.chain(combine, taps(graph, x, index + 2, offsets, extent, window.strides[index]))


def _pool(graph: Writer, combine: str, x: ir.Value, given: dict[str, Any], fill: float = 0) -> ir.Value:
    """Combine the taps one axis at a time, which takes far fewer nodes than all at once."""
    window, ways = Window.of(given, shape_of(x)), travels(graph, x, given, pooling=True)
    x = pad(graph, x, {axis: (way.begin, way.overhang) for axis, way in enumerate(ways, 2)}, fill)
    for index in range(len(ways)):
        x = _slide(graph, combine, x, window, index)
    return x


def _over_the_image(graph: Writer, x: ir.Value, **given: Any) -> ir.Value:
    """A pooling whose window covers the whole image, as the global pooling."""
    window = Window.of(given, shape_of(x))
    require(len(graph.node.outputs) == 1 and is_float(x))
    require(window.kernel == window.extents == window.input and not any((*window.begin, *window.end)))
    return graph.op(f"Global{graph.node.op_type}", x, p=given.get("p"))


def _max_pool(graph: Writer, x: ir.Value, **given: Any) -> ir.Value:
    require(len(graph.node.outputs) == 1)
    return _pool(graph, "Max", x, given, -np.inf if is_float(x) else np.iinfo(dtype_of(x)).min)


def _taps_counted(graph: Writer, x: ir.Value, window: Window, index: int, way: Travel, pads: int) -> ir.Value:
    """How many taps count at each position along one axis: the sum of a window over a row of ones."""
    axis, rank = index + 2, rank_of(x)
    length, before, after = graph.dim(x, axis), way.begin, way.overhang
    if pads:  # what `ceil_mode` adds past the padding still does not count
        before, after = 0, graph.size("Max", graph.size("Sub", way.overhang, way.end), 0)
        padding = graph.size("Add", way.begin, graph.size("Sub", way.overhang, after))
        length = graph.size("Add", length, padding)
    row = ones(graph, [length if each == axis else 1 for each in range(rank)], x)
    return graph.apply(
        "Max", _slide(graph, "Add", pad(graph, row, {axis: (before, after)}), window, index), 1
    )


def _average_pool(graph: Writer, x: ir.Value, *, count_include_pad: int, **given: Any) -> ir.Value:
    window, ways = Window.of(given, shape_of(x)), travels(graph, x, given, pooling=True)
    # A power of two shrinks the terms exactly, so that float16 can hold their sum.
    shrink = 2.0 ** -int(np.prod(window.kernel) - 1).bit_length() if is_half(x) else 1
    result, divisor = _pool(graph, "Add", graph.mul(x, shrink), given), shrink
    for index, way in enumerate(ways):
        if way.overhang == 0 and (way.begin == 0 or count_include_pad):
            divisor *= window.kernel[index]
        else:
            result = graph.div(result, _taps_counted(graph, x, window, index, way, count_include_pad))
    return graph.div(result, divisor)


def _lp_pool(graph: Writer, x: ir.Value, *, p: int, **given: Any) -> ir.Value:
    require(p == 1 or not is_half(x))
    powers = graph.apply("Pow", x if p % 2 == 0 else graph.op("Abs", x), p)
    return graph.apply("Pow", _pool(graph, "Add", powers, given), 1 / p)


RECIPES = {
    "AveragePool": recipes(_over_the_image, through_float32, _average_pool),
    "LpPool": recipes(_over_the_image, through_float32, _lp_pool),
    "MaxPool": recipes(_over_the_image, _max_pool),
}
