"""Exact products of 8-bit integers.

Neighbours in depth are packed into 32-bit words, on both sides. `Gemm` moves those words as it moves floats,
so only the multiplication differs: each lane adds the dot product of two words to an int32.
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from tensorbus.plugin import Array, DType
from tensorbus_cpu._jit.kernels.gemm import Gemm
from tensorbus_cpu._jit.llvm import F32, I32, Function, Type, Value
from tensorbus_cpu._jit.target import Target

_I8, _I16 = Type("i", 8), Type("i", 16)

# By lanes: the feature that an instruction needs, and its intrinsic.
_BYTE_PAIRS = {
    16: ("avx512bw", "llvm.x86.avx512.pmaddubs.w.512"),
    8: ("avx2", "llvm.x86.avx2.pmadd.ub.sw"),
    4: ("ssse3", "llvm.x86.ssse3.pmadd.ub.sw.128"),
}
_VNNI = {
    16: ("avx512vnni", "llvm.x86.avx512.vpdpbusd.512"),
    8: ("avxvnni", "llvm.x86.avx512.vpdpbusd.256"),
}
_SIGNED_DOT = {4: ("dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8")}


def _intrinsic(table: dict[int, tuple[str, str]], target: Target) -> str | None:
    feature, name = table.get(target.lanes, ("", None))
    return name if feature in target.features else None


def _accumulate(total: Value, terms: Value) -> Value:
    """Add two neighbouring terms to each lane. Unfenced, LLVM reorders the sums and runs out of registers."""
    even, odd = (terms.shuffle(range(first, terms.type.lanes, 2)) for first in (0, 1))
    return (total + (even + odd)).view(F32).apply("arithmetic.fence")


class ByteSums:
    """A vector of sums of products of unsigned and signed bytes, four to a lane.

    Nibbles also pass for signed bytes, as Arm's dot product wants them. With no dot product, the sums are
    kept in 16 bits until the end, which holds eight steps with nibbles.
    """

    def __init__(self, k: Function, initial: Value) -> None:
        self._k, self._initial = k, initial
        self._dot = _intrinsic(_VNNI, k.target) or _intrinsic(_SIGNED_DOT, k.target)
        self._sums = k.variable(initial if self._dot else k.constant(_I16.times(2 * k.lanes), 0))

    @staticmethod
    def can_multiply(target: Target, unsigned_bits: int) -> bool:
        tables = (_VNNI, _BYTE_PAIRS, _SIGNED_DOT) if unsigned_bits <= 4 else (_VNNI,)
        return any(_intrinsic(table, target) for table in tables)

    def add(self, unsigned: Value, signed: Value) -> None:
        k, sums, factors = self._k, self._sums.value, (unsigned.view(_I8), signed.view(_I8))
        if self._dot:
            self._sums.value = k.call(self._dot, sums.type, sums, *factors)
        else:
            pairs = k.call(_intrinsic(_BYTE_PAIRS, k.target) or "", sums.type, *factors)
            self._sums.value = (sums + pairs).view(F32).apply("arithmetic.fence").view(_I16)

    def result(self) -> Value:
        sums = self._sums.value
        if self._dot:
            return sums
        ones = sums.like(1).view(F32).apply("arithmetic.fence").view(_I16)  # so that LLVM sees a product
        return _accumulate(self._initial, sums.to(I32) * ones.to(I32)).view(I32)


class IntegerGemm(Gemm):
    """The base of the integer products. The epilogue's accumulator holds the bits of an int32."""

    left: ClassVar[DType]
    right: ClassVar[DType]

    @staticmethod
    def for_weights(target: Target, weights: Array) -> type[IntegerGemm]:
        """The quickest exact kernel for weights [..., depth, columns] that have lost their zero point."""
        fits = weights.min() >= -128 and weights.max() <= 127
        if fits and _intrinsic(_SIGNED_DOT, target):
            return SignedByteGemm
        if fits and not _intrinsic(_VNNI, target):  # two neighbouring products must not saturate 16 bits
            pairs = np.add(weights[..., :-1:2, :], weights[..., 1::2, :], dtype=np.int16)
            fits = bool(_intrinsic(_BYTE_PAIRS, target)) and 255 * int(np.abs(pairs).max(initial=0)) < 1 << 15
        return ByteGemm if fits else ShortGemm


class ShortGemm(IntegerGemm):
    """A product of int16, two to a word, which hold any byte less any zero point."""

    left = right = np.dtype(np.int16)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        # LLVM makes one instruction of this where the processor has it.
        products = left.view(_I16).to(I32) * right.view(_I16).to(I32)
        return _accumulate(total.view(I32), products)


class ByteGemm(IntegerGemm):
    """A product of uint8 by int8, four to a word. The left side keeps its zero point."""

    left, right = np.dtype(np.uint8), np.dtype(np.int8)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        k, left, right, total = total.function, left.view(_I8), right.view(_I8), total.view(I32)
        if dot := _intrinsic(_VNNI, k.target):
            return k.call(dot, total.type, total, left, right).view(F32)
        multiply = _intrinsic(_BYTE_PAIRS, k.target)
        assert multiply is not None
        pairs = k.call(multiply, _I16.times(2 * k.lanes), left, right)
        return _accumulate(total, pairs.to(I32))


class SignedByteGemm(IntegerGemm):
    """A product of int8 by int8 on Arm's dot product. The left side keeps its zero point."""

    left = right = np.dtype(np.int8)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        k, total = total.function, total.view(I32)
        dot = _intrinsic(_SIGNED_DOT, k.target)
        assert dot is not None
        return k.call(dot, total.type, total, left.view(_I8), right.view(_I8)).view(F32)
