"""Computes the integer codes, scales and zero points of activations, weights and tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, op_name
from tensorbus._plugin_kit import NumberFormat
from tensorbus._tools.quantization.layers import Channels, LookupTable, WeightedLayer
from tensorbus._tools.quantization.statistics import ChannelStatistics
from tensorbus.errors import InvalidParameterError

ACTIVATIONS = NumberFormat.named("uint8")
_BYTES = NumberFormat.named("int8_channel")
_BLOCKS = (16, 32, 64, 128, 256)
_LEAST_REACH = 1e-12  # so that the product of two scales does not underflow
_LARGEST_BIAS = 2.0**30  # leaves half of an int32 to the sum that it is added to

Range = tuple[float, float]


def weight_format(name: str) -> NumberFormat:
    """The format that a user's `weights` names."""
    given = {"int8": _BYTES, "int8_channel": _BYTES} | {
        spelling: NumberFormat.named(f"int4_block{size}", scale_rule="asymmetric")
        for spelling, size in (("int4", 32), *((f"int4_block{size}", size) for size in _BLOCKS))
    }
    if (found := given.get(str(name).strip().lower().replace("-", "_"))) is None:
        raise InvalidParameterError(
            f"weights: expected int8, int4, or int4_block with a size of {', '.join(map(str, _BLOCKS))}, "
            f"but got {name!r}."
        )
    return found


class EncodedWeights(NamedTuple):
    """The inputs and attributes of a DequantizeLinear. A convolution's blocks are those of a matrix."""

    codes: Array
    scales: Array
    zeros: Array
    attributes: dict[str, int]


class EncodedLayer(NamedTuple):
    """A layer's quantised weights, and its float bias, corrected for the weights' mean rounding error."""

    weights: EncodedWeights
    bias: Array


class Encoder:
    """Encodes each layer once, for any number of models. Without `ranges`, activations stay in float."""

    def __init__(
        self,
        weights: NumberFormat,
        statistics: Mapping[Channels, ChannelStatistics],
        ranges: Mapping[str, Range] | None,
    ) -> None:
        self.rounds_activations = ranges is not None
        self.opset = 21 if weights.scaling == "block" else 13
        self._weights = weights
        self._statistics = statistics
        self._ranges = ranges or {}
        self._layers: dict[WeightedLayer, EncodedLayer] = {}
        self._tables: dict[LookupTable, tuple[Array, Array]] = {}

    def tensor(self, value: ir.Value) -> tuple[Array, Array]:
        """An activation's scale and zero point. A MaxPool keeps its input's, and so needs no rounding."""
        maker = value.producer()
        source = maker.inputs[0] if maker is not None and op_name(maker) == "MaxPool" else None
        chosen = source if source is not None and source.name in self._ranges else value
        scale, zero = ACTIVATIONS.scale_for(*self._ranges[chosen.name or ""])
        return scale, zero.astype(ACTIVATIONS.dtype)

    def table(self, table: LookupTable) -> tuple[Array, Array]:
        """A table's int8 codes, and a column with the scale of each row."""
        if table not in self._tables:
            self._tables[table] = _BYTES.quantize(table.rows())[:2]
        return self._tables[table]

    def layer(self, layer: WeightedLayer) -> EncodedLayer:
        if layer not in self._layers:
            filters, bias = layer.filters(), layer.bias()
            length = filters[0, 0].size
            blocks = [size for size in _BLOCKS if size <= self._weights.block and length % size == 0]
            if self._weights.scaling == "block" and blocks:
                weights, rounded = _in_blocks(layer, filters, self._weights.replace(block=blocks[-1]))
            else:
                weights, rounded = self._in_bytes(layer, filters, bias)
            if (found := self._statistics.get(layer.channels)) is not None and found.is_finite:
                errors = (rounded - filters).sum(3)
                bias = bias - np.einsum("gfc,gc->gf", errors, found.mean.reshape(len(filters), -1)).reshape(
                    -1
                )
            self._layers[layer] = EncodedLayer(weights, bias.astype(np.float32))
        return self._layers[layer]

    def _in_bytes(self, layer: WeightedLayer, filters: Array, bias: Array) -> tuple[EncodedWeights, Array]:
        reach = np.abs(filters).max((2, 3), initial=_LEAST_REACH).reshape(-1)
        if self.rounds_activations:
            reach = np.maximum(reach, _largest_pair(filters))
            reach = np.maximum(reach, np.abs(bias) / self.tensor(layer.input)[0] * (127 / _LARGEST_BIAS))
        scales, zeros = _BYTES.scale_for(-reach, reach)
        steps = scales.reshape(*filters.shape[:2], 1, 1)
        codes = np.rint(filters / steps)
        stored = layer.stored(codes.astype(np.int8))
        return EncodedWeights(
            stored, scales, zeros.astype(np.int8), {"axis": layer.filter_axis}
        ), codes * steps


def _largest_pair(filters: Array) -> Array:
    """For each filter, the largest sum of two weights that an x86 processor multiplies in one step.

    Without VNNI, ONNX Runtime and OpenVINO add neighbouring products in 16 bits, which saturate. They cannot
    if two neighbouring codes add up to at most 128. The channels are innermost, and may or may not be
    padded to an even number.
    """
    count, (channels, taps) = len(filters) * filters.shape[1], filters.shape[2:]
    largest = np.zeros(count, np.float32)
    if filters.shape[1:3] == (1, 1) and len(filters) > 1:  # depthwise kernels widen before they multiply
        return largest
    lines = filters.reshape(count, channels, taps).transpose(0, 2, 1)
    for layout in (lines, lines.reshape(count, 1, -1)) if channels % 2 else (lines,):
        sums = layout[..., :-1:2] + layout[..., 1::2]
        largest = np.maximum(largest, np.abs(sums).max((1, 2), initial=0))
    return largest


def _in_blocks(
    layer: WeightedLayer, filters: Array, number_format: NumberFormat
) -> tuple[EncodedWeights, Array]:
    """Encode weights as int4 in blocks. It also gives the float weights that the codes stand for."""
    matrix = filters.reshape(-1, filters[0, 0].size)
    codes, scales, zeros, _ = number_format.quantize(matrix)
    blocks = codes.reshape(*scales.shape, -1).astype(np.float32) - zeros[..., None]
    # The scale that fits these codes best is seldom the one that made them.
    power = np.square(blocks).sum(2)
    fitted = (blocks * matrix.reshape(blocks.shape)).sum(2) / np.maximum(power, 1)
    scales = np.where(fitted > 0, fitted, scales).astype(np.float32)
    arrays = [codes.astype(ml_dtypes.int4), scales, zeros.astype(ml_dtypes.int4)]
    stored = [np.ascontiguousarray(array.T if layer.filter_axis else array) for array in arrays]
    given = {"axis": 1 - layer.filter_axis, "block_size": number_format.block}
    rounded = (blocks * scales[..., None]).reshape(filters.shape)
    return EncodedWeights(stored[0], stored[1], stored[2], given), rounded
