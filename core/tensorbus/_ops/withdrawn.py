"""Experimental operators that ONNX withdrew in opset 10, and that old Core ML conversions still hold."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.nn.common import inputs_of, per_channel
from tensorbus._ops.nn.lowering import Lowering, settings
from tensorbus._ops.shapes import int_array

_TO_THE_END = np.iinfo(np.int64).max


def _affine(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), settings(node, alpha=1.0, beta=0.0)
    (x,) = inputs_of(node, 1, 1)
    return graph.op("Add", graph.scaled(x, given["alpha"]), graph.scalar(given["beta"], x))


def _scale(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    (x,) = inputs_of(node, 1, 1)
    return Lowering(builder).scaled(x, settings(node, scale=1.0)["scale"])


def _image_scaler(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), settings(node, scale=1.0, bias=())
    (x,) = inputs_of(node, 1, 1)
    biases = np.array([graph.scalar(bias, x) for bias in given["bias"] or (0,)])
    return graph.op("Add", graph.scaled(x, given["scale"]), per_channel(biases, 4))


def _scaled_activation(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), settings(node, alpha=..., beta=...)
    (x,) = inputs_of(node, 1, 1)
    activation = "Tanh" if node.op_type == "ScaledTanh" else "Softplus"
    return graph.scaled(graph.op(activation, graph.scaled(x, given["beta"])), given["alpha"])


def _crop(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    """`scale`, if it is given, is the height and the width to keep."""
    given = settings(node, border=..., scale=())
    if len(given["border"]) != 4 or len(given["scale"]) not in (0, 2) or min(given["border"]) < 0:
        raise ValueError("border needs four sizes, and scale two")
    left, top, right, bottom = given["border"]
    ends = np.add((top, left), given["scale"]) if given["scale"] else (-bottom, -right)
    bounds = ([top, left], [end or _TO_THE_END for end in ends], [2, 3])
    return builder.op("Slice", *inputs_of(node, 1, 1), *map(int_array, bounds))


def _dynamic_slice(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    return builder.op("Slice", *inputs_of(node, 4, 3))


OPERATORS = [
    Operator.lowered("Affine", _affine),
    Operator.lowered("Crop", _crop),
    Operator.lowered("DynamicSlice", _dynamic_slice),
    Operator.lowered("ImageScaler", _image_scaler),
    Operator.lowered("ParametricSoftplus", _scaled_activation),
    Operator.lowered("Scale", _scale),
    Operator.lowered("ScaledTanh", _scaled_activation),
]
