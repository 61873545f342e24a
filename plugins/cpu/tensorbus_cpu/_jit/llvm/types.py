"""Scalar and vector types."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import DType

_FLOATS = {16: "half", 32: "float", 64: "double"}


class Type(NamedTuple):
    """An LLVM scalar or vector type. `kind` is NumPy's letter: f, i, u, b, or V for bfloat16."""

    kind: str
    bits: int
    lanes: int = 1

    @classmethod
    def of(cls, dtype: DType) -> Type:
        return BOOL if dtype.kind == "b" else cls(dtype.kind, 8 * dtype.itemsize)

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return self.times(1)

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def suffix(self) -> str:
        """The type as it is spelt in the name of an intrinsic."""
        element = f"{'f' if self.is_float else 'i'}{self.bits}"
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        element = _FLOATS[self.bits] if self.is_float else "bfloat" if self.kind == "V" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def literal(self, number: float) -> str:
        if self.lanes > 1:
            return f"splat ({self.scalar} {self.scalar.literal(number)})"
        if self.is_float:
            rounded = float(np.dtype(f"f{self.bits // 8}").type(number))
            return "0x" + struct.pack(">d", rounded).hex()
        return str(int(number))


BOOL = Type("b", 1)
U8 = Type("u", 8)
U16 = Type("u", 16)
U32 = Type("u", 32)
U64 = Type("u", 64)
I32 = Type("i", 32)
I64 = Type("i", 64)
BF16 = Type("V", 16)
F16 = Type("f", 16)
F32 = Type("f", 32)
F64 = Type("f", 64)
