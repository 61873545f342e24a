"""Attention, softmax(scores(Q K)) V, without ever storing the scores.

Each lane of a vector is one query. So both products broadcast single elements of K and V, which are read in
place, and softmax needs no sum across lanes. Keys come in blocks, and what was summed so far is scaled down
whenever a block raises the greatest score.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.gemm import Tile, row_tiles
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import (
    F32,
    I32,
    I64,
    U32,
    Function,
    Pointer,
    Value,
    bfloat16,
    fma,
    maths,
    maximum,
    minimum,
    select,
    transposed,
)
from tensorbus_cpu._jit.tensors import View

WIDEST_HEAD = 256  # queries and results are on the stack
_KEYS = 192
# As the first peak, it lets a whole block be masked with infinities.
LOWEST = float(np.finfo(np.float32).min)


class Horizon:
    """Generates the causal mask: which keys each query sees.

    Which keys each query sees: all of them if the `window` is None, and it then reads no arguments.

    Otherwise attention is causal. It reads each sequence's first position and its length, and a query sees
    the keys up to its own position: the last `window` of them, unless that is 0.
    """

    def __init__(self, k: KernelFunction, window: int | None) -> None:
        self._k, self._window = k, window
        self.is_causal = window is not None
        self._bounds = [k.pointer(I64) for _ in range(2 * self.is_causal)]

    def enter(self, offsets: list[Value]) -> list[Value]:
        """Turn to the sequence whose offset is the last of these, and return the others."""
        if not self.is_causal:
            return offsets
        self._start, self._length = (bound[offsets[-1]] for bound in self._bounds)
        return offsets[:-1]

    def keys(self, first: Value, end: Value, count: Value) -> tuple[Value, Value]:
        """The range of the `count` keys that any of the queries from `first` to `end` sees."""
        if not self.is_causal:
            return self._k.index(0), count
        oldest = minimum(self._start + first + 1, self._length) - (self._window or 0)
        newest = minimum(minimum(self._start + end, self._length), count)
        return maximum(oldest, 0) if self._window else self._k.index(0), newest

    def masker(self, first: Value, lanes: int) -> Callable[[Value, Value], Value]:
        """A function that takes a key and its scores for the queries from `first`, and hides those unseen."""
        if not self.is_causal:
            return lambda _, scores: scores
        own = minimum(self._k.lane_numbers(lanes) + (self._start + first).to(I32), (self._length - 1).to(I32))

        def mask(key: Value, scores: Value) -> Value:
            age = (own - key.to(I32)).to(U32)
            return select(age < min(self._window or 2**31 - 1, 2**31 - 1), scores, -math.inf)

        return mask


@dataclass(frozen=True)
class Attention(Kernel):
    """Fused attention with an online softmax. An item is as many queries of one head as the tile is wide.

    Attributes:
        depth: the length of a query and of a key.
        columns: the length of a value.
        scores: what becomes of each product before softmax, in vectors along the queries.
        zeroes_nan: a query whose softmax is NaN, as when all its keys are masked, gives zeros.
        window: as `Horizon` takes it.
        paired: the matrices hold words of two bfloat16, which `depth` counts. Queries and keys pair
            neighbours in a row, and values neighbouring rows. The `window` must be None.
    """

    tile: Tile
    depth: int
    columns: int
    scores: Expression
    zeroes_nan: bool
    window: int | None = None
    paired: bool = False

    def call(
        self,
        queries: View,
        keys: View,
        values: View,
        target: View,
        operands: Sequence[View],
        bounds: Sequence[View] = (),
    ) -> Call:
        """A call on dense rows of [*batch, rows, columns], with operands of [*batch, queries, keys].

        `bounds` are what `Horizon` reads, shaped [*batch] and alike in their strides.
        """
        *batch, count, _ = target.shape
        views, length = [queries, keys, values, target, *operands], keys.shape[-2]
        arguments = [
            *views[:3],
            *expression_arguments(views[3:], [view.strides[-2] for view in views[3:]]),
            *bounds,
            space([*views, *bounds[:1]], range(len(batch))),
            *(view.strides[-2] for view in views[:4]),
            *(view.strides[-1] for view in operands),
            *(count, length),
        ]
        items = math.prod(batch) * -(-count // self.tile.width)
        return Call(self, items, items * length * (self.depth + self.columns + 16), arguments)

    def emit(self, k: KernelFunction) -> None:
        width = self.tile.width
        matrices = [k.pointer(F32) for _ in range(3)]
        scores = Evaluator(k, self.scores)
        horizon = Horizon(k, self.window)
        batches = Space(k, 3 + len(scores.origin) + horizon.is_causal)
        query_stride, key_stride, value_stride, target_stride = k.integers(4)
        operand_strides = [k.index(0), *k.integers(len(self.scores.sources))]
        count, length = k.integers(2)
        panel, results, weights = (
            k.stack(F32, (rows + k.lanes + self.tile.rows) * width)
            for rows in (self.depth, self.columns, _KEYS)
        )
        zero = k.constant(F32.times(width), 0)

        for head, first_panel, last_panel in k.runs(k.begin, k.end, (count + width - 1) // width):
            offsets = horizon.enter(batches.offsets(head))
            queries, keys, values, *origin = scores.moved([*matrices, *scores.origin], offsets)
            for first in k.range(first_panel * width, last_panel * width, width):
                present = minimum(count - first, width)
                self._read(k, queries + first * query_stride, query_stride, present, panel)
                peak, total = k.variable(zero.like(LOWEST)), k.variable(zero)
                for column in k.range(0, self.columns):
                    (results + column * width).store(zero)

                (low, high), masked = (
                    horizon.keys(first, first + present, length),
                    horizon.masker(first, width),
                )
                for start in k.range(low, high, _KEYS):
                    block, earlier_peak = minimum(high - start, _KEYS), peak.value
                    depth = k.index(self.depth)
                    self._multiply(
                        k, keys + start * key_stride, (key_stride, 1), block, depth, panel, weights
                    )
                    for whole in k.branch(present.eq(width) if self._reads_along_queries else True):
                        for key in k.range(0, block):
                            row = scores.moved(origin, [(start + key) * each for each in operand_strides])
                            home = weights + key * width
                            score = scores.evaluate(row, first, None if whole else present, home.load(width))
                            home.store(score := masked(start + key, score))
                            peak.value = maximum(peak.value, score)  # a NaN spreads through the sum instead
                    fading = maths.exp_of_negative(earlier_peak - peak.value)
                    total.value = fma(total.value, fading, self._exponentiate(k, weights, block, peak.value))
                    skipped, steps = (start >> 1, (block + 1) >> 1) if self.paired else (start, block)
                    left, rows = values + skipped * value_stride, k.index(self.columns)
                    self._multiply(k, left, (1, value_stride), rows, steps, weights, results, fading)

                scale = 1.0 / total.value
                for column in k.range(0, self.columns):
                    home = results + column * width
                    valid = total.value > 0.0 if self.zeroes_nan else None
                    result = select(length.eq(0), 0.0, home.load(width) * scale)
                    home.store(result if valid is None else select(valid, result, 0.0))
                self._write(k, results, origin[0] + first * target_stride, target_stride, present)

    @property
    def _reads_along_queries(self) -> bool:
        return any(source.access != "broadcast" for source in self.scores.sources)

    def _exponentiate(self, k: Function, scores: Pointer, count: Value, peak: Value) -> Value:
        """Turn scores into the panel of the second product, in place, and return the sum of its weights."""
        width, together = self.tile.width, 1 + self.paired
        total = k.variable(peak.like(0))
        if self.paired:
            (scores + count * width).store(peak.like(-math.inf))  # the partner of an odd last key
        for row in k.range(0, (count + together - 1) // together):
            homes = [scores + (row * together + key) * width for key in range(together)]
            powers = [maths.exp_of_negative(home.load(width) - peak) for home in homes]
            total.value += sum(powers[1:], powers[0])
            (scores + row * width).store(bfloat16.pair_of_fractions(*powers) if self.paired else powers[0])
        return total.value

    def _multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        if not self.paired:
            return fma(left, right, total)
        parts = (range(at, at + self.tile.lanes) for at in self.tile.starts)
        first, second = (
            bfloat16.multiply_add(left, right.shuffle(part), total.shuffle(part)) for part in parts
        )
        return first.shuffle(range(self.tile.width), second)

    def _multiply(
        self,
        k: Function,
        left: Pointer,
        strides: tuple[Value | int, Value | int],
        rows: Value,
        depth: Value,
        panel: Pointer,
        sums: Pointer,
        kept: Value | None = None,
    ) -> None:
        """`sums` becomes `left` times `panel`, plus its old contents times `kept`."""
        width, heights = self.tile.width, (self.tile.rows - 2, self.tile.rows)
        for top, remaining in row_tiles(k, rows, self.tile.rows):
            for lower in k.branch(remaining <= heights[0]):
                numbers = range(heights[0] if lower else heights[1])
                # Spare rows repeat the last one, and their sums are overwritten or never read.
                starts = [left + (top + minimum(remaining - 1, row)) * strides[0] for row in numbers]
                totals = [k.variable(k.constant(F32.times(width), 0)) for _ in numbers]
                # Unrolled, a stride that varies would need more addresses than there are registers.
                for at in _unrolled(k, depth) if isinstance(strides[1], int) else k.range(0, depth):
                    factors = (panel + at * width).load(width)
                    for start, total in zip(starts, totals, strict=True):
                        total.value = self._multiply_add(start[at * strides[1]], factors, total.value)
                for row, total in enumerate(totals):
                    home = sums + (top + row) * width
                    if kept is None:
                        home.store(total.value)
                    else:
                        with k.when(remaining > row):
                            home.store(fma(home.load(width), kept, total.value))

    def _read(self, k: Function, queries: Pointer, stride: Value, present: Value, panel: Pointer) -> None:
        """Lay the queries out as [depth, tile width]. Spare lanes repeat the last query."""
        for lane in k.range(0, self.tile.width, k.lanes):
            rows = [queries + minimum(lane + row, present - 1) * stride for row in range(k.lanes)]
            for at, count in k.vectors(k.index(self.depth), ragged=self.depth % k.lanes != 0):
                for index, vector in enumerate(transposed([(row + at).load(k.lanes, count) for row in rows])):
                    (panel + ((at + index) * self.tile.width + lane)).store(vector)

    def _write(self, k: Function, results: Pointer, target: Pointer, stride: Value, present: Value) -> None:
        square = k.stack(F32, k.lanes**2)
        for lane in k.range(0, present, k.lanes):
            for at, count in k.vectors(k.index(self.columns), ragged=self.columns % k.lanes != 0):
                rows = [
                    (results + ((at + row) * self.tile.width + lane)).load(k.lanes) for row in range(k.lanes)
                ]
                for index, vector in enumerate(transposed(rows)):
                    (square + index * k.lanes).store(vector)
                for row in k.range(0, minimum(present - lane, k.lanes)):
                    (target + ((lane + row) * stride + at)).store(
                        (square + row * k.lanes).load(k.lanes), count
                    )


def _unrolled(k: Function, length: Value, times: int = 4) -> Iterator[Value]:
    whole = length & -times
    for start in k.range(0, whole, times):
        yield from (start + offset for offset in range(times))
    yield from k.range(whole, length)
