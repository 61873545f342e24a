"""Softmax and LogSoftmax along dense rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.reduce import SUM, Reduction, reduce_row
from tensorbus_cpu._jit.llvm import F32, Count, Pointer, Type, Value, maths, maximum, select
from tensorbus_cpu._jit.tensors import View

_PEAK = Reduction(-math.inf, maximum)  # may miss a NaN, which then spreads through the sum


@dataclass(frozen=True)
class Softmax(Kernel):
    """Softmax, or its `logarithm`, along the last axis. An item is one row."""

    element: Type
    logarithm: bool

    def call(self, source: View, target: View, length: int) -> Call:
        size = math.prod(source.shape)
        return Call(self, size // (length or 1), 2 * size, [source, target, length])

    def emit(self, k: KernelFunction) -> None:
        source, target, length = k.pointer(self.element), k.pointer(self.element), k.integer()
        for row in k.range(k.begin, k.end):
            self._row(k, source + row * length, target + row * length, length)

    def _row(self, k: KernelFunction, source: Pointer, target: Pointer, length: Value) -> None:
        keeps_powers = self.element == F32 and not self.logarithm
        peak = reduce_row(k, length, _PEAK, lambda at, count: (source + at).load(k.lanes, count))

        def shifted(at: Value, count: Count) -> Value:
            return (source + at).load(k.lanes, count) - peak

        def power(at: Value, count: Count) -> Value:
            value = maths.exp(shifted(at, count))
            if keeps_powers:
                (target + at).store(value, count)
            return value

        def at_peak(at: Value, count: Count) -> Value:
            value = shifted(at, count)
            return select(value >= 0.0, value + 1.0, 0.0)

        def below_peak(at: Value, count: Count) -> Value:
            return select(shifted(at, count) >= 0.0, 0.0, power(at, count))

        if self.logarithm:  # the peak's 1 stays out of the sum, where it would swallow tiny powers
            other_peaks = reduce_row(k, length, SUM, at_peak) - 1.0
            correction = maths.log1p(reduce_row(k, length, SUM, below_peak) + other_peaks)
        else:
            correction = 1.0 / reduce_row(k, length, SUM, power)
        for at, count in k.vectors(length):
            if self.logarithm:
                result = shifted(at, count) - correction
            else:
                result = (
                    (target + at).load(k.lanes, count) if keeps_powers else power(at, count)
                ) * correction
            (target + at).store(result, count)
