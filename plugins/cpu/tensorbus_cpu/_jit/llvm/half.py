"""Conversions for float16, which exists only in memory: registers hold it as float32."""

from __future__ import annotations

from tensorbus_cpu._jit.llvm.types import F16, F32, U16, U32
from tensorbus_cpu._jit.llvm.values import Value, select

_REBIAS = (127 - 15) << 23
_INFINITY = 0x7C00
_SMALLEST_NORMAL = 0x0400


def widen(bits: Value) -> Value:
    """The float32 value of float16 bits."""
    if bits.function.target.converts_half:
        return bits.view(F16).to(F32)
    wide = bits.to(U32)
    size = wide & 0x7FFF
    normal = (size << 13) + select(size >= _INFINITY, size.like(2 * _REBIAS), _REBIAS)
    subnormal = (size.to(F32) * 2.0**-24).view(U32)
    return (select(size < _SMALLEST_NORMAL, subnormal, normal) | ((wide & 0x8000) << 16)).view(F32)


def narrow(value: Value) -> Value:
    """The bits of the float16 nearest to a float32, ties to even."""
    if value.function.target.converts_half:
        return value.to(F16).view(U16)
    size = abs(value)
    bits = size.view(U32)
    normal = (bits - _REBIAS + 0xFFF + ((bits >> 13) & 1)) >> 13
    subnormal = (size + 0.5).view(U32) & 0x7FF  # beside 0.5, one unit in the last place is 2**-24
    finite = select(size < 2.0**-14, subnormal, select(size < 65520.0, normal, _INFINITY))
    return (select(value.is_nan(), 0x7E00, finite) | ((value.view(U32) >> 16) & 0x8000)).to(U16)
