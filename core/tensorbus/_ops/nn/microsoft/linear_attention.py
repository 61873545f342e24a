"""The layers of hybrid language models such as Qwen3.5, which carry a state of fixed size between steps."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, TensorInfo, info
from tensorbus._ops.definition import Builder, Operator, Upgrade
from tensorbus._ops.dtypes import FLOAT32, widen
from tensorbus._ops.nn.common import check_shape, inputs_of, shared_type
from tensorbus._ops.nn.convolution import spelt_out
from tensorbus._ops.nn.lowering import Lowering, refuse, settings
from tensorbus._ops.shapes import check_choice, check_rank

_ONLY_FOR_CUDA = {
    "state_update_capacity": 0,
    "state_channels_last": -1,
    "state_length": 0,
    "input_channel_offset": 0,
    "input_channels": 0,
    "state_window": 0,
}


def _infer_attention(
    query: TensorInfo,
    key: TensorInfo,
    value: TensorInfo,
    past: TensorInfo | None = None,
    decay: TensorInfo | None = None,
    rate: TensorInfo | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 0,
    state_window: int = 0,
) -> tuple[TensorInfo, TensorInfo]:
    check_choice(update_rule, ("linear", "gated", "delta", "gated_delta"), "update_rule")
    check_choice(state_window, (0,), "state_window")
    fewer, more = sorted((q_num_heads, kv_num_heads))
    if fewer < 1 or more % fewer:
        raise ValueError("one of q_num_heads and kv_num_heads must be a positive multiple of the other")
    if ("gated" in update_rule and decay is None) or ("delta" in update_rule and rate is None):
        raise ValueError(f"the rule {update_rule} lacks its decay or its beta")
    batch, time, width = check_rank(query, 3, "query")
    value_size = check_rank(value, 3, "value")[2] // kv_num_heads
    state = (batch, kv_num_heads, width // q_num_heads, value_size)
    check_shape(past, state, "past_state")
    dtype = shared_type(query, key, value)
    return TensorInfo(dtype, (batch, time, value_size * more)), TensorInfo(
        past.dtype if past else dtype, state
    )


def _attention(
    query: Array,
    key: Array,
    value: Array,
    past: Array | None = None,
    decay: Array | None = None,
    rate: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    **_: int,
) -> tuple[Array, Array]:
    batch, time, width = query.shape
    size, value_size = width // q_num_heads, value.shape[2] // kv_num_heads

    def by_head(x: Array, size: int) -> Array:
        """[batch, time, heads that the state has, those that share one, size]"""
        heads = widen(x).reshape(batch, time, x.shape[2] // size, size)
        heads = heads.repeat(max(kv_num_heads // heads.shape[2], 1), axis=2)
        return heads.reshape(batch, time, kv_num_heads, heads.shape[2] // kv_num_heads, size)

    queries, keys, values = by_head(query, size), by_head(key, size), by_head(value, value_size)
    factors: Any = None
    if decay is not None and "gated" in update_rule:
        factors = np.exp(by_head(decay, decay.shape[2] // kv_num_heads)).swapaxes(3, 4)
    rates = by_head(rate, 1) if rate is not None and "delta" in update_rule else None
    shape = (batch, kv_num_heads, size, value_size)
    state = np.zeros(shape, queries.dtype) if past is None else widen(past).copy()
    output = np.empty((*queries.shape[:-1], value_size), queries.dtype)
    for step in range(time):
        if factors is not None:
            state *= factors[:, step]
        news = values[:, step]
        if rates is not None:
            news = rates[:, step] * (news - keys[:, step] @ state)
        state += keys[:, step].swapaxes(2, 3) * news
        output[:, step] = queries[:, step] @ state
    output *= scale or size**-0.5
    output = output.reshape(batch, time, max(q_num_heads, kv_num_heads) * value_size)
    return output.astype(query.dtype, copy=False), state.astype((query if past is None else past).dtype)


def _gates(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value | None]:
    settings(node)
    graph, (a, bias, factor, b) = Lowering(builder), inputs_of(node, 4, 3)
    decay = graph.op("Mul", graph.op("Softplus", graph.plus(graph.cast(a, FLOAT32), bias)), factor)
    return [graph.cast_like(decay, a), None if b is None else graph.op("Sigmoid", b)]


def _causal_convolution(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    graph = Lowering(builder)
    given = settings(node, {"ndim": 1, **_ONLY_FOR_CUDA}, activation="none", dilation=1, channels_last=0)
    check_choice(given["activation"], ("none", "silu", "swish"), "activation")
    x, weights, bias, past = inputs_of(node, 4, 2)
    channels, _, taps = shape = info(weights).static_shape

    def swapped(x: ir.Value) -> ir.Value:
        return graph.op("Transpose", x, perm=(0, 2, 1)) if given["channels_last"] else x

    x, memory = swapped(x), (taps - 1) * given["dilation"]
    if past is None:
        whole = graph.op("Pad", x, graph.vector(0, 0, memory, 0, 0, 0))
    else:
        whole = graph.op("Concat", swapped(past), x, axis=2)
    window = spelt_out({"group": channels, "dilations": (given["dilation"],)}, info(whole).shape, shape)
    result = graph.op("Conv", whole, weights, bias, **window)
    if given["activation"] != "none":
        result = graph.op("Swish", result)
    return [swapped(result), swapped(graph.slice(whole, 2, graph.dim(x, 2), graph.dim(whole, 2)))]


def _gated_norm(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), settings(node, activation="silu", epsilon=1e-5)
    check_choice(given["activation"], ("silu", "swish", "sigmoid"), "activation")
    inputs = inputs_of(node, 3, 3)
    x, scale, gate = (graph.cast(value, FLOAT32) for value in inputs)
    rows = graph.op(
        "RMSNormalization", graph.reshape(x, -1, graph.dim(scale, 0)), scale, epsilon=given["epsilon"]
    )
    opened = graph.op("Sigmoid" if given["activation"] == "sigmoid" else "Swish", gate)
    result = graph.op("Mul", graph.op("Reshape", rows, graph.op("Shape", x), allowzero=1), opened)
    return graph.cast_like(result, inputs[0])


def _gated_add(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    x, y, gate, weight = inputs_of(node, 4, 3)
    refuse(gate_weight=weight)
    return builder.op("Add", x, builder.op("Mul", y, gate))


LOWERINGS: dict[str, Upgrade] = {
    "CausalConvWithState": _causal_convolution,
    "GatedAdd": _gated_add,
    "GatedRMSNorm": _gated_norm,
    "LinearAttentionGate": _gates,
}

OPERATORS = [Operator("com.microsoft.LinearAttention", _infer_attention, _attention)]
