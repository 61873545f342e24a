"""Products and look-ups that read weights of 4 or 8 bits as they are packed."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.block_format import BlockFormat
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.gather import checked_index, index_failure
from tensorbus_cpu._jit.kernels.integer_gemm import ByteSums
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import (
    F32,
    I32,
    U8,
    U32,
    Function,
    Pointer,
    Type,
    Value,
    fma,
    maths,
    minimum,
    select,
)
from tensorbus_cpu._jit.tensors import View

_PIECE = 32  # elements of a row that are summed before they are scaled
_BLOCK_ROWS = 48
_LINE = 64
_ROUNDER_BITS = 0x4B400000  # of `maths.ROUNDER`
_AHEAD = 4096  # bytes between the weights in use and those that are asked for


def piece_of(form: BlockFormat) -> int:
    """How many elements of a row are summed before they are scaled."""
    return min(form.block, _PIECE)


@dataclass(frozen=True)
class BlockProduct(Kernel):
    """Multiplies dense float32 rows by packed weights. An item is one panel against one block of rows."""

    form: BlockFormat
    epilogue: Expression

    @property
    def row_words(self) -> int:
        return self.form.length

    def call(self, left: View, panels: View, results: Sequence[View]) -> Call:
        """`results` are the target and the epilogue's operands, shaped [*rows, columns]."""
        *leading, columns = results[0].shape
        rows, count = math.prod(leading), -(-columns // self.form.width)
        arguments = [
            left,
            panels,
            *expression_arguments(results, [view.strides[-1] for view in results]),
            space(results, range(len(leading))),
            *(rows, columns, count),
        ]
        cycles = (rows + 3) * (count * self.row_words)
        return Call(self, -(-rows // _BLOCK_ROWS) * count, cycles, arguments)

    def emit(self, k: KernelFunction) -> None:
        form, width = self.form, self.form.width
        left, right = k.pointer(F32), k.pointer(U8)
        epilogue = Evaluator(k, self.epilogue)
        row_space = Space(k, len(epilogue.origin))
        rows, columns, panels = k.integers(3)
        totals = k.stack(F32, _BLOCK_ROWS * width)

        for block, first_panel, last_panel in k.runs(k.begin, k.end, panels):
            first = block * _BLOCK_ROWS
            height = minimum(rows - first, _BLOCK_ROWS)
            for panel in k.range(first_panel, last_panel):
                done = k.variable(0)
                for tall in self._heights(k):
                    with k.repeat_while(lambda: done.value + tall <= height):  # noqa: B023
                        start = left + (first + done.value) * self.row_words
                        self._tile(
                            k, start, tall, right + panel * form.panel_bytes, totals + done.value * width
                        )
                        done.value += tall
                column = panel * width
                for row, offsets in row_space.walk(first, first + height):
                    pointers, sums = epilogue.moved(epilogue.origin, offsets), totals + (row - first) * width
                    for at, count in k.vectors(minimum(columns - column, width)):
                        epilogue.store(pointers, column + at, count, (sums + at).load(k.lanes))

    def _heights(self, k: Function) -> Sequence[int]:
        return (12, 4, 2, 1) if k.target.registers >= 32 else (4, 2, 1)

    def _tile(self, k: Function, left: Pointer, height: int, panel: Pointer, totals: Pointer) -> None:
        """Sum `height` rows against a panel, piece by piece."""
        form, piece = self.form, piece_of(self.form)
        for at in range(0, height * form.width, k.lanes):
            (totals + at).store(k.vector(F32, 0))
        for number in k.range(0, form.length // piece):
            block = panel + (number.to(U32) // (form.block // piece)).to(number.type) * form.block_bytes
            first = (number & (form.block // piece - 1)) * (piece // form.per_word)
            for line in range(0, -(-form.block_bytes * piece // form.block), _LINE):
                (block + first * (4 * form.width) + (_AHEAD + line)).prefetch(level=2 if height > 2 else 1)
            lines = range(0, form.width, k.lanes)
            scales = [form.scales(block, line, k.lanes) for line in lines]
            for row, index, term, scale in self._piece(k, left, height, number, block, first):
                home = totals + (row * form.width + lines[index])
                home.store(
                    fma(term, scales[index] if scale is None else scales[index] * scale, home.load(k.lanes))
                )

    def _piece(
        self, k: Function, left: Pointer, height: int, number: Value, block: Pointer, first: Value
    ) -> Iterator[tuple[int, int, Value, Value | None]]:
        """Yields for each row and vector of columns the sums over one piece, and the row's scale if any."""
        form, lines = self.form, range(0, self.form.width, k.lanes)
        zeros = [form.zeros(block, line, k.lanes).to(I32).to(F32) for line in lines]
        sums = [[k.variable(k.vector(F32, 0)) for _ in lines] for _ in range(height)]
        for step in self._steps(k, height):
            words = [form.words(block, first + step, line, k.lanes) for line in lines]
            start = left + (number * piece_of(form) + step * form.per_word)
            for at in range(form.per_word):
                weights = [form.centred(word, zero, at) for word, zero in zip(words, zeros, strict=True)]
                for row, line in enumerate(sums):
                    element = start[row * self.row_words + at]
                    for total, weight in zip(line, weights, strict=True):
                        total.value = fma(element, weight, total.value)
        for row, line in enumerate(sums):
            yield from ((row, index, total.value, None) for index, total in enumerate(line))

    def _steps(self, k: Function, height: int) -> Iterator[Value | int]:
        """The rows of words in a piece. Only a single row is too little work for a loop."""
        count = piece_of(self.form) // self.form.per_word
        yield from range(count) if height == 1 else k.range(0, count)


@dataclass(frozen=True)
class ByteBlockProduct(BlockProduct):
    """Multiplies int8 rows from `RoundRows` by packed weights, with integer sums within each piece."""

    @property
    def row_words(self) -> int:
        return self.form.length // 4 + 2 * self.form.length // piece_of(self.form)

    def _heights(self, k: Function) -> Sequence[int]:
        return (8, 4, 2, 1) if k.target.registers >= 32 else (4, 2, 1)

    def _piece(
        self, k: Function, left: Pointer, height: int, number: Value, block: Pointer, first: Value
    ) -> Iterator[tuple[int, int, Value, Value | None]]:
        form, lines = self.form, range(0, self.form.width, k.lanes)
        notes = [left + (row * self.row_words + form.length // 4) + number * 2 for row in range(height)]
        offsets = [note.cast(I32)[1].splat(k.lanes) for note in notes]
        zeros = [form.zeros(block, line, k.lanes).to(I32) for line in lines]
        sums = [
            [ByteSums(k, each * zero if form.zero is None else each) for zero in zeros] for each in offsets
        ]
        for step in self._steps(k, height):
            quads = [form.quads(form.words(block, first + step, line, k.lanes)) for line in lines]
            start = left + (number * (piece_of(form) // 4) + step * (form.per_word // 4))
            for at, weights in enumerate(zip(*quads, strict=True)):
                for row, line in enumerate(sums):
                    element = start[row * self.row_words + at].splat(k.lanes)
                    for total, weight in zip(line, weights, strict=True):
                        total.add(weight, element)
        for row, line in enumerate(sums):
            yield from (
                (row, index, total.result().to(F32), notes[row][0]) for index, total in enumerate(line)
            )


@dataclass(frozen=True)
class RoundRows(Kernel):
    """Rounds each piece of a row to int8, with its greatest magnitude at 127. An item is one row.

    After a row's bytes come two words for each piece: its scale, and what the weights' `zero` point adds to
    its sum of products.
    """

    length: int
    piece: int
    zero: int

    def call(self, source: View, target: View) -> Call:
        rows = target.shape[0]
        return Call(self, rows, rows * self.length, [source, target, target.shape[1]])

    def emit(self, k: KernelFunction) -> None:
        source, target, row_words = k.pointer(F32), k.pointer(F32), k.integer()
        offsets = range(0, self.piece, k.lanes)
        for row in k.range(k.begin, k.end):
            result = target + row * row_words
            for number in k.range(0, self.length // self.piece):
                start = number * self.piece
                reals = [(source + (row * self.length + start + at)).load(k.lanes) for at in offsets]
                # Magnitudes compare as integers do, with NaN above all.
                peak = functools.reduce(maths.greater_of, [abs(x).view(I32) for x in reals])
                peak = peak.fold(maths.greater_of).view(F32)
                factor = select(peak > 1e-36, 127.0 / peak, 0.0)
                steps = [fma(x, factor, maths.ROUNDER).view(I32) - _ROUNDER_BITS for x in reals]
                for at, vector in zip(offsets, steps, strict=True):
                    (result.cast(U8) + (start + at)).store(vector.to(U8))
                note = result + (self.length // 4) + number * 2
                note[0] = peak * (1 / 127)
                note.cast(I32)[1] = functools.reduce(operator.add, steps).fold(operator.add) * -self.zero


@dataclass(frozen=True)
class BlockGather(Kernel):
    """Looks up rows of a packed embedding table, and dequantises them. An item is one row."""

    form: BlockFormat
    index: Type
    result: Type

    def call(self, panels: View, indices: View, target: View, lines: int) -> Call:
        count = math.prod(indices.shape)
        cycles = count * 2 * self.form.length
        return Call(self, count, cycles, [panels, indices, target, lines], index_failure(indices, lines))

    def emit(self, k: KernelFunction) -> None:
        form = self.form
        panels, indices, target = k.pointer(U8), k.pointer(self.index), k.pointer(self.result)
        lines = k.integer()
        for pick in k.range(k.begin, k.end):
            index = checked_index(k, indices[pick], lines)
            panel, line = panels + index // form.width * form.panel_bytes, index % form.width
            for number in k.range(0, form.length // form.block):
                block = panel + number * form.block_bytes
                scale, zero = form.scales(block, line, 1), form.zeros(block, line, 1).to(F32)
                for row in k.range(0, form.block // form.per_word):
                    result = target + (pick * form.length + number * form.block + row * form.per_word)
                    for at, quad in enumerate(form.quads(form.words(block, row, line, 1))):
                        (result + 4 * at).store((quad.view(U8).to(I32).to(F32) - zero) * scale)
