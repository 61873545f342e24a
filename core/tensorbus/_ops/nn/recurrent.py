"""RNN, GRU and LSTM: three cells, and one loop over time and direction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorbus._graph import Array, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import INTEGERS, widen
from tensorbus._ops.nn.common import check_shape, shared_type
from tensorbus._ops.shapes import check_choice, check_rank, check_type, same_dim

Activation = Callable[[Array], Array]

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: np.where(x > alpha, x, 0), (1.0,)),
    "elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
}


@dataclass(frozen=True)
class _Direction:
    """The weights and activations of a cell in one direction. `recurrence` is R transposed."""

    recurrence: Array
    recurrence_bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]
    attributes: Mapping[str, Any]

    def gate(self, activation: int, x: Array) -> Array:
        limit = self.attributes.get("clip")
        return self.activations[activation](x if limit is None else x.clip(-limit, limit))


def _rnn_step(cell: _Direction, x: Array, hidden: Array) -> tuple[Array, ...]:
    return (cell.gate(0, x + hidden @ cell.recurrence + cell.recurrence_bias),)


def _gru_step(cell: _Direction, x: Array, hidden: Array) -> tuple[Array, ...]:
    size = hidden.shape[1]
    gates, candidate = np.s_[..., : 2 * size], np.s_[..., 2 * size :]
    both = cell.gate(0, x[gates] + hidden @ cell.recurrence[gates] + cell.recurrence_bias[gates])
    update, reset = both[:, :size], both[:, size:]
    if cell.attributes.get("linear_before_reset"):
        carried = reset * (hidden @ cell.recurrence[candidate] + cell.recurrence_bias[candidate])
    else:
        carried = (reset * hidden) @ cell.recurrence[candidate] + cell.recurrence_bias[candidate]
    return ((1 - update) * cell.gate(1, x[candidate] + carried) + update * hidden,)


def _lstm_step(cell: _Direction, x: Array, hidden: Array, memory: Array) -> tuple[Array, ...]:
    gates = x + hidden @ cell.recurrence + cell.recurrence_bias
    admit, emit, keep, candidate = gates.reshape(len(x), 4, hidden.shape[1]).swapaxes(0, 1)
    peepholes = None if cell.peepholes is None else cell.peepholes.reshape(3, hidden.shape[1])
    if peepholes is not None:
        admit += peepholes[0] * memory
        keep += peepholes[2] * memory
    admit = cell.gate(0, admit)
    keep = 1 - admit if cell.attributes.get("input_forget") else cell.gate(0, keep)
    memory = keep * memory + admit * cell.gate(1, candidate)
    if peepholes is not None:
        emit += peepholes[1] * memory
    return cell.gate(0, emit) * cell.activations[2](memory), memory


@dataclass(frozen=True)
class _Recurrent:
    """The shape rule and kernel of RNN, GRU or LSTM. The last inputs are initial states, then peepholes."""

    step: Callable[..., tuple[Array, ...]]
    gates: int
    states: int
    default_activations: tuple[str, ...]

    def activations(self, attributes: Mapping[str, Any]) -> list[list[Activation]]:
        """The functions of each direction."""
        direction = attributes.get("direction", "forward")
        check_choice(direction, ("forward", "reverse", "bidirectional"), "direction")
        directions, count = 2 if direction == "bidirectional" else 1, len(self.default_activations)
        names = attributes.get("activations") or self.default_activations * directions
        if len(names) < count * directions:
            raise ValueError(f"activations needs {count * directions} names, not {len(names)}")
        sources = [iter(attributes.get(name, ())) for name in ("activation_alpha", "activation_beta")]
        functions: list[Activation] = []
        for name in names:
            check_choice(name.lower(), list(_ACTIVATIONS), "an activation")
            function, defaults = _ACTIVATIONS[name.lower()]
            functions.append(partial(function, *map(next, sources, defaults)))
        return [functions[index * count : (index + 1) * count] for index in range(directions)]

    def infer(
        self,
        x: TensorInfo,
        w: TensorInfo,
        r: TensorInfo,
        bias: TensorInfo | None = None,
        lengths: TensorInfo | None = None,
        *rest: TensorInfo | None,
        **attributes: Any,
    ) -> tuple[TensorInfo, ...]:
        directions, batch_first = len(self.activations(attributes)), attributes.get("layout")
        time, batch, features = check_rank(x, 3)
        if batch_first:
            time, batch = batch, time
        size = check_rank(r, 3, "R")[2]
        size = same_dim(size, attributes.get("hidden_size", size), "hidden_size and the last dimension of R")
        check_shape(w, (directions, self.gates * size, features), "W")
        check_shape(r, (directions, self.gates * size, size), "R")
        check_shape(bias, (directions, 2 * self.gates * size), "B")
        check_shape(lengths, (batch,), "sequence_lens")
        if lengths is not None:
            check_type(lengths, INTEGERS, "sequence_lens")
        state = (batch, directions, size) if batch_first else (directions, batch, size)
        for index, extra in enumerate(rest):
            if index < self.states:
                check_shape(extra, state, "the initial state")
            else:
                check_shape(extra, (directions, 3 * size), "P")
        dtype = shared_type(x, w, r, bias, *rest)
        sequence = (batch, time, directions, size) if batch_first else (time, *state)
        return TensorInfo(dtype, sequence), *[TensorInfo(dtype, state)] * self.states

    def compute(
        self,
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        *rest: Array | None,
        **attributes: Any,
    ) -> tuple[Array, ...]:
        batch_first = attributes.get("layout")
        source = widen(x.swapaxes(0, 1) if batch_first else x)
        (time, batch, features), (directions, width, size) = source.shape, r.shape
        if lengths is not None and ((lengths < 0) | (lengths > time)).any():
            raise ValueError(f"sequence_lens must lie between 0 and {time}")
        *initial, peepholes = (*rest, None, None, None)[: self.states + 1]
        states = np.zeros((self.states, directions, batch, size), source.dtype)
        for state, value in zip(states, initial, strict=True):
            if value is not None:
                state[...] = value.swapaxes(0, 1) if batch_first else value
        biases = np.zeros((directions, 2 * width), source.dtype) if bias is None else widen(bias)
        sequence = np.zeros((time, directions, batch, size), source.dtype)
        for index, activations in enumerate(self.activations(attributes)):
            own_peepholes = None if peepholes is None else widen(peepholes[index])
            recurrence = np.require(widen(r[index]), requirements="A").T
            cell = _Direction(recurrence, biases[index, width:], own_peepholes, activations, attributes)
            projected = source.reshape(time * batch, features) @ widen(w[index]).T + biases[index, :width]
            backwards = index == 1 or attributes.get("direction") == "reverse"
            inputs = projected.reshape(time, batch, width)
            self._scan(cell, inputs, lengths, backwards, states[:, index], sequence[:, index])
        if batch_first:
            sequence, states = sequence.transpose(2, 0, 1, 3), states.swapaxes(1, 2)
        return sequence.astype(x.dtype, copy=False), *states.astype(x.dtype, copy=False)

    def _scan(
        self, cell: _Direction, x: Array, lengths: Array | None, backwards: bool, states: Array, out: Array
    ) -> None:
        """Advance `states` in place. A sequence rests at the times that are past its length."""
        for time in range(len(x))[:: -1 if backwards else 1]:
            active = True if lengths is None else (time < lengths)[:, None]
            results = self.step(cell, x[time], *states)
            for target, result in zip((out[time], *states), (results[0], *results), strict=True):
                np.copyto(target, result, where=active)
        if lengths is not None:
            states[:, lengths == 0] = 0


_KINDS = {
    "RNN": _Recurrent(_rnn_step, gates=1, states=1, default_activations=("Tanh",)),
    "GRU": _Recurrent(_gru_step, gates=3, states=1, default_activations=("Sigmoid", "Tanh")),
    "LSTM": _Recurrent(_lstm_step, gates=4, states=2, default_activations=("Sigmoid", "Tanh", "Tanh")),
}

OPERATORS = [Operator(name, kind.infer, kind.compute) for name, kind in _KINDS.items()]
