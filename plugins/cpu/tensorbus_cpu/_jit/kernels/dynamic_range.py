"""The scale and zero point that DynamicQuantizeLinear gives a tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.formulas import quantize
from tensorbus_cpu._jit.llvm import F32, U8, maximum, minimum, select
from tensorbus_cpu._jit.tensors import View

PIECE = 16_384


@dataclass(frozen=True)
class Extremes(Kernel):
    """Finds the least and greatest of zero and a tensor's elements. An item is one piece of it."""

    def call(self, source: View, extremes: View) -> Call:
        size = math.prod(source.shape)
        return Call(self, extremes.shape[0], size / 4, [source, extremes, size])

    def emit(self, k: KernelFunction) -> None:
        source, extremes, size = k.pointer(F32), k.pointer(F32), k.integer()
        for piece in k.range(k.begin, k.end):
            low, high = k.variable(k.vector(F32, 0)), k.variable(k.vector(F32, 0))
            for at, count in k.vectors(minimum(size - piece * PIECE, PIECE)):
                vector = (source + (piece * PIECE + at)).load(k.lanes, count)
                low.value, high.value = minimum(low.value, vector), maximum(high.value, vector)
            extremes[2 * piece], extremes[2 * piece + 1] = low.value.fold(minimum), high.value.fold(maximum)


@dataclass(frozen=True)
class ByteRange(Kernel):
    """Computes the scale and zero point that spread the `Extremes` over a uint8. It has one item."""

    def call(self, extremes: View, scale: View, zero: View) -> Call:
        return Call(self, 1, 0, [extremes, scale, zero, math.prod(extremes.shape)])

    def emit(self, k: KernelFunction) -> None:
        extremes, scale, zero, count = k.pointer(F32), k.pointer(F32), k.pointer(U8), k.integer()
        low, high = k.variable(k.constant(F32, 0)), k.variable(k.constant(F32, 0))
        for at in k.range(0, count):
            low.value, high.value = minimum(low.value, extremes[at]), maximum(high.value, extremes[at])
        scale[0] = step = select(low.value.eq(high.value), 1.0, (high.value - low.value) / 255.0)
        zero[0] = quantize(-low.value / step, step.like(0), element=U8)
