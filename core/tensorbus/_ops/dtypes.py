"""ONNX's element types as NumPy's, in the groups that operators accept."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType


class Types(frozenset[DType]):
    """A set of element types, with a `label` that names it in error messages."""

    label: str

    def __new__(cls, label: str, *groups: Iterable[DType]) -> Types:
        types = super().__new__(cls, (dtype for group in groups for dtype in group))
        types.label = label
        return types


def from_code(code: int) -> DType:
    """The type that an attribute such as Cast's `to` names."""
    try:
        return np.dtype(ir.DataType(code).numpy())
    except (ValueError, TypeError):
        raise ValueError(f"{code!r} is not one of ONNX's element types") from None


def to_code(dtype: DType) -> int:
    """ONNX's number for an element type."""
    return int(ir.DataType.from_numpy(dtype))


def _named(*prefixes: str) -> list[DType]:
    return [from_code(member) for member in ir.DataType if member.name.startswith(prefixes)]


BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

BOOLS = Types("bool", [BOOL])
STRINGS = Types("strings", [STRING])
FLOATS = Types("floating-point", _named("FLOAT", "BFLOAT", "DOUBLE"))
INTEGERS = Types("integers", _named("INT", "UINT"))
NUMBERS = Types("numbers", FLOATS, INTEGERS)
NUMBERS_OR_BOOLS = Types("numbers or bool", NUMBERS, BOOLS)
ANY = Types("one of ONNX's types", NUMBERS_OR_BOOLS, STRINGS, _named("COMPLEX"))

_NARROW_FLOATS = FLOATS - {FLOAT32, FLOAT64}


def largest_finite(dtype: DType) -> float:
    """The largest finite value of a floating-point type."""
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def widen(x: Array) -> Array:
    """`x` in float32 if it is of a narrower floating-point type, in which sums would lose too much."""
    return x.astype(FLOAT32) if x.dtype in _NARROW_FLOATS else x


def in_float32(compute: Callable[..., Any]) -> Callable[..., Array]:
    """Wrap a kernel so that it computes on widened inputs, and rounds once to the type of its first input."""

    def kernel(x: Array, /, *others: Array | None, **attributes: Any) -> Array:
        wide = [None if other is None else widen(other) for other in others]
        return np.asarray(compute(widen(x), *wide, **attributes)).astype(x.dtype, copy=False)

    return kernel
