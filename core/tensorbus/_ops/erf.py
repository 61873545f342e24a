"""The error function, which NumPy lacks: a short Taylor series around the nearest point of a table."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from tensorbus._graph import Array, DType
from tensorbus._ops.dtypes import FLOAT32, FLOAT64

_POINTS_PER_UNIT = 256
_LIMIT = 6  # from here on, erf rounds to 1 in float64
_DEGREE = {FLOAT32: 3, FLOAT64: 7}


@cache
def _coefficients(dtype: DType) -> Array:
    """A row for each power of the distance, highest first, and a column for each point."""
    points = np.arange(_LIMIT * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    rows = [np.array([math.erf(point) for point in points])]
    # The slope g obeys g' = -2xg, which gives each of its coefficients from the two before.
    before, slope = np.zeros_like(points), 2 / math.sqrt(math.pi) * np.exp(-points * points)
    for power in range(1, _DEGREE[dtype] + 1):
        rows.append(slope / power)
        before, slope = slope, -2 * (points * slope + before) / power
    return np.array(rows[::-1], dtype)


def erf(x: Array) -> Array:
    """The error function, within two units in the last place, in float32 for that type and else float64."""
    x = np.asarray(x, FLOAT32 if x.dtype == FLOAT32 else FLOAT64)
    magnitude = np.minimum(np.abs(x), _LIMIT)
    nearest = np.rint(np.fmin(magnitude, _LIMIT) * _POINTS_PER_UNIT)  # fmin gives NaN a place in the table
    distance = magnitude - nearest / _POINTS_PER_UNIT
    columns = nearest.astype(np.intp)
    highest, *others = _coefficients(x.dtype)
    result = highest.take(columns)
    for row in others:
        result *= distance
        result += row.take(columns)
    return np.asarray(np.copysign(result, x))
