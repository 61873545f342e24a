"""Normalisation of dense rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.reduce import SUM, reduce_row
from tensorbus_cpu._jit.llvm import F32, Count, Pointer, Type, Value, fma
from tensorbus_cpu._jit.tensors import View


@dataclass(frozen=True)
class LayerNorm(Kernel):
    """Layer normalisation, or RMS normalisation if it is not `centred`. An item is one row."""

    element: Type
    centred: bool
    biased: bool

    def call(self, source: View, target: View, affine: Sequence[View], length: int, epsilon: float) -> Call:
        """`affine` holds the scale and perhaps the bias, each one dense row."""
        size = math.prod(source.shape)
        return Call(self, size // (length or 1), size, [source, target, *affine, length, float(epsilon)])

    def emit(self, k: KernelFunction) -> None:
        source, target, *affine = (k.pointer(self.element) for _ in range(3 + self.biased))
        length, epsilon = k.integer(), k.real()
        for row in k.range(k.begin, k.end):
            self._row(k, source + row * length, target + row * length, affine, length, epsilon)

    def _row(
        self,
        k: KernelFunction,
        source: Pointer,
        target: Pointer,
        affine: list[Pointer],
        length: Value,
        epsilon: Value,
    ) -> None:
        mean = k.constant(F32, 0)
        if self.centred:
            mean = reduce_row(k, length, SUM, lambda at, n: (source + at).load(k.lanes, n)) / length.to(F32)

        def deviation(at: Value, count: Count) -> Value:
            return (source + at).load(k.lanes, count) - mean

        squares = reduce_row(k, length, SUM, lambda at, count: (each := deviation(at, count)) * each)
        inverse = 1.0 / (squares / length.to(F32) + epsilon).apply("sqrt")
        for at, count in k.vectors(length):
            scale, *bias = ((pointer + at).load(k.lanes, count) for pointer in affine)
            normal = deviation(at, count) * inverse
            (target + at).store(fma(normal, scale, *bias) if bias else normal * scale, count)
