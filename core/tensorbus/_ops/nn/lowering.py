"""Shorthand for writing one operator in terms of others, whether its shapes are static or not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType, attributes, info
from tensorbus._ops.definition import Builder
from tensorbus._ops.dtypes import FLOAT32, FLOATS, largest_finite, to_code
from tensorbus._ops.shapes import int_array

Size = int | ir.Value
"""A dimension: an int, or an int64 tensor of shape [1]."""

_ARITHMETIC = {
    "Add": int.__add__,
    "Sub": int.__sub__,
    "Mul": int.__mul__,
    "Div": int.__floordiv__,
    "Max": max,
}


def settings(node: ir.Node, fixed: dict[str, Any] | None = None, /, **defaults: Any) -> dict[str, Any]:
    """A node's attributes, for the names in `defaults`. Any other must have its value in `fixed`, or raises.

    A default of `...` marks an attribute that must be given.
    """
    given = attributes(node)
    for name, value in given.items():
        if name not in defaults and value != (fixed or {}).get(name):
            raise ValueError(f"the attribute {name}={value!r} is not supported")
    result = {name: given.get(name, default) for name, default in defaults.items()}
    for name, value in result.items():
        if value is ...:
            raise ValueError(f"the attribute {name} is missing")
    return result


def refuse(**inputs: ir.Value | None) -> None:
    """Raise `ValueError` if one of these unsupported optional inputs is present."""
    for name, value in inputs.items():
        if value is not None:
            raise ValueError(f"the input {name} is not supported")


def dtype_of(x: ir.Value) -> DType:
    dtype = info(x).dtype
    if dtype is None:
        raise ValueError("the element type of an input is not known")
    return dtype


class Lowering:
    """A wrapper of a `Builder`, with methods for the steps that many lowerings need."""

    def __init__(self, builder: Builder) -> None:
        self.op = builder.op
        self.ops = builder.ops

    def dim(self, x: ir.Value, axis: int) -> Size:
        """One dimension of `x`: an int if it is static, and otherwise a value that a run computes."""
        shape = info(x).shape
        if shape is not None and not -len(shape) <= axis < len(shape):
            raise ValueError(f"an input of rank {len(shape)} has too few dimensions")
        if shape is not None and isinstance(size := shape[axis], int):
            return size
        return self.op("Shape", x, start=axis, end=axis + 1 or None)

    def size(self, operator: str, a: Size, b: Size) -> Size:
        """Add, Sub, Mul, Div or Max of two dimensions."""
        if isinstance(a, int) and isinstance(b, int):
            return _ARITHMETIC[operator](a, b)  # type: ignore[operator,no-any-return]
        return self.op(operator, self.vector(a), self.vector(b))

    def vector(self, *sizes: Size) -> ir.Value | Array:
        """The sizes as one int64 vector, which is a constant if all are static."""
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) == len(sizes):
            return int_array(known)
        parts = [int_array([size]) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def reshape(self, x: ir.Value, *sizes: Size) -> ir.Value:
        return self.op("Reshape", x, self.vector(*sizes), allowzero=1)

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        return self.op("Unsqueeze", x, int_array(axes))

    def slice(self, x: ir.Value, axis: int, start: Size, end: Size, step: int = 1) -> ir.Value:
        return self.op("Slice", x, *map(self.vector, (start, end, axis, step)))

    def pad_end(self, x: ir.Value, axis: int, size: Size, fill: float = 0) -> ir.Value:
        """`x`, grown along one axis to `size`."""
        missing = self.size("Sub", size, self.dim(x, axis))
        if missing == 0:
            return x
        if isinstance(missing, int) and missing < 0:
            raise ValueError(f"axis {axis} of {info(x)} is longer than {size}")
        return self.op("Pad", x, self.vector(0, missing), self.scalar(fill, x), int_array([axis]))

    def count(self, size: Size) -> ir.Value:
        """The integers from 0 to below `size`."""
        limit = int_array(size) if isinstance(size, int) else self.op("Squeeze", size)
        return self.op("Range", int_array(0), limit, int_array(1))

    def cast(self, x: ir.Value, dtype: Any) -> ir.Value:
        known = info(x).dtype
        return x if known is not None and known == dtype else self.op("Cast", x, to=to_code(np.dtype(dtype)))

    def cast_like(self, x: ir.Value, like: ir.Value) -> ir.Value:
        return self.cast(x, dtype_of(like))

    def scalar(self, number: float, like: ir.Value) -> Array:
        """A constant of another value's type. A finite number stays finite."""
        dtype = dtype_of(like)
        if dtype in FLOATS and math.isfinite(number):
            largest = largest_finite(dtype)
            number = min(max(number, -largest), largest)
        return np.array(number).astype(dtype)

    def scaled(self, x: ir.Value, factor: float) -> ir.Value:
        """`x * factor`. Integers are multiplied in float64 if the factor is not whole."""
        if factor == 1:
            return x
        if info(x).dtype not in FLOATS and factor != int(factor):
            return self.cast_like(self.op("Mul", self.cast(x, np.float64), np.array(factor)), x)
        return self.op("Mul", x, self.scalar(factor, x))

    def plus(self, x: ir.Value, *terms: ir.Value | None) -> ir.Value:
        """The sum of `x` and those terms that are present."""
        for term in terms:
            x = x if term is None else self.op("Add", x, term)
        return x

    def swap_last_axes(self, x: ir.Value) -> ir.Value:
        """The transposed matrices of `x`. A vector stays as it is."""
        rank = info(x).rank
        if rank is None:
            return self.op("Einsum", x, equation="...ij->...ji")
        return x if rank < 2 else self.op("Transpose", x, perm=(*range(rank - 2), rank - 1, rank - 2))

    def inverse_root(self, size: Size, like: ir.Value) -> ir.Value | Array:
        """`1 / sqrt(size)`, in the element type of `like`."""
        if isinstance(size, int):
            return self.scalar(max(size, 1) ** -0.5, like)
        return self.cast_like(self.op("Reciprocal", self.op("Sqrt", self.cast(size, FLOAT32))), like)
