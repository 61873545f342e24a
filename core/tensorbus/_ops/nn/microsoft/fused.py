"""Activations, normalisations and products with their neighbours fused in."""

from __future__ import annotations

from functools import partial

import onnx_ir as ir

from tensorbus._graph import attributes, info
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.nn.common import inputs_of
from tensorbus._ops.nn.convolution import spelt_out
from tensorbus._ops.nn.lowering import Lowering, settings
from tensorbus._ops.shapes import check_choice

# The attributes of each activation that may be fused, in the order of `activation_params`.
_ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "HardSwish": (),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _gelu(approximate: str, builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    settings(node)
    return builder.op("Gelu", Lowering(builder).plus(*inputs_of(node, 2, 1)), approximate=approximate)


def _quick_gelu(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    return builder.op("Swish", *inputs_of(node, 1, 1), **settings(node, alpha=1.702))


def simplified_layer_normalization(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    given = settings(node, axis=-1, epsilon=1e-5, stash_type=1)
    return builder.op("RMSNormalization", *inputs_of(node, 2, 2), **given)


def _skip_normalization(operator: str, builder: Builder, node: ir.Node, opset: int) -> list[ir.Value | None]:
    x, skip, *parameters, bias = inputs_of(node, 5 if operator == "LayerNormalization" else 4, 3)
    total = Lowering(builder).plus(x, bias, skip)
    return [builder.op(operator, total, *parameters, **settings(node, epsilon=1e-12)), None, None, total]


def _fused_matmul(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph = Lowering(builder)
    given = settings(node, alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
    operands = []
    for name, x in zip("AB", inputs_of(node, 2, 2), strict=True):
        if given[f"transBatch{name}"]:
            rank = info(x).rank
            if rank is None or rank < 3:
                raise ValueError(f"transBatch{name} needs an input whose rank is known to be at least 3")
            x = graph.op("Transpose", x, perm=(*range(1, rank - 1), 0, rank - 1))
        operands.append(graph.swap_last_axes(x) if given[f"trans{name}"] else x)
    return graph.scaled(graph.op("MatMul", *operands), given["alpha"])


def _fused_gemm(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    given = attributes(node)
    activation = given.pop("activation", None)
    check_choice(activation, list(_ACTIVATIONS), "activation")
    parameters = {name: given.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    product = builder.op("Gemm", *inputs_of(node, 3, 2), **given)
    return builder.op(activation, product, **{name: parameters[name] for name in _ACTIVATIONS[activation]})


def _fused_conv(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph, given = Lowering(builder), attributes(node)
    x, w, bias, residual = inputs_of(node, 4, 2)
    activation, parameters = given.pop("activation", None), given.pop("activation_params", ())
    given = spelt_out(given, info(x).shape, info(w).shape or ())
    result = graph.plus(graph.op("Conv", x, w, bias, **given), residual)
    if not activation:
        return result
    if activation == "Clip":
        return graph.op("Clip", result, *(graph.scalar(limit, x) for limit in parameters))
    check_choice(activation, ["Clip", *_ACTIVATIONS], "activation")
    return graph.op(activation, result, **dict(zip(_ACTIVATIONS[activation], parameters, strict=False)))


LOWERINGS: dict[str, Upgrade] = {
    "Gelu": partial(_gelu, "none"),
    "BiasGelu": partial(_gelu, "none"),
    "FastGelu": partial(_gelu, "tanh"),
    "QuickGelu": _quick_gelu,
    "SkipLayerNormalization": partial(_skip_normalization, "LayerNormalization"),
    "SkipSimplifiedLayerNormalization": partial(_skip_normalization, "RMSNormalization"),
    "FusedMatMul": _fused_matmul,
    "TransposeMatMul": _fused_matmul,
    "FusedGemm": _fused_gemm,
    "FusedConv": _fused_conv,
}
