"""Builds the function that runs a layer, over views of the memory that it reads and writes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import numpy as np

from tensorbus.plugin import Array
from tensorbus_gna_sim import _arithmetic as arithmetic
from tensorbus_gna_sim._arithmetic import INT16, INT32, Pooling, Pwl, saturate, within
from tensorbus_gna_sim._compiler.layers import Activation, Layer, Operand
from tensorbus_gna_sim._hardware import MOST_BATCH

Kernel = Callable[[], int]
"""Runs a layer, and returns how many values saturated."""

View = Callable[[Operand], Array]
Summation = Callable[[], tuple[Array, int]]

_EVERYTHING = (sys.maxsize,) * MOST_BATCH


def copy_kernel(layer: Layer, view: View) -> Kernel:
    """Build the kernel of a copy layer, which gathers its parts and leaves zeros elsewhere."""
    output = view(layer.output.whole)
    parts = [(view(part.buffer.whole), part.elements, part.places) for part in layer.parts]

    def run() -> int:
        output.fill(0)
        for source, elements, places in parts:
            output[places] = source[elements]
        return 0

    return run


def summation(
    layer: Layer, view: View, weights: Array | None, bias: Array, chunks: Sequence[int] = _EVERYTHING
) -> Summation:
    """Build a function that returns a layer's sums and how many were clamped. Constants must be float64."""
    assert layer.x is not None
    x = view(layer.x).reshape(layer.shape)
    addend = view(layer.addend.whole).reshape(layer.sums_shape) if layer.addend else None
    if weights is None:
        assert isinstance(layer.weights, Operand)
        weights = view(layer.weights)
    if layer.kind == "affine":
        product = _affine(len(x), weights, chunks)
        return lambda: product(x.astype(np.float64), bias if addend is None else bias + addend)
    if layer.kind == "diagonal":
        return lambda: (
            arithmetic.diagonal(x.astype(np.float64), weights, bias if addend is None else bias + addend),
            0,
        )
    return lambda: (arithmetic.convolve(x.astype(np.float64), weights, bias, layer.strides, layer.pads), 0)


def _affine(batch: int, weights: Array, chunks: Sequence[int]) -> Callable[[Array, Array], tuple[Array, int]]:
    """Build an affine layer's product. A batch runs in groups of up to 8, whose size sets the chunk."""
    rest = batch % MOST_BATCH
    if batch <= MOST_BATCH or not rest or weights.shape[1] <= chunks[-1]:
        chunk = chunks[min(batch, MOST_BATCH) - 1]
        return lambda x, bias: arithmetic.affine(x, weights, bias, chunk)

    def in_groups(x: Array, bias: Array) -> tuple[Array, int]:
        bias = np.broadcast_to(bias, (batch, len(weights)))
        most, clamps = arithmetic.affine(x[:-rest], weights, bias[:-rest], chunks[-1])
        last, more = arithmetic.affine(x[-rest:], weights, bias[-rest:], chunks[rest - 1])
        return np.concatenate([most, last]), clamps + more

    return in_groups


def integer_kernel(
    sum_up: Summation,
    output: Array,
    pwl: Pwl | None,
    pooling: Pooling | None,
    valid: tuple[float, float] = INT32,
) -> Kernel:
    """Build a layer's integer kernel: its sums, then its activation and pooling.

    `valid` is the range of sums whose activation fits int16. Beyond it the table levels off, so those sums
    are counted as saturated here.
    """
    pool_sums, pool_results = (pooling, None) if pooling and pooling.first else (None, pooling)
    low, high = valid

    def run() -> int:
        values, clamps = sum_up()
        if pool_sums:
            values = pool_sums(values)
        if not within(values, low, high):
            clamps += int(np.count_nonzero((values < low) | (values > high)))
            values = values.clip(*INT32)
        if pwl:
            values, more = pwl(values)
            clamps += more
        if pool_results:
            values, more = saturate(pool_results(values), INT16)
            clamps += more
        output[:] = values.ravel()
        return clamps

    return run


def float_stages(activation: Activation, pooling: Pooling | None) -> list[Callable[[Array], Array]]:
    """The activation and the pooling that follow a layer's sums, in order and without rounding."""
    if pooling is None:
        return [activation]
    return [pooling, activation] if pooling.first else [activation, pooling]


def float_kernel(sum_up: Summation, output: Array, activation: Activation, pooling: Pooling | None) -> Kernel:
    """Build a layer's unquantised kernel, for the precision `float32`."""
    stages = float_stages(activation, pooling)

    @np.errstate(all="ignore")
    def run() -> int:
        values, _ = sum_up()
        for stage in stages:
            values = stage(values)
        output[:] = values.ravel()
        return 0

    return run
