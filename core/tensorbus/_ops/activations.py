"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import FLOATS, NUMBERS, in_float32
from tensorbus._ops.erf import erf
from tensorbus._ops.shapes import check_broadcasts_to, check_choice, check_scalar, check_type, same_type
from tensorbus._ops.unary import unary
from tensorbus._ops.upgrades import aligned_at, first_input, scalar_like


def sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _elu(x: Array, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _selu(x: Array, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return gamma * _elu(x, alpha=alpha)


def _celu(x: Array, *, alpha: float = 1.0) -> Any:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


def _hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def _shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


def _gelu_rule(x: TensorInfo, *, approximate: str = "none") -> TensorInfo:
    check_type(x, FLOATS)
    check_choice(approximate, ("none", "tanh"), "approximate")
    return TensorInfo(x.dtype, x.shape)


def gelu(x: Array, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def _prelu_rule(x: TensorInfo, slope: TensorInfo) -> TensorInfo:
    check_type(x, NUMBERS)
    check_broadcasts_to(slope.shape, x.shape, "the slope")
    return TensorInfo(same_type(x, slope), x.shape)


def _prelu_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Align the slope with the channels, for each of which it had a value before opset 7."""
    if opset >= 7:
        return None
    x, slope = node.inputs
    return builder.op("PRelu", x, aligned_at(builder, slope, x, axis=1))


def _clip_rule(x: TensorInfo, low: TensorInfo | None = None, high: TensorInfo | None = None) -> TensorInfo:
    check_type(x, NUMBERS)
    check_scalar(low, "min")
    check_scalar(high, "max")
    return TensorInfo(same_type(x, low, high), x.shape)


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    raised = x if low is None else np.maximum(x, low.reshape(()))
    return raised if high is None else np.minimum(raised, high.reshape(()))


def _clip_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 11:
        return None
    x, given = first_input(node), attributes(node)
    return builder.op("Clip", x, *(scalar_like(builder, given.get(name), x) for name in ("min", "max")))


OPERATORS = [
    unary("Celu", _celu),
    unary("Elu", _elu),
    unary("HardSigmoid", _hard_sigmoid),
    unary("HardSwish", lambda x: x * _hard_sigmoid(x, alpha=1 / 6)),
    unary("LeakyRelu", lambda x, alpha=0.01: np.where(x < 0, alpha * x, x)),
    unary("Mish", lambda x: x * np.tanh(_softplus(x))),
    unary("Relu", lambda x: np.maximum(x, 0), NUMBERS),
    unary("Selu", _selu),
    unary("Shrink", _shrink, NUMBERS),
    unary("Sigmoid", sigmoid),
    unary("Softplus", _softplus),
    unary("Softsign", lambda x: x / (1 + np.abs(x))),
    unary("Swish", lambda x, alpha=1.0: x * sigmoid(alpha * x), version=24),
    unary("ThresholdedRelu", lambda x, alpha=1.0: np.where(x > alpha, x, 0)),
    Operator("Clip", _clip_rule, in_float32(_clip), upgrade=_clip_upgrade),
    Operator("Gelu", _gelu_rule, in_float32(gelu)),
    Operator(
        "PRelu",
        _prelu_rule,
        in_float32(lambda x, slope: np.where(x < 0, x * slope, x)),
        upgrade=_prelu_upgrade,
    ),
]
