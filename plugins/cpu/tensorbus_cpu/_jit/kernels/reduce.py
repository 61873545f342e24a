"""Reductions over the middle axis of a dense [outer, length, inner]."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.llvm import F32, F64, Count, Function, Type, Value, maths, minimum
from tensorbus_cpu._jit.tensors import View

_ACCUMULATORS = 4
_BLOCK = 256  # vectors that are summed apart before they join the total, which bounds the rounding error
_COLUMNS = 512


class Reduction(NamedTuple):
    """One kind of reduction: elements are prepared, combined from the `neutral` value, and finished."""

    neutral: float
    combine: Callable[[Value, Value], Value]
    prepare: Callable[[Value], Value] = lambda x: x
    finish: Callable[[Value, Value], Value] = lambda total, length: total


SUM = Reduction(0.0, operator.add)
REDUCTIONS = {
    "Sum": SUM,
    "Mean": SUM._replace(finish=lambda total, length: total / length.to(F32)),
    "L1": SUM._replace(prepare=abs),
    "L2": SUM._replace(prepare=lambda x: x * x, finish=lambda total, _: total.apply("sqrt")),
    "SumSquare": SUM._replace(prepare=lambda x: x * x),
    "LogSum": SUM._replace(finish=lambda total, _: maths.log(total)),
    "Prod": Reduction(1.0, operator.mul),
    "Max": Reduction(-math.inf, maths.greater_of),
    "Min": Reduction(math.inf, maths.lesser_of),
}


def reduce_row(
    k: Function, length: Value, reduction: Reduction, vector: Callable[[Value, Count], Value]
) -> Value:
    """Combine what `vector` gives for each start and count along a row, as a scalar."""
    neutral, combine = k.vector(F32, reduction.neutral), reduction.combine
    wide, stride = k.variable(k.vector(F64, reduction.neutral)), _ACCUMULATORS * k.lanes
    whole = length & -stride
    for block in k.range(0, whole, _BLOCK * k.lanes):
        parts = [k.variable(neutral) for _ in range(_ACCUMULATORS)]
        for start in k.range(block, minimum(block + _BLOCK * k.lanes, whole), stride):
            for index, part in enumerate(parts):
                part.value = combine(part.value, vector(start + index * k.lanes, None))
        wide.value = combine(wide.value, functools.reduce(combine, [part.value for part in parts]).to(F64))
    total = k.variable(wide.value.to(F32))
    for start, count in k.vectors(length - whole):
        total.value = combine(total.value, k.fill(vector(whole + start, count), count, neutral))
    return total.value.fold(combine)


@dataclass(frozen=True)
class Reduce(Kernel):
    """Reduces the middle axis of a tensor.

    An item is a band of columns of one matrix, or a whole row if there is only one column.
    """

    element: Type
    name: str

    def call(self, source: View, target: View, outer: int, length: int, inner: int) -> Call:
        bands = -(-inner // _COLUMNS)
        return Call(self, outer * bands, outer * length * inner / 4, [source, target, length, inner, bands])

    def emit(self, k: KernelFunction) -> None:
        source, target = k.pointer(self.element), k.pointer(self.element)
        length, inner, bands = k.integers(3)
        reduction = REDUCTIONS[self.name]
        neutral, combine, prepare, finish = reduction
        with k.when(inner.eq(1)):
            for row in k.range(k.begin, k.end):
                start = source + row * length
                total = reduce_row(k, length, reduction, lambda at, n: prepare((start + at).load(k.lanes, n)))  # noqa: B023
                target[row] = finish(total, length)
            k.finish()

        totals, parts = k.stack(F32, _COLUMNS), k.stack(F32, _COLUMNS)
        for item in k.range(k.begin, k.end):
            matrix, first = item // bands, item % bands * _COLUMNS
            width = minimum(inner - first, _COLUMNS)
            for at in k.range(0, width, k.lanes):
                (totals + at).store(k.vector(F32, neutral))
                (parts + at).store(k.vector(F32, neutral))
            for block in k.range(0, length, _BLOCK):
                for row in k.range(block, minimum(block + _BLOCK, length)):
                    line = source + ((matrix * length + row) * inner + first)
                    for at, count in k.vectors(width):
                        (parts + at).store(
                            combine((parts + at).load(k.lanes), prepare((line + at).load(k.lanes, count)))
                        )
                for at in k.range(0, width, k.lanes):
                    (totals + at).store(combine((totals + at).load(k.lanes), (parts + at).load(k.lanes)))
                    (parts + at).store(k.vector(F32, neutral))
            for at, count in k.vectors(width):
                (target + (matrix * inner + first + at)).store(
                    finish((totals + at).load(k.lanes), length), count
                )
