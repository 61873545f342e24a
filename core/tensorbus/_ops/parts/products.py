"""Recipes that write Gemm and convolutions as matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import constant, info
from tensorbus._ops.nn.lowering import Size
from tensorbus._ops.nn.window import Window
from tensorbus._ops.parts.geometry import travels
from tensorbus._ops.parts.windows import OPEN_END, pad, taps
from tensorbus._ops.parts.writer import Writer, is_float, is_half, recipes, require, shape_of
from tensorbus._ops.shapes import int_array

_GROWTH = 9
"""The patches of one product hold at most this many times the elements of the input or of the output."""

_Multiply = Callable[[Writer, ir.Value, ir.Value], ir.Value]
"""Takes weights [*groups, filters, depth] and patches [batch, *groups, depth, positions]."""


def _gemm(
    graph: Writer,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> ir.Value:
    require(is_float(a) or (float(alpha).is_integer() and float(beta).is_integer()))
    a, b = (graph.op("Transpose", x, perm=(1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    if abs(alpha) < 1 and is_half(a):  # before the product, which could overflow
        a, alpha = graph.mul(a, alpha), 1
    result = graph.mul(graph.op("MatMul", a, b), alpha)
    return result if c is None or beta == 0 else graph.add(result, graph.mul(c, beta))


def _padded(graph: Writer, x: ir.Value, window: Window, given: dict[str, Any]) -> tuple[ir.Value, list[Size]]:
    """The padded input, and the sizes of the output."""
    ways = travels(graph, x, {**given, "kernel_shape": window.kernel}, pooling=False)
    widths = {axis: (way.begin, way.end) for axis, way in enumerate(ways, 2)}
    return pad(graph, x, widths), [way.output for way in ways]


def _boxes(
    graph: Writer, x: ir.Value, w: ir.Value, window: Window, most: int, index: int
) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Cut the kernel into boxes of at most `most` taps, from spatial axis `index` back to the first.

    Gives for each box what its taps meet, joined along axis 1 in the order of the weights, and those.
    """
    if index < 0:
        yield x, w
        return
    size, gap, axis = window.kernel[index], window.dilations[index], index + 2
    count = min(size, most)
    for first in range(0, size, count):
        last = min(first + count, size)
        offsets = range(first * gap, last * gap, gap)
        met = graph.op(
            "Concat", *taps(graph, x, axis, offsets, window.extents[index], window.strides[index]), axis=1
        )
        yield from _boxes(graph, met, graph.slice(w, axis, first, last), window, most // count, index - 1)


def _weights_first(graph: Writer, weights: ir.Value, patches: ir.Value) -> ir.Value:
    return graph.op("MatMul", weights, patches)


def _weights_last(graph: Writer, weights: ir.Value, patches: ir.Value) -> ir.Value:
    """Multiply with the weights on the right, for a device that takes only a matrix times weights."""
    require(len(shape_of(weights)) == 2)
    batch, depth, positions = graph.dims(patches)
    rows = graph.reshape(graph.swap_last_axes(patches), graph.product((batch, positions)), depth)
    product = graph.op("MatMul", rows, graph.swap_last_axes(weights))
    return graph.swap_last_axes(graph.reshape(product, batch, positions, graph.dim(weights, 0)))


def _with_bias(graph: Writer, result: ir.Value, bias: ir.Value | None) -> ir.Value:
    return result if bias is None else graph.add(result, graph.per_channel(bias, result))


def _conv(
    multiply: _Multiply, graph: Writer, x: ir.Value, w: ir.Value, bias: ir.Value | None = None, **given: Any
) -> ir.Value:
    """Conv as matrix products of the weights with patches of the input (im2col)."""
    filters, depth, *kernel = info(w).static_shape
    require(filters and depth)
    group, window = given["group"], Window.of(given, shape_of(x), shape_of(w))
    groups, batch = [group] * (group > 1), graph.dim(x, 0)
    x, output = _padded(graph, x, window, given)
    if math.prod(kernel) > 1:  # with each channel an image of its own, the taps come out as the weights are
        x = graph.reshape(x, graph.product((batch, group * depth)), 1, *graph.dims(x)[2:])
    most = _GROWTH * max(math.prod(window.strides), filters // (group * depth))

    def products() -> Iterator[ir.Value]:
        for patches, weights in _boxes(graph, x, w, window, most, len(kernel) - 1):
            size = info(weights).size // filters
            matrices = graph.reshape(weights, *groups, filters // group, size)
            yield multiply(
                graph, matrices, graph.reshape(patches, batch, *groups, size, graph.product(output))
            )

    return _with_bias(graph, graph.reshape(graph.chain("Add", products()), batch, filters, *output), bias)


def _depthwise(
    graph: Writer, x: ir.Value, w: ir.Value, bias: ir.Value | None = None, **given: Any
) -> ir.Value:
    """A depthwise Conv as one elementwise product for each tap."""
    filters, depth, *kernel = info(w).static_shape
    require(depth == 1 and filters == given["group"])
    window, batch = Window.of(given, shape_of(x), shape_of(w)), graph.dim(x, 0)
    x, output = _padded(graph, x, window, given)
    products = (
        graph.mul(met, graph.reshape(weights, filters, *(1 for _ in kernel)))
        for met, weights in _boxes(graph, x, w, window, 1, len(kernel) - 1)
    )
    return _with_bias(graph, graph.reshape(graph.chain("Add", products), batch, filters, *output), bias)


def _spread(graph: Writer, x: ir.Value, axis: int, stride: int) -> ir.Value:
    """`x`, with `stride - 1` zeros after each element along the axis."""
    if stride == 1:
        return x
    dims = graph.dims(x)
    before, after = graph.product(dims[: axis + 1]), graph.product(dims[axis + 1 :])
    dims[axis] = graph.size("Mul", dims[axis], stride)
    return graph.reshape(pad(graph, graph.reshape(x, before, 1, after), {1: (0, stride - 1)}), *dims)


def _mirrored(graph: Writer, w: ir.Value, group: int, kernel: Sequence[int]) -> ir.Value:
    """The weights of a ConvTranspose as those of a Conv: taps reversed, and channels and filters swapped."""
    channels, filters = info(w).static_shape[:2]
    rows = graph.reshape(w, group, channels // group, filters, math.prod(kernel))
    reversed_taps = graph.op("Gather", rows, int_array(range(math.prod(kernel))[::-1]), axis=3)
    swapped = graph.op("Transpose", reversed_taps, perm=(0, 2, 1, 3))
    return graph.reshape(swapped, group * filters, channels // group, *kernel)


def _conv_transpose(
    graph: Writer, x: ir.Value, w: ir.Value, bias: ir.Value | None = None, **given: Any
) -> ir.Value:
    """ConvTranspose as a Conv over the input with zeros between its elements."""
    window = Window.of(given, shape_of(x), info(w).static_shape, transposed=True)
    require(all(isinstance(size, int) for size in (*window.begin, *window.end)) and 0 not in window.input)
    require((weights := constant(w)) is None or np.isfinite(weights).all())  # or those zeros would give NaN
    begins, ends = [], []
    for index, (extent, stride) in enumerate(zip(window.extents, window.strides, strict=True)):
        begin, end = extent - 1 - window.begin[index], extent - stride - window.end[index]
        x = _spread(graph, x, index + 2, stride)
        if begin < 0 or end < 0:
            x = pad(graph, x, {index + 2: (max(begin, 0), max(end, 0))})
            x = graph.slice(x, index + 2, max(-begin, 0), min(end, 0) or OPEN_END)
            begin = end = 0
        begins.append(begin)
        ends.append(end)
    return graph.op(
        "Conv",
        x,
        _mirrored(graph, w, given["group"], window.kernel),
        bias,
        group=given["group"],
        kernel_shape=window.kernel,
        dilations=window.dilations,
        strides=(1,) * len(begins),
        pads=(*begins, *ends),
    )


RECIPES = {
    "Conv": recipes(
        functools.partial(_conv, _weights_first), functools.partial(_conv, _weights_last), _depthwise
    ),
    "ConvTranspose": recipes(_conv_transpose),
    "Gemm": recipes(_gemm),
}
