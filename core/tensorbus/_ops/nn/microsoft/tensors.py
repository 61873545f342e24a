"""General tensor operators of `com.microsoft`, many of which ONNX has since gained itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Symbol, TensorInfo, attributes, constant, info
from tensorbus._ops.definition import Builder, Operator, Upgrade
from tensorbus._ops.dtypes import INT64, in_float32
from tensorbus._ops.nn.common import check_min_rank, inputs_of, shared_type
from tensorbus._ops.nn.convolution import spelt_out
from tensorbus._ops.nn.lowering import Lowering, settings
from tensorbus._ops.shapes import check_choice, int_array, normalize_axis, same_dim


def _as_standard(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    return builder.op(node.op_type, *node.inputs, **attributes(node))


def _grid_sample(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    given = settings(node, mode="bilinear", padding_mode="zeros", align_corners=0)
    given["mode"] = given["mode"].removeprefix("bi")
    return builder.op("GridSample", *inputs_of(node, 2, 2), **given)


def _range(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    start, limit, step = inputs_of(node, 3, 2)
    return builder.op("Range", start, limit, Lowering(builder).scalar(1, start) if step is None else step)


def _expand_dims(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    graph, (x, axis) = Lowering(builder), inputs_of(node, 2, 2)
    return graph.op("Unsqueeze", x, graph.reshape(graph.cast(axis, INT64), 1))


def _pad(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    x, pads, fill = inputs_of(node, 3, 2)
    return builder.op("Pad", x, Lowering(builder).reshape(pads, -1), fill, **settings(node, mode="constant"))


def _unique(builder: Builder, node: ir.Node, opset: int) -> list[ir.Value]:
    settings(node)
    values, _, positions, counts = builder.ops("Unique", 4, *inputs_of(node, 1, 1), sorted=0)
    return [values, positions, counts]


def _unfold(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), settings(node, dim=-1, size=..., step=1)
    (x,) = inputs_of(node, 1, 1)
    rank = info(x).rank
    if rank is None or min(given["size"], given["step"]) < 1:
        raise ValueError("it needs an input of known rank, and a positive size and step")
    axis = normalize_axis(given["dim"], rank)
    limit = graph.vector(graph.size("Sub", graph.dim(x, axis), given["size"] - 1))
    starts = graph.op("Range", int_array(0), graph.op("Squeeze", limit), int_array(given["step"]))
    indices = graph.op("Add", graph.unsqueeze(starts, 1), graph.count(given["size"]))
    order = (*range(axis + 1), *range(axis + 2, rank + 1), axis + 1)
    return graph.op("Transpose", graph.op("Gather", x, indices, axis=axis), perm=order)


def _distances(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, metric = Lowering(builder), settings(node, metric="sqeuclidean")["metric"]
    check_choice(metric, ("sqeuclidean", "euclidean"), "metric")
    a, b = inputs_of(node, 2, 2)
    a_squares = graph.op("ReduceSumSquare", a, int_array([1]), keepdims=1)
    b_squares = graph.op("ReduceSumSquare", b, int_array([1]), keepdims=0)
    squares = graph.plus(graph.op("Gemm", a, b, alpha=-2.0, transB=1), a_squares, b_squares)
    squares = graph.op("Max", squares, graph.scalar(0, a))
    return graph.op("Sqrt", squares) if metric == "euclidean" else squares


def _transposed_convolution(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    x, w, pads, bias = inputs_of(node, 4, 3)
    given: dict[str, Any] = attributes(node)
    if (known := constant(pads)) is not None:
        given["pads"] = known.tolist()
    given = spelt_out(given, info(x).shape, info(w).shape or (), transposed=True)
    graph, result = Lowering(builder), builder.op("ConvTranspose", x, w, bias, **given)
    if known is not None:
        return result
    axes = int_array(range(2, 2 + len(given["kernel_shape"])))
    return graph.op("Pad", result, graph.op("Neg", pads), None, axes)


def _infer_inverse(x: TensorInfo) -> TensorInfo:
    if x.shape is not None:
        check_min_rank(x.shape, 2)
        same_dim(x.shape[-2], x.shape[-1], "the sides of a matrix")
    return TensorInfo(shared_type(x), x.shape)


def _infer_warping(costs: TensorInfo) -> TensorInfo:
    if costs.shape is not None:
        if len(costs.shape) not in (2, 3) or 0 in costs.shape:
            raise ValueError("the costs must be one matrix, and not an empty one")
        if len(costs.shape) == 3:
            same_dim(costs.shape[0], 1, "the batch and 1")
    return TensorInfo(np.dtype(np.int32), (2, Symbol()))


def _warping_path(costs: Array) -> Array:
    """The rows and columns of the cheapest way from corner to corner. Any tie goes along the row."""
    rows, columns = costs.shape[-2:]
    costs = costs.reshape(rows, columns)
    totals = np.full((rows + 1, columns + 1), np.inf, np.float32)
    totals[0, 0] = 0
    moves = np.zeros((rows, columns), np.int8)
    for diagonal in range(rows + columns - 1):  # the cells of one do not depend on each other
        i = np.arange(max(0, diagonal - columns + 1), min(rows, diagonal + 1))
        j = diagonal - i
        both, down, along = before = totals[i, j], totals[i, j + 1], totals[i + 1, j]
        moves[i, j] = np.select([(both < down) & (both < along), (down < both) & (down < along)], [0, 1], 2)
        totals[i + 1, j + 1] = costs[i, j] + np.choose(moves[i, j], before)
    path, row, column = [], rows - 1, columns - 1
    while row >= 0 and column >= 0:
        path.append((row, column))
        move = int(moves[row, column])
        row, column = row - (move != 2), column - (move != 1)
    return np.array(path[::-1], np.int32).T


LOWERINGS: dict[str, Upgrade] = {
    "CDist": _distances,
    "ConvTransposeWithDynamicPads": _transposed_convolution,
    "ExpandDims": _expand_dims,
    "GatherND": _as_standard,
    "GridSample": _grid_sample,
    "Pad": _pad,
    "Range": _range,
    "Trilu": _as_standard,
    "UnfoldTensor": _unfold,
    "Unique": _unique,
}

OPERATORS = [
    Operator("com.microsoft.DynamicTimeWarping", _infer_warping, _warping_path, data_dependent=True),
    Operator("com.microsoft.Inverse", _infer_inverse, in_float32(np.linalg.inv)),
]
