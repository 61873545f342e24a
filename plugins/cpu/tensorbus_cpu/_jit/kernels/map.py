"""An expression applied to every element, which also serves to copy, transpose and fill."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.space import Space, merged_axes, space_table
from tensorbus_cpu._jit.llvm import minimum
from tensorbus_cpu._jit.tensors import View

_PIECE = 4096
_GATHERED_PIECE = 64  # few enough cache lines to stay in L1 until the next row reads their neighbours


@dataclass(frozen=True)
class Map(Kernel):
    """Evaluates an elementwise expression over a tensor. An item is one piece of one row."""

    expression: Expression

    def call(self, target: View, operands: Sequence[View], axis: int | None) -> Call:
        """`axis` is the vector axis, or None for a single element."""
        views = [target, *(operand.broadcast(target.shape) for operand in operands)]
        outer = sorted((a for a in range(len(target.shape)) if a != axis), key=lambda a: -target.strides[a])
        axes = merged_axes(views, outer)
        length = 1 if axis is None else target.shape[axis]
        if axis is None or length == 1:
            steps = [1, *(int(source.access != "broadcast") for source in self.expression.sources)]
        else:
            steps = [view.strides[axis] for view in views]
        if axes and axes[0][1:] == [step * length for step in steps]:
            length *= axes.pop(0)[0]
        rows = math.prod(size for size, *_ in axes)
        piece = _PIECE if max(steps) <= 1 else _GATHERED_PIECE
        arguments = [*expression_arguments(views, steps), space_table(axes, len(views)), rows, length, piece]
        cycles = rows * length * (len(self.expression.terms) + 2) / 8
        return Call(self, rows * -(-length // piece), cycles, arguments)

    def emit(self, k: KernelFunction) -> None:
        evaluator = Evaluator(k, self.expression)
        space = Space(k, len(evaluator.origin))
        rows, length, piece = k.integers(3)
        for number, first_row, last_row in k.runs(k.begin, k.end, rows):
            start = number * piece
            width = minimum(length - start, piece)
            for _, offsets in space.walk(first_row, last_row):
                row = evaluator.moved(evaluator.origin, offsets)
                for column, count in k.vectors(width):
                    evaluator.store(row, start + column, count)
