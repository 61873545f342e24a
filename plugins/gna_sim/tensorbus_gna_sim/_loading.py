"""Put a layer's constants in the arena, and make its kernel from what the arena then holds."""

from __future__ import annotations

import numpy as np

from tensorbus.plugin import Array
from tensorbus_gna_sim._arena import Handle
from tensorbus_gna_sim._arithmetic import COMPOUND_BIAS, INT32, SEGMENT, Pwl
from tensorbus_gna_sim._compiler.layers import Layer
from tensorbus_gna_sim._compiler.quantise import Constants
from tensorbus_gna_sim._cost import stored_shape
from tensorbus_gna_sim._hardware import Generation
from tensorbus_gna_sim._image import Image
from tensorbus_gna_sim._kernels import Kernel, float_kernel, integer_kernel, summation

Copies = dict[tuple[object, ...], Array]
"""Weights as float64, which layers share as they do the stored ones. The read-only section never changes."""


def float_constants(layer: Layer) -> Constants:
    """A layer's constants unquantised, for the precision `float32`."""
    weights = layer.weights.astype(np.float32) if isinstance(layer.weights, np.ndarray) else None
    return Constants(weights, layer.bias.astype(np.float32))


class StoredLayer:
    """A layer whose padded constants are queued in the arena. `nbytes` is their size."""

    def __init__(self, layer: Layer, constants: Constants, image: Image, generation: Generation) -> None:
        self._layer, self._image, self._generation = layer, image, generation
        self._shape = rows, _ = stored_shape(layer, generation)
        bias = np.zeros(rows, constants.bias.dtype)
        bias[: layer.sums_shape[-1]] = constants.bias
        self._bias, self._bias_type = image.store(bias), bias.dtype
        self.nbytes = bias.nbytes
        self._weights: Handle | None = None
        self._table: Handle | None = None
        self._valid = INT32
        if constants.weights is not None:
            weights = np.zeros(self._shape, constants.weights.dtype)
            self._used(weights)[...] = constants.weights.reshape(len(constants.weights), -1)
            self._weights, self._weights_type = image.store(weights), weights.dtype
            self.nbytes += weights.nbytes
        if constants.table is not None:
            self._table, self._valid = image.store(constants.table.segments), constants.table.valid
            self.nbytes += constants.table.segments.nbytes

    def kernel(self, copies: Copies) -> Kernel:
        """Build the layer's kernel from the stored constants. The arena must be committed."""
        layer, image = self._layer, self._image
        bias = image.arena.view(self._bias, self._bias_type)[: layer.sums_shape[-1]]
        multipliers = None
        if bias.dtype == COMPOUND_BIAS:
            bias, multipliers = bias["bias"], bias["multiplier"]
        weights = None if self._weights is None else self._wide_weights(self._weights, multipliers, copies)
        output = image.view(layer.output.whole)
        if output.dtype == np.float32:
            sum_up = summation(layer, image.view, weights, bias.astype(np.float64))
            return float_kernel(sum_up, output, layer.activation, layer.pooling)
        pwl = None if self._table is None else Pwl(image.arena.view(self._table, SEGMENT))
        sum_up = summation(layer, image.view, weights, bias.astype(np.float64), self._generation.chunks)
        return integer_kernel(sum_up, output, pwl, layer.pooling, self._valid)

    def _used(self, matrix: Array) -> Array:
        """The part of a padded matrix that holds weights."""
        assert isinstance(self._layer.weights, np.ndarray)
        return matrix[: self._layer.sums_shape[-1], : self._layer.weights[0].size]

    def _wide_weights(self, handle: Handle, multipliers: Array | None, copies: Copies) -> Array:
        assert isinstance(self._layer.weights, np.ndarray)
        shape = self._layer.sums_shape[-1], *self._layer.weights.shape[1:]
        key = handle, shape, self._weights_type, None if multipliers is None else multipliers.tobytes()
        if key not in copies:
            matrix = self._used(self._image.arena.view(handle, self._weights_type).reshape(self._shape))
            wide = matrix.astype(np.float64)
            copies[key] = (wide if multipliers is None else wide * multipliers[:, None]).reshape(shape)
        return copies[key]
