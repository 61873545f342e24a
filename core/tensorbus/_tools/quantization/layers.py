"""The parts of a float graph that can be quantised: products with constant weights, tables and results."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, attributes, constant, info, is_constant, op_name

PRODUCTS = frozenset({"Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN"})
"""The operators whose multiply-adds make up a model's arithmetic."""

_LEAST_TABLE = 1 << 14
_LEAST_TABLE_ROW = 16

Channels = tuple[str, int]
"""A tensor's name, and the axis of its channels."""


def readers(value: ir.Value) -> list[ir.Node]:
    return [node for node in value.consumers() if node.graph is not None]


def only_reader(value: ir.Value) -> ir.Node | None:
    """The node that alone needs a value, if it is in the graph that makes the value."""
    found = [node for node, _ in value.uses() if node.graph is not None]
    return (
        found[0]
        if len(found) == 1 and found[0].graph is value.graph and not value.is_graph_output()
        else None
    )


def constant_side(node: ir.Node) -> int | None:
    """Of a node with two inputs, the position of the one that is constant."""
    sides = [index for index, value in enumerate(node.inputs) if is_constant(value)]
    return sides[0] if len(sides) == 1 and len(node.inputs) == 2 else None


def by_channel(value: ir.Value | None, tensor: ir.Value, axis: int) -> Array | None:
    """A constant as a vector or one number, if it broadcasts over `tensor` along nothing but `axis`."""
    array, shape = constant(value), info(tensor).shape
    if array is None or not shape or array.ndim > len(shape):
        return None
    size = (*[1] * (len(shape) - array.ndim), *array.shape)[axis]
    return array.reshape(-1) if array.size == size and size in (1, shape[axis]) else None


@dataclass(frozen=True)
class WeightedLayer:
    """A Conv, Gemm or MatMul with constant weights. `adder` is the Add that gives a MatMul its bias."""

    node: ir.Node
    adder: ir.Node | None = None

    @classmethod
    def of(cls, node: ir.Node | None) -> WeightedLayer | None:
        if node is None or op_name(node) not in PRODUCTS or obstacle(node):
            return None
        adder = only_reader(node.outputs[0]) if node.op_type == "MatMul" else None
        if adder is None or op_name(adder) != "Add" or (side := constant_side(adder)) is None:
            return cls(node)
        return cls(node, adder if by_channel(adder.inputs[side], node.outputs[0], -1) is not None else None)

    @property
    def input(self) -> ir.Value:
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    @property
    def weights(self) -> ir.Value:
        assert self.node.inputs[1] is not None
        return self.node.inputs[1]

    @property
    def output(self) -> ir.Value:
        return (self.adder or self.node).outputs[0]

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def axis(self) -> int:
        """The axis of the channels, in the layer's input and in its output."""
        return 1 if self.is_convolution else -1

    @property
    def channels(self) -> Channels:
        return self.input.name or "", self.axis

    @property
    def filter_axis(self) -> int:
        """The axis of the stored weights that runs over the output's channels."""
        return 0 if self.is_convolution or attributes(self.node).get("transB") else 1

    @property
    def bias_input(self) -> tuple[ir.Node, int]:
        """The node that reads the bias, and where."""
        return (self.adder, constant_side(self.adder) or 0) if self.adder else (self.node, 2)

    def filters(self) -> Array:
        """The weights as [groups, filters in a group, channels in a group, taps]."""
        stored = constant(self.weights)
        assert stored is not None
        stored = stored.T if self.filter_axis else stored
        groups = attributes(self.node).get("group", 1)
        return stored.reshape(groups, len(stored) // groups, stored.shape[1], -1)

    def stored(self, filters: Array) -> Array:
        """The reverse of `filters`."""
        shape = info(self.weights).static_shape
        return np.ascontiguousarray(
            filters.reshape(shape[::-1]).T if self.filter_axis else filters.reshape(shape)
        )

    def bias(self) -> Array:
        """One for each filter, and zeros if the layer has none."""
        node, index = self.bias_input
        given = constant(node.inputs[index]) if index < len(node.inputs) else None
        zeros = np.zeros(info(self.weights).static_shape[self.filter_axis], np.float32)
        return zeros if given is None else zeros + given.reshape(-1)


@dataclass(frozen=True)
class LookupTable:
    """A Gather of rows from a large constant matrix, such as a vocabulary's embeddings."""

    node: ir.Node

    @classmethod
    def of(cls, node: ir.Node) -> LookupTable | None:
        if op_name(node) != "Gather" or node.inputs[0] is None or not is_constant(node.inputs[0]):
            return None
        found = info(node.inputs[0])
        if found.dtype != np.float32 or found.rank != 2 or attributes(node).get("axis", 0) % 2:
            return None
        rows, width = found.static_shape
        is_large = rows * width >= _LEAST_TABLE and width >= _LEAST_TABLE_ROW
        return cls(node) if is_large and np.isfinite(cls(node).rows()).all() else None

    def rows(self) -> Array:
        rows = constant(self.node.inputs[0])
        assert rows is not None
        return rows


@dataclass(frozen=True)
class RoundedResult:
    """The tensors after a convolution that are quantised for all their readers.

    ONNX Runtime computes a convolution in integers only if its result is quantised too.
    """

    layer: WeightedLayer
    tensors: tuple[ir.Value, ...]

    @property
    def node(self) -> ir.Node:
        return self.layer.node


Site = WeightedLayer | LookupTable | RoundedResult
"""Something that can be quantised, or left in float, on its own."""


def obstacle(node: ir.Node) -> str | None:
    """Why one of the `PRODUCTS` cannot be quantised, or None if it can."""
    weights, given = node.inputs[1], attributes(node)
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return "runtimes have no integer form of this operator"
    if weights is None or not is_constant(weights) or is_constant(node.inputs[0]):
        return "it does not multiply a tensor by constant weights"
    found = info(weights)
    if found.dtype != np.float32:
        return f"its weights are {found.dtype}, not float32"
    if not found.size or (node.op_type != "Conv" and found.rank != 2):
        return "its weights are not one matrix"
    if given.get("transA") or given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        return "it transposes its input, or scales its terms"
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    if bias is not None and not (is_constant(bias) and all(n == 1 for n in info(bias).static_shape[:-1])):
        return "its bias is not one constant for each channel"
    return None


def layers_in(graph: ir.Graph) -> list[WeightedLayer]:
    return [layer for layer in map(WeightedLayer.of, graph.all_nodes()) if layer]


def activated(value: ir.Value) -> ir.Value:
    """The value after its Relu or Clip, if it has one. A quantiser's own limits can stand in for those."""
    reader = only_reader(value)
    return reader.outputs[0] if reader is not None and op_name(reader) in ("Relu", "Clip") else value


def is_residual_sum(node: ir.Node) -> bool:
    return op_name(node) == "Add" and not any(map(is_constant, node.inputs))


def result_tensors(layer: WeightedLayer) -> Iterator[ir.Value]:
    """A convolution's result, and the residual sum that it joins if a convolution reads that."""
    result = activated(layer.output)
    if not layer.is_convolution or result.is_graph_output():
        return
    # OpenVINO misplaces the factors that balance a result with one position, or one that a Gather reads.
    if set((info(result).shape or ())[2:]) == {1} or any(op_name(n) == "Gather" for n in readers(result)):
        return
    yield result
    if (reader := only_reader(result)) is not None and is_residual_sum(reader):
        total = activated(reader.outputs[0])
        if not total.is_graph_output() and any(op_name(node) == "Conv" for node in readers(total)):
            yield total
