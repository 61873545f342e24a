"""Recipes for means, for the reductions that follow from sums and maxima, and for Softmax."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from tensorbus._graph import info
from tensorbus._ops.definition import Recipe
from tensorbus._ops.nn.lowering import dtype_of
from tensorbus._ops.parts.writer import (
    Formula,
    Writer,
    contents,
    is_float,
    is_half,
    limits,
    rank_of,
    recipes,
    require,
    through_float32,
)
from tensorbus._ops.shapes import int_array, normalize_axis

_Axes = Sequence[int]
_Log = Callable[[Writer, ir.Value], ir.Value]

_ROOTS = 6  # they bring any count of elements near enough to 1 for two steps of Halley's method


def _over_axes(formula: Formula) -> Formula:
    """Turn a formula of (x, axes, keepdims) into one of a Reduce node's inputs and attributes."""

    def reduction(
        graph: Writer, x: ir.Value, axes: ir.Value | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> ir.Value | Sequence[ir.Value]:
        given = [] if axes is None or info(axes).shape == (0,) else contents(axes).ravel().tolist()
        rank = rank_of(x)
        chosen = given if given or noop_with_empty_axes else range(rank)
        return formula(graph, x, sorted({normalize_axis(axis, rank) for axis in chosen}), keepdims)

    return reduction


def _dropped(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    return x if keepdims or not axes else graph.op("Squeeze", x, int_array(axes))


def _mean(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    count = graph.product(graph.dim(x, axis) for axis in axes)
    if is_half(x) and count != 0:  # neither the sum nor the count need fit the type
        root = graph.inverse_root(count, x)
        root = graph.reshape(root) if isinstance(root, ir.Value) else root
        return graph.reduce("ReduceSum", graph.op("Mul", graph.op("Mul", x, root), root), axes, keepdims)
    if not is_float(x):
        require(dtype_of(x).itemsize >= 4)
        count = graph.size("Max", count, 1)
    return graph.div(graph.reduce("ReduceSum", x, axes, keepdims), graph.number(count, x))


def _min(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    require(is_float(x))
    return graph.op("Neg", graph.reduce("ReduceMax", graph.op("Neg", x), axes, keepdims))


def _l1(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    return graph.reduce("ReduceSum", graph.op("Abs", x), axes, keepdims)


def _sum_square(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    return graph.reduce("ReduceSum", graph.mul(x, x), axes, keepdims)


def peak_of(graph: Writer, x: ir.Value, axes: _Axes, least: float = 0) -> ir.Value:
    """The largest magnitude along the axes, as a number that is safe to divide by."""
    peak = graph.reduce("ReduceMax", graph.op("Abs", x), axes)
    return graph.apply("Clip", peak, max(least, float(limits(x).smallest_normal)), float(limits(x).max))


def _l2(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    require(is_float(x))
    if not is_half(x):
        return graph.op("Sqrt", _sum_square(graph, x, axes, keepdims))
    peak = peak_of(graph, x, axes)
    norm = graph.op("Sqrt", _sum_square(graph, graph.div(x, peak), axes, 1))
    return _dropped(graph, graph.mul(norm, peak), axes, keepdims)


def _log_sum(graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    return graph.op("Log", graph.reduce("ReduceSum", x, axes, keepdims))


def _log(graph: Writer, total: ir.Value) -> ir.Value:
    return graph.op("Log", total)


def _log_from_exp(graph: Writer, total: ir.Value) -> ir.Value:
    """The logarithm of a sum of Exps of which the largest is 1, for a device that has no Log."""

    def near_one(x: ir.Value, factor: float) -> ir.Value:
        return graph.mul(graph.div(graph.add(x, -1), graph.add(x, 1)), 2 * factor)

    # Only an infinite maximum leaves the sum out of this range, and it then decides the result alone.
    root = total = graph.apply("Clip", total, 1, 2.0**40)
    for _ in range(_ROOTS):
        root = graph.op("Sqrt", root)
    result = near_one(root, 2**_ROOTS)
    for _ in range(3 if dtype_of(total).itemsize > 4 else 2):
        result = graph.add(result, near_one(graph.mul(total, graph.op("Exp", graph.op("Neg", result))), 1))
    return result


def _sum_of_exps(graph: Writer, powers: ir.Value, axes: _Axes) -> ir.Value:
    """The sum of numbers that are at most 1. The recipe is given up if their count overflows float16."""
    if is_half(powers):
        count = graph.product(graph.dim(powers, axis) for axis in axes)
        require(not isinstance(count, int) or count <= float(limits(powers).max))
    return graph.reduce("ReduceSum", powers, axes)


def _log_sum_exp(log: _Log, graph: Writer, x: ir.Value, axes: _Axes, keepdims: int) -> ir.Value:
    require(is_float(x))
    peak, largest = graph.reduce("ReduceMax", x, axes), float(limits(x).max)
    powers = graph.op("Exp", graph.sub(x, graph.apply("Clip", peak, -largest, largest)))
    return _dropped(graph, graph.add(log(graph, _sum_of_exps(graph, powers, axes)), peak), axes, keepdims)


def _below_maximum(graph: Writer, x: ir.Value, axis: int) -> ir.Value:
    return graph.sub(x, graph.reduce("ReduceMax", x, [axis]))


def _softmax(graph: Writer, x: ir.Value, *, axis: int) -> ir.Value:
    powers = graph.op("Exp", _below_maximum(graph, x, axis))
    return graph.div(powers, _sum_of_exps(graph, powers, [axis]))


def _log_softmax(log: _Log, graph: Writer, x: ir.Value, *, axis: int) -> ir.Value:
    shifted = _below_maximum(graph, x, axis)
    return graph.sub(shifted, log(graph, _sum_of_exps(graph, graph.op("Exp", shifted), [axis])))


def _global(name: str, graph: Writer, x: ir.Value) -> ir.Value:
    return graph.reduce(name, x, range(2, rank_of(x)))


def _global_lp(graph: Writer, x: ir.Value, *, p: int) -> ir.Value:
    require(rank_of(x) > 2)
    if p in (1, 2):
        return _global(f"ReduceL{p}", graph, x)
    require(not is_half(x))
    return graph.apply("Pow", _global("ReduceSum", graph, graph.apply("Pow", graph.op("Abs", x), p)), 1 / p)


def _either_log(formula: Formula) -> list[Formula]:
    return [functools.partial(formula, log) for log in (_log, _log_from_exp)]


def _reduction(*formulas: Formula) -> tuple[Recipe, ...]:
    return recipes(through_float32, *map(_over_axes, formulas))


RECIPES = {
    "GlobalAveragePool": recipes(functools.partial(_global, "ReduceMean")),
    "GlobalLpPool": recipes(through_float32, _global_lp),
    "GlobalMaxPool": recipes(functools.partial(_global, "ReduceMax")),
    "LogSoftmax": recipes(through_float32, *_either_log(_log_softmax)),
    "ReduceL1": recipes(_over_axes(_l1)),
    "ReduceL2": _reduction(_l2),
    "ReduceLogSum": _reduction(_log_sum),
    "ReduceLogSumExp": _reduction(*_either_log(_log_sum_exp)),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": recipes(_over_axes(_min)),
    "ReduceSumSquare": _reduction(_sum_square),
    "Softmax": recipes(through_float32, _softmax),
}
