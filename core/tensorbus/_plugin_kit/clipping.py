"""Calibrated ranges that leave outliers out, from a histogram of each tensor over any number of samples."""

from __future__ import annotations

import numpy as np

from tensorbus._contract import Calibration
from tensorbus._graph import Array
from tensorbus._plugin_kit.number_formats import NumberFormat
from tensorbus.errors import InvalidParameterError

Range = tuple[float, float]

_BINS = 1 << 16
_CHUNK = 1 << 18
_SHRINKS = 2.0 ** -np.linspace(0, 10, 81)


class Histogram:
    """Counts finite values by the upper half of their float32 bits.

    A bin is then under 1% of its values wide wherever they lie, so one pass over the samples is enough and
    an outlier costs no resolution. Only the bins in use are kept.
    """

    def __init__(self) -> None:
        self._bins: Array = np.zeros(0, np.uint16)
        self._counts: Array = np.zeros(0, np.int64)

    def add(self, array: Array) -> None:
        with np.errstate(over="ignore"):
            bits = np.ascontiguousarray(array, np.float32).reshape(-1).view(np.uint32)
        counts = np.zeros(_BINS, np.int64)
        counts[self._bins] = self._counts
        for start in range(0, bits.size, _CHUNK):
            counts += np.bincount(bits[start : start + _CHUNK] >> 16, minlength=_BINS)
        self._bins = np.flatnonzero(counts).astype(np.uint16)
        self._counts = counts[self._bins]

    def percentile(self, percent: float, whole: Range) -> Range:
        """The part of the `whole` range that leaves out `100 - percent` percent of the values at each end."""
        values, counts = self._sorted(whole)
        if not values.size or percent == 100:
            return whole
        total = np.cumsum(counts)
        outside = total[-1] * (100 - percent) / 100
        low, high = np.searchsorted(total, outside, "right"), np.searchsorted(total, total[-1] - outside)
        return float(values[min(low, high)]), float(values[high])

    def least_error(self, number_format: NumberFormat, whole: Range) -> Range:
        """The part of the `whole` range for which rounding and clipping have the least squared error."""
        values, counts = self._sorted(whole)
        if not values.size or not number_format.is_integer:  # a float gains no precision from clipping
            return whole
        first, last = number_format.code_range

        def best(lows: Array, highs: Array) -> Range:
            lows, highs = np.broadcast_arrays(lows, highs)
            scale, zero = (each.astype(np.float64)[:, None] for each in number_format.scale_for(lows, highs))
            clipped = values - np.clip(values, (first - zero) * scale, (last - zero) * scale)
            errors = (clipped**2 + np.minimum(values**2, scale**2 / 12)) @ counts
            return float(lows[errors.argmin()]), float(highs[errors.argmin()])

        low, high = whole
        if number_format.scale_rule != "asymmetric":
            peaks = max(-low, high) * _SHRINKS
            return best(np.clip(-peaks, low, max(low, 0)), np.clip(peaks, min(high, 0), high))
        lows, highs = np.maximum(low * _SHRINKS, low), np.minimum(high * _SHRINKS, high)
        low, high = best(lows, highs)
        for _ in range(2):
            low, high = best(np.array(low), highs)
            low, high = best(lows, np.array(high))
        return min(low, high), high

    def _sorted(self, whole: Range) -> tuple[Array, Array]:
        """The middle of each bin, in rising order, and its count. The outermost are the true extremes."""
        bits = self._bins.astype(np.uint32) << 16
        middles = np.where(bits << 1, bits | 0x8000, 0).astype(np.uint32).view(np.float32)
        finite = np.flatnonzero(np.isfinite(middles))
        order = finite[np.argsort(middles[finite])]
        values = middles[order].astype(np.float64)
        if values.size:
            values[0], values[-1] = whole
        return np.clip(values, *whole), self._counts[order].astype(np.float64)


class ClippedCalibration(Calibration):
    """A calibration for which `Host.ranges` leaves outliers out. Give `percentile` or `least_error`.

    All clipped calibrations over the same samples share one pass over them.

    Args:
        calibration: the samples, as the device's option holds them.
        percentile: leave out the values above this percentile, such as 99.99, and as many at the low end.
        least_error: choose each range so that quantising to this format has the least squared error.
    """

    def __init__(
        self,
        calibration: Calibration,
        *,
        percentile: float | None = None,
        least_error: NumberFormat | None = None,
    ) -> None:
        if (percentile is None) == (least_error is None):
            raise InvalidParameterError("give either percentile or least_error")
        if percentile is not None and not 50 < percentile <= 100:
            raise InvalidParameterError(f"a percentile is above 50 and at most 100, not {percentile}")
        super().__init__(calibration._source)
        self._percentile = percentile or 100
        self._number_format = least_error

    def _clipped(self, histogram: Histogram, whole: Range) -> Range:
        if self._number_format is None:
            return histogram.percentile(self._percentile, whole)
        return histogram.least_error(self._number_format, whole)
