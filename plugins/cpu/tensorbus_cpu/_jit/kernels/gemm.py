"""The one matrix product, behind MatMul, Gemm, Conv and ConvTranspose.

The left side is read in place: each row has an offset, and its depth is a list of contiguous segments, which
for a convolution are the taps. The right side is packed in panels of [depth, tile width], in order of use.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from tensorbus.plugin import DType
from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import (
    F32,
    I64,
    Function,
    Pointer,
    Value,
    Variable,
    bfloat16,
    fma,
    minimum,
    select,
)
from tensorbus_cpu._jit.target import Target
from tensorbus_cpu._jit.tensors import FLOAT32, View

_MOST_ROWS = 144  # in a block, whose sums and offsets are on the stack
_LEFT_BYTES = 256 << 10  # a block of the left side stays in L2
_SLICE_DEPTH = 384  # a slice of a narrow panel stays in L1, and one of the widest well inside L2
_LINE = 16  # floats in a cache line
_UNROLL = 4
_SHORT_RUN = 32


class Tile(NamedTuple):
    """The shape of the block of sums that a product keeps in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def starts(self) -> range:
        """The first column of each vector."""
        return range(0, self.width, self.lanes)

    @classmethod
    def choose(cls, target: Target, columns: int | None) -> Tile:
        """The tile that wastes least on this many columns. Smaller ones load more for each product."""
        if target.registers >= 32:
            costs = {(6, 4): 1.0, (8, 3): 1.02, (8, 2): 1.1, (8, 1): 1.5}
        else:
            costs = {(6, 2): 1.0, (4, 3): 1.04, (8, 1): 1.4}
        tiles = {cls(*shape, target.lanes): cost for shape, cost in costs.items()}
        return min(tiles, key=lambda tile: tiles[tile] * (1 + -(columns or 0) % tile.width / (columns or 1)))


def row_tiles(k: Function, height: Value, rows: int) -> Iterator[tuple[Value, Value]]:
    """Yields each tile's first row and height. The last two are evened out: a thin one would stall."""
    done = k.variable(0)
    with k.repeat_while(lambda: done.value < height):
        top = done.value
        rest = height - top
        taken = select(rest <= rows, rest, minimum((rest + 3) >> 2 << 1, rows))
        yield top, taken
        done.value = top + taken


@dataclass(frozen=True)
class Gemm(Kernel):
    """A blocked matrix product with an epilogue. An item is one panel against one block of rows.

    Attributes:
        unroll: how many steps of depth make one turn of the inner loop.
        ragged_depth: a segment's length may be no multiple of that.
        ragged_columns: the last panel may be narrower than the tile.
        threads: how many will share a call. It shapes the blocks, and neither the code nor the result.
    """

    tile: Tile
    unroll: int
    ragged_depth: bool
    ragged_columns: bool
    epilogue: Expression
    threads: int = field(default=1, compare=False, repr=False)

    def shared_by(self, threads: int) -> Self:
        return replace(self, threads=threads)

    @classmethod
    def of(cls, tile: Tile, run: int | None, columns: int | None, epilogue: Expression) -> Gemm:
        """`run` is the length of each contiguous piece of a row. None stands for a size that may vary."""
        unroll = run if run and run < 2 * _UNROLL else _UNROLL
        if run and run < _SHORT_RUN and run % unroll:  # the steps left over would be a large share
            unroll = next((size for size in (7, 6, 5, 3) if run % size == 0), unroll)
        ragged_columns = columns is None or columns % tile.width != 0
        return cls(tile, unroll, run is None or run % unroll != 0, ragged_columns, epilogue)

    def call(
        self,
        left: View,
        taps: Sequence[int],
        run: int,
        panels: View,
        results: Sequence[View],
        batch_rank: int,
    ) -> Call:
        """Multiply, and store the epilogue's result.

        `results` are the target and the epilogue's operands, shaped [*batch, *rows, columns]. `left` gives
        each row's start, shaped [*batch, *rows], and `panels` each first panel, shaped [*batch]. A row is
        `run` elements from each of `taps` past its start.
        """
        tile, shape = self.tile, results[0].shape
        batches, rows, columns = math.prod(shape[:batch_rank]), math.prod(shape[batch_rank:-1]), shape[-1]
        depth, panel_count = len(taps) * run, -(-columns // tile.width)
        segments, per_slice = self._segments(taps, run)
        # Neighbouring rows of a convolution share most of their taps.
        most = min(max(_LEFT_BYTES // (4 * max(run, depth // 4, 1)), _MOST_ROWS // 3), _MOST_ROWS)
        if self.threads > 1:  # with few panels, lower blocks give each thread two items
            most = min(most, max(rows * batches * panel_count // (2 * self.threads), 4 * tile.rows))
        block_rows = -(-rows // (-(-rows // most) * tile.rows)) * tile.rows if rows else 1
        blocks = -(-rows // block_rows)
        varying = [
            results[0],
            *(v for v, s in zip(results[1:], self.epilogue.sources, strict=True) if not s.uniform),
        ]
        arguments = [
            left,
            panels,
            *expression_arguments(results, [view.strides[-1] for view in results]),
            space([left, panels, *results], range(batch_rank)),
            space([left, *varying], range(batch_rank, len(shape) - 1)),
            segments,
            *(len(segments) // 2 - 1, per_slice, rows, block_rows, blocks, columns, panel_count, depth),
        ]
        cycles = batches * max(rows, tile.rows) * panel_count * tile.vectors * (depth / 2 + 4)
        return Call(self, batches * blocks * panel_count, cycles, arguments)

    def _segments(self, taps: Sequence[int], run: int) -> tuple[list[int], int]:
        """Each segment's depth so far and its offset, then the whole depth; and how many fill a slice."""
        length = -(-run // (-(-run // _SLICE_DEPTH) * self.unroll)) * self.unroll if run else 1
        cuts = [piece * length for piece in range(-(-run // length))]
        starts = [(n * run + at, tap + at) for n, tap in enumerate(taps) for at in cuts]
        pairs = [*(starts or [(0, 0)]), (len(taps) * run, 0)]
        return [number for pair in pairs for number in pair], max(_SLICE_DEPTH // length, 1)

    def emit(self, k: KernelFunction) -> None:
        tile = self.tile
        left, right = k.pointer(F32), k.pointer(F32)
        epilogue = Evaluator(k, self.epilogue)
        batch_space, row_space = Space(k, 2 + len(epilogue.origin)), Space(k, 1 + len(epilogue.varying))
        segments = k.table()
        segment_count, per_slice, rows, block_rows, blocks, columns, panels, depth = k.integers(8)
        row_starts = k.stack(I64, _MOST_ROWS + tile.rows)
        result_offsets = [k.stack(I64, _MOST_ROWS) for _ in epilogue.varying]
        epilogue.read_scalars()
        sums = k.stack(F32, (_MOST_ROWS + tile.rows) * tile.width)

        for block, first_panel, last_panel in k.runs(k.begin, k.end, panels):
            left_offset, right_offset, *offsets = batch_space.offsets(block // blocks)
            origin = epilogue.moved(epilogue.origin, offsets)
            first_row = block % blocks * block_rows
            height = minimum(rows - first_row, block_rows)
            for row, (start, *offsets) in row_space.walk(first_row, first_row + height):
                row_starts[row - first_row] = (left + (left_offset + start)).address()
                for table, offset in zip(result_offsets, offsets, strict=True):
                    table[row - first_row] = offset
            for spare in range(tile.rows - 1):  # a thin last tile may compute rows that nobody stores
                row_starts[height + spare] = row_starts[0]
            # While the tiles pass over one slice, they share the fetching of the next.
            pace = (self.unroll * tile.width * tile.rows + height - 1) // height
            pace = minimum(pace, self._prefetches * _LINE)

            for panel in k.range(first_panel, last_panel):
                weights = right + (right_offset + panel * depth * tile.width)
                column = panel * tile.width
                for first in k.range(0, segment_count, per_slice):
                    last = minimum(first + per_slice, segment_count)
                    ahead = k.variable(segments[last * 2] * tile.width)
                    part = _Slice(weights, segments, first, last, last.eq(segment_count), ahead, pace)
                    for top, remaining in row_tiles(k, height, tile.rows):
                        # A single slice needs no more than one tile of sums, which then stays in L1.
                        partial = sums + top * tile.width * (segment_count > per_slice).to(I64)
                        output = _Output(epilogue, origin, [t + top for t in result_offsets], column, columns)
                        self._tile(k, row_starts + top, remaining, part, partial, output)

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        """One step of depth for one vector of sums. Narrower types replace it."""
        return fma(left, right, total)

    @property
    def _prefetches(self) -> int:
        """For each turn of the inner loop: enough for two tiles to fetch a whole slice."""
        return -(-self.unroll * self.tile.width // (2 * _LINE))

    def _tile(
        self,
        k: KernelFunction,
        starts: Pointer,
        remaining: Value,
        part: _Slice,
        sums: Pointer,
        output: _Output,
    ) -> None:
        """Use the lowest of a few tiles that covers the remaining rows."""
        tile, pending = self.tile, k.variable(part.final)
        whole = output.first + tile.width <= output.columns if self.ragged_columns else True
        with k.when(part.final & output.first.eq(0)):  # no panel before this one has asked for its operands
            for row in k.range(0, remaining):
                output.row(row, tile.width, ahead=0)
        heights = [1, *range(2, tile.rows + 1, 2)]
        for lower, height in zip([0, *heights], heights, strict=False):
            with k.when((remaining > lower) & (remaining <= height)):
                totals = self._multiply(k, [k.at(starts[row], F32) for row in range(height)], part, sums)
                # A short epilogue takes a full tile straight from its registers.
                unrolled = height == tile.rows and self.epilogue.is_short
                for direct in k.branch(part.final & remaining.eq(height) & whole if unrolled else False):
                    if direct:
                        for number, line in enumerate(totals):
                            output.store(output.row(number, tile.width), line)
                        pending.value = pending.value.like(0)
                    else:
                        for index, total in enumerate(itertools.chain(*totals)):
                            (sums + index * tile.lanes).store(total)
        with k.when(pending.value):
            for row in k.range(0, remaining):
                self._finish(k, output, output.row(row, tile.width), sums + row * tile.width, whole)

    def _finish(
        self, k: KernelFunction, output: _Output, row: list[Pointer], sums: Pointer, whole: Value | bool
    ) -> None:
        lanes = self.tile.lanes
        for is_whole in k.branch(whole):
            if is_whole:  # two vectors at once hide each other's latency, and narrow to bytes together
                step = lanes if self.tile.vectors % 2 else 2 * lanes
                output.store(row, [(sums + at).load(step) for at in range(0, self.tile.width, step)])
            else:
                for start, count in k.vectors(output.columns - output.first):
                    output.epilogue.store(row, output.first + start, count, (sums + start).load(lanes))

    def _multiply(
        self, k: KernelFunction, rows: list[Pointer], part: _Slice, sums: Pointer
    ) -> list[list[Value]]:
        """Each row's vectors of sums, up to the end of this slice. Those before it are in `sums`."""
        tile = self.tile
        columns = tile.starts
        totals = [[k.variable(k.vector(F32, 0)) for _ in columns] for _ in rows]

        def step(left: list[Pointer], right: Pointer, at: int) -> None:
            factors = [(right + (at * tile.width + column)).load(tile.lanes) for column in columns]
            for pointer, line in zip(left, totals, strict=True):
                element = pointer[at].splat(tile.lanes)
                for total, factor in zip(line, factors, strict=True):
                    total.value = self.multiply_add(element, factor, total.value)

        with k.when(part.first > 0):
            for index, total in enumerate(itertools.chain(*totals)):
                total.value = (sums + index * tile.lanes).load(tile.lanes)
        for segment in k.range(part.first, part.last):
            entry = part.segments + segment * 2
            length, offset = entry[2] - entry[0], entry[1]
            right = part.weights + entry[0] * tile.width
            whole = length - length % self.unroll if self.ragged_depth else length
            for at in k.range(0, whole, self.unroll):
                for line in range(self._prefetches):
                    (part.weights + part.ahead.value + line * _LINE).prefetch(level=2)
                part.ahead.value += part.pace
                left, weights = [row + (offset + at) for row in rows], right + at * tile.width
                for unrolled in range(self.unroll):
                    step(left, weights, unrolled)
            if self.ragged_depth:
                for at in k.range(whole, length):
                    step([row + (offset + at) for row in rows], right + at * tile.width, 0)
        return [[total.value for total in line] for line in totals]


class BFloat16Gemm(Gemm):
    """`Gemm` in bfloat16. Both sides are words of two numbers, which it moves as it moves floats."""

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        return bfloat16.multiply_add(left, right, total)


def gemm_for(factors: DType) -> type[Gemm]:
    return Gemm if factors == FLOAT32 else BFloat16Gemm


def labelled(name: str, factors: DType) -> str:
    """A product's label in profiles."""
    return name if factors == FLOAT32 else f"{name}({factors})"


class _Output(NamedTuple):
    """Where a tile goes: its rows' offsets in each operand that varies, and its `first` of all `columns`."""

    epilogue: Evaluator
    origin: list[Pointer]
    offsets: list[Pointer]
    first: Value
    columns: Value

    def row(self, row: Value | int, width: int, ahead: int = 1) -> list[Pointer]:
        """A row's pointers. What the panel `ahead` of this one will need of it is asked for now."""
        pointers = self.epilogue.moved_varying(self.origin, [table[row] for table in self.offsets])
        self.epilogue.prefetch(pointers, self.first + ahead * width, width)
        return pointers

    def store(self, pointers: list[Pointer], sums: Sequence[Value]) -> None:
        for index, vector in enumerate(sums):
            self.epilogue.store(pointers, self.first + index * vector.type.lanes, None, vector)


class _Slice(NamedTuple):
    """The segments `first` to `last` of a panel, and how far prefetching has got."""

    weights: Pointer
    segments: Pointer
    first: Value
    last: Value
    final: Value
    ahead: Variable
    pace: Value
