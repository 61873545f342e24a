"""Recipes for elementwise arithmetic."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from tensorbus._graph import constant, info, whole
from tensorbus._ops.nn.lowering import dtype_of
from tensorbus._ops.parts.writer import (
    Writer,
    contents,
    is_float,
    limits,
    rank_of,
    recipes,
    require,
    through_float32,
)

_LARGEST_EXPONENT = 16


def _is_signed(x: ir.Value) -> bool:
    return is_float(x) or dtype_of(x).kind == "i"


def _scalar_beside(x: ir.Value, other: ir.Value) -> float:
    """The one number in the constant `other`, which must not add axes to `x`."""
    require(info(other).is_static and info(other).size == 1)
    require(not rank_of(other) or rank_of(other) <= rank_of(x))
    number: float = contents(other).item()
    return number


def _neg_as_mul(graph: Writer, x: ir.Value) -> ir.Value:
    require(_is_signed(x))
    return graph.mul(x, -1)


def _abs_as_max(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.op("Max", x, graph.op("Neg", x)) if _is_signed(x) else x


def _abs_as_relu(graph: Writer, x: ir.Value) -> ir.Value:
    require(_is_signed(x))
    return graph.add(graph.op("Relu", x), graph.op("Relu", graph.op("Neg", x)))


def step(graph: Writer, x: ir.Value) -> ir.Value:
    """1 where `x` is above zero and 0 elsewhere, for a device that cannot compare."""
    positive = graph.op("Relu", x)
    if is_float(x):  # two such factors lift the smallest number above 1
        largest = float(limits(x).max)
        positive = graph.mul(graph.mul(positive, largest), largest)
    return graph.apply("Min", positive, 1)


def _sign(graph: Writer, x: ir.Value) -> ir.Value:
    if not is_float(x):
        return graph.apply("Clip", x, -1 if _is_signed(x) else 0, 1)
    return graph.sub(step(graph, x), step(graph, graph.op("Neg", x)))


def _div(graph: Writer, a: ir.Value, b: ir.Value) -> ir.Value:
    """Div as a product with the reciprocal, where that cannot overflow.

    That holds for a constant divisor of moderate size, and for the divisors of other recipes.
    """
    require(is_float(a))
    if (divisor := constant(b)) is None:
        require(whole(graph.node) is not None)
    else:
        sizes, least = np.abs(divisor.astype(np.float64)), float(limits(b).smallest_normal)
        require(((sizes >= least) & (sizes <= 1 / least)).all())
    return graph.mul(a, graph.op("Reciprocal", b))


def _square(graph: Writer, a: ir.Value, b: ir.Value) -> ir.Value:
    require(a is b)
    return graph.apply("Pow", a, 2)


def _pow(graph: Writer, x: ir.Value, exponent: ir.Value) -> ir.Value:
    """A constant power as products of repeated squares, and of square roots for its halves and quarters."""
    power = float(_scalar_beside(x, exponent))
    require(0 < abs(power) <= _LARGEST_EXPONENT and (4 * power).is_integer())
    require(is_float(x) or (power > 0 and power.is_integer()))
    count, quarters = divmod(int(4 * abs(power)), 4)
    factors, root = [], x
    for bit in (2, 1) if quarters else ():
        root = graph.op("Sqrt", root)
        factors += [root] * bool(quarters & bit)
    if power < 0:  # before the products, which would overflow where the result is merely small
        x, *factors = (graph.op("Reciprocal", each) for each in (x, *factors))
    for bit in range(count.bit_length()):
        x = graph.mul(x, x) if bit else x
        factors += [x] * (count >> bit & 1)
    return graph.chain("Mul", factors)


def _in_pairs(graph: Writer, *inputs: ir.Value) -> ir.Value:
    require(len(inputs) != 2)
    return graph.chain(graph.node.op_type, inputs)


def _bounded(inputs: tuple[ir.Value, ...]) -> tuple[ir.Value, float]:
    """Of two operands, the one that varies and the number that bounds it."""
    require(len(inputs) == 2)
    x, bound = inputs[::-1] if constant(inputs[1]) is None else inputs
    return x, _scalar_beside(x, bound)


def _max_as_relu(graph: Writer, *inputs: ir.Value) -> ir.Value:
    x, bound = _bounded(inputs)
    require(bound == 0 and _is_signed(x))
    return graph.op("Relu", x)


def _max_as_clip(graph: Writer, *inputs: ir.Value) -> ir.Value:
    return graph.apply("Clip", *_bounded(inputs))


def _min_as_clip(graph: Writer, *inputs: ir.Value) -> ir.Value:
    x, bound = _bounded(inputs)
    return graph.apply("Clip", x, None, bound)


def _mirrored(opposite: str, graph: Writer, *inputs: ir.Value) -> ir.Value:
    require(len(inputs) == 2 and is_float(inputs[0]))
    return graph.op("Neg", graph.op(opposite, *(graph.op("Neg", x) for x in inputs)))


def _mean(graph: Writer, *inputs: ir.Value) -> ir.Value:
    return graph.chain("Add", (graph.div(x, len(inputs)) for x in inputs))


RECIPES = {
    "Abs": recipes(_abs_as_max, _abs_as_relu),
    "Div": recipes(_div),
    "Max": recipes(_in_pairs, _max_as_relu, _max_as_clip, functools.partial(_mirrored, "Min")),
    "Mean": recipes(through_float32, _mean),
    "Min": recipes(_in_pairs, _min_as_clip, functools.partial(_mirrored, "Max")),
    "Mul": recipes(_square),
    "Neg": recipes(_neg_as_mul, lambda graph, x: graph.sub(0, x)),
    "Pow": recipes(_pow),
    "Reciprocal": recipes(lambda graph, x: graph.div(1, x), lambda graph, x: graph.apply("Pow", x, -1)),
    "Sign": recipes(_sign),
    "Sqrt": recipes(lambda graph, x: graph.apply("Pow", x, 0.5)),
    "Sub": recipes(lambda graph, a, b: graph.add(a, graph.op("Neg", b))),
    "Sum": recipes(through_float32, lambda graph, *inputs: graph.chain("Add", inputs)),
}
