"""Picking and blending along the middle axis of a dense [outer, length, inner]."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tensorbus.plugin import Array
from tensorbus_cpu._jit.kernel import Argument, Call, Kernel, KernelFunction
from tensorbus_cpu._jit.llvm import F32, I64, Count, Pointer, Type, Value, fma, select
from tensorbus_cpu._jit.tensors import View


def checked_index(k: KernelFunction, index: Value, length: Value) -> Value:
    """Check an index against a length, or fail the call. A negative index counts from the end."""
    index = index.to(I64)
    with k.when((index < -length) | (index >= length)):
        k.fail()
    return select(index < 0, index + length, index)


def index_failure(indices: View, length: int) -> Callable[[Callable[[View], Array]], str]:
    def failure(read: Callable[[View], Array]) -> str:
        found = read(indices)
        culprit = found[(found < -length) | (found >= length)].flat[0]
        return f"index {culprit} is out of bounds for an axis of size {length}"

    return failure


@dataclass(frozen=True)
class Gather(Kernel):
    """Copies rows by their indices. An item is one picked row."""

    element: Type
    index: Type

    def call(self, source: View, indices: View, target: View, outer: int, length: int, inner: int) -> Call:
        count = math.prod(indices.shape)
        arguments: list[Argument] = [source, indices, target, length, count, inner]
        return Call(
            self, outer * count, outer * count * (inner / 4 + 2), arguments, index_failure(indices, length)
        )

    def emit(self, k: KernelFunction) -> None:
        source, indices, target = k.pointer(self.element), k.pointer(self.index), k.pointer(self.element)
        length, picks, inner = k.integers(3)
        for matrix, first, last in k.runs(k.begin, k.end, picks):
            for pick in k.range(first, last):
                row = source + (matrix * length + checked_index(k, indices[pick], length)) * inner
                result = target + (matrix * picks + pick) * inner
                for single in k.branch(inner.eq(1)):
                    if single:
                        result[0] = row[0]
                    else:
                        for at, count in k.vectors(inner):
                            (result + at).store((row + at).load(k.lanes, count), count)


@dataclass(frozen=True)
class Blend(Kernel):
    """Interpolates rows. An item is one new row: a weighted sum of a few, whose indices are in range."""

    element: Type

    def call(
        self, source: View, indices: View, weights: View, target: View, outer: int, length: int, inner: int
    ) -> Call:
        count, taps = indices.shape
        arguments: list[Argument] = [source, indices, weights, target, length, count, taps, inner]
        return Call(self, outer * count, outer * count * taps * (inner / 4 + 2), arguments)

    def emit(self, k: KernelFunction) -> None:
        source, indices, weights, target = map(k.pointer, (self.element, I64, F32, self.element))
        length, rows, taps, inner = k.integers(4)

        def blended(column: Pointer, row: Value, lanes: int, count: Count) -> Value:
            total = k.variable(k.constant(F32.times(lanes), 0))
            for tap in k.range(row * taps, (row + 1) * taps):
                total.value = fma(
                    (column + indices[tap] * inner).load(lanes, count), weights[tap], total.value
                )
            return total.value

        for matrix, first, last in k.runs(k.begin, k.end, rows):
            start = source + matrix * length * inner
            for row in k.range(first, last):
                result = target + (matrix * rows + row) * inner
                for single in k.branch(inner.eq(1)):
                    if single:
                        result[0] = blended(start, row, 1, None)
                    else:
                        for at, count in k.vectors(inner):
                            (result + at).store(blended(start + at, row, k.lanes, count), count)
