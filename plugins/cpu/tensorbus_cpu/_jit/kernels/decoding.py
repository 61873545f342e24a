"""Rotary positions, and adding keys or values to a cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensorbus.plugin import Array
from tensorbus_cpu._jit.kernel import Argument, Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.gather import checked_index
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import F32, I64, Count, Function, Pointer, Value, fma
from tensorbus_cpu._jit.tensors import View


def fixed_vectors(k: Function, start: int, stop: int) -> Iterator[tuple[int, Count]]:
    """Like `k.vectors`, unrolled, for bounds that are compiled in."""
    for at in range(start, stop, k.lanes):
        yield at, None if at + k.lanes <= stop else k.index(stop - at)


@dataclass(frozen=True)
class Rotate(Kernel):
    """Applies rotary position embeddings. An item is one head of one token.

    The first `2 * half` of its `size` features are turned in pairs.
    """

    size: int
    half: int
    interleaved: bool

    def call(self, source: View, cos: View, sin: View, starts: View, target: View) -> Call:
        """`source` is [batch, heads, time, size] with dense rows, and `starts` each sequence's position."""
        shape, rows = source.shape[:3], cos.shape[0]
        firsts, steps = starts.restrided(shape, (1, 0, 0)), starts.restrided(shape, (0, 0, 1))

        def failure(read: Callable[[View], Array]) -> str:
            last = read(starts).max() + read(source).shape[2] - 1
            return f"position {last} is beyond the model's {len(read(cos))} rotary positions"

        points = space([source, target, firsts, steps], (0, 2, 1))
        items = math.prod(shape)
        return Call(
            self, items, items * self.size // 4, [source, cos, sin, starts, target, points, rows], failure
        )

    def emit(self, k: KernelFunction) -> None:
        source, cos, sin, starts, target = map(k.pointer, (F32, F32, F32, I64, F32))
        points, rows = Space(k, 4), k.integer()
        for _, (read, written, sequence, step) in points.walk(k.begin, k.end):
            row = checked_index(k, starts[sequence] + step, rows) * self.half
            x, result = source + read, target + written
            turn = self._turn_neighbours if self.interleaved else self._turn_halves
            for at, count in fixed_vectors(k, 0, self.half):
                turn(k, x, result, at, *((table + row + at).load(k.lanes, count) for table in (cos, sin)))
            for at, count in fixed_vectors(k, 2 * self.half, self.size):
                (result + at).store((x + at).load(k.lanes, count), count)

    def _turn_halves(self, k: Function, x: Pointer, result: Pointer, at: int, cos: Value, sin: Value) -> None:
        _, count = next(fixed_vectors(k, at, self.half))
        real, imaginary = ((x + (at + shift)).load(k.lanes, count) for shift in (0, self.half))
        (result + at).store(fma(real, cos, -imaginary * sin), count)
        (result + (at + self.half)).store(fma(real, sin, imaginary * cos), count)

    def _turn_neighbours(
        self, k: Function, x: Pointer, result: Pointer, at: int, cos: Value, sin: Value
    ) -> None:
        for start, count in fixed_vectors(k, 2 * at, 2 * min(at + k.lanes, self.half)):
            angles = [(start + lane) // 2 - at for lane in range(k.lanes)]
            signed = (-sin).shuffle([angle + lane % 2 * k.lanes for lane, angle in enumerate(angles)], sin)
            pairs = (x + start).load(k.lanes, count)
            swapped = pairs.shuffle([lane ^ 1 for lane in range(k.lanes)])
            (result + start).store(fma(pairs, cos.shuffle(angles), swapped * signed), count)


@dataclass(frozen=True)
class AppendToCache(Kernel):
    """Writes new keys or values into a cache. An item is one head of one sequence.

    If it works `in_place`, the target holds the past already, and the argument `past` is instead one int64:
    how many of its rows must not change. A sequence that starts among those fails the call.
    """

    size: int
    in_place: bool

    def call(self, past: View, before: int, new: View, starts: View, target: View) -> Call:
        """A call on views of [batch, heads, time, size] with dense rows. The past has `before` rows."""
        batch, heads, count, _ = new.shape
        length = target.shape[2]

        def failure(read: Callable[[View], Array]) -> str:
            first, rows = read(starts).max(), read(new).shape[2]
            return f"positions {first} to {first + rows - 1} do not fit a cache of {read(target).shape[2]}"

        arguments: list[Argument] = [past, new, starts, target, *new.strides[:3], target.strides[1]]
        arguments += (heads, count, before, length)
        cycles = batch * heads * (count if self.in_place else length) * self.size // 2
        return Call(self, batch * heads, cycles, arguments, failure)

    def emit(self, k: KernelFunction) -> None:
        past, new, starts, target = map(k.pointer, (F32, F32, I64, F32))
        batch_stride, head_stride, row_stride, room, heads, count, before, length = k.integers(8)

        def copy_row(source: Pointer | None, row: Pointer) -> None:
            for at, lanes in fixed_vectors(k, 0, self.size):
                vector = k.vector(F32, 0) if source is None else (source + at).load(k.lanes, lanes)
                (row + at).store(vector, lanes)

        for sequence, first, last in k.runs(k.begin, k.end, heads):
            start, lowest = starts[sequence], past.cast(I64)[0] if self.in_place else 0
            with k.when((count > 0) & ((start < lowest) | (start > length - count))):
                k.fail()
            for head in k.range(first, last):
                item = sequence * heads + head
                cache, arrivals = target + item * room, new + (sequence * batch_stride + head * head_stride)
                for row in () if self.in_place else k.range(0, before):
                    copy_row(past + (item * before + row) * self.size, cache + row * self.size)
                for row in k.range(before, length):
                    copy_row(None, cache + row * self.size)
                for row in k.range(0, count):
                    copy_row(arrivals + row * row_stride, cache + (start + row) * self.size)
