"""The cost of a layer on the hardware: its padded weights, its descriptors and its estimated cycles."""

from __future__ import annotations

import math

import numpy as np

from tensorbus_gna_sim._arena import round_up
from tensorbus_gna_sim._compiler.layers import Layer
from tensorbus_gna_sim._hardware import INPUT_MULTIPLE, MOST_BATCH, MOST_INPUTS, MOST_OUTPUTS, Generation

_FLAT_FILTER_MULTIPLE = 4


def stored_shape(layer: Layer, generation: Generation) -> tuple[int, int]:
    """The rows and columns of the layer's weights, padded as the hardware wants them."""
    rows = layer.sums_shape[-1]
    if layer.kind == "diagonal":
        return round_up(rows, INPUT_MULTIPLE), 1
    assert isinstance(layer.weights, np.ndarray)
    *kernel, channels = layer.weights.shape[1:]
    if layer.kind == "conv2d" and generation.image is not None:
        rows, channels = (round_up(size, generation.image.multiple) for size in (rows, channels))
    elif layer.kind == "conv1d" and generation.flat.pools_first:
        rows = round_up(rows, _FLAT_FILTER_MULTIPLE)
    return rows, round_up(math.prod(kernel) * channels, INPUT_MULTIPLE)


def descriptors(layer: Layer, generation: Generation) -> int:
    """The number of hardware layers that a layer is split into, by batch and by width."""
    if layer.kind in ("conv1d", "conv2d"):
        return layer.shape[0]
    if layer.kind != "affine":
        return math.ceil(layer.output.size / (MOST_INPUTS * MOST_BATCH))
    batch, inputs = layer.shape
    # Cut where the sums are clamped anyway, the parts give the very bits that the whole would.
    chunk = generation.chunks[min(batch, MOST_BATCH) - 1]
    parts = 1 if inputs <= MOST_INPUTS else math.ceil(inputs / (MOST_INPUTS // chunk * chunk))
    return math.ceil(batch / MOST_BATCH) * parts * math.ceil(layer.sums_shape[1] / MOST_OUTPUTS)


def cycles(layer: Layer, generation: Generation) -> tuple[int, str]:
    """A lower bound on a layer's cycles, if memory never stalls, and the kind of work that takes most."""
    if layer.kind == "copy":
        breaks = sum(
            np.count_nonzero((np.diff(p.elements) != 1) | (np.diff(p.places) != 1)) for p in layer.parts
        )
        return math.ceil(layer.output.size / INPUT_MULTIPLE) + int(breaks) + len(layer.parts), "copy"
    products = math.prod(layer.sums_shape[:-1]) * math.prod(stored_shape(layer, generation))
    activated = layer.output.size if layer.pooling and layer.pooling.first else math.prod(layer.sums_shape)
    compute = math.ceil(products / generation.macs_per_cycle)
    activation = 0 if layer.output.wide else math.ceil(activated / generation.activations_per_cycle)
    return compute + activation, "compute" if compute >= activation else "activation"
