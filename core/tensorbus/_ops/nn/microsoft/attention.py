"""The forms of attention that ONNX Runtime's optimiser and model builders write."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import info
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.dtypes import INT64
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
from tensorbus._ops.nn.common import has_output, inputs_of
from tensorbus._ops.nn.lowering import Lowering, Size, refuse, settings
from tensorbus._ops.nn.microsoft.quantized import integer_product
from tensorbus._ops.shapes import check_choice, int_array

_SHARED = {"num_heads": ..., "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
_UNSUPPORTED = {"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0}


def _thirds(graph: Lowering, x: ir.Value, axis: int, sizes: Sequence[Size]) -> Sequence[ir.Value]:
    return graph.ops("Split", 3, x, graph.vector(*sizes), axis=axis)


def _key_masks(graph: Lowering, mask: ir.Value, batch: Size, keys: Size) -> list[ir.Value]:
    """Boolean masks over the keys, from ONNX Runtime's `mask_index`.

    That is a raw mask, [batch, keys] or [batch, queries, keys], or each sequence's end and then its start.
    """
    rank = info(mask).rank
    check_choice(rank, (1, 2, 3), "the rank of the mask")
    if rank != 1:
        return [
            graph.unsqueeze(
                graph.op("Greater", mask, graph.scalar(0, mask)), *((1, 2) if rank == 2 else (1,))
            )
        ]
    given, bounds = graph.dim(mask, 0), graph.cast(mask, INT64)
    if given == batch:
        return [graph.op("Less", graph.count(keys), graph.unsqueeze(bounds, 1, 2, 3))]
    bounds = graph.reshape(graph.pad_end(bounds, 0, graph.size("Mul", batch, 2)), 2, batch, 1, 1, 1)
    return [
        graph.op(comparison, graph.count(keys), graph.op("Gather", bounds, int_array(index)))
        for index, comparison in enumerate(("Less", "GreaterOrEqual"))
    ]


def _masked_attention(
    graph: Lowering,
    heads: Sequence[ir.Value],
    past: Sequence[ir.Value],
    mask: ir.Value | None,
    added: ir.Value | None,
    given: Mapping[str, Any],
) -> list[ir.Value]:
    """Lower attention, and return its output, all the keys and values so far, and the scores."""
    query, key, value = heads
    if past:
        key, value = (
            graph.op("Concat", old, new, axis=2) for old, new in zip(past, (key, value), strict=True)
        )
    keys = graph.dim(key, 2)
    padding = [] if mask is None else _key_masks(graph, mask, graph.dim(query, 0), keys)
    causal = []
    if given["unidirectional"]:
        positions = query_positions(graph, graph.dim(query, 2), graph.dim(past[0], 2) if past else 0)
        if (info(heads[1]).shape or ())[2:3] != (info(query).shape or ())[2:3]:
            # ONNX Runtime hides nothing from the last query, even where there are more keys than queries.
            is_last = graph.op("Equal", positions, graph.slice(positions, 0, -1, np.iinfo(INT64).max))
            positions = graph.op("Where", is_last, graph.vector(keys), positions)
        causal = visible(graph, positions, keys, -1, 0)
    terms = (
        mask_bias(graph, padding, given["mask_filter_value"], query),
        mask_bias(graph, causal, -np.inf, query),
    )
    steps = attend(graph, query, key, value, total_bias(graph, *terms, added), given["scale"] or None)
    return [merge_heads(graph, steps.output), key, value, steps.biased]


def _self_attention(
    graph: Lowering,
    node: ir.Node,
    projected: Sequence[ir.Value],
    past: ir.Value | None,
    mask: ir.Value | None,
    added: ir.Value | None,
    given: Mapping[str, Any],
) -> list[ir.Value]:
    """Lower the forms of attention that stack keys and values in one cache, [2, batch, heads, time, size]."""
    heads = [split_heads(graph, x, given["num_heads"]) for x in projected]
    cached = [] if past is None else [graph.op("Gather", past, int_array(index)) for index in range(2)]
    output, *present, _ = _masked_attention(graph, heads, cached, mask, added, given)
    if not has_output(node, 1):
        return [output]
    return [output, graph.op("Concat", *(graph.unsqueeze(x, 0) for x in present), axis=0)]


def _attention(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    graph, given = Lowering(builder), settings(node, _UNSUPPORTED, **_SHARED, qkv_hidden_sizes=None)
    x, weights, bias, mask, past, added, past_length = inputs_of(node, 7, 2)
    refuse(past_sequence_length=past_length)
    sizes = given["qkv_hidden_sizes"] or [graph.size("Div", graph.dim(weights, 1), 3)] * 3
    projected = _thirds(graph, graph.plus(graph.op("MatMul", x, weights), bias), 2, sizes)
    return _self_attention(graph, node, projected, past, mask, added, given)


def _quantized_attention(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    graph, given = Lowering(builder), settings(node, _UNSUPPORTED, **_SHARED)
    x, weights, bias, x_scale, w_scale, mask, x_zero, w_zero, past = inputs_of(node, 9, 5)
    joined = integer_product(graph, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    projected = _thirds(graph, joined, 2, [graph.size("Div", graph.dim(weights, 1), 3)] * 3)
    return _self_attention(graph, node, projected, past, mask, None, given)


def _unstack(graph: Lowering, x: ir.Value, count: int) -> list[ir.Value]:
    """[batch, time, heads, count, size] as `count` tensors [batch, time, heads * size]."""
    hidden = graph.size("Mul", graph.dim(x, 2), graph.dim(x, 4))
    parts = (graph.op("Gather", x, int_array(index), axis=3) for index in range(count))
    return [graph.reshape(part, graph.dim(x, 0), graph.dim(x, 1), hidden) for part in parts]


def _multi_head_attention(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    graph, given = Lowering(builder), settings(node, **_SHARED)
    query, key, value, bias, mask, added, past_key, past_value, past_length, beams = inputs_of(node, 10, 1)
    refuse(past_sequence_length=past_length, cache_indirection=beams)
    if key is None:
        query, key, value = _unstack(graph, query, 3)
    elif value is None:
        key, value = _unstack(graph, key, 2)
    heads, start = [], 0
    for x in (query, key, value):
        if info(x).rank != 4:  # else it is a cache of cross-attention, which had its bias already
            end = graph.size("Add", start, graph.dim(x, 2))
            x = x if bias is None else graph.plus(x, graph.slice(bias, 0, start, end))
            x, start = split_heads(graph, x, given["num_heads"]), end  # type: ignore[assignment]
        heads.append(x)
    return _masked_attention(
        graph, heads, [] if past_key is None else [past_key, past_value], mask, added, given
    )


def _rotary_embedding(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph = Lowering(builder)
    given = settings(
        node, {"scale": 1.0, "is_packed_batching": 0}, num_heads=0, rotary_embedding_dim=0, interleaved=0
    )
    x, positions, cos, sin = inputs_of(node, 4, 4)
    packed, heads = info(x).rank != 4, given["num_heads"]
    width = given["rotary_embedding_dim"] or graph.size("Mul", graph.dim(cos, 1), 2)
    if packed and not given["rotary_embedding_dim"]:
        heads = graph.size("Div", graph.dim(x, 2), width)
    if info(positions).rank in (0, 1):  # the position of the first token
        positions = graph.op(
            "Add", graph.reshape(positions, 1, 1), graph.count(graph.dim(x, 1 if packed else 2))
        )
    return rotary_embedding(graph, x, (cos, sin), positions, heads, width, given["interleaved"])


def _multimodal_rotary_embedding(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    """Lower M-RoPE, in which each frequency takes its position from time, height or width."""
    graph = Lowering(builder)
    given = settings(
        node,
        {"is_packed_batching": 0},
        mrope_section=...,
        mrope_layout=0,
        scale=1.0,
        num_heads=0,
        rotary_embedding_dim=0,
        interleaved=0,
    )
    x, positions, *caches = inputs_of(node, 4, 4)
    sections = given["mrope_section"]
    check_choice(given["mrope_layout"], (0, 1), "mrope_layout")
    if len(sections) != 3 or min(sections) < 0:
        raise ValueError(f"mrope_section needs three sizes, not {list(sections)}")
    half = sum(sections)
    frequencies = graph.count(half)
    if given["mrope_layout"]:
        stream = graph.op("Mod", frequencies, int_array(3))
        reach = graph.op("Gather", 3 * int_array(sections), stream)
        stream = graph.op("Where", graph.op("Less", frequencies, reach), stream, int_array(0))
    else:
        later = (graph.op("GreaterOrEqual", frequencies, int_array(sum(sections[:n]))) for n in (1, 2))
        stream = graph.plus(*(graph.cast(flags, INT64) for flags in later))
    rows = graph.op("Transpose", graph.op("Gather", positions, stream), perm=(1, 2, 0))
    tables = []
    for cache in caches:
        picked = graph.op("GatherElements", cache, graph.reshape(rows, -1, half))
        picked = graph.reshape(picked, graph.dim(rows, 0), graph.dim(rows, 1), half)
        tables.append(graph.scaled(picked, given["scale"]))
    heads: Size = 0
    if info(x).rank != 4:
        heads = given["num_heads"] or graph.size("Div", graph.dim(x, 2), 2 * half)
    return rotary_embedding(graph, x, tables, None, heads, 2 * half, given["interleaved"])


LOWERINGS: dict[str, Upgrade] = {
    "Attention": _attention,
    "QAttention": _quantized_attention,
    "MultiHeadAttention": _multi_head_attention,
    "RotaryEmbedding": _rotary_embedding,
    "MRotaryEmbedding": _multimodal_rotary_embedding,
}
