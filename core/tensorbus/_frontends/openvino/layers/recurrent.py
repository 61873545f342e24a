"""Converters for LSTM, GRU and plain RNN layers, as cells and as sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import LayerBuilder
from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded, dtype, fixed, literal

_OPERATORS = {"lstm": "LSTM", "gru": "GRU", "rnn": "RNN"}
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_SWAP = [1, 0, 2]


def _operator(layer: Layer) -> str:
    return _OPERATORS[layer.kind.removesuffix("sequence").removesuffix("cell")]


@converts("LSTMSequence", "GRUSequence", "RNNSequence")
def _sequence(b: LayerBuilder, x: Value, *others: Value) -> list[Value]:
    count = 2 if _operator(b.layer) == "LSTM" else 1
    lengths, w, r, bias = others[count : count + 4]
    states = [b.transpose(state, _SWAP) for state in others[:count]]
    used = None if _is_whole_length(lengths, x) else b.cast(lengths, ir.DataType.INT32)
    y, *last = _recur(b, b.transpose(x, _SWAP), w, r, bias, used, states)
    return [b.transpose(y, [2, 1, 0, 3]), *(b.transpose(state, _SWAP) for state in last)]


@converts("LSTMCell", "GRUCell", "RNNCell")
def _cell(b: LayerBuilder, *inputs: Value) -> list[Value]:
    count = 2 if _operator(b.layer) == "LSTM" else 1
    if len(inputs) > count + 4 and fixed(inputs[-1]).any():
        raise ValueError("peepholes are not supported")
    x, *others = (b.op("Unsqueeze", each, [0]) for each in inputs[: count + 4])
    w, r, *bias = others[count:]
    _, *last = _recur(b, x, w, r, bias[0] if bias else None, None, others[:count])
    return [b.op("Squeeze", state, [0]) for state in last]


def _is_whole_length(lengths: Value, x: Value) -> bool:
    """Whether `lengths` only repeats the size of the time axis of `x`, as converters make it."""

    def source(value: Value | None, *through: str) -> Value | None:
        while value is not None and (node := value.producer()) is not None and node.op_type in through:
            value = node.inputs[0]
        return value

    picked = source(lengths, "Cast", "Expand", "Reshape", "Squeeze", "Unsqueeze")
    gather = picked.producer() if picked is not None else None
    if gather is None or gather.op_type != "Gather" or gather.inputs[1] is None:
        return False
    shape, axis = source(gather.inputs[0], "Cast"), literal(gather.inputs[1])
    measure = shape.producer() if shape is not None else None
    if measure is None or measure.op_type != "Shape" or measure.attributes or axis is None or axis.size != 1:
        return False
    before = x.producer()
    if before is not None and before.op_type == "Transpose" and before.inputs[0] is measure.inputs[0]:
        return bool(axis.item() == before.attributes.get_ints("perm", (2, 1, 0))[1])
    return measure.inputs[0] is x and bool(axis.item() == 1)


def _recur(
    b: LayerBuilder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    states: list[Value],
) -> Sequence[Value]:
    """Add ONNX's LSTM, GRU or RNN, with the gates and biases rearranged into its order."""
    layer, name = b.layer, _operator(b.layer)
    hidden = bounded(layer.integer("hidden_size"), "hidden_size")
    direction = layer.text("direction", "forward")
    directions = 2 if direction == "bidirectional" else 1
    resets_late = layer.flag("linear_before_reset")
    if layer.flag("input_forget"):
        raise ValueError("input_forget is not supported")
    if name == "LSTM":
        gates = layer.text("weights_format", "fico")
        rows = np.concatenate([np.arange(hidden) + hidden * gates.index(gate) for gate in "iofc"])
        w, r = (b.op("Gather", each, rows, axis=1) for each in (w, r))
        bias = bias and b.op("Gather", bias, rows, axis=1)
    if bias is not None:
        # An IR holds the sum of ONNX's two biases, but for the one that the reset gate multiplies.
        width = hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[name]
        zeros = np.zeros((directions, width - hidden * resets_late), dtype(x).numpy())
        parts = b.ops("Split", 2, bias, [width, hidden], axis=1) if resets_late else [bias]
        bias = b.op("Concat", parts[0], zeros, *parts[1:], axis=1)
    activations = layer.words("activations") or _ACTIVATIONS[name]
    return b.ops(
        name,
        1 + len(states),
        *(x, w, r, bias, lengths, *states),
        hidden_size=hidden,
        direction=direction,
        activations=None
        if activations == _ACTIVATIONS[name]
        else [*map(str.title, activations)] * directions,
        clip=layer.number("clip", 0) if 0 < layer.number("clip", 0) < math.inf else None,
        linear_before_reset=1 if resets_late else None,
    )
