"""Embedding look-ups. Of a quantised table, only the rows that are looked up are dequantised."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import info, is_constant
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.nn.common import inputs_of
from tensorbus._ops.nn.lowering import Lowering, settings
from tensorbus._ops.nn.microsoft.packed_weights import middle, unpack
from tensorbus._ops.shapes import int_array


def _look_up(graph: Lowering, inputs: Sequence[Any], position_ids: ir.Value | None) -> list[Any]:
    """The rows of the word, position and segment tables. The last may be None."""
    ids, segment_ids, *tables = inputs[:5]
    if position_ids is None:
        position_ids = graph.count(graph.dim(ids, 1))
    pairs = zip(tables, (ids, position_ids, segment_ids), strict=True)
    return [None if indices is None else graph.op("Gather", table, indices) for table, indices in pairs]


def _normalize(graph: Lowering, node: ir.Node, terms: Sequence[Any], mask: ir.Value | None) -> list[ir.Value]:
    """The outputs of EmbedLayerNormalization. `terms` are the three tables' rows, the scale and the bias."""
    epsilon, total = settings(node, epsilon=1e-12, mask_index_type=1)["epsilon"], graph.plus(*terms[:3])
    if mask is None:
        lengths = graph.op("Expand", np.zeros((), np.int32), graph.vector(graph.dim(total, 0)))
    else:
        lengths = graph.op("ReduceSum", mask, int_array([1]), keepdims=0)
    return [graph.op("LayerNormalization", total, *terms[3:], epsilon=epsilon), lengths, total]


def _embed(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    graph, inputs = Lowering(builder), inputs_of(node, 9, 1)
    scale, bias, mask, position_ids = inputs[5:]
    return _normalize(graph, node, [*_look_up(graph, inputs, position_ids), scale, bias], mask)


def _embed_quantized(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    graph, inputs = Lowering(builder), inputs_of(node, 18, 1)
    (scale, bias, mask), steps, zeros = inputs[5:8], inputs[8:13], inputs[13:]
    quantized = zip([*_look_up(graph, inputs, None), scale, bias], steps, zeros, strict=True)
    terms = [
        None if x is None else graph.op("DequantizeLinear", x, step, zero) for x, step, zero in quantized
    ]
    return _normalize(graph, node, terms, mask)


def _gather_blocks(builder: Builder, node: ir.Node, opset: int, *, fused: bool = False) -> ir.Value:
    given = settings(node, {"gather_axis": 0}, quantize_axis=1, block_size=128, bits=4)
    table, indices, scales, zeros = inputs_of(node, 4, 3)
    found, bits = info(table), given["bits"]
    if found.rank != 2 or given["quantize_axis"] not in (1, -1):
        raise ValueError("only a matrix whose rows are quantised in blocks is supported")
    if found.dtype == np.uint8:  # several values to a byte
        (rows, width), (_, blocks) = found.static_shape, info(scales).static_shape
        table = unpack(table, rows, width * 8 // bits, bits, "data")
        if zeros is None:
            zeros = middle(bits, rows, blocks)
        else:
            zeros = unpack(zeros, rows, blocks, bits, "zero_points")
    if fused and all(not isinstance(x, ir.Value) or is_constant(x) for x in (table, scales, zeros)):
        # Such a device reads the rows that it needs from the integers, and never computes the whole table.
        whole = builder.op("DequantizeLinear", table, scales, zeros, axis=1, block_size=given["block_size"])
        return builder.op("Gather", whole, indices)
    picked = [None if x is None else builder.op("Gather", x, indices) for x in (table, scales, zeros)]
    return builder.op("DequantizeLinear", *picked, axis=-1, block_size=given["block_size"])


LOWERINGS: dict[str, Upgrade] = {
    "EmbedLayerNormalization": _embed,
    "QEmbedLayerNormalization": _embed_quantized,
    "GatherBlockQuantized": _gather_blocks,
}
FUSING: dict[str, Upgrade] = {"GatherBlockQuantized": partial(_gather_blocks, fused=True)}
