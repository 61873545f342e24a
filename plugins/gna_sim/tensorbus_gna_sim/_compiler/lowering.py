"""Lower a subgraph, whose shapes are all known, onto the hardware's layers."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus.plugin import (
    Array,
    Node,
    Operation,
    Refusal,
    Session,
    Subgraph,
    Value,
    attributes,
    constant,
    info,
    op_name,
)
from tensorbus_gna_sim._compiler import recurrent, windows
from tensorbus_gna_sim._compiler.layers import Buffer, Extent, Function, Layer, Part
from tensorbus_gna_sim._compiler.network import ZERO, Network, Tensor
from tensorbus_gna_sim._compiler.requantisation import Requantisation, lead_in
from tensorbus_gna_sim._compiler.support import ACTIVATIONS, MOVES, RESHAPES, check
from tensorbus_gna_sim._hardware import GENERATIONS

_RISING = frozenset({"Clip", "Erf", "Exp", "Max", "Min", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"})


@dataclass(frozen=True)
class Lowered:
    """A subgraph as layers.

    Attributes:
        outputs: where the host finds each output, or its contents if it is a constant.
        moves: nodes that no layer stands for, since the host does them as it reads the outputs.
        buffers: all that are in use, each before those that are bound into it.
    """

    layers: list[Layer]
    outputs: list[list[Part] | Array]
    moves: list[Node]
    buffers: list[Buffer]


def lower(subgraph: Subgraph, session: Session) -> Lowered:
    """Lower a subgraph to layers. Raises `Refusal`, naming the node, if its shapes break a limit."""
    lowering = _Lowering(subgraph, session)
    for node in subgraph.nodes:
        try:
            lowering.add(node)
        except Refusal as refusal:
            raise Refusal(str(refusal), [node]) from None
    return lowering.finish()


class _Lowering:
    """Lowers a subgraph's nodes in order. Each value becomes a `Tensor`, or an array if it is constant."""

    def __init__(self, subgraph: Subgraph, session: Session) -> None:
        self.subgraph, self.session = subgraph, session
        self.network = Network(GENERATIONS[session.options.generation])
        self.values: dict[Value, Tensor | Array] = {}
        self.moves: dict[Value, tuple[Node, ...]] = {}  # the nodes behind a value that made no layer
        self.uses = Counter([*(value for node in subgraph.nodes for value in node.inputs), *subgraph.outputs])
        for position, value in enumerate(subgraph.inputs):
            self.values[value] = self.network.input(position, info(value).static_shape, Extent(value.name))
        inner = {value for node in subgraph.nodes for value in node.outputs if self.uses[value] == 1}
        quantisers = (node for node in subgraph.nodes if op_name(node) == "QuantizeLinear")
        self.lead_ins = {node: lead_in(node, inner.__contains__) for node in quantisers}
        self.absorbed = {each for nodes in self.lead_ins.values() for each in nodes}
        self.requantisations: dict[Value | None, Requantisation] = {}

    def add(self, node: Node) -> None:
        arguments = [
            None if value is None else self.values.get(value, constant(value)) for value in node.inputs
        ]
        behind = (each for value in node.inputs if value is not None for each in self.moves.get(value, ()))
        self.network.nodes = nodes = (*dict.fromkeys(behind), node)
        if node in self.absorbed and isinstance(arguments[0], Tensor):
            self.values[node.outputs[0]], self.moves[node.outputs[0]] = arguments[0], nodes
            return
        results: Sequence[Any]
        if any(isinstance(argument, Tensor) for argument in arguments):
            fixed = {
                v for v, given in zip(node.inputs, arguments, strict=True) if not isinstance(given, Tensor)
            }
            check(node, self.session, fixed.__contains__)
            _check_finite(node, arguments)
            results = self._lower(node, arguments)
        else:
            with np.errstate(all="ignore"):
                results = self._operation(node).compute(arguments)
        last = next(reversed(self.network.layers), None)
        for value, result in zip(node.outputs, results, strict=False):
            self.values[value] = self._named(value, result) if isinstance(result, Tensor) else result
            if last is None or node not in last.nodes:
                self.moves[value] = nodes

    def finish(self) -> Lowered:
        outputs: list[list[Part] | Array] = []
        layers = list(self.network.layers)
        buffers = [buffer for each in layers for buffer in (each.output, *(x.buffer for x in each.operands))]
        for value in self.subgraph.outputs:
            result = self.values[value]
            if not isinstance(result, Tensor):
                outputs.append(result)
                continue
            if result.layer is not None and not result.layer.activation and result.layer.pooling is None:
                result.layer.output.wide = True  # the host can read the sums themselves
            outputs.append(parts := self.network.parts(result))
            for part in parts:
                buffers.append(part.buffer)
                part.buffer.region = "outputs" if part.buffer.region == "scratch" else part.buffer.region
        buffers += self.network.bound_buffers()
        moves = dict.fromkeys(node for value in self.subgraph.outputs for node in self.moves.get(value, ()))
        return Lowered(layers, outputs, list(moves), sorted(set(buffers), key=lambda buffer: -buffer.address))

    def _named(self, value: Value, tensor: Tensor) -> Tensor:
        """Give a tensor and its layer's extents the value's name, by which calibrated ranges are found."""
        if (layer := tensor.layer) is not None:
            layer.output.extent.name = value.name
            if not layer.activation and layer.pooling is None:
                layer.sums.name = value.name
        addresses = tensor.addresses.reshape(info(value).static_shape)
        return Tensor(addresses, layer if self.uses[value] == 1 else None, value.name)

    def _operation(self, node: Node) -> Operation:
        return Operation(node, self.session.operators[op_name(node)])

    def _lower(self, node: Node, arguments: list[Any]) -> Sequence[Tensor]:
        name, network = op_name(node), self.network
        if name in MOVES:
            return self._move(node, arguments)
        if name in ACTIVATIONS:
            x = next(argument for argument in arguments if isinstance(argument, Tensor))
            return [network.activate(x, self._function(node, arguments))]
        if name == "QuantizeLinear":
            found = self.requantisations[node.outputs[0]] = Requantisation(
                node, self.lead_ins[node], *arguments[1:]
            )
            return [found.quantised(network, arguments[0])]
        if name == "DequantizeLinear":
            return [self.requantisations[node.inputs[0]].dequantised(network, *arguments)]
        if name in recurrent.DEFAULT_ACTIVATIONS:
            x = network.tensor(arguments[0])
            return recurrent.unroll(network, node, self.session.operators, x, *arguments[1:])
        return [_RULES[name](network, node, *arguments)]

    def _move(self, node: Node, arguments: list[Any]) -> list[Tensor]:
        """Lower a node that only moves data, by running its own kernel on the elements' addresses."""
        name, x, rest = op_name(node), self.network.tensor(arguments[0]), arguments[1:]
        if name == "Concat":
            rest = [self.network.tensor(argument).addresses for argument in rest]
        elif any(isinstance(argument, Tensor) for argument in rest):
            raise Refusal(f"needs the positions and sizes of {name} to be constant")
        elif name == "Pad" and len(rest) > 1 and rest[1] is not None:
            rest[1] = self.network.tensor(rest[1]).addresses if rest[1].any() else np.array(ZERO)
        results = self._operation(node).compute([x.addresses, *rest])
        return [x.arranged(each) if name in RESHAPES else Tensor(each) for each in results]

    def _function(self, node: Node, arguments: list[Any]) -> Function:
        """Turn an activation node into a function of its one computed input."""
        operation = self._operation(node)
        scalars = [
            each.astype(np.float64).reshape(()) if isinstance(each, np.ndarray) else None
            for each in arguments
        ]
        position = next(index for index, each in enumerate(arguments) if isinstance(each, Tensor))

        def apply(x: Array) -> Array:
            result: Array = operation.compute([*scalars[:position], x, *scalars[position + 1 :]])[0]
            return result

        name = op_name(node)
        return Function(
            name, apply, name in _RISING or (name == "LeakyRelu" and attributes(node)["alpha"] >= 0)
        )


def _check_finite(node: Node, arguments: list[Any]) -> None:
    for value, argument in zip(node.inputs, arguments, strict=True):
        if value is not None and isinstance(argument, np.ndarray):
            bad = np.isnan(argument) if op_name(node) in ACTIVATIONS else ~np.isfinite(argument)
            if bad.any():
                raise Refusal(f"holds finite numbers only, but {value.name!r} has {argument[bad][0]}")


def _full(x: Tensor, node: Node) -> Tensor:
    """Reshape a tensor to the node's result, so that constants broadcast against it."""
    return x.arranged(x.addresses.reshape(info(node.outputs[0]).static_shape))


def _sum(network: Network, node: Node, *terms: Tensor | Array) -> Tensor:
    total = functools.reduce(network.add, (_full(term, node) for term in terms if isinstance(term, Tensor)))
    constants = [term for term in terms if not isinstance(term, Tensor)]
    return network.scale(total, offset=sum(constants)) if constants else total


def _subtract(network: Network, node: Node, x: Tensor | Array, y: Tensor | Array) -> Tensor:
    return _sum(network, node, x, network.scale(y, -1.0) if isinstance(y, Tensor) else -y)


def _multiply(network: Network, node: Node, x: Any, y: Any) -> Tensor:
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    if isinstance(y, Tensor):
        return network.multiply(_full(x, node), _full(y, node))
    return network.scale(_full(x, node), y)


def _divide(network: Network, node: Node, x: Tensor, y: Array) -> Tensor:
    if not y.all():
        raise Refusal("holds finite numbers only, but the divisor has a 0")
    return network.scale(_full(x, node), 1 / y.astype(np.float64))


def _matmul(network: Network, node: Node, a: Any, b: Any) -> Tensor:
    if isinstance(a, Tensor):
        return network.affine(a, b.reshape(a.shape[-1], -1).T)
    if len(b.shape) == 1:
        return network.affine(b, a.reshape(-1, a.shape[-1]))
    product = network.affine(_transposed(b), a.reshape(-1, a.shape[-1]))
    return product.arranged(product.addresses.swapaxes(-1, -2))


def _transposed(x: Any) -> Any:
    return x.arranged(x.addresses.swapaxes(-1, -2)) if isinstance(x, Tensor) else x.T


def _gemm(network: Network, node: Node, a: Any, b: Any, c: Tensor | Array | None = None) -> Tensor:
    given = attributes(node)
    a, b = (_transposed(x) if given[key] else x for x, key in ((a, "transA"), (b, "transB")))
    a = a if isinstance(b, Tensor) else network.tensor(a)
    product = network.scale(_matmul(network, node, a, b), given["alpha"])
    if c is None:
        return product
    return _sum(
        network,
        node,
        product,
        network.scale(c, given["beta"]) if isinstance(c, Tensor) else c * given["beta"],
    )


def _batch_norm(network: Network, node: Node, x: Tensor, *statistics: Array) -> Tensor:
    scale, bias, mean, variance = (
        each.astype(np.float64).reshape(-1, *[1] * (len(x.shape) - 2)) for each in statistics
    )
    variance = variance + attributes(node)["epsilon"]
    if (variance <= 0).any():
        raise Refusal(f"holds finite numbers only, but a variance is {variance.min()}")
    gain = scale / np.sqrt(variance)
    return network.scale(x, gain, bias - mean * gain)


def _prelu(network: Network, node: Node, x: Tensor, slope: Array) -> Tensor:
    if slope.min() == slope.max():
        leak = float(slope.max())
        return network.activate(x, Function("PRelu", lambda v: np.where(v < 0, leak * v, v), leak >= 0))
    x = x.shared()
    negative = network.activate(x, Function("Min", lambda value: np.minimum(value, 0), True))
    return network.add(network.scale(negative, slope.astype(np.float64) - 1), x)


def _reduce_mean(network: Network, node: Node, x: Tensor, axes: Array | None = None) -> Tensor:
    if axes is not None and axes.size:
        return network.mean(x, axes.ravel().tolist())
    return network.mean(x, () if attributes(node)["noop_with_empty_axes"] else range(len(x.shape)))


_RULES: dict[str, Callable[..., Tensor]] = {
    "Add": _sum,
    "BatchNormalization": _batch_norm,
    "Conv": windows.convolution,
    "Div": _divide,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda network, node, x: network.mean(x, range(2, len(x.shape))),
    "MatMul": _matmul,
    "Mul": _multiply,
    "Neg": lambda network, node, x: network.scale(x, -1.0),
    "PRelu": _prelu,
    "ReduceMean": _reduce_mean,
    "Sub": _subtract,
    "Sum": _sum,
    **dict.fromkeys(windows.POOLS, windows.pooling),
}
