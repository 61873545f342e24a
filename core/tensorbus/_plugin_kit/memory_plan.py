"""Lay tensors out in one block, so that those never alive together share bytes."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from tensorbus._plugin_kit.simulated_memory import ALIGNMENT

Key = TypeVar("Key", bound=Hashable)


class Lifetime(NamedTuple):
    """A tensor's size, and the numbers of the first and the last step that use it, for `plan_memory`."""

    nbytes: int
    first: int
    last: int


def plan_memory(tensors: Mapping[Key, Lifetime], alignment: int = ALIGNMENT) -> tuple[dict[Key, int], int]:
    """Lay tensors out in one block, and return each tensor's offset and the size of the block.

    Tensors whose lifetimes do not overlap may share bytes. Every offset is a multiple of `alignment`, which
    is 64 by default. The method is best fit in the order of the steps, which is quick enough for `Task.bind`.
    """
    sizes = {key: -(-life.nbytes // alignment) * alignment for key, life in tensors.items()}
    by_death = sorted(tensors, key=lambda key: tensors[key].last, reverse=True)
    block = _GrowingBlock()
    offsets: dict[Key, int] = {}
    for key in sorted(tensors, key=lambda key: (tensors[key].first, -sizes[key])):
        while by_death and tensors[by_death[-1]].last < tensors[key].first:
            dead = by_death.pop()
            block.free(offsets[dead], sizes[dead])
        offsets[key] = block.allocate(sizes[key])
    return offsets, block.size


class _GrowingBlock:
    """A best-fit allocator of offsets, in a block that grows when no hole is large enough."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        if not nbytes:
            return 0
        best = bisect.bisect_left(self._holes, (nbytes, 0))
        if best < len(self._holes):
            start = self._holes[best][1]
            end = self._close_hole(start)
            self.free(start + nbytes, end - start - nbytes)
            return start
        start = self._start_of.get(self.size, self.size)  # a hole at the top grows
        if start != self.size:
            self._close_hole(start)
        self.size = start + nbytes
        return start

    def free(self, start: int, nbytes: int) -> None:
        if not nbytes:
            return
        end = start + nbytes
        if end in self._end_of:
            end = self._close_hole(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._close_hole(start)
        self._end_of[start], self._start_of[end] = end, start
        bisect.insort(self._holes, (end - start, start))

    def _close_hole(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._holes[bisect.bisect_left(self._holes, (end - start, start))]
        return end
