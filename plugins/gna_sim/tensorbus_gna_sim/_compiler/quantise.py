"""Choose the scale factors, and turn weights, biases and activations into the hardware's integers.

An integer is a real number times its scale factor. Buffers' factors are powers of two, so that the last
bits of a calibrated range, which differ between machines, change nothing.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tensorbus.plugin import Array
from tensorbus_gna_sim._arithmetic import COMPOUND_BIAS, round_away
from tensorbus_gna_sim._compiler.layers import Activation, Buffer, Extent, Layer, Operand
from tensorbus_gna_sim._compiler.lowering import Lowered
from tensorbus_gna_sim._compiler.segments import TOP, Design, design, stored_slope
from tensorbus_gna_sim._hardware import GENERATIONS
from tensorbus_gna_sim._options import GnaOptions

# What the largest magnitude becomes. Buffers and sums keep one bit free for what calibration did not see.
_INT16_TARGET = 2.0**14
_INT32_TARGET = 2.0**30
_INT8_TARGET = 127
_MOST_MULTIPLIER = 230
_UNEVEN_FILTERS = 4

_FINEST_ERROR = 0.25  # in output steps


@dataclass(frozen=True)
class Constants:
    """A layer's weights, bias and activation table, as the read-only section stores them.

    `shortfall` is the table's error as a fraction of its peak, if that exceeds `activation_error`. Otherwise
    it is 0.
    """

    weights: Array | None
    bias: Array
    table: Design | None = None
    shortfall: float = 0.0


class Quantiser:
    """Chooses the scale factors of a lowered subgraph whose ranges are known, and quantises its constants."""

    def __init__(self, lowered: Lowered, options: GnaOptions) -> None:
        self._options = options
        computing = [layer for layer in lowered.layers if layer.kind != "copy"]
        self._tied: dict[Extent, list[Extent]] = defaultdict(list)
        for extent in (*(buffer.extent for buffer in lowered.buffers), *(layer.sums for layer in computing)):
            self._tied[extent.leader].append(extent)
        self._peaks = {leader: max(each.peak for each in tied) or 1.0 for leader, tied in self._tied.items()}
        self._scales = {leader: self._tied_scale(leader) for leader in self._tied}
        self._largest_weights: dict[int, float] = {}
        self._sums_scales = {layer.output: self._sums_scale(layer) for layer in computing}
        for layer in computing:
            self._settle(layer)
        self._weights: dict[tuple[int, float], tuple[Array, Array | None]] = {}
        self._tables: dict[tuple[Activation, float, float], Design] = {}

    def scale(self, buffer: Buffer) -> float:
        return self._sums_scales[buffer] if buffer.wide else self._scales[buffer.extent.leader]

    def constants(self, layer: Layer) -> Constants:
        scale = self._sums_scales[layer.output]
        weights, multipliers = None, None
        if isinstance(layer.weights, np.ndarray):
            assert layer.x is not None
            key = id(layer.weights), scale / self.scale(layer.x.buffer)
            if key not in self._weights:
                self._weights[key] = self._integer_weights(layer, layer.weights * np.float64(key[1]))
            weights, multipliers = self._weights[key]
        bias: Array = round_away(layer.bias * scale).astype(np.int32)
        if multipliers is not None:
            compound = np.zeros(len(multipliers), COMPOUND_BIAS)
            compound["bias"], compound["multiplier"] = bias, multipliers
            bias = compound
        if layer.output.wide:
            return Constants(weights, bias)
        return Constants(weights, bias, *self._table(layer, scale))

    def _tied_scale(self, leader: Extent) -> float:
        """The scale factor of tied extents: the model's own if they agree on it, or else a power of two."""
        peak, tied = self._peaks[leader], self._tied[leader]
        scales = {each.grid.scale if each.grid else None for each in tied if each.peak}
        if len(scales) == 1 and (own := scales.pop()) is not None:
            lowest, highest = min(each.low for each in tied), max(each.high for each in tied)
            if own * highest < TOP + 0.5 and own * lowest > -TOP - 1.5:
                return own
        return _power_of_two(_INT16_TARGET, peak)

    def _weights_target(self, layer: Layer) -> float:
        """The integer that the layer's largest weight is scaled to."""
        if self._options.precision != "int8" or layer.kind == "diagonal":
            return _INT16_TARGET
        if layer.kind == "affine":
            return _INT8_TARGET * _MOST_MULTIPLIER
        # Filters have no multiplier of their own, so one large filter would leave the others a few levels.
        assert isinstance(layer.weights, np.ndarray)
        peaks = np.abs(layer.weights).max(axis=(1, 2, 3))
        is_even = peaks.max() <= _UNEVEN_FILTERS * np.median(peaks)
        return (
            _INT8_TARGET if is_even and GENERATIONS[self._options.generation].int8_filters else _INT16_TARGET
        )

    def _sums_scale(self, layer: Layer) -> float:
        """The largest scale factor for a layer's sums at which its weights, bias and sums all fit."""
        assert layer.x is not None and layer.weights is not None
        scale = self.scale(layer.x.buffer)
        if isinstance(layer.weights, Operand):
            return scale * self.scale(layer.weights.buffer)
        if id(layer.weights) not in self._largest_weights:
            self._largest_weights[id(layer.weights)] = float(np.abs(layer.weights).max()) or 1.0
        peak = max(self._peaks[layer.sums.leader], float(np.abs(layer.bias).max()))
        scale *= self._weights_target(layer) / self._largest_weights[id(layer.weights)]
        return min(scale, _power_of_two(_INT32_TARGET, peak))

    def _settle(self, layer: Layer) -> None:
        """Match a layer's scale to its addend's, and lower it until a slope of 1 can be stored exactly."""
        sharing = [layer.output, *([layer.addend] if layer.addend else [])]
        scale = min(self._sums_scales[buffer] for buffer in sharing)
        if not layer.output.wide and isinstance(layer.weights, np.ndarray):
            slope, shift = stored_slope(self.scale(layer.output) / scale, math.ceil)
            scale = min(scale, math.ldexp(self.scale(layer.output) / slope, shift))
        self._sums_scales.update(dict.fromkeys(sharing, scale))

    def _integer_weights(self, layer: Layer, scaled: Array) -> tuple[Array, Array | None]:
        target = self._weights_target(layer)
        if target in (_INT8_TARGET, _INT16_TARGET):
            return round_away(scaled).astype(np.int8 if target == _INT8_TARGET else np.int16), None
        multipliers = np.ceil(np.abs(scaled).max(axis=1) / _INT8_TARGET).clip(1, _MOST_MULTIPLIER)
        return round_away(scaled / multipliers[:, None]).astype(np.int8), multipliers

    def _table(self, layer: Layer, sums_scale: float) -> tuple[Design, float]:
        scale = self.scale(layer.output)
        peak = _coarse(layer.output.extent.peak or 1.0) * scale
        tolerance = max(self._options.activation_error * peak, _FINEST_ERROR)
        key = layer.activation, sums_scale, scale
        if key not in self._tables:
            expected = -_coarse(-layer.sums.low) * sums_scale, _coarse(layer.sums.high) * sums_scale
            self._tables[key] = design(
                lambda x: layer.activation(x / sums_scale) * scale, expected, tolerance
            )
        table = self._tables[key]
        return table, table.error / peak if table.error > max(tolerance, 1) else 0.0


def _coarse(peak: float) -> float:
    """Round a peak up to a power of two. One that is over by only its last bits is rounded down."""
    return 2.0 ** math.ceil(math.log2(peak * 0.999)) if peak > 0 else 0.0


def _power_of_two(target: float, peak: float) -> float:
    return target / _coarse(peak)
