"""The hardware's integer arithmetic, exact to the bit.

Integers travel as float64, in which NumPy multiplies matrices fastest. Every product and partial sum stays
below 2**53, so the result is exact whatever order the machine adds in. Functions that clamp also return how
many values they changed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorbus.plugin import Array

INT16 = -(2.0**15), 2.0**15 - 1
INT32 = -(2.0**31), 2.0**31 - 1

SEGMENT = np.dtype([("x_base", "<i4"), ("y_base", "<i2"), ("slope", "<i2")])
"""One piece of an activation. The low two bits of `x_base` choose the slope's shift: 8, 16, 24 or 32."""

COMPOUND_BIAS = np.dtype({"names": ["bias", "multiplier"], "formats": ["<i4", "u1"], "itemsize": 8})
"""What goes with each row of int8 weights. The multiplier scales the products, and not the bias."""


def round_away(values: Array) -> Array:
    """Round ties away from zero."""
    rounded: Array = np.trunc(values + np.copysign(0.5, values))
    return rounded


def within(values: Array, low: float, high: float) -> bool:
    """Whether all values lie from `low` to `high`, which NaN does not.

    On short arrays this is several times as fast as `min` and `max`.
    """
    return bool(low <= values.item(values.argmin()) and values.item(values.argmax()) <= high)


def saturate(values: Array, limits: tuple[float, float]) -> tuple[Array, int]:
    """Clamp values to the limits, and also return how many changed."""
    if within(values, *limits):
        return values, 0
    clamped = values.clip(*limits)
    return clamped, int(np.count_nonzero(clamped != values))


def affine(x: Array, weights: Array, bias: Array, chunk: int) -> tuple[Array, int]:
    """The sums for `x` [batch, inputs] and `weights` [outputs, inputs], before their last clamp.

    The hardware clamps after each `chunk` inputs, so a later chunk does not undo an overflow.
    """
    if x.shape[-1] <= chunk:
        sums = x.dot(weights.T)
        sums += bias
        return sums, 0
    sums, clamps = bias + x[..., :chunk] @ weights[:, :chunk].T, 0
    for start in range(chunk, x.shape[-1], chunk):
        sums, changed = saturate(sums, INT32)
        sums += x[..., start : start + chunk] @ weights[:, start : start + chunk].T
        clamps += changed
    return sums, clamps


def diagonal(x: Array, weights: Array, bias: Array) -> Array:
    """The sums of a diagonal layer, which multiplies element by element and adds the bias."""
    sums: Array = x * weights
    sums += bias
    return sums


def convolve(x: Array, filters: Array, bias: Array, strides: tuple[int, ...], pads: tuple[int, ...]) -> Array:
    """The sums for `x` [batch, height, width, channels] and `filters` [count, height, width, channels]."""
    if any(pads):
        x = np.pad(x, ((0, 0), *((pad, pad) for pad in pads), (0, 0)))
    windows = sliding_window_view(x, filters.shape[1:], (1, 2, 3))[:, :: strides[0], :: strides[1]]
    matrix = filters.reshape(len(filters), -1).T
    sums = np.empty((*windows.shape[:3], len(filters)))
    for image, result in zip(windows, sums, strict=True):  # one at a time: the windows are copied here
        np.dot(image.reshape(-1, len(matrix)), matrix, out=result.reshape(-1, len(filters)))
    sums += bias
    return sums


@dataclass(frozen=True)
class Pooling:
    """The pooling stage of a convolution, whose last windows may be partial.

    The 1D convolution of generations up to 3.0 pools `first`, before its activation, and starts a window at
    every stride. The others pool last, and stop at the first window that reaches the end.
    """

    mode: Literal["max", "sum"]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    first: bool

    def counts(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        """The number of windows along each axis of an input with these sizes."""
        return tuple(
            (size - 1) // stride + 1 if self.first else -(-max(size - window, 0) // stride) + 1
            for size, window, stride in zip(sizes, self.window, self.strides, strict=True)
        )

    def __call__(self, x: Array) -> Array:
        """Pool [batch, height, width, channels]."""
        combine = np.maximum if self.mode == "max" else np.add
        for axis, count, window, stride in zip(
            (1, 2), self.counts(x.shape[1:3]), self.window, self.strides, strict=True
        ):
            source = x.swapaxes(0, axis)
            pooled = source[::stride][:count].copy()
            for tap in range(1, window):
                part = source[tap::stride][:count]
                combine(pooled[: len(part)], part, out=pooled[: len(part)])
            x = pooled.swapaxes(0, axis)
        return x


class Pwl:
    """A piecewise-linear activation over int32 sums, from a table of `SEGMENT`s."""

    def __init__(self, segments: Array) -> None:
        x_base = segments["x_base"].astype(np.int64)
        self._starts = (x_base & ~3).astype(np.float64)
        slopes = np.ldexp(segments["slope"].astype(np.float64), -8 * ((x_base & 3) + 1))
        # y_base + ((x - start) * slope >> shift) is floor(x * slope + intercept), and both terms are exact.
        self._slopes = np.r_[0.0, slopes]
        self._intercepts = np.r_[segments["y_base"][0], segments["y_base"] - self._starts * slopes]
        self._may_overflow = not within(self._lines(np.r_[self._starts - 1, INT32]), *INT16)

    def __call__(self, sums: Array) -> tuple[Array, int]:
        values = self._lines(sums)
        return saturate(values, INT16) if self._may_overflow else (values, 0)

    def _lines(self, sums: Array) -> Array:
        segment = self._starts.searchsorted(sums, "right")
        values: Array = self._slopes[segment]
        values *= sums
        values += self._intercepts[segment]
        return np.floor(values, values)
