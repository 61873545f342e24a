"""Attention and rotary embeddings. They are lowered, so any device with MatMul and Softmax runs them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tensorbus._graph import info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import BOOL, from_code
from tensorbus._ops.nn.common import has_output, inputs_of
from tensorbus._ops.nn.lowering import Lowering, Size, settings
from tensorbus._ops.shapes import check_choice, int_array


class Attended(NamedTuple):
    """The output of attention, [batch, heads, queries, size], and its scores after each step."""

    output: ir.Value
    products: ir.Value
    capped: ir.Value
    biased: ir.Value
    weights: ir.Value


def separate_heads(graph: Lowering, x: ir.Value, heads: Size | None) -> ir.Value:
    """[batch, time, heads * size] as [batch, time, heads, size]."""
    hidden = graph.dim(x, 2)
    if heads is None or (
        isinstance(heads, int) and (heads < 1 or (isinstance(hidden, int) and hidden % heads))
    ):
        raise ValueError(f"the last axis of {info(x)} does not divide into {heads} heads")
    return graph.reshape(x, graph.dim(x, 0), graph.dim(x, 1), heads, graph.size("Div", hidden, heads))


def split_heads(graph: Lowering, x: ir.Value, heads: int | None) -> ir.Value:
    """[batch, time, heads * size] as [batch, heads, time, size]."""
    return graph.op("Transpose", separate_heads(graph, x, heads), perm=(0, 2, 1, 3))


def merge_heads(graph: Lowering, x: ir.Value) -> ir.Value:
    """[batch, heads, time, size] as [batch, time, heads * size]."""
    batch, heads, time, size = (graph.dim(x, axis) for axis in range(4))
    by_time = graph.op("Transpose", x, perm=(0, 2, 1, 3))
    return graph.reshape(by_time, batch, time, graph.size("Mul", heads, size))


def visible(graph: Lowering, positions: ir.Value, keys: Size, left: int, right: int) -> list[ir.Value]:
    """Masks for the keys from `left` before to `right` after each query's position [..., queries, 1].

    -1 stands for no limit on that side.
    """
    distance = graph.op("Sub", graph.count(keys), positions)
    limits = [("GreaterOrEqual", -left)] * (left >= 0) + [("LessOrEqual", right)] * (right >= 0)
    return [graph.op(comparison, distance, int_array(limit)) for comparison, limit in limits]


def query_positions(graph: Lowering, queries: Size, offset: Size) -> ir.Value:
    """The position of each query, as a column. `offset` may differ by batch, as [batch, 1, 1, 1]."""
    column = graph.unsqueeze(graph.count(queries), 1)
    return column if offset == 0 else graph.op("Add", column, graph.vector(offset))


def mask_bias(graph: Lowering, masks: Sequence[ir.Value], hidden: float, like: ir.Value) -> ir.Value | None:
    """What to add to the scores: 0 where all the masks are true, and `hidden` elsewhere."""
    if not masks:
        return None
    shown = functools.reduce(lambda a, b: graph.op("And", a, b), masks)
    return graph.op("Where", shown, graph.scalar(0, like), graph.scalar(hidden, like))


def total_bias(graph: Lowering, *terms: ir.Value | None) -> ir.Value | None:
    """The sum of the terms that are present, or None if none is."""
    present = [term for term in terms if term is not None]
    return graph.plus(*present) if present else None


def _grouped_product(graph: Lowering, x: ir.Value, shared: ir.Value) -> ir.Value:
    """`x @ shared`, where several neighbouring heads of `x` may share one head of the other."""
    batch, heads, rows, depth = (graph.dim(x, axis) for axis in range(4))
    groups = graph.dim(shared, 1)
    if groups == 1 or (info(x).shape or (0, heads))[1] == (info(shared).shape or (0, groups))[1]:
        return graph.op("MatMul", x, shared)
    if isinstance(heads, int) and isinstance(groups, int) and (not groups or heads % groups):
        raise ValueError(f"{heads} query heads cannot share {groups} key and value heads")
    stacked = graph.reshape(
        x, batch, groups, graph.size("Mul", rows, graph.size("Div", heads, groups)), depth
    )
    return graph.reshape(graph.op("MatMul", stacked, shared), batch, heads, rows, graph.dim(shared, 3))


def attend(
    graph: Lowering,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    bias: ir.Value | None,
    scale: float | None,
    softcap: float = 0.0,
    precision: int | None = None,
    sink: ir.Value | None = None,
) -> Attended:
    """Scaled dot-product attention over [batch, heads, time, size].

    `sink` is one more score for each head, which takes its share of the weight and has no value.
    """
    factor = graph.inverse_root(graph.dim(query, 3), query) if scale is None else graph.scalar(scale, query)
    scaled = graph.op("Mul", query, factor)  # before the product, which could overflow in float16
    capped = products = _grouped_product(graph, scaled, graph.op("Transpose", key, perm=(0, 1, 3, 2)))
    if softcap > 0:
        capped = graph.scaled(
            graph.op("Tanh", graph.op("Div", products, graph.scalar(softcap, query))), softcap
        )
    scores = biased = graph.plus(capped, bias)
    if sink is not None:
        rows = graph.vector(*(graph.dim(query, axis) for axis in range(3)), 1)
        scores = graph.op("Concat", scores, graph.op("Expand", graph.reshape(sink, -1, 1, 1), rows), axis=3)
    if precision:
        scores = graph.cast(scores, from_code(precision))
    weights = graph.cast_like(graph.op("Softmax", scores, axis=-1), query)
    if sink is not None:
        weights = graph.slice(weights, 3, 0, -1)
    output = _grouped_product(graph, graph.cast_like(weights, value), value)
    return Attended(graph.cast_like(output, query), products, capped, biased, weights)


def _lower_attention(builder: Builder, node: ir.Node, opset: int) -> Sequence[ir.Value | None]:
    graph = Lowering(builder)
    query, key, value, mask, past_key, past_value, lengths = inputs_of(node, 7)
    given = settings(
        node,
        q_num_heads=None,
        kv_num_heads=None,
        scale=None,
        softcap=0.0,
        softmax_precision=None,
        is_causal=0,
        left_window_size=-1,
        right_window_size=-1,
        qk_matmul_output_mode=0,
    )
    check_choice(given["qk_matmul_output_mode"], range(4), "qk_matmul_output_mode")
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise ValueError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    packed = info(query).rank == 3 or (info(query).rank is None and given["q_num_heads"] is not None)
    if packed:
        query = split_heads(graph, query, given["q_num_heads"])
        key, value = (split_heads(graph, x, given["kv_num_heads"]) for x in (key, value))
    queries = graph.dim(query, 2)
    offset: Size = 0
    if past_key is not None:
        offset = graph.dim(past_key, 2)
        key, value = graph.op("Concat", past_key, key, axis=2), graph.op("Concat", past_value, value, axis=2)
    keys, masks, added = graph.dim(key, 2), [], None
    if lengths is not None:
        lengths = graph.unsqueeze(lengths, 1, 2, 3)
        offset = graph.size("Sub", lengths, queries)
        masks.append(graph.op("Less", graph.count(keys), lengths))
    if mask is not None and info(mask).dtype == BOOL:
        masks.append(graph.pad_end(mask, -1, keys) if opset >= 24 else mask)
    elif mask is not None:
        added = graph.cast_like(mask, query)
        added = graph.pad_end(added, -1, keys, -np.inf) if opset >= 24 else added
    left, right = given["left_window_size"], 0 if given["is_causal"] else given["right_window_size"]
    if max(left, right) >= 0:
        masks += visible(graph, query_positions(graph, queries, offset), keys, left, right)
    bias = total_bias(graph, added, mask_bias(graph, masks, -np.inf, query))
    steps = attend(
        graph, query, key, value, bias, given["scale"], given["softcap"], given["softmax_precision"]
    )
    output, scores = steps.output, steps[1 + given["qk_matmul_output_mode"]]
    if bias is not None and (mask is not None or lengths is not None or left >= 0):
        # A query that sees no key at all gives zeros, where Softmax gives NaN.
        best = graph.op("ReduceMax", bias, int_array([-1]), keepdims=1)
        blind, zero = graph.op("Equal", best, graph.scalar(-np.inf, query)), graph.scalar(0, query)
        output = graph.op("Where", blind, zero, output)
        if scores is steps.weights and has_output(node, 3):
            scores = graph.op("Where", blind, zero, scores)
    return [merge_heads(graph, output) if packed else output, key, value, scores][: len(node.outputs)]


def rotate(graph: Lowering, x: ir.Value, cos: ir.Value, sin: ir.Value, interleaved: bool) -> ir.Value:
    """Rotate pairs of features of a rank-4 `x`. Those beyond twice the width of `cos` pass through."""
    half, size = graph.dim(cos, -1), graph.dim(x, 3)
    width = graph.size("Mul", half, 2)
    if isinstance(width, int) and isinstance(size, int) and width > size:
        raise ValueError(f"{width} features cannot be rotated in a head of {size}")
    if interleaved:
        real, imaginary = graph.slice(x, 3, 0, width, 2), graph.slice(x, 3, 1, width, 2)
    else:
        real, imaginary = graph.slice(x, 3, 0, half), graph.slice(x, 3, half, width)
    parts = [
        graph.op("Sub", graph.op("Mul", real, cos), graph.op("Mul", imaginary, sin)),
        graph.op("Add", graph.op("Mul", real, sin), graph.op("Mul", imaginary, cos)),
    ]
    if interleaved:
        pairs = graph.op("Concat", *(graph.unsqueeze(part, 4) for part in parts), axis=4)
        parts = [graph.reshape(pairs, *(graph.dim(x, axis) for axis in range(3)), width)]
    if width != size:
        parts.append(graph.slice(x, 3, width, size))
    return parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=3)


def rotary_embedding(
    graph: Lowering,
    x: ir.Value,
    caches: Sequence[ir.Value],
    positions: ir.Value | None,
    num_heads: Size,
    rotary_embedding_dim: Size,
    interleaved: int,
) -> ir.Value:
    """RotaryEmbedding of [batch, time, heads * size] or [batch, heads, time, size]."""
    packed = info(x).rank == 3 or (info(x).rank is None and num_heads != 0)
    heads = separate_heads(graph, x, num_heads) if packed else x
    half = graph.size("Div", rotary_embedding_dim or graph.dim(heads, 3), 2)
    tables = []
    for cache in caches:
        table = cache if positions is None else graph.op("Gather", cache, positions, axis=0)
        if graph.dim(table, 2) != half:
            table = graph.slice(table, 2, 0, half)
        tables.append(graph.unsqueeze(table, 2 if packed else 1))
    result = rotate(graph, heads, tables[0], tables[1], bool(interleaved))
    return graph.reshape(result, *(graph.dim(x, axis) for axis in range(3))) if packed else result


def _lower_rotary(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    x, cos, sin, positions = inputs_of(node, 4)
    given = settings(node, num_heads=0, rotary_embedding_dim=0, interleaved=0)
    return rotary_embedding(Lowering(builder), x, (cos, sin), positions, **given)


OPERATORS = [
    Operator.lowered("Attention", _lower_attention),
    Operator.lowered("RotaryEmbedding", _lower_rotary),
]
