"""Simulates the saturation of integer accumulators that are too narrow for a product's sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorbus.plugin import Array, Node, attributes, op_name
from tensorbus_npu_sim._chip import Chip
from tensorbus_npu_sim._precision import Rounding, summed_axes

_LONGEST_DYNAMIC_SUM = 1 << 15


class Accumulator:
    """Clips a product, which the host has computed in floats, to the range of a `bits`-wide accumulator.

    Args:
        weights: for each side, its contents if it is a constant.
    """

    def __init__(
        self, node: Node, bits: int, sides: Sequence[Rounding], weights: Sequence[Array | None]
    ) -> None:
        self._name = op_name(node)
        self._given = attributes(node)
        self._sides = sides
        self._half = 2.0 ** (bits - 1)
        self._fixed = [
            None if array is None else self._scales(side, array) for side, array in enumerate(weights)
        ]

    def clip(self, result: Array, operands: Sequence[Array | None], bias: Array | None) -> tuple[Array, int]:
        """Return the clipped result, and how many sums saturated.

        `operands` are the unrounded sides that are not constants. The chip adds the bias after it saturates.
        """
        unit = np.array(self._given.get("alpha", 1.0))
        ranks = []
        for side, (fixed, array) in enumerate(zip(self._fixed, operands, strict=True)):
            scales, rank = fixed or self._scales(side, np.asarray(array))
            unit = unit * scales
            ranks.append(rank)
        if self._name == "MatMul" and unit.ndim:  # a vector's axis is not in the result
            unit = np.atleast_2d(unit).squeeze(
                tuple(axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1)
            )
        offset = np.array(0.0) if bias is None else bias * self._given.get("beta", 1.0)
        if "Conv" in self._name:
            unit, offset = (each.reshape(-1, *[1] * (result.ndim - 2)) for each in (unit, offset))
        ends = offset - self._half * unit, offset + (self._half - 1) * unit
        low, high = np.minimum(*ends), np.maximum(*ends)
        margin = np.abs(unit) / 2
        saturated = int(np.count_nonzero((result < low - margin) | (result > high + margin)))
        return (np.asarray(np.clip(result, low, high), result.dtype) if saturated else result), saturated

    def _scales(self, side: int, array: Array) -> tuple[Array, int]:
        """One side's quantisation scales, shaped to broadcast against the result, and that side's rank."""
        number_format, axes, covering, _ = self._sides[side]
        scales = number_format.quantize(array, axes, covering).scales.astype(np.float64)
        if self._name == "Gemm" and self._given.get("transB" if side else "transA"):
            scales = scales.T
        elif self._name == "ConvTranspose" and scales.ndim:
            scales = np.tile(scales.ravel(), self._given.get("group", 1))
        return scales, array.ndim


def can_overflow(node: Node, sides: Sequence[Rounding], chip: Chip, shape: Sequence[object]) -> bool:
    """Whether a product's integer sums could exceed the chip's accumulators.

    `shape` is that of the right side. A dynamic axis is taken to have at most `_LONGEST_DYNAMIC_SUM` terms.
    Sums over terms with different scales, as in block formats, are floats and never do.
    """
    left, right = (side.number_format for side in sides)
    if not (left.is_integer and right.is_integer) or "block" in (left.scaling, right.scaling):
        return False
    if left.scaling == "channel" and "Conv" in op_name(node):
        return False
    sizes = [shape[axis] for axis in summed_axes(node, 1)]
    largest = math.prod(size if isinstance(size, int) else _LONGEST_DYNAMIC_SUM for size in sizes)
    for side in (left, right):
        first, last = side.code_range
        largest *= int(last - first if side.scale_rule == "asymmetric" else max(-first, last))
    return bool(largest >= 2 ** (chip.sum_bits(left, right) - 1))
