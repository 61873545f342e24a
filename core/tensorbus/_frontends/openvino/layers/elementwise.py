"""Converters for elementwise layers."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import BOOL, FLOAT, INT64, LayerBuilder, Operand
from tensorbus._frontends.openvino.layers.table import by_kind, converts
from tensorbus._frontends.openvino.values import dims, dtype, is_float, number, rank, stored

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cos Cosh Equal "
    "Erf Exp Floor Greater Identity IsNaN Less Log Mish Relu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt "
    "Tan Tanh"
)
_DIRECT = by_kind(
    {
        **{name: name for name in _SAME_NAME.split()},
        "Ceiling": "Ceil",
        "GreaterEqual": "GreaterOrEqual",
        "HSwish": "HardSwish",
        "LessEqual": "LessOrEqual",
        "LogicalAnd": "And",
        "LogicalNot": "Not",
        "LogicalOr": "Or",
        "LogicalXor": "Xor",
        "Maximum": "Max",
        "Minimum": "Min",
        "Multiply": "Mul",
        "Negative": "Neg",
        "Power": "Pow",
        "Select": "Where",
        "Subtract": "Sub",
        "Xor": "Xor",
    }
)
_ON_BOOLEANS = {"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And"}
_FLOAT_ONLY = {"Erf", "Exp", "Log", "Sqrt", "Tanh"}


@converts(*_DIRECT)
def _direct(b: LayerBuilder, first: Value, *others: Value) -> Value:
    name = _DIRECT[b.layer.kind]
    if b.layer.text("auto_broadcast", "") == "pdpd" and b.layer.integer("auto_broadcast.axis", -1) != -1:
        raise ValueError("PaddlePaddle's broadcasting from an axis is not supported")
    if name in ("And", "Or", "Xor", "Not"):
        return b.op(name, *(b.cast(x, BOOL) for x in (first, *others)))
    if first.dtype == BOOL:
        name = _ON_BOOLEANS.get(name, name.removeprefix("Bitwise"))
    elif not is_float(first) and name in ("Floor", "Ceil"):
        return first
    elif not is_float(first) and name in _FLOAT_ONLY:
        return b.cast(b.op(name, b.cast(first, FLOAT)), dtype(first))
    return b.op(name, first, *others)


@converts("NotEqual")
def _not_equal(b: LayerBuilder, x: Value, y: Value) -> Value:
    return b.op("Not", b.op("Equal", x, y))


@converts("SquaredDifference")
def _squared_difference(b: LayerBuilder, x: Value, y: Value) -> Value:
    difference = b.op("Sub", x, y)
    return b.op("Mul", difference, difference)


def floor_divide(b: LayerBuilder, x: Value, y: Operand) -> Value:
    """Integer division that rounds down, where ONNX's rounds towards zero."""
    return b.op("Div", b.op("Sub", x, b.op("Mod", x, y)), y)


@converts("Divide")
def _divide(b: LayerBuilder, x: Value, y: Value) -> Value:
    return (
        floor_divide(b, x, y) if not is_float(x) and b.layer.flag("m_pythondiv", True) else b.op("Div", x, y)
    )


@converts("Mod")
def _mod(b: LayerBuilder, x: Value, y: Value) -> Value:
    return b.op("Mod", x, y, fmod=1)


@converts("FloorMod")
def _floor_mod(b: LayerBuilder, x: Value, y: Value) -> Value:
    if not is_float(x):
        return b.op("Mod", x, y)
    rest = b.op("Mod", x, y, fmod=1)
    signs_differ = b.op("Less", b.op("Mul", rest, b.op("Sign", y)), 0.0)
    return b.op("Where", signs_differ, b.op("Add", rest, y), rest)


@converts("BitwiseLeftShift", "BitwiseRightShift")
def _shift(b: LayerBuilder, x: Value, bits: Value) -> Value:
    # ONNX shifts only unsigned types, so multiply or divide by the power of two.
    one, working = np.array(1, np.uint64), ir.DataType.UINT64 if dtype(x) == ir.DataType.UINT64 else INT64
    power = b.cast(b.op("BitShift", one, b.cast(bits, ir.DataType.UINT64), direction="LEFT"), working)
    wide = b.cast(x, working)
    shifted = b.op("Mul", wide, power) if "left" in b.layer.kind else floor_divide(b, wide, power)
    return b.cast(shifted, dtype(x))


@converts("Round")
def _round(b: LayerBuilder, x: Value) -> Value:
    if not is_float(x):
        return x
    nearest = b.op("Round", x)
    if b.layer.text("mode", "half_to_even") == "half_to_even":
        return nearest
    is_tie = b.op("Equal", b.op("Abs", b.op("Sub", x, nearest)), 0.5)
    return b.op("Where", is_tie, b.op("Add", x, b.op("Mul", b.op("Sign", x), 0.5)), nearest)


@converts("Clamp")
def _clamp(b: LayerBuilder, x: Value) -> Value:
    low, high = b.layer.number("min"), b.layer.number("max")
    element = dtype(x).numpy()
    if not is_float(x):
        limits = np.iinfo(element)
        low, high = math.ceil(max(low, limits.min)), math.floor(min(high, limits.max))
    with np.errstate(over="ignore"):
        return b.op("Clip", x, np.array(low, element), np.array(high, element))


@converts("IsInf")
def _is_inf(b: LayerBuilder, x: Value) -> Value:
    signs = {name: int(b.layer.flag(name, True)) for name in ("detect_negative", "detect_positive")}
    return b.op("IsInf", x, **signs)


@converts("IsFinite")
def _is_finite(b: LayerBuilder, x: Value) -> Value:
    return b.op("Less", b.op("Abs", x), math.inf)


@converts("Elu")
def _elu(b: LayerBuilder, x: Value) -> Value:
    return b.op("Elu", x, alpha=b.layer.number("alpha"))


@converts("Selu")
def _selu(b: LayerBuilder, x: Value, alpha: Value, gamma: Value) -> Value:
    return b.op("Selu", x, alpha=number(alpha), gamma=number(gamma))


@converts("Gelu")
def _gelu(b: LayerBuilder, x: Value) -> Value:
    return b.op(
        "Gelu", x, approximate={"erf": "none", "tanh": "tanh"}[b.layer.text("approximation_mode", "erf")]
    )


@converts("HardSigmoid")
def _hard_sigmoid(b: LayerBuilder, x: Value, alpha: Value, beta: Value) -> Value:
    return b.op("HardSigmoid", x, alpha=number(alpha), beta=number(beta))


@converts("HSigmoid")
def _h_sigmoid(b: LayerBuilder, x: Value) -> Value:
    return b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@converts("Swish")
def _swish(b: LayerBuilder, x: Value, beta: Value | None = None) -> Value:
    if beta is None or stored(beta):
        return b.op("Swish", x, alpha=1.0 if beta is None else number(beta))
    return b.op("Mul", x, b.op("Sigmoid", b.op("Mul", x, beta)))


@converts("PRelu")
def _prelu(b: LayerBuilder, x: Value, slope: Value) -> Value:
    if stored(slope) and set(dims(slope)) <= {1}:
        return b.op("LeakyRelu", x, alpha=number(slope))
    if len(dims(slope)) == 1 and len(dims(x)) > 2:
        # A vector goes along the channels if it is as long as they are, and else along the last axis.
        count, channels, last = dims(slope)[0], dims(x)[1], dims(x)[-1]
        if channels == count or (None in (channels, count) and last != count):
            slope = b.op("Reshape", slope, [-1] + [1] * (rank(x) - 2))
    return b.op("PRelu", x, slope)
