"""Decides which tensors take turns in one room of the workspace."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence
from typing import NamedTuple

_ROOMS_SEARCHED = 64  # to search all of them for each tensor is quadratic in a wide graph


class Life(NamedTuple):
    """A tensor's size, and its use from step `start` until before step `stop`."""

    start: int
    stop: int
    size: float


def assign_rooms(lives: Sequence[Life]) -> list[int]:
    """A room's number for each life, such that no two in one room overlap.

    The largest choose first, which packs best. Those that find no place get further rooms, in order of time.
    """
    busy: list[list[int]] = []  # for each room, the steps at which it is taken and left again, in order
    by_size = sorted(enumerate(lives), key=lambda entry: -entry[1].size)
    first_choice = {number: _take_first_free(busy, life) for number, life in by_size}
    rooms = {number: room for number, room in first_choice.items() if room is not None}
    count = len(busy)
    # A heap of: the step at which a room is left, its size, its number.
    taken: list[tuple[int, float, int]] = []
    free: list[tuple[float, int]] = []  # sizes and numbers, in order
    for life, number in sorted((life, number) for number, life in by_size if number not in rooms):
        while taken and taken[0][0] <= life.start:
            bisect.insort(free, heapq.heappop(taken)[1:])
        if free:
            size, rooms[number] = free.pop(min(bisect.bisect(free, (life.size,)), len(free) - 1))
        else:
            size, rooms[number], count = 0, count, count + 1
        heapq.heappush(taken, (life.stop, max(size, life.size), rooms[number]))
    return [rooms[number] for number in range(len(lives))]


def _take_first_free(busy: list[list[int]], life: Life) -> int | None:
    for room, changes in enumerate(busy):
        at = bisect.bisect(changes, life.start)
        if at % 2 == 0 and (at == len(changes) or life.stop <= changes[at]):
            changes[at:at] = life.start, life.stop
            return room
    if len(busy) == _ROOMS_SEARCHED:
        return None
    busy.append([life.start, life.stop])
    return len(busy) - 1
