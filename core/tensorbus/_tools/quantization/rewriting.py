"""Rewrites that leave a float graph's results as they are, and make it lose less when it is quantised."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, attributes, constant, constant_value, info, op_name, set_info
from tensorbus._simplify import make_names_unique
from tensorbus._tools.quantization.layers import (
    Channels,
    WeightedLayer,
    activated,
    by_channel,
    constant_side,
    is_residual_sum,
    layers_in,
    only_reader,
    readers,
    result_tensors,
)
from tensorbus._tools.quantization.statistics import ChannelStatistics

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_RESULT_STRENGTH = 0.75
_DEVIATIONS = 4.5
_LEAST_PEAK = 2.0**-8  # of the largest: a channel that the samples left idle may be busy on others
# How many times the variance of the noise must shrink for a rewrite that is free, and for one more Mul.
_WORTH_FOLDING = 1.2
_WORTH_A_NODE = 3.0


def fold_into_convolutions(graph: ir.Graph) -> None:
    """Move each BatchNormalization, and each constant factor or term, into the convolution before it."""
    for layer in layers_in(graph):
        while layer.is_convolution and (follower := only_reader(layer.output)) is not None:
            if (affine := _as_affine(follower, layer.output)) is None:
                break
            _scale_output(layer, *affine)
            result = follower.outputs[0]
            layer.output.name = result.name
            result.replace_all_uses_with(layer.output, replace_graph_outputs=True)
            assert follower.graph is not None
            follower.graph.remove(follower, safe=True)


def balance_channels(graph: ir.Graph, statistics: Mapping[Channels, ChannelStatistics]) -> None:
    """Even out the channels of tensors that get one scale, and let the weights make up for it.

    A tensor whose channels differ a hundredfold leaves the small ones two or three codes. Weights have a
    scale for each filter, and so take such differences more easily.
    """
    layers, by_input = layers_in(graph), defaultdict(list)
    for layer in layers:
        by_input[layer.input, layer.axis].append(layer)
    for layer in layers:
        result = activated(layer.output)
        found = statistics.get((result.name or "", 1))
        if result in result_tensors(layer) and found and found.is_finite and (result, 1) not in by_input:
            _balance_result(layer, result, found)
    for group in by_input.values():
        found = statistics.get(group[0].channels)
        if found and found.is_finite and all(len(readers(layer.weights)) == 1 for layer in group):
            _balance_input(group, found)
    make_names_unique(graph)


def _as_affine(node: ir.Node, source: ir.Value) -> tuple[Array, Array] | None:
    """The factors and the terms that a node applies to the channels of a convolution's result."""
    name, one, zero = op_name(node), np.ones(1, np.float32), np.zeros(1, np.float32)
    if name == "BatchNormalization" and len(node.outputs) == 1:
        given = [array for array in map(constant, node.inputs[1:]) if array is not None]
        if len(given) != 4 or attributes(node).get("training_mode"):
            return None
        gain, shift, mean, variance = (array.astype(np.float64) for array in given)
        factors = gain / np.sqrt(variance + attributes(node)["epsilon"])
        return factors, shift - mean * factors
    if name not in ("Mul", "Add") or (side := constant_side(node)) is None:
        return None
    vector = by_channel(node.inputs[side], source, 1)
    return None if vector is None else (vector, zero) if name == "Mul" else (one, vector)


def _set_constant(node: ir.Node, index: int, array: Array) -> None:
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    name = getattr(node.inputs[index], "name", None) or f"{node.name}.bias"
    node.replace_input_with(index, constant_value(array.astype(np.float32), name))


def _scale_output(layer: WeightedLayer, factors: Array, terms: Array | float = 0) -> None:
    filters, bias = layer.filters(), layer.bias()
    factors = np.broadcast_to(factors, bias.shape).astype(np.float32)
    _set_constant(layer.node, 1, layer.stored(filters * factors.reshape(*filters.shape[:2], 1, 1)))
    if layer.node.op_type != "MatMul" or layer.adder:
        _set_constant(*layer.bias_input, bias * factors + terms)


def _peaks(found: ChannelStatistics) -> Array:
    """The largest magnitude to expect of each channel, as a share of the tensor's.

    A few samples seldom reach a channel's tails. Scaled by their extremes alone, it would clip on others.
    """
    deviation = np.sqrt(np.maximum(found.mean_square - found.mean**2, 0))
    peaks = np.maximum.reduce([-found.low, found.high, np.abs(found.mean) + _DEVIATIONS * deviation])
    return np.asarray(np.maximum(peaks / (peaks.max() or 1), _LEAST_PEAK))


def _width(found: ChannelStatistics, divisors: Array) -> float:
    return float(max((found.high / divisors).max(), 0) - min((found.low / divisors).min(), 0))


def _balance_result(layer: WeightedLayer, result: ir.Value, found: ChannelStatistics) -> None:
    followers = readers(result)
    if any(is_residual_sum(node) or op_name(node) == "MaxPool" for node in followers):
        return  # runtimes go on in integers there, and a Mul would stop them
    divisors = _peaks(found) ** _RESULT_STRENGTH
    before, after = _width(found, np.ones(1)) ** 2, _width(found, divisors) ** 2 * np.mean(divisors**2)
    if before > _WORTH_A_NODE * after and _fold_factors(result, 1, 1 / divisors):
        _insert_factors(result, 1, divisors, followers)


def _balance_input(group: Sequence[WeightedLayer], found: ChannelStatistics) -> None:
    """Choose the factors by the noise that rounding both operands would add to the layers' results."""
    sizes = [np.abs(layer.filters()) for layer in group]
    peaks = [each.max(3) for each in sizes]
    gains = [np.square(each).sum((1, 3), np.float64).reshape(-1) for each in sizes]
    taps = [each.shape[3] for each in sizes]

    def noise(divisors: Array) -> float:
        total = 0.0
        for peak, gain, count in zip(peaks, gains, taps, strict=True):
            steps = (peak * divisors.reshape(len(peak), 1, -1)).max(2) / 127
            power = (found.mean_square / divisors**2).reshape(len(peak), -1).sum(1) * count
            total += (_width(found, divisors) / 255) ** 2 * (gain @ divisors**2) + np.square(steps).sum(
                1
            ) @ power
        return total

    divisors = min((_peaks(found) ** strength for strength in _STRENGTHS), key=noise)
    before, after = noise(np.ones_like(divisors)), noise(divisors)
    source, axis, nodes = group[0].input, group[0].axis, [layer.node for layer in group]
    is_private = set(readers(source)) == set(nodes) and not source.is_graph_output()
    if not (is_private and before > _WORTH_FOLDING * after and _fold_factors(source, axis, 1 / divisors)):
        if not before > _WORTH_A_NODE * after or info(source).rank is None:
            return
        _insert_factors(source, axis, 1 / divisors, nodes)
    for layer in group:
        filters = layer.filters()
        factors = divisors.astype(np.float32).reshape(len(filters), 1, -1, 1)
        _set_constant(layer.node, 1, layer.stored(filters * factors))


def _along(vector: Array, tensor: ir.Value, axis: int) -> Array:
    rank = info(tensor).rank or 1
    return vector.astype(np.float32).reshape(-1, *[1] * (rank - 1 - axis % rank))


def _fold_factors(value: ir.Value, axis: int, factors: Array, is_affine: bool = False) -> bool:
    """Have the nodes that make a value multiply its channels by positive factors, if their constants can."""
    node = value.producer()
    if node is None or info(value).rank is None:
        return False
    name, layer = op_name(node), WeightedLayer.of(node)
    if layer is not None:
        if fits := layer.axis == axis and layer.output is value and len(readers(layer.weights)) == 1:
            _scale_output(layer, factors)
        return fits
    side = constant_side(node) if name in ("Mul", "Add") else None
    source = node.inputs[0 if side is None else 1 - side] if node.inputs else None
    if source is None:
        return False
    if name == "Relu" or (name == "MaxPool" and axis == 1):
        return only_reader(source) is node and _fold_factors(source, axis, factors)
    if name == "LayerNormalization" and axis == -1:
        indices = [index for index in range(1, len(node.inputs)) if node.inputs[index] is not None]
    elif side is not None:
        indices = [side]
    else:
        return False
    vectors = [vector for i in indices if (vector := by_channel(node.inputs[i], value, axis)) is not None]
    if len(vectors) < len(indices):
        return False
    if name == "Mul" and vectors[0].size == 1 and not is_affine:
        return False  # it may be the end of a Gelu, which runtimes know by its constants
    if name == "Add":
        layer = WeightedLayer.of(source.producer())
        if layer is not None and layer.adder is node and axis == -1 and len(readers(layer.weights)) == 1:
            _scale_output(layer, factors)
            return True
        if only_reader(source) is not node or not _fold_factors(source, axis, factors, is_affine=True):
            return False
    for index, vector in zip(indices, vectors, strict=True):
        _set_constant(node, index, _along(vector * factors, value, axis))
    return True


def _insert_factors(value: ir.Value, axis: int, factors: Array, followers: Sequence[ir.Node]) -> None:
    """Put a Mul between a value and some of its readers."""
    given = constant_value(_along(factors, value, axis), f"{value.name}.factors")
    scaled = ir.Value(name=f"{value.name}.balanced")
    set_info(scaled, info(value))
    node = ir.Node("", "Mul", [value, given], outputs=[scaled], name=f"{value.name}.balance")
    graph, maker = value.graph, value.producer()
    assert graph is not None
    if maker is None:
        graph.insert_before(graph[0], node)
    else:
        graph.insert_after(maker, node)
    for follower in followers:
        for index in [index for index, each in enumerate(follower.inputs) if each is value]:
            follower.replace_input_with(index, scaled)
