"""How far an output is from the baseline's, as sums that add up over frames and samples."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorbus._graph import Array

# An output that is smaller than this, in the root of its mean square, is judged as if it had this size.
# float16 loses digits below 6e-5, and a probability of a millionth is no other result than one of two.
NEAR_ZERO = 1e-4
_NEAR_ZERO_PROBABILITY = 1e-2


class Difference(NamedTuple):
    """The sums from which an output's error follows, over the values that are finite in the baseline.

    Attributes:
        squared_floor: the least size to go by.
        lost: the values that are finite only in the baseline, or lack the sign of its infinity.
    """

    squared_error: float = 0
    squared_size: float = 0
    squared_floor: float = 0
    compared: int = 0
    left_out: int = 0
    lost: int = 0

    @classmethod
    def between(cls, got: Array, wanted: Array, is_probability: bool = False) -> Difference:
        """Compare with the baseline's output. A wrong shape, a NaN or a wrong string gives infinity."""
        if wanted.dtype.kind not in "fiub":
            return cls(0 if np.array_equal(got, wanted) else math.inf, compared=wanted.size)
        finite = np.isfinite(wanted)
        values = wanted[finite].astype(np.float64)
        is_comparable = got.shape == wanted.shape and got.dtype.kind in "fiub"
        with np.errstate(all="ignore"):
            error = float(np.square(got[finite] - values).sum()) if is_comparable else math.inf
        lost = _lost(got, wanted, finite) if is_comparable else 0
        floor = values.size * NEAR_ZERO**2
        if is_probability:  # but never more than one certain pixel, however large a map is
            floor = min(values.size * _NEAR_ZERO_PROBABILITY**2, 1)
        error, size = math.inf if math.isnan(error) else error, float(np.square(values).sum())
        return cls(error, size, floor, values.size, wanted.size - values.size, lost)

    def plus(self, other: Difference) -> Difference:
        return Difference._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    @property
    def error(self) -> float:
        if self.lost:
            return math.inf
        return math.sqrt(self.squared_error / (max(self.squared_size, self.squared_floor) or 1))

    @property
    def magnitude(self) -> float:
        """The root of the baseline's mean square."""
        return math.sqrt(self.squared_size / (self.compared or 1))


def _lost(got: Array, wanted: Array, finite: Array) -> int:
    """Count the values that stopped being finite, and the infinities whose sign changed.

    A device may clamp an infinity, such as that of a masked score.
    """
    infinite = np.isinf(wanted)
    turned = np.sign(got[infinite].astype(np.float64)) != np.sign(wanted[infinite].astype(np.float64))
    return int(turned.sum() + (finite & ~np.isfinite(got)).sum())
