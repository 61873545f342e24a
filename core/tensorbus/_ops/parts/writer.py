"""`Writer` and the other helpers with which recipes are written."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Shape, attributes, constant, info, op_name
from tensorbus._ops.definition import Builder, Recipe
from tensorbus._ops.dtypes import FLOAT32, FLOATS
from tensorbus._ops.nn.lowering import Lowering, Size, dtype_of
from tensorbus._ops.shapes import int_array

Formula = Callable[..., ir.Value | Sequence[ir.Value]]
"""Takes a `Writer`, and then a node's inputs and attributes as its kernel does."""

Operand = ir.Value | float


class Writer(Lowering):
    """Writes the parts of `node`. A plain number stands for a constant of the other operand's type."""

    def __init__(self, builder: Builder, node: ir.Node) -> None:
        super().__init__(builder)
        self.node = node

    def apply(self, name: str, *operands: Operand | None) -> ir.Value:
        """Add a node whose operands are values or plain numbers."""
        like = next(each for each in operands if isinstance(each, ir.Value))
        return self.op(
            name, *(x if x is None or isinstance(x, ir.Value) else self.scalar(x, like) for x in operands)
        )

    def add(self, a: Operand, b: Operand) -> ir.Value:
        return a if b == 0 and isinstance(a, ir.Value) else self.apply("Add", a, b)

    def sub(self, a: Operand, b: Operand) -> ir.Value:
        return self.apply("Sub", a, b)

    def mul(self, a: Operand, b: Operand) -> ir.Value:
        return a if b == 1 and isinstance(a, ir.Value) else self.apply("Mul", a, b)

    def div(self, a: Operand, b: Operand) -> ir.Value:
        return a if b == 1 and isinstance(a, ir.Value) else self.apply("Div", a, b)

    def chain(self, name: str, values: Iterable[ir.Value]) -> ir.Value:
        """Combine values in pairs. Each is used as it comes, so a generator's are not all alive at once."""
        return functools.reduce(functools.partial(self.op, name), values)

    def polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        """The polynomial with these coefficients, the constant one first."""
        result = self.mul(x, coefficients[-1])
        for coefficient in reversed(coefficients[1:-1]):
            result = self.mul(self.add(result, coefficient), x)
        return self.add(result, coefficients[0])

    def reduce(self, name: str, x: ir.Value, axes: Sequence[int], keepdims: int = 1) -> ir.Value:
        """Add a reduction over `axes`. With no axes, return `x` itself."""
        return self.op(name, x, int_array(axes), keepdims=keepdims) if axes else x

    def dims(self, x: ir.Value) -> list[Size]:
        return [self.dim(x, axis) for axis in range(rank_of(x))]

    def product(self, sizes: Iterable[Size]) -> Size:
        result: Size = 1
        for size in sizes:
            result = size if result == 1 else result if size == 1 else self.size("Mul", result, size)
        return result

    def reshape(self, x: ir.Value, *sizes: Size) -> ir.Value:
        """Reshape `x`, to a constant shape if only the first size varies, since many devices need one."""
        if all(isinstance(size, int) and size for size in sizes[1:]) and sizes and sizes[0] != 0:
            first = sizes[0] if isinstance(sizes[0], int) else -1
            return self.op("Reshape", x, self.vector(first, *sizes[1:]))
        return super().reshape(x, *sizes)

    def number(self, size: Size, like: ir.Value) -> Operand:
        """A size as a scalar of another value's type."""
        return size if isinstance(size, int) else self.cast_like(self.op("Squeeze", size), like)

    def per_channel(self, values: ir.Value, like: ir.Value) -> ir.Value:
        """A vector, shaped to broadcast over the channels of `like`."""
        return self.reshape(values, self.dim(values, 0), *(1,) * (rank_of(like) - 2))


def recipes(*formulas: Formula) -> tuple[Recipe, ...]:
    """Turn formulas into the recipes that `Operator.parts` takes."""

    def recipe(formula: Formula, builder: Builder, node: ir.Node) -> ir.Value | Sequence[ir.Value]:
        return formula(Writer(builder, node), *node.inputs, **attributes(node))

    return tuple(functools.partial(recipe, formula) for formula in formulas)


def require(condition: object) -> None:
    """Give a recipe up unless the condition holds."""
    if not condition:
        raise ValueError("the recipe does not apply")


def shape_of(x: ir.Value) -> Shape:
    shape = info(x).shape
    if shape is None:
        raise ValueError("the rank of an input is not known")
    return shape


def rank_of(x: ir.Value) -> int:
    return len(shape_of(x))


def contents(x: ir.Value) -> Array:
    array = constant(x)
    if array is None:
        raise ValueError("an input is not constant")
    return array


def is_float(x: ir.Value) -> bool:
    return dtype_of(x) in FLOATS


def is_half(x: ir.Value) -> bool:
    """Whether `x` is float16, whose sums and squares overflow early."""
    return dtype_of(x) == np.float16


def limits(x: ir.Value) -> Any:
    """The `finfo` of a value's floating-point type."""
    return ml_dtypes.finfo(dtype_of(x))  # type: ignore[no-untyped-call]


def through_float32(graph: Writer, *inputs: ir.Value | None, **given: Any) -> list[ir.Value]:
    """The same operator in float32, which rounds once as the kernels of narrower types do."""

    def is_narrow(x: ir.Value | None) -> bool:
        return x is not None and is_float(x) and dtype_of(x).itemsize < FLOAT32.itemsize

    require(is_narrow(inputs[0]))
    wide = [graph.cast(x, FLOAT32) if x is not None and is_narrow(x) else x for x in inputs]
    results = graph.ops(op_name(graph.node), len(graph.node.outputs), *wide, **given)
    return list(map(graph.cast_like, results, graph.node.outputs))
