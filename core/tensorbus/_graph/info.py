"""The type, shape and contents of a tensor, as far as they are known before it is computed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
"""A NumPy array of any element type and shape."""
DType: TypeAlias = np.dtype[Any]
"""A NumPy element type. Types that NumPy lacks, such as bfloat16, are those of `ml_dtypes`."""

SMALL = 1024
"""A constant with at most this many elements shows its contents in `TensorInfo.value`."""


class Symbol:
    """A dimension that is not known until a run.

    Symbols are opaque: two are equal only if they are the same object, whatever their names.
    Arithmetic gives a new symbol, so one shape rule serves both ints and symbols. They have no order.
    """

    __slots__ = ("__weakref__", "name")

    def __init__(self, name: str = "?") -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def __add__(self, other: Dim) -> Symbol:
        return self if other == 0 else Symbol()

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else 0 if other == 0 else Symbol()

    def __floordiv__(self, other: Dim) -> Symbol:
        return self if other == 1 else Symbol()

    def _opaque(self, other: Dim = 0) -> Symbol:
        return Symbol()

    __radd__ = __sub__ = __add__
    __rmul__ = __mul__
    __rsub__ = __rfloordiv__ = __mod__ = __rmod__ = __neg__ = _opaque


Dim: TypeAlias = int | Symbol
"""One dimension of a shape: an int, or a `Symbol` if it is not known until a run."""
Shape: TypeAlias = tuple[Dim, ...]
"""The dimensions of a tensor whose rank is known. A scalar's shape is `()`."""


@dataclass(slots=True, eq=False)
class TensorInfo:
    """A value's element type and shape, and sometimes its contents. Never changed once made.

    `dtype` is None if unknown, and `shape` if even the rank is. Strings have dtype `object`.
    `value` is set for small constants and for what follows from shapes alone. At load, a value that
    is only partly known (the shape of a tensor with a dynamic batch) is in `partial` instead: an
    object array of dimensions. A sequence or an optional gives the `dtype` of its elements and no
    `shape`; at run time a sequence is a list, and an empty optional is None.
    """

    dtype: DType | None
    shape: Shape | None
    value: Array | None = None
    partial: Array | None = None
    kind: Literal["tensor", "sequence", "optional", "map"] = "tensor"

    @classmethod
    def of(cls, array: Array) -> TensorInfo:
        """Describe an array, contents included."""
        return cls(array.dtype, array.shape, array)

    @property
    def rank(self) -> int | None:
        """The number of dimensions, or None if it is unknown."""
        return None if self.shape is None else len(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether the type and every dimension are known."""
        return self.dtype is not None and self.shape is not None and Symbol not in map(type, self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape as plain ints, for a value that `is_static`."""
        if not self.is_static:
            raise ValueError(f"{self} has no static shape")
        return cast("tuple[int, ...]", self.shape)

    @property
    def size(self) -> int:
        """The number of elements, for a value that `is_static`."""
        return math.prod(self.static_shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes as a NumPy array, for a value that `is_static`."""
        return self.size * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        element = "unknown type" if self.dtype is None else self.dtype.name
        if self.kind != "tensor":
            return f"{self.kind} of {element}"
        return f"{element} {format_shape(self.shape)}"


UNKNOWN = TensorInfo(None, None)
"""The `TensorInfo` of a value of which nothing is known."""

MAP_DENOTATION = "tensorbus.map"
"""onnx-ir has no map type, so a map is declared as a tensor of its values' type, with this denotation."""


def format_shape(shape: Iterable[object] | None) -> str:
    """A shape as text for a message, such as `[batch, 3, 224]`. None gives `[any shape]`."""
    return "[any shape]" if shape is None else f"[{', '.join(map(str, shape))}]"
