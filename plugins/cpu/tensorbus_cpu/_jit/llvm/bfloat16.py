"""bfloat16, the upper half of a float32: rounding to it, and the processors' products of pairs of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from tensorbus_cpu._jit.llvm.types import BF16, F32, U16, U32
from tensorbus_cpu._jit.llvm.values import Value, select, unify
from tensorbus_cpu._jit.target import Target

MultiplyAdd: TypeAlias = Callable[[Value, Value, Value], Value]

# By lanes: the feature that the instruction needs, and its intrinsic.
_DOTS = {
    16: ("avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512"),
    4: ("bf16", "llvm.aarch64.neon.bfdot.v4f32.v8bf16"),
}


def narrow(value: Value) -> Value:
    """The bits of the bfloat16 nearest to a float32, ties to even."""
    bits = value.view(U32)
    return select(value.is_nan(), 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(U16)


def pair_of_fractions(first: Value, second: Value) -> Value:
    """Words of two bfloat16, for numbers from 0 to 1. It is quicker than `narrow`, as ties go up."""
    low, high = (value.view(U32) + 0x8000 for value in (first, second))
    return ((low >> 16) | (high & 0xFFFF0000)).view(F32)


def instruction(target: Target) -> MultiplyAdd | None:
    """The processor's `multiply_add`, if it has one."""
    feature, intrinsic = _DOTS.get(target.lanes, ("", ""))
    return partial(_call, intrinsic) if feature in target.features else None


def _call(intrinsic: str, left: Value, right: Value, total: Value) -> Value:
    return total.function.call(intrinsic, total.type, total, left.view(BF16), right.view(BF16))


def multiply_add(left: Value, right: Value, total: Value) -> Value:
    """Like `fma` for factors that are words of two bfloat16: both products are added to a float32."""
    dot = instruction(total.function.target)
    assert dot is not None
    return dot(*unify(left, right, total))
