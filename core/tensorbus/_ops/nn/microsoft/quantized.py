"""Lowerings of ONNX Runtime's operators on quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import attributes, info
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.dtypes import FLOAT32, to_code
from tensorbus._ops.nn.common import inputs_of
from tensorbus._ops.nn.convolution import spelt_out
from tensorbus._ops.nn.lowering import Lowering, settings
from tensorbus._ops.nn.softmax import on_trailing_axes


def _as_standard(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    return builder.op(node.op_type, *inputs_of(node, 3, 2), **settings(node, axis=1))


def _quantize_like(
    builder: Builder, real: ir.Value, scale: ir.Value, zero: ir.Value | None, like: Any
) -> ir.Value:
    dtype = info(like).dtype
    stated = to_code(dtype) if zero is None and dtype is not None else None
    return builder.op("QuantizeLinear", real, scale, zero, output_dtype=stated)


def _channels_first(builder: Builder, x: ir.Value) -> tuple[ir.Value, tuple[int, ...]]:
    """A channels-last tensor in ONNX's order, and the permutation that leads back."""
    rank = info(x).rank
    if rank is None:
        raise ValueError("channels_last needs an input of known rank")
    return builder.op("Transpose", x, perm=(0, rank - 1, *range(1, rank - 1))), (0, *range(2, rank), 1)


def _through_floats(operands: int, builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    """Lower QLinearX to X, between a DequantizeLinear for each operand and a QuantizeLinear."""
    operator, given = node.op_type.removeprefix("QLinear"), attributes(node)
    *sources, scale, zero = inputs_of(node, 3 * operands + 2, 2)
    reals = [builder.op("DequantizeLinear", *sources[3 * i : 3 * i + 3]) for i in range(operands)]
    order = None
    if given.pop("channels_last", 0):
        reals[0], order = _channels_first(builder, reals[0])
    if operator == "AveragePool":
        given = spelt_out(given, info(reals[0]).shape, None)
    if operator == "Softmax" and given.pop("opset", 13) < 13:
        result = on_trailing_axes(builder, operator, reals[0], given.get("axis", -1))
    else:
        result = builder.op(operator, *reals, **given)
    if order is not None:
        result = builder.op("Transpose", result, perm=order)
    return _quantize_like(builder, result, scale, zero, sources[0])


def _concat(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    scale, zero, *rest = node.inputs
    reals = [builder.op("DequantizeLinear", *rest[i : i + 3]) for i in range(0, len(rest), 3)]
    return builder.op("QuantizeLinear", builder.op("Concat", *reals, **settings(node, axis=...)), scale, zero)


def integer_product(graph: Lowering, *inputs: Any) -> ir.Value:
    """Lower MatMulIntegerToFloat. `inputs` are that operator's seven, in its order."""
    a, b, a_scale, b_scale, a_zero, b_zero, bias = inputs
    total = graph.cast(graph.op("MatMulInteger", a, b, a_zero, b_zero), FLOAT32)
    factor = graph.op("Mul", graph.cast(a_scale, FLOAT32), graph.cast(b_scale, FLOAT32))
    return graph.plus(graph.cast_like(graph.op("Mul", total, factor), b_scale), bias)


def _matmul_to_float(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    return integer_product(Lowering(builder), *inputs_of(node, 7, 4))


def _dynamic_matmul(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    real, b, b_scale, b_zero, bias = inputs_of(node, 5, 3)
    a, a_scale, a_zero = builder.ops("DynamicQuantizeLinear", 3, real)
    return integer_product(Lowering(builder), a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _gemm(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), settings(node, alpha=1.0, transA=0, transB=0)
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = inputs_of(node, 9, 6)
    a, b = (graph.swap_last_axes(x) if given[name] else x for x, name in ((a, "transA"), (b, "transB")))
    total = graph.cast(graph.plus(graph.op("MatMulInteger", a, b, a_zero, b_zero), bias), FLOAT32)
    real = graph.op("Mul", total, graph.scaled(graph.op("Mul", a_scale, b_scale), given["alpha"]))
    return real if scale is None else _quantize_like(builder, real, scale, zero, a)


def _where(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    condition, *sources, scale, zero = inputs_of(node, 9, 9)
    reals = [builder.op("DequantizeLinear", *sources[start : start + 3]) for start in (0, 3)]
    return builder.op("QuantizeLinear", builder.op("Where", condition, *reals), scale, zero)


def _matmul_16(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    graph, operands = Lowering(builder), inputs_of(node, 2, 2)
    dtype = np.uint32 if all(info(x).dtype == np.uint16 for x in operands) else np.int32
    return graph.op("MatMul", *(graph.cast(x, dtype) for x in operands))


def _window_operator(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    """NhwcMaxPool, and a QLinearConv that may have its channels last."""
    given, is_pool = attributes(node), node.op_type == "NhwcMaxPool"
    x, *rest = inputs_of(node, 1, 1) if is_pool else inputs_of(node, 9, 8)
    x, order = _channels_first(builder, x) if given.pop("channels_last", is_pool) else (x, None)
    given = spelt_out(given, info(x).shape, None if is_pool else info(rest[2]).shape or ())
    result = builder.op("MaxPool" if is_pool else "QLinearConv", x, *rest, **given)
    return result if order is None else builder.op("Transpose", result, perm=order)


def _dequantized_gates(graph: Lowering, steps: ir.Value, scale: ir.Value, zero: ir.Value) -> ir.Value:
    """LSTM's weights from [directions, depth, gates], with a scale for each direction or each gate."""
    depth, steps = graph.dim(steps, 1), graph.op("Transpose", steps, perm=(0, 2, 1))
    if info(scale).rank != 2:
        return graph.op("DequantizeLinear", steps, scale, zero, axis=0)
    if not isinstance(depth, int):
        raise ValueError("the weights must have a fixed size")
    scale, zero = graph.unsqueeze(scale, 2), graph.unsqueeze(zero, 2)
    return graph.op("DequantizeLinear", steps, scale, zero, axis=2, block_size=depth)


def _dynamic_lstm(builder: Builder, node: ir.Node, opset: int) -> Sequence[ir.Value]:
    """Lower DynamicQuantizeLSTM to an LSTM on dequantised weights. Its inputs and state are not quantised."""
    graph = Lowering(builder)
    x, w, r, *rest, w_scale, w_zero, r_scale, r_zero = inputs_of(node, 12, 3)
    if None in (w_scale, w_zero, r_scale, r_zero):
        raise ValueError("both weights need a scale and a zero point")
    weights = _dequantized_gates(graph, w, w_scale, w_zero), _dequantized_gates(graph, r, r_scale, r_zero)
    return graph.ops("LSTM", len(node.outputs), x, *weights, *rest, **attributes(node))


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")

LOWERINGS: dict[str, Upgrade] = {
    "QuantizeLinear": _as_standard,
    "DequantizeLinear": _as_standard,
    **{f"QLinear{name}": partial(_through_floats, 1) for name in _UNARY},
    **{f"QLinear{name}": partial(_through_floats, 2) for name in ("Add", "Mul")},
    "QLinearConcat": _concat,
    "MatMulIntegerToFloat": _matmul_to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "QGemm": _gemm,
    "QLinearWhere": _where,
    "QLinearConv": _window_operator,
    "NhwcMaxPool": _window_operator,
    "MatMulInteger16": _matmul_16,
    "DynamicQuantizeLSTM": _dynamic_lstm,
}
