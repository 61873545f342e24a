"""Find the range of every buffer and of every layer's sums.

In order of trust: the model's own quantisation, calibration, and trial runs of the unquantised layers on
noise that fills the ranges of their inputs.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorbus.plugin import Array
from tensorbus_gna_sim._compiler.layers import Activation, Buffer, Extent, Layer, Operand
from tensorbus_gna_sim._compiler.lowering import Lowered
from tensorbus_gna_sim._kernels import copy_kernel, float_stages, summation

Range = tuple[float, float]

_TRIAL_MARGIN = 2.0
_TRIAL_PRODUCTS = 50_000_000  # for all the trials together
_PRODUCTS_A_CALL = 50_000  # what a layer costs, however small
_FAR = 1e30
_WILD_GATE = 1000.0  # no trained model feeds this to a sigmoid
_TAME = 8  # times the input range


def find_ranges(lowered: Lowered, calibrated: Mapping[str, Range], input_range: float) -> bool:
    """Fill in every `Extent`. Returns False if trial runs on noise blew up, so that ranges were capped."""
    known: set[Extent] = set()
    computing = [layer for layer in lowered.layers if layer.kind != "copy"]
    for extent in (*(buffer.extent for buffer in lowered.buffers), *(layer.sums for layer in computing)):
        found = extent.grid[:2] if extent.grid else calibrated.get(extent.name or "")
        if found is not None and any(found):  # a tensor that was always zero tells nothing
            _widen(extent, found)
            known.add(extent)
        for name in extent.covers:
            _widen(extent, calibrated.get(name, (0.0, 0.0)))
    for buffer in lowered.buffers:
        if buffer.contents is not None:
            _widen(buffer.extent, _span(buffer.contents))
        elif buffer.feed is not None and buffer.extent not in known:
            _widen(buffer.extent, (-input_range, input_range))
    complete = known.issuperset(extent for layer in computing for extent in (layer.sums, layer.output.extent))
    seen = {} if complete else _trials(lowered, known)
    # Large weights on inputs that are small in real data blow noise up, until real data would round to zero.
    gates = (seen.get(layer.sums, (0, 0)) for layer in computing if is_bounded(layer.activation))
    is_wild = any(max(-low, high) > _WILD_GATE for low, high in gates)
    if is_wild:
        for extent in (layer.output.extent for layer in computing if not is_bounded(layer.activation)):
            if extent not in known and max(map(abs, seen[extent])) > _TAME * input_range:
                _widen(extent, (-_TAME * input_range, _TAME * input_range))
                known.add(extent)
        seen = _trials(lowered, known)
    for extent, (low, high) in seen.items():
        _widen(extent, (low * _TRIAL_MARGIN, high * _TRIAL_MARGIN))
    for layer in computing:
        if layer.activation and layer.output.extent.grid is None:
            _cover_activation(layer, layer.output.extent in known)
    return not is_wild


def _cover_activation(layer: Layer, is_calibrated: bool) -> None:
    """Set the range of a layer's output to cover what its activation can give."""
    extent = layer.output.extent
    if not is_calibrated:
        peak = layer.sums.peak
        extent.low, extent.high = _image(layer.activation, -peak, peak)
    if is_bounded(layer.activation):  # a detector that was calibrated on silence must still be able to say 1
        _widen(extent, _image(layer.activation, -_FAR, _FAR))


def is_bounded(activation: Activation) -> bool:
    """Whether an activation's results stay from -1 to 1, as a sigmoid's do."""
    return bool((np.abs(activation(np.array([-_FAR, -1, 0, 1, _FAR]))) <= 1).all())


def _image(activation: Activation, low: float, high: float) -> Range:
    return _span(activation(np.linspace(low, high, 257)))


def _span(values: Array) -> Range:
    finite = values[np.isfinite(values)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def _widen(extent: Extent, found: Range) -> None:
    extent.low, extent.high = min(extent.low, found[0]), max(extent.high, found[1])


def _trials(lowered: Lowered, known: set[Extent]) -> dict[Extent, Range]:
    """Run the layers on noise, and return the ranges seen for the extents that are not `known`."""
    arrays: dict[Buffer, Array] = {}
    for buffer in lowered.buffers:
        if buffer.inside is not None:
            arrays[buffer] = arrays[buffer.inside[0]][buffer.inside[1] :][: buffer.size]
        else:
            arrays[buffer] = np.zeros(buffer.size, np.float32) if buffer.contents is None else buffer.contents

    def view(operand: Operand) -> Array:
        return arrays[operand.buffer][operand.offset : operand.offset + operand.size]

    seen: dict[Extent, Range] = {}

    def watch(extent: Extent, values: Array) -> Array:
        if extent in known:
            return values.clip(extent.low, extent.high)
        seen[extent] = _span(np.array([*seen.get(extent, ()), *_span(values)]))
        return values

    def run(layer: Layer) -> None:
        if layer.kind == "copy":
            copy_kernel(layer, view)()
            return
        weights = layer.weights if isinstance(layer.weights, np.ndarray) else None
        values = watch(layer.sums, summation(layer, view, weights, layer.bias)()[0])
        for stage in float_stages(layer.activation, layer.pooling):
            values = stage(values)
            watch(
                layer.sums
                if layer.pooling and layer.pooling.first and stage is layer.pooling
                else layer.output.extent,
                values,
            )
        arrays[layer.output][:] = watch(layer.output.extent, values).ravel()

    cost = sum(layer.products + _PRODUCTS_A_CALL for layer in lowered.layers)
    random = np.random.RandomState(0)  # whose stream NumPy promises never to change
    with np.errstate(all="ignore"):
        for trial in range(min(max(_TRIAL_PRODUCTS // cost, 4), 32)):
            for buffer in lowered.buffers:
                if buffer.feed is not None:
                    # Inputs of one sign, as of an image or a spectrum, add up where noise cancels.
                    low, high = buffer.extent.low, buffer.extent.high
                    low, high = ((low, high), (0, high), (low, high), (low, 0))[trial % 4]
                    arrays[buffer][:] = random.uniform(low, high, buffer.size) * (buffer.feed.elements >= 0)
            for layer in lowered.layers:
                run(layer)
    return seen
