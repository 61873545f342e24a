"""Fits a piecewise-linear table of at most 128 segments to a function, within a given error."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import Array
from tensorbus_gna_sim._arithmetic import INT16, INT32, SEGMENT
from tensorbus_gna_sim._hardware import MOST_SEGMENTS

TOP = 32760.0
"""The largest output: a little under int16's, so that a rounded slope cannot carry a segment over."""

_GRAIN = 4  # segments start on multiples of this
_FINEST = 0.05  # how closely the samples follow the function, in output steps

Function = Callable[[Array], Array]


@dataclass(frozen=True)
class Design:
    """A fitted table of segments.

    `error` is its largest error in output steps, before rounding. `valid` is the range of sums whose results
    fit int16.
    """

    segments: Array
    error: float
    valid: tuple[float, float]


class _Piece(NamedTuple):
    """A line fitted to the samples from `first` to `last`. In a heap, the largest error comes first."""

    negated_error: float
    first: int
    last: int
    split: int
    start_value: float
    slope: float


def design(function: Function, expected: tuple[float, float], tolerance: float) -> Design:
    """Approximate a function from int32 sums to output steps, over all sums and not only the `expected`."""
    x, exact = _samples(function, expected)
    y = _limited(exact)
    extremes = y.min(), y.max()
    pieces = [_fit(x, y, 0, len(x) - 1, extremes)]
    while len(pieces) < 2 or (len(pieces) < MOST_SEGMENTS and -pieces[0].negated_error > tolerance):
        worst = heapq.heappop(pieces)
        heapq.heappush(pieces, _fit(x, y, worst.first, worst.split, extremes))
        heapq.heappush(pieces, _fit(x, y, worst.split, worst.last, extremes))
    segments = _encode(x, sorted(pieces, key=lambda piece: piece.first))
    return Design(segments, -pieces[0].negated_error, _valid(x, exact, expected))


def stored_slope(slope: float, rounding: Callable[[float], int] = round) -> tuple[int, int]:
    """Encode a slope as an int16 and a right shift, with the largest shift that fits."""
    shift = next((shift for shift in (32, 24, 16) if abs(slope) * 2**shift <= INT16[1]), 8)
    return int(max(min(rounding(slope * 2**shift), INT16[1]), INT16[0])), shift


def _limited(values: Array) -> Array:
    return np.nan_to_num(values).clip(-TOP, TOP)


def _samples(function: Function, expected: tuple[float, float]) -> tuple[Array, Array]:
    """Sample a function so densely that it is almost straight between points, also at its corners."""
    reach = 2 * max(map(abs, expected))
    powers = np.ldexp(1.0, np.arange(2, 32))
    x = np.r_[np.linspace(-reach, reach, 513), powers, -powers, 0].clip(*INT32)
    x = np.unique(x // _GRAIN * _GRAIN)
    y = function(x)
    while len(x) < 20_000:
        middles = (x[:-1] + x[1:]) // (2 * _GRAIN) * _GRAIN
        found = function(middles)
        bent = np.abs(_limited(found) - np.interp(middles, x, _limited(y))) > _FINEST
        if not bent.any():
            break
        places = np.flatnonzero(bent) + 1
        x, y = np.insert(x, places, middles[bent]), np.insert(y, places, found[bent])
    return x, y


def _fit(x: Array, y: Array, first: int, last: int, extremes: tuple[float, float]) -> _Piece:
    """Fit a line to the samples from `first` to `last`, and choose where to split it if it errs too much."""
    width = x[last] - x[first]
    slope = float((y[last] - y[first]) / width)
    if last - first == 1:  # as fine as a segment gets: a jump, or a line that cannot be split
        return _Piece(0.0, first, last, last, float(y[first]), slope)
    gaps = y[first : last + 1] - (y[first] + slope * (x[first : last + 1] - x[first]))
    # Halfway between the chord and the curve the error is half, but a sigmoid must not dip below zero.
    lift = float(gaps.max() + gaps.min()) / 2
    if not all(extremes[0] <= y[end] + lift <= extremes[1] for end in (first, last)):
        lift = 0.0
    bend = float(np.abs(gaps - lift).max())
    stored, shift = stored_slope(slope)
    drift = abs(math.ldexp(stored, -shift) - slope) * width
    split = int(first + np.abs(gaps).argmax() if bend >= drift else x.searchsorted(x[first] + width / 2))
    return _Piece(-(bend + drift), first, last, min(max(split, first + 1), last - 1), y[first] + lift, slope)


def _encode(x: Array, pieces: list[_Piece]) -> Array:
    """Encode lines as the hardware's segments.

    The hardware rounds down. To round to nearest, a segment starts where its line crosses half a step.
    """
    rows = []
    previous = 0.0
    for piece in pieces:
        start, width = x[piece.first], x[piece.last] - x[piece.first]
        value, slope = piece.start_value, piece.slope
        base = round(value + slope * width / 2) if abs(slope) * width < 1 else math.floor(value + 0.5)
        # The segment before runs on meanwhile, so it must not be much steeper.
        if abs(slope) * width >= 2 and abs(previous) <= 2 * abs(slope):
            crossing = math.ceil(value + 0.5) if slope > 0 else math.floor(value + 0.5)
            delay = round((crossing - value - 0.5) / slope / _GRAIN) * _GRAIN
            if 0 < delay < width:
                start, base = start + delay, crossing
        previous = 0.0 if abs(slope) * width < 1 else slope
        stored, shift = stored_slope(previous)
        rows.append((int(start) | (shift // 8 - 1), base, stored))
    return np.array(rows, SEGMENT)


def _valid(x: Array, exact: Array, expected: tuple[float, float]) -> tuple[float, float]:
    """The stretch of sums around the expected ones for which the function exists and fits."""
    unfit = x[~(np.abs(exact) <= TOP)]
    middle = sum(expected) / 2
    return unfit[unfit < middle].max(initial=INT32[0] - 1) + 1, unfit[unfit > middle].min(initial=2.0**31) - 1
