"""The host's part of a request: quantise the inputs into the arena, and read the outputs back."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorbus.plugin import Array
from tensorbus_gna_sim._arithmetic import INT16, round_away, within
from tensorbus_gna_sim._compiler.layers import Buffer, Part


def encoded(values: Array, scale: float | None) -> Array:
    """Quantise constants to int16 with `scale`, or convert them to float32 if that is None."""
    return (
        values.astype(np.float32)
        if scale is None
        else round_away(values * np.float64(scale)).astype(np.int16)
    )


def writer(buffer: Buffer, target: Array, scale: float | None) -> Callable[[Array], int]:
    """A function that fills an input buffer from a flat array, and returns how many values saturated."""
    assert buffer.feed is not None
    elements, grid = buffer.feed.elements, buffer.extent.grid
    chosen, padding = _selector(elements), np.flatnonzero(elements < 0)
    factor = np.float64(scale or 1.0)

    def write(source: Array) -> int:
        values = source[chosen] if grid is None else source[chosen].clip(grid.low, grid.high)
        if padding.size:
            values[padding] = 0
        if scale is None:
            target[:] = values
            return 0
        values = values * factor
        clamps = 0
        if not within(values, *INT16):
            fitted = np.nan_to_num(values).clip(*INT16)
            values, clamps = fitted, int(np.count_nonzero(fitted != values))
        values += np.copysign(0.5, values)
        target[:] = values  # which truncates, so ties round away from zero
        return clamps

    return write


def reader(size: int, parts: Sequence[tuple[Part, Array, float | None]]) -> Callable[[Array], None]:
    """A function that fills a flat output from parts of buffers, each given with its view and scale."""
    has_padding = sum(part.places.size for part, _, _ in parts) < size
    moves = [
        (view, _selector(p.elements), _selector(p.places), 1 / (scale or 1.0)) for p, view, scale in parts
    ]

    def read(output: Array) -> None:
        if has_padding:
            output.fill(0)
        for view, elements, places, step in moves:
            output[places] = view[elements] * step

    return read


def _selector(indices: Array) -> slice | Array:
    is_run = indices[0] >= 0 and (np.diff(indices) == 1).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_run else indices
