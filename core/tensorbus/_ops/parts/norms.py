"""Recipes for normalisations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from tensorbus._graph import constant, origins
from tensorbus._ops.definition import Recipe
from tensorbus._ops.dtypes import FLOAT64
from tensorbus._ops.nn.lowering import dtype_of
from tensorbus._ops.parts.reductions import peak_of
from tensorbus._ops.parts.windows import pad, taps
from tensorbus._ops.parts.writer import (
    Formula,
    Writer,
    is_half,
    limits,
    rank_of,
    recipes,
    require,
    through_float32,
)
from tensorbus._ops.shapes import normalize_axis

_Axes = Sequence[int]
_Root = Callable[[Writer, ir.Value, _Axes, float], ir.Value]
"""Gives sqrt(mean(x^2) + epsilon) along the axes."""


def _plain_root(graph: Writer, x: ir.Value, axes: _Axes, epsilon: float) -> ir.Value:
    """The root mean square, from plain squares.

    In float16 those overflow from 256 on, so only a node that was fused from them may use them.
    """
    require(not is_half(x) or len(origins(graph.node)) > 1)
    return graph.op("Sqrt", graph.add(graph.reduce("ReduceMean", graph.mul(x, x), axes), epsilon))


def _rescaled_root(graph: Writer, x: ir.Value, axes: _Axes, epsilon: float) -> ir.Value:
    """The root mean square in float16, from fractions of the largest magnitude, whose squares fit."""
    require(is_half(x))
    peak = peak_of(graph, x, axes, math.sqrt(epsilon))
    part = graph.div(x, peak)
    mean = graph.reduce("ReduceMean", graph.mul(part, part), axes)
    if epsilon:
        floor = graph.div(math.sqrt(epsilon), peak)
        mean = graph.add(mean, graph.mul(floor, floor))
    return graph.mul(graph.op("Sqrt", mean), peak)


def _stashed(graph: Writer, x: ir.Value, stash_type: int) -> ir.Value:
    return graph.cast(x, FLOAT64) if stash_type == ir.DataType.DOUBLE else x


def _from_axis(x: ir.Value, axis: int) -> _Axes:
    return range(axis, 0) if axis < 0 else range(axis, rank_of(x))


def _scaled(graph: Writer, x: ir.Value, scale: ir.Value) -> ir.Value:
    """`x * scale`, or just `x` for the ones that fusion gives an unscaled norm: a device may lack Mul."""
    factors = constant(scale)
    return x if factors is not None and (factors == 1).all() else graph.mul(x, scale)


def _layer(
    root_of: _Root,
    graph: Writer,
    x: ir.Value,
    scale: ir.Value,
    bias: ir.Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[ir.Value]:
    wide, axes = _stashed(graph, x, stash_type), _from_axis(x, axis)
    mean = graph.reduce("ReduceMean", wide, axes)
    centred = graph.sub(wide, mean)
    root = root_of(graph, centred, axes, epsilon)
    result = graph.plus(_scaled(graph, graph.cast_like(graph.div(centred, root), x), scale), bias)
    return list(map(graph.cast_like, (result, mean, graph.op("Reciprocal", root)), graph.node.outputs))


def _rms(
    root_of: _Root, graph: Writer, x: ir.Value, scale: ir.Value, *, axis: int, epsilon: float, stash_type: int
) -> ir.Value:
    wide = _stashed(graph, x, stash_type)
    result = graph.div(wide, root_of(graph, wide, _from_axis(x, axis), epsilon))
    return _scaled(graph, graph.cast_like(result, scale), scale)


def _standardised(root_of: _Root, graph: Writer, x: ir.Value, axes: _Axes, epsilon: float) -> ir.Value:
    centred = graph.sub(x, graph.reduce("ReduceMean", x, axes))
    return graph.div(centred, root_of(graph, centred, axes, epsilon))


def _scale_channels(graph: Writer, x: ir.Value, scale: ir.Value, bias: ir.Value) -> ir.Value:
    return graph.add(graph.mul(x, graph.per_channel(scale, x)), graph.per_channel(bias, x))


def _instance(
    root_of: _Root, graph: Writer, x: ir.Value, scale: ir.Value, bias: ir.Value, *, epsilon: float
) -> ir.Value:
    result = _standardised(root_of, graph, x, range(2, rank_of(x)), epsilon)
    return _scale_channels(graph, result, scale, bias)


def _group(
    root_of: _Root,
    graph: Writer,
    x: ir.Value,
    scale: ir.Value,
    bias: ir.Value,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int,
) -> ir.Value:
    batch, channels, *image = graph.dims(x)
    size = graph.product([graph.size("Div", channels, num_groups), *image])
    groups = graph.reshape(_stashed(graph, x, stash_type), batch, num_groups, size)
    result = graph.reshape(_standardised(root_of, graph, groups, [2], epsilon), batch, channels, *image)
    return _scale_channels(graph, graph.cast_like(result, x), scale, bias)


def _mean_variance(
    root_of: _Root, graph: Writer, x: ir.Value, *, axes: _Axes = (0, 2, 3), epsilon: float = 1e-9
) -> ir.Value:
    axes = axes or range(rank_of(x))
    centred = graph.sub(x, graph.reduce("ReduceMean", x, axes))
    floor = epsilon and max(epsilon, float(limits(x).smallest_subnormal))
    return graph.div(centred, graph.add(root_of(graph, centred, axes, 0), floor))


def _batch(
    graph: Writer, x: ir.Value, *parameters: ir.Value, epsilon: float, momentum: float, training_mode: int
) -> list[ir.Value]:
    # Constant parameters are folded, so they may be worked on in a wider type than the device has.
    folded = not training_mode and all(constant(each) is not None for each in parameters)
    dtype = FLOAT64 if folded else dtype_of(x)
    scale, bias, mean, variance = (graph.cast(each, dtype) for each in parameters)
    running = []
    if training_mode:
        require(not is_half(x))
        axes = (0, *range(2, rank_of(x)))
        old, mean = (mean, variance), graph.reduce("ReduceMean", x, axes, keepdims=0)
        centred = graph.sub(x, graph.per_channel(mean, x))
        variance = graph.reduce("ReduceMean", graph.mul(centred, centred), axes, keepdims=0)
        for before, now in zip(old, (mean, variance), strict=True):
            running.append(graph.add(graph.mul(before, momentum), graph.mul(now, 1 - momentum)))
    else:
        centred = graph.sub(x, graph.per_channel(graph.cast_like(mean, x), x))
    factor = graph.div(scale, graph.op("Sqrt", graph.add(variance, epsilon)))
    result = _scale_channels(graph, centred, graph.cast_like(factor, x), graph.cast_like(bias, x))
    return list(map(graph.cast_like, (result, *running), graph.node.outputs))


def _lp(graph: Writer, x: ir.Value, *, axis: int, p: int) -> ir.Value:
    """`x` over its norm. A floor below any other norm leaves a vector of zeros as it is."""
    axes = [normalize_axis(axis, rank_of(x))]
    floor = float(limits(x).smallest_normal)
    if is_half(x):
        x = graph.div(x, peak_of(graph, x, axes))
    elif p == 2:
        floor = math.sqrt(float(limits(x).smallest_subnormal))
    return graph.div(x, graph.apply("Max", graph.reduce(f"ReduceL{p}", x, axes), floor))


def _lrn(graph: Writer, x: ir.Value, *, size: int, alpha: float, beta: float, bias: float) -> ir.Value:
    require(alpha >= 0)
    part = graph.mul(x, math.sqrt(alpha / size))  # before the square, which could overflow
    squares = pad(graph, graph.mul(part, part), {1: ((size - 1) // 2, size // 2)})
    total = graph.chain("Add", taps(graph, squares, 1, range(size), size, 1))
    return graph.div(x, graph.apply("Pow", graph.add(total, bias), beta))


def _norm(formula: Formula) -> tuple[Recipe, ...]:
    return recipes(
        through_float32, *(functools.partial(formula, root) for root in (_rescaled_root, _plain_root))
    )


RECIPES = {
    "BatchNormalization": recipes(_batch, through_float32),
    "GroupNormalization": _norm(_group),
    "InstanceNormalization": _norm(_instance),
    "LayerNormalization": _norm(_layer),
    "LpNormalization": recipes(through_float32, _lp),
    "LRN": recipes(through_float32, _lrn),
    "MeanVarianceNormalization": _norm(_mean_variance),
    "RMSNormalization": _norm(_rms),
}
