"""Tiles a matrix product to fit the SRAM, and counts the array's cycles and the DRAM traffic.

A product is [rows, depth] by [depth, columns], with the weights on the right. A tile of each side is held
twice, so that the next one loads while this one is multiplied, beside one tile of sums.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorbus.plugin import Array, MatrixProduct

Dataflow = Literal["weight_stationary", "output_stationary", "input_stationary", "adder_tree"]
Sizes = tuple[Any, Any, Any]
"""Rows, depth and columns, as numbers or as arrays of candidates."""


class Widths(NamedTuple):
    """The bytes of one element of the left side, of the right side and of a sum."""

    left: float
    right: float
    sums: float


class Engine(NamedTuple):
    """The array, the SRAM that is free for tiles, and the bytes that DRAM moves in a cycle."""

    array: tuple[int, int]
    dataflow: Dataflow
    room: float
    bytes_per_cycle: float


class Tiling(NamedTuple):
    """The array's cycles, and the bytes of both sides that are read from DRAM."""

    cycles: int
    traffic: float


def smallest_tile_bytes(array: tuple[int, int], dataflow: Dataflow, widths: Widths) -> float:
    """The least SRAM in which the array can compute a product."""
    rows, depth, columns = _fold(array, dataflow)
    return float(2 * depth * (rows * widths.left + columns * widths.right) + rows * columns * widths.sums)


@functools.lru_cache(maxsize=4096)
def best_tiling(
    product: MatrixProduct, widths: Widths, stored: tuple[float, float], other_traffic: float, engine: Engine
) -> Tiling | None:
    """The quickest tiling, and of those the one with the least traffic. None if no tile fits.

    Args:
        stored: the bytes of each side in DRAM, which is 0 for one that is in the SRAM already.
        other_traffic: what else the step reads and writes.
    """
    whole = (product.rows, product.depth * product.taps, product.columns)
    if not product.multiplications:
        return Tiling(0, 0)
    sides = (
        _tile_sides(size, unit)
        for size, unit in zip(whole, _fold(engine.array, engine.dataflow), strict=True)
    )
    rows, depth, columns = np.meshgrid(*sides, indexing="ij", sparse=True)
    down, deep, across = (
        np.ceil(size / side) for size, side in zip(whole, (rows, depth, columns), strict=True)
    )

    # A convolution's windows overlap, and are unfolded only on their way into the array.
    left = rows * depth * widths.left / product.overlap * bool(stored[0])
    right = depth * columns * widths.right * bool(stored[1])
    fits = 2 * (left + right) + rows * columns * widths.sums <= engine.room
    if not fits.any():
        return None
    # A tile of the whole depth can stay while the other side passes. Otherwise it is the sums that stay.
    left_again, right_again = stored[0] * across, stored[1] * down
    traffic = np.where(
        deep == 1, np.minimum(stored[0] + right_again, left_again + stored[1]), left_again + right_again
    )
    cycles = product.repeats * _array_cycles(product, (down, deep, across), engine)
    cycles, traffic = (np.broadcast_to(each, fits.shape)[fits] for each in (cycles, traffic))
    time = np.maximum(cycles, (traffic + other_traffic) / engine.bytes_per_cycle)
    best = np.lexsort((cycles, traffic, time))[0]
    return Tiling(int(cycles[best]), float(traffic[best]))


def _fold(array: tuple[int, int], dataflow: Dataflow) -> Sizes:
    """How much of each axis the array holds at once. The axis of length 1 streams through it."""
    rows, columns = array
    if dataflow == "output_stationary":
        return rows, 1, columns
    if dataflow == "input_stationary":
        return columns, rows, 1
    return 1, rows, columns


def _array_cycles(product: MatrixProduct, tiles: Sizes, engine: Engine) -> Any:
    """The array's cycles for one product that is cut into this many tiles along each axis.

    Each fold streams one axis through the array, which fills and drains for each tile of that axis.
    """
    rows, columns = engine.array
    if engine.dataflow == "adder_tree":
        # A tree sums the channels of one tap. Inputs are broadcast, and the next weights load meanwhile.
        folds = product.taps * math.ceil(product.depth / rows) * math.ceil(product.columns / columns)
        return np.float64(folds * product.rows + math.ceil(math.log2(rows)))
    whole = (product.rows, product.depth * product.taps, product.columns)
    streamed = {"weight_stationary": 0, "output_stationary": 1, "input_stationary": 2}[engine.dataflow]
    held = _fold(engine.array, engine.dataflow)
    folds = math.prod(math.ceil(whole[axis] / held[axis]) for axis in range(3) if axis != streamed)
    preload = 0 if engine.dataflow == "output_stationary" else rows
    return folds * (whole[streamed] + tiles[streamed] * (preload + rows + columns - 2))


def _tile_sides(size: int, unit: int) -> Array:
    """The tile sizes to try along an axis: multiples of `unit` that cut it into nearly equal tiles."""
    units = math.ceil(size / unit)
    counts = np.ceil(1.25 ** np.arange(math.ceil(math.log(units, 1.25)) + 1))
    return np.unique(np.minimum(np.ceil(units / np.append(1, counts)) * unit, size))
