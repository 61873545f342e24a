"""GroupQueryAttention, with its growing, preallocated, sliding and quantised key-value caches."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import info
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.dtypes import FLOAT32, INT64
from tensorbus._ops.nn.attention import (
    attend,
    mask_bias,
    merge_heads,
    query_positions,
    rotary_embedding,
    split_heads,
    total_bias,
    visible,
)
from tensorbus._ops.nn.common import inputs_of
from tensorbus._ops.nn.lowering import Lowering, Size, settings
from tensorbus._ops.shapes import check_choice, int_array

_DEFAULTS = {
    "num_heads": ...,
    "kv_num_heads": ...,
    "scale": 0.0,
    "softcap": 0.0,
    "causal": 1,
    "local_window_size": -1,
    "sliding_window_cache": 0,
    "do_rotary": 0,
    "rotary_interleaved": 0,
    "smooth_softmax": 0,
    "qk_output": 0,
    "qk_norm_epsilon": 1e-6,
    "q_norm_epsilon": None,
    "k_norm_epsilon": None,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
}
_WIDEST_FUSED_HEAD = 256
_ZERO, _ONE = int_array(0), int_array(1)


class _CacheFormat:
    """How a cache holds keys or values: as they are, or quantised to 8 bits, or to 4 with two in a byte."""

    def __init__(
        self, graph: Lowering, past: ir.Value, new: ir.Value, scale: ir.Value | None, kind: str
    ) -> None:
        self._graph, self._past, self._new, self._scale = graph, past, new, scale
        self._in_pairs = info(past).dtype == np.uint8
        if kind == "NONE":
            self._scale = None
        elif scale is None:
            raise ValueError("a quantised cache needs its scale")
        elif kind == "PER_CHANNEL":
            self._scale = graph.reshape(scale, graph.dim(new, 1), 1, -1)

    def stored(self, x: ir.Value) -> ir.Value:
        graph = self._graph
        if self._scale is None:
            return x
        steps = graph.op("Div", graph.cast(x, FLOAT32), self._scale)
        if not self._in_pairs:
            return graph.op("QuantizeLinear", steps, np.ones((), FLOAT32), graph.scalar(0, self._past))
        steps = graph.op("Clip", graph.op("Round", steps), graph.scalar(-8, steps), graph.scalar(7, steps))
        low, high = (graph.slice(steps, 3, first, graph.dim(x, 3), 2) for first in (0, 1))
        both = graph.op("Add", graph.plus(low, graph.scaled(high, 16)), graph.scalar(8 * 17, steps))
        return graph.cast(both, np.uint8)

    def restored(self, cache: ir.Value) -> ir.Value:
        graph = self._graph
        if self._scale is None:
            return cache
        steps = graph.cast(cache, FLOAT32)
        if self._in_pairs:
            high = graph.op("Floor", graph.scaled(steps, 1 / 16))
            halves = (graph.op("Sub", steps, graph.scaled(high, 16)), high)
            pairs = graph.op("Concat", *(graph.unsqueeze(half, 4) for half in halves), axis=4)
            shape = (*(graph.dim(cache, axis) for axis in range(3)), graph.dim(self._new, 3))
            steps = graph.op("Sub", graph.reshape(pairs, *shape), graph.scalar(8, steps))
        return graph.cast_like(graph.op("Mul", steps, self._scale), self._new)


def _evicted(graph: Lowering, tokens: ir.Value, room: Size, window: int) -> ir.Value:
    """How many of `tokens` have left a sliding cache, which frees all its slack whenever it is full."""
    batch = graph.vector(graph.size("Sub", room, window - 1))
    excess = graph.op("Max", graph.op("Sub", tokens, graph.vector(room)), _ZERO)
    return graph.op(
        "Mul", graph.op("Div", graph.op("Add", excess, graph.op("Sub", batch, _ONE)), batch), batch
    )


def _rows_from(graph: Lowering, cache: ir.Value, firsts: ir.Value, count: Size) -> ir.Value:
    """`count` rows of each sequence's cache, from its own first. The last row stands in beyond the end."""
    rows = graph.op("Add", graph.unsqueeze(firsts, 1), graph.count(count))
    rows = graph.op("Min", rows, graph.vector(graph.size("Sub", graph.dim(cache, 2), 1)))
    by_time = graph.op("Transpose", cache, perm=(0, 2, 1, 3))
    picked = graph.op("GatherND", by_time, graph.unsqueeze(rows, 2), batch_dims=1)
    return graph.op("Transpose", picked, perm=(0, 2, 1, 3))


def _heads(graph: Lowering, node: ir.Node, given: Mapping[str, Any]) -> list[ir.Value]:
    """The queries, keys and values as [batch, heads, time, size], normalised if the node says so."""
    query, key, value, *_, query_norm, key_norm, _ = inputs_of(node, 17, 1)
    counts = (given["num_heads"], given["kv_num_heads"], given["kv_num_heads"])
    if key is None:
        heads = [*graph.ops("Split", 3, split_heads(graph, query, sum(counts)), int_array(counts), axis=1)]
    else:
        heads = [split_heads(graph, x, count) for x, count in zip((query, key, value), counts, strict=True)]
    for index, (weight, name) in enumerate(((query_norm, "q_norm_epsilon"), (key_norm, "k_norm_epsilon"))):
        if weight is not None:
            epsilon = given[name] or given["qk_norm_epsilon"]
            heads[index] = graph.op("RMSNormalization", heads[index], weight, epsilon=epsilon)
    return heads


def _group_query_attention(
    builder: Builder, node: ir.Node, opset: int, *, fused: bool = False
) -> list[ir.Value]:
    graph, given = Lowering(builder), settings(node, **_DEFAULTS)
    *pasts, last, total, cos, sin, ids, added, sink, key_scale, value_scale, _, _, valid = inputs_of(
        node, 17
    )[3:]
    if last is None or total is None:
        raise ValueError("seqlens_k and total_sequence_length are needed")
    check_choice(given["qk_output"], (0, 2), "qk_output")
    window, slides = given["local_window_size"], given["sliding_window_cache"]
    if slides and (window < 1 or pasts[0] is None or added is not None or given["qk_output"]):
        raise ValueError(
            "a sliding cache needs a window and a past, and takes no attention_bias or qk_output"
        )
    query, key, value = _heads(graph, node, given)
    queries, total = graph.dim(query, 2), graph.reshape(graph.cast(total, INT64), 1)
    # `last` is the position of each sequence's last token. The new tokens may be padded beyond it.
    lengths = graph.op("Add", graph.reshape(graph.cast(last, INT64), -1), _ONE)
    arrivals = graph.vector(queries) if valid is None else graph.cast(valid, INT64)
    starts = graph.op("Max", graph.op("Sub", lengths, arrivals), _ZERO)

    size = graph.dim(query, 3)
    fused = (
        fused and info(query).dtype == FLOAT32 and isinstance(size, int) and 0 < size <= _WIDEST_FUSED_HEAD
    )
    if given["do_rotary"] and fused and ids is None and info(cos).is_static:
        query, key = (
            graph.op("tensorbus.Rotate", x, cos, sin, starts, interleaved=given["rotary_interleaved"])
            for x in (query, key)
        )
    elif given["do_rotary"]:
        if ids is None:
            ids = graph.op("Add", graph.unsqueeze(starts, 1), graph.count(queries))
        elif valid is None:  # of a first prompt's ids only the very first counts
            counted = graph.op("Add", graph.slice(graph.reshape(ids, -1), 0, 0, 1), graph.count(queries))
            ids = graph.op("Where", graph.op("Equal", total, graph.vector(queries)), counted, ids)
        width, interleaved = graph.size("Mul", graph.dim(cos, 1), 2), given["rotary_interleaved"]
        # A layer that shares another's cache brings no keys of its own.
        same_count = (info(key).shape or ())[2:3] == (info(query).shape or ())[2:3]
        key_ids = ids if same_count else graph.slice(ids, 1, 0, graph.dim(key, 2))
        query = rotary_embedding(graph, query, (cos, sin), ids, 0, width, interleaved)
        key = rotary_embedding(graph, key, (cos, sin), key_ids, 0, width, interleaved)

    presents = [key, value]
    is_plain = not slides and given["k_quant_type"] == given["v_quant_type"] == "NONE"
    if pasts[0] is not None and fused and is_plain:
        key, value = presents = [
            graph.op("tensorbus.AppendToCache", past, new, starts, total)
            for past, new in zip(pasts, presents, strict=True)
        ]
    elif pasts[0] is not None:
        # The cache grows with each step, or is a buffer with room to spare, or slides.
        capacity = graph.dim(pasts[0], 2)
        if slides:
            gone, going = (_evicted(graph, tokens, capacity, window) for tokens in (starts, lengths))
            starts, lengths = graph.op("Sub", starts, gone), graph.op("Sub", lengths, gone)
            room = graph.size("Add", capacity, queries)
        else:
            room = graph.size("Max", total, capacity)
        seen = []
        for index, (past, new, scale) in enumerate(
            zip(pasts, (key, value), (key_scale, value_scale), strict=True)
        ):
            form = _CacheFormat(graph, past, new, scale, given[f"{'kv'[index]}_quant_type"])
            cache = graph.op("TensorScatter", graph.pad_end(past, 2, room), form.stored(new), starts, axis=2)
            seen.append(form.restored(cache))
            presents[index] = (
                _rows_from(graph, cache, graph.op("Sub", going, gone), capacity) if slides else cache
            )
        key, value = seen

    if sink is None and given["smooth_softmax"] == 1:
        sink = graph.op("Identity", graph.scalar(0, query))
    if (
        fused
        and isinstance(size, int)
        and given["causal"]
        and added is None
        and sink is None
        and not given["qk_output"]
    ):
        scoring = {
            "scale": given["scale"] or size**-0.5,
            "softcap": given["softcap"],
            "window": max(window, 0),
        }
        output = graph.op("tensorbus.CausalAttention", query, key, value, starts, lengths, **scoring)
        return [merge_heads(graph, output), *presents]

    keys, positions = graph.dim(key, 2), graph.unsqueeze(graph.op("Sub", lengths, _ONE), 1, 2, 3)
    if given["causal"]:
        positions = graph.op(
            "Min", query_positions(graph, queries, graph.unsqueeze(starts, 1, 2, 3)), positions
        )
    hidden = mask_bias(
        graph, visible(graph, positions, keys, window - 1 if window > 0 else -1, 0), -np.inf, query
    )
    bias = total_bias(graph, hidden, None if added is None else graph.pad_end(added, 3, keys))
    steps = attend(graph, query, key, value, bias, given["scale"] or None, given["softcap"], sink=sink)
    results = [merge_heads(graph, steps.output), *presents]
    if given["qk_output"] == 2:
        results.append(graph.slice(steps.weights, 3, 0, total))
    return results


LOWERINGS: dict[str, Upgrade] = {"GroupQueryAttention": _group_query_attention}
FUSING: dict[str, Upgrade] = {"GroupQueryAttention": partial(_group_query_attention, fused=True)}
