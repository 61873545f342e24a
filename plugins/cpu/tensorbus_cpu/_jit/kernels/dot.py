"""A product with so few columns that `Gemm` would leave most lanes idle. Its vectors run along the depth."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tensorbus.plugin import DType
from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.gemm import Gemm, Tile, gemm_for
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import F32, I64, fma, minimum, transposed
from tensorbus_cpu._jit.target import Target
from tensorbus_cpu._jit.tensors import View, per_word

_BLOCK = 128


@dataclass(frozen=True)
class Dot(Kernel):
    """A matrix product as dot products along the depth, for few columns.

    An item is one block of rows. A vector of results is one column of as many rows as it has lanes.
    """

    tile: ClassVar[Tile] = Tile(1, 1, 1)  # a panel is one column
    ragged_depth: bool
    epilogue: Expression

    def call(
        self,
        left: View,
        taps: Sequence[int],
        run: int,
        panels: View,
        results: Sequence[View],
        batch_rank: int,
    ) -> Call:
        """As `Gemm.call`. The epilogue's operands do not vary along the rows."""
        shape = results[0].shape
        batches, rows, columns = math.prod(shape[:batch_rank]), math.prod(shape[batch_rank:-1]), shape[-1]
        arguments = [
            left,
            panels,
            *expression_arguments(results, [view.strides[-1] for view in results]),
            space([left, panels, *results], range(batch_rank)),
            space([left, results[0]], range(batch_rank, len(shape) - 1)),
            *(view.strides[-1] for view in results),
            list(taps),
            *(len(taps), run, rows, columns),
        ]
        cycles = batches * rows * columns * (len(taps) * run / 8 + 4)
        return Call(self, batches * -(-rows // _BLOCK), cycles, arguments)

    def emit(self, k: KernelFunction) -> None:
        left, right = k.pointer(F32), k.pointer(F32)
        epilogue = Evaluator(k, self.epilogue)
        batch_space, row_space = Space(k, 2 + len(epilogue.origin)), Space(k, 2)
        steps, taps = k.integers(len(epilogue.origin)), k.table()
        tap_count, run, rows, columns = k.integers(4)
        starts, homes = k.stack(I64, _BLOCK), k.stack(I64, _BLOCK)

        for batch, first_block, last_block in k.runs(k.begin, k.end, (rows + _BLOCK - 1) // _BLOCK):
            left_offset, right_offset, *offsets = batch_space.offsets(batch)
            origin = epilogue.moved(epilogue.origin, offsets)
            for first in k.range(first_block * _BLOCK, last_block * _BLOCK, _BLOCK):
                height = minimum(rows - first, _BLOCK)
                for row, (start, home) in row_space.walk(first, first + height):
                    starts[row - first], homes[row - first] = left_offset + start, home
                for top in k.range(0, height, k.lanes):
                    group = [
                        minimum(top + lane, height - 1) for lane in range(k.lanes)
                    ]  # the last may repeat
                    lines = [left + starts[row] for row in group]
                    for column in k.range(0, columns):
                        totals = [k.variable(k.vector(F32, 0)) for _ in lines]
                        for tap in k.range(0, tap_count):
                            weights = right + (right_offset + (column * tap_count + tap) * run)
                            for at, count in k.vectors(run, ragged=self.ragged_depth):
                                factors, shift = (weights + at).load(k.lanes, count), taps[tap] + at
                                for line, total in zip(lines, totals, strict=True):
                                    total.value = fma(
                                        (line + shift).load(k.lanes, count), factors, total.value
                                    )
                        sums = functools.reduce(operator.add, transposed([total.value for total in totals]))
                        pointers = epilogue.moved(origin, [column * step for step in steps])
                        results = epilogue.evaluate(pointers, k.index(0), None, sums)
                        for lane, row in enumerate(group):
                            pointers[0][homes[row]] = results.lane(lane)


def is_narrow(target: Target, columns: int) -> bool:
    """Whether so few columns would leave most lanes of a vector idle."""
    return 2 * columns < target.lanes


def product_kernel(
    target: Target, run: int, columns: int, epilogue: Expression, factors: DType
) -> Gemm | Dot:
    """The quicker of `Gemm` and `Dot` for fixed weights. `factors` are float32 if it `is_narrow`."""
    narrow = is_narrow(target, columns) and run >= target.lanes
    if not narrow or not all(source.uniform for source in epilogue.sources):
        return gemm_for(factors).of(Tile.choose(target, columns), run // per_word(factors), columns, epilogue)
    sources = tuple(source._replace(access="broadcast") for source in epilogue.sources)
    return Dot(run % target.lanes != 0, epilogue._replace(sources=sources))
