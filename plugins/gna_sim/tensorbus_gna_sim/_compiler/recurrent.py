"""RNN, GRU and LSTM, unrolled onto affine, diagonal and activation layers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorbus.plugin import Array, Node, Operator, Refusal, attributes, op_name
from tensorbus_gna_sim._compiler.layers import Function, Layer
from tensorbus_gna_sim._compiler.network import Network, Tensor

DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}

# The operators that a gate may name, with the defaults of the alpha and beta that they take.
_GATE_FUNCTIONS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "Softplus": {},
    "LeakyRelu": {"alpha": 0.01},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
}


def gate_functions(node: Node, operators: Mapping[str, Operator]) -> list[Function]:
    """The activations of both directions, in order. Raises `Refusal` for one that it does not know."""
    given = attributes(node)
    known = {name.lower(): name for name in _GATE_FUNCTIONS}
    numbers = {key: iter(given.get(f"activation_{key}") or ()) for key in ("alpha", "beta")}
    functions = []
    for spelling in given.get("activations") or DEFAULT_ACTIVATIONS[op_name(node)] * 2:
        name = known.get(spelling.lower())
        if name is None:
            raise Refusal(f"takes the gate activations {', '.join(_GATE_FUNCTIONS)}, not {spelling}")
        keywords = {key: next(numbers[key], default) for key, default in _GATE_FUNCTIONS[name].items()}
        functions.append(Function(name, partial(operators[name].kernel, **keywords)))
    return functions


class _Cell:
    """Emits the layers of one time step in one direction.

    Each gate is an affine layer on the hidden state, with the input's share in its bias slot. The methods
    `rnn`, `gru` and `lstm` take those shares and the states, and return the next states.
    """

    def __init__(
        self,
        network: Network,
        given: Mapping[str, Any],
        functions: list[Function],
        recurrence: Array,
        bias: Array,
        peepholes: Array | None,
    ) -> None:
        self.network, self.given, self.functions = network, given, functions
        size = recurrence.shape[1]
        self.recurrence = list(recurrence.reshape(-1, size, size))
        self.bias = bias.reshape(-1, size)
        self.peepholes = None if peepholes is None else peepholes.reshape(3, size)
        limit = given.get("clip")
        self.clip = () if limit is None else (Function("Clip", lambda x: x.clip(-limit, limit)),)

    def carried(self, gate: int, state: Tensor) -> Tensor:
        """The hidden state's share of a gate: the recurrent weights times `state`, plus their bias."""
        return self.network.scale(self.network.affine(state, self.recurrence[gate]), offset=self.bias[gate])

    def gate(self, function: int, *terms: Tensor) -> Tensor:
        total = terms[0]
        for term in terms[1:]:
            total = self.network.add(total, term)
        return self.network.activate(total, *self.clip, self.functions[function]).shared()

    def blend(self, first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
        return self.network.add(self.network.multiply(*first), self.network.multiply(*second)).shared()

    def complement(self, gate: Tensor) -> Tensor:
        return self.network.scale(gate, -1.0, 1.0)

    def rnn(self, x: list[Tensor], hidden: Tensor) -> list[Tensor]:
        return [self.gate(0, self.carried(0, hidden), x[0])]

    def gru(self, x: list[Tensor], hidden: Tensor) -> list[Tensor]:
        update, reset = (self.gate(0, self.carried(gate, hidden), x[gate]) for gate in (0, 1))
        if self.given.get("linear_before_reset"):
            carried = self.network.multiply(reset, self.carried(2, hidden))
        else:
            carried = self.carried(2, self.network.multiply(reset, hidden))
        return [self.blend((self.complement(update), self.gate(1, carried, x[2])), (update, hidden))]

    def lstm(self, x: list[Tensor], hidden: Tensor, memory: Tensor) -> list[Tensor]:
        def peeping(gate: int, memory: Tensor) -> Tensor:
            peep = [] if self.peepholes is None else [self.network.scale(memory, self.peepholes[gate])]
            return self.gate(0, self.carried(gate, hidden), x[gate], *peep)

        admit = peeping(0, memory)
        keep = self.complement(admit) if self.given.get("input_forget") else peeping(2, memory)
        memory = self.blend((keep, memory), (admit, self.gate(1, self.carried(3, hidden), x[3])))
        squashed = self.network.activate(memory, self.functions[2])
        return [self.network.multiply(peeping(1, memory), squashed).shared(), memory]


def unroll(
    network: Network,
    node: Node,
    operators: Mapping[str, Operator],
    x: Tensor,
    weights: Array,
    recurrence: Array,
    bias: Array | None = None,
    lengths: Tensor | Array | None = None,
    *rest: Any,
) -> list[Tensor]:
    """Emit the layers for every time step of an RNN, GRU or LSTM node, and return its outputs."""
    given, kind = attributes(node), op_name(node)
    count = len(DEFAULT_ACTIVATIONS[kind])
    functions = gate_functions(node, operators)
    batch_first = bool(given.get("layout"))
    x = x.arranged(x.addresses.swapaxes(0, 1) if batch_first else x.addresses).shared()
    (time, batch, _), (directions, width, size) = x.shape, recurrence.shape
    if lengths is not None and (isinstance(lengths, Tensor) or (lengths != time).any()):
        raise Refusal(f"runs every sequence for all {time} steps, so sequence_lens must be constantly that")
    *initial, peepholes = (*rest, None, None, None)[: 3 if kind == "LSTM" else 2]
    bias = np.zeros((directions, 2 * width)) if bias is None else bias
    sequence = np.empty((time, directions, batch, size), np.int64)
    finals = np.empty((len(initial), directions, batch, size), np.int64)
    for direction in range(directions):
        own = None if peepholes is None else peepholes[direction]
        cell = _Cell(
            network,
            given,
            functions[direction * count :],
            recurrence[direction],
            bias[direction, width:],
            own,
        )
        shares = [
            network.scale(network.affine(x, matrix), offset=offset)
            for matrix, offset in zip(
                weights[direction].reshape(-1, size, x.shape[2]),
                bias[direction, :width].reshape(-1, size),
                strict=True,
            )
        ]
        states = [_initial(network, each, direction, batch_first, (batch, size)) for each in initial]
        backwards = direction == 1 or given.get("direction") == "reverse"
        previous: list[Layer] = []
        for step in range(time)[:: -1 if backwards else 1]:
            with network.recording() as layers:
                states = getattr(cell, kind.lower())([share[step] for share in shares], *states)
            previous = _share_scales(previous, [layer for layer in layers if layer.kind != "copy"])
            sequence[step, direction] = states[0].addresses
            if len(network.layers) > network.generation.layers:
                raise Refusal(
                    f"generation {network.generation.name} holds at most {network.generation.layers} layers, "
                    f"and {time} steps of {len(previous)} layers each need more"
                )
        finals[:, direction] = [state.addresses for state in states]
        for state, result in zip(states, (*node.outputs[1:], None, None), strict=False):
            buffer = network.operand(state).buffer
            buffer.region = "states"
            buffer.extent.covers = (result.name,) if result is not None and result.name else ()
    if batch_first:
        sequence, finals = sequence.transpose(2, 0, 1, 3), finals.swapaxes(1, 2)
    return [Tensor(sequence), *map(Tensor, finals)]


def _initial(
    network: Network, state: Tensor | Array | None, direction: int, batch_first: bool, shape: tuple[int, int]
) -> Tensor:
    """The state that the first step in a direction reads. It is zero if the node gives none."""
    if state is None:
        return network.tensor(np.zeros(shape))
    whole = network.tensor(state)
    part = whole.arranged(
        whole.addresses[:, direction] if batch_first else whole.addresses[direction]
    ).shared()
    buffer = network.operand(part).buffer
    if buffer.contents is None:
        buffer.region = "states"
    return part


def _share_scales(previous: list[Layer], layers: list[Layer]) -> list[Layer]:
    """Give each step the scale factors of the one before, so that all use one copy of weights and tables."""
    for before, layer in zip(previous, layers, strict=False):
        layer.sums.tie(before.sums)
        layer.output.extent.tie(before.output.extent)
        for old, new in zip(before.operands, layer.operands, strict=True):
            new.buffer.extent.tie(old.buffer.extent)
    return layers
