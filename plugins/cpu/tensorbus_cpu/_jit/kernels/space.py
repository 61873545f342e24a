"""Loops over any number of axes, through several operands that each have their own strides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorbus_cpu._jit.kernel import KernelFunction
from tensorbus_cpu._jit.llvm import Value
from tensorbus_cpu._jit.tensors import View


def merged_axes(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """The fewest axes that visit the same elements, innermost first: each a size, then the views' strides."""
    merged: list[list[int]] = []
    for axis in reversed(axes):
        size = views[0].shape[axis]
        if size == 1:
            continue
        strides = [view.strides[axis] for view in views]
        if merged and strides == [stride * merged[-1][0] for stride in merged[-1][1:]]:
            merged[-1][0] *= size
        else:
            merged.append([size, *strides])
    return merged


def space_table(axes: list[list[int]], operands: int) -> list[int]:
    """The argument that a `Space` reads."""
    axes = axes or [[1] + [0] * operands]
    return [len(axes), *(number for axis in axes for number in axis)]


def space(views: Sequence[View], axes: Sequence[int]) -> list[int]:
    """The argument for a `Space` over these axes of some views."""
    return space_table(merged_axes(views, axes), len(views))


class Space:
    """Generates loops over the points of some axes, in row-major order. It reads one argument."""

    def __init__(self, k: KernelFunction, operands: int) -> None:
        self._k = k
        self._operands = range(operands)
        self._table = k.table()

    def offsets(self, point: Value, *, skip: int = 0) -> list[Value]:
        """Each operand's offset at a point, with the `skip` innermost axes left out."""
        k = self._k
        rest, totals = k.variable(point), [k.variable(0) for _ in self._operands]
        for number in k.range(skip, self._table[0]):
            axis = self._table + (number * (len(totals) + 1) + 1)
            outer = rest.value // axis[0]
            position = rest.value - outer * axis[0]
            rest.value = outer
            for operand, total in enumerate(totals):
                total.value += position * axis[operand + 1]
        return [total.value for total in totals]

    def walk(self, begin: Value, end: Value) -> Iterator[tuple[Value, list[Value]]]:
        """A loop over points and their offsets, which divides only once for each innermost run."""
        k = self._k
        width, strides = self._table[1], [self._table[operand + 2] for operand in self._operands]
        for run, first, last in k.runs(begin, end, width):
            starts = self.offsets(run, skip=1)
            for position in k.range(first, last):
                offsets = [start + position * stride for start, stride in zip(starts, strides, strict=True)]
                yield run * width + position, offsets
