"""What each elementwise operator computes on vectors. Attributes arrive by keyword."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from tensorbus_cpu._jit.llvm import (
    F32,
    I32,
    U32,
    Type,
    Value,
    bfloat16,
    fma,
    half,
    maths,
    maximum,
    minimum,
    select,
)

Formula: TypeAlias = Callable[..., Value]


def _variadic(combine: Callable[[Value, Value], Value]) -> Formula:
    return lambda *values: functools.reduce(combine, values)


def _intrinsic(name: str) -> Formula:
    return lambda *values: values[0].apply(name, *values[1:])


def _safe_divisor(divisor: Value) -> Value:
    """The divisor with 1 in place of what could trap: 0, as in lanes past a tensor's end, and -1."""
    traps = divisor.eq(0) | divisor.eq(-1) if divisor.type.kind == "i" else divisor.eq(0)
    return select(traps, 1, divisor)


def _divide(a: Value, b: Value) -> Value:
    if a.type.is_float:
        return a / b
    quotient = a // _safe_divisor(b)
    return select(b.eq(-1), -a, quotient) if a.type.kind == "i" else quotient


def _integer_mod(a: Value, b: Value, fmod: int = 0) -> Value:
    rest = a % _safe_divisor(b)
    return rest if fmod else select(rest.ne(0) & ((rest ^ b) < 0), rest + b, rest)


def _hard_sigmoid(x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return minimum(maximum(fma(x, alpha, beta), 0.0), 1.0)


def _elu(x: Value, alpha: float) -> Value:
    return select(x < 0.0, maths.expm1(x) * alpha, x)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * maths.sigmoid(fma(x * x, 0.044715, 1.0) * (x * math.sqrt(8 / math.pi)))
    return maths.gelu(x)


def _is_inf(x: Value, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return (x.eq(-math.inf) & int(bool(detect_negative))) | (x.eq(math.inf) & int(bool(detect_positive)))


def _level(steps: Value, zero: Value, element: Type) -> Value:
    """Round to even, add the zero point, and saturate in at most 16 bits. NaN becomes the lowest value."""
    lowest = maths.ROUNDER - (2 ** (element.bits - 1) if element.kind == "i" else 0)
    shifted = steps + maths.ROUNDER + zero
    return minimum(select(shifted > lowest, shifted, lowest), lowest + 2**element.bits - 1)


def quantize(steps: Value, zero: Value, element: Type) -> Value:
    return _level(steps, zero, element).view(I32).to(element)


def _join(*parts: Value) -> Value:
    """A word of 32 bits, from unsigned parts. The first is the lowest."""
    shifted = (part.to(U32) << index * part.type.bits for index, part in enumerate(parts))
    return functools.reduce(operator.or_, shifted).view(F32)


ANY_TYPE: dict[str, Formula] = {
    "Abs": abs,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": _intrinsic("ceil"),
    "Div": _divide,
    "Equal": Value.eq,
    "Floor": _intrinsic("floor"),
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsInf": _is_inf,
    "IsNaN": Value.is_nan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": _variadic(maths.greater_of),
    "Mean": lambda *values: functools.reduce(operator.add, values) / len(values),
    "Min": _variadic(maths.lesser_of),
    "Mod": _integer_mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "PRelu": lambda x, slope: select(x < 0, x * slope, x),
    "Reciprocal": lambda x: 1.0 / x,
    "Relu": lambda x: maximum(x, 0),
    "Round": _intrinsic("rint"),
    "Sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "Sqrt": _intrinsic("sqrt"),
    "Sub": operator.sub,
    "Sum": _variadic(operator.add),
    "Where": select,
    "Xor": operator.xor,
}

SINGLE_PRECISION: dict[str, Formula] = {
    "Celu": lambda x, alpha=1.0: maximum(x, 0.0) + minimum(maths.expm1(x / alpha) * alpha, 0.0),
    "Cos": _intrinsic("cos"),
    "Elu": _elu,
    "Erf": maths.erf,
    "Exp": maths.exp,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x),
    "LeakyRelu": lambda x, alpha: select(x < 0.0, x * alpha, x),
    "Log": maths.log,
    "Mish": lambda x: x * maths.tanh(maths.softplus(x)),
    "Pow": _intrinsic("pow"),
    "Selu": lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    "Sigmoid": maths.sigmoid,
    "Sin": _intrinsic("sin"),
    "Softplus": maths.softplus,
    "Softsign": lambda x: x / (abs(x) + 1.0),
    "Swish": lambda x, alpha=1.0: x / (maths.exp(x * -alpha) + 1.0),
    "Tanh": maths.tanh,
    "ThresholdedRelu": lambda x, alpha: select(x > alpha, x, 0.0),
}

# Those that take tens of instructions.
LONG = {*SINGLE_PRECISION, "round_to_half"} - {"HardSigmoid", "HardSwish", "LeakyRelu", "ThresholdedRelu"}

# The lower-case ones are not ONNX's: lowerings build on them.
FORMULAS: dict[str, Formula] = {
    **ANY_TYPE,
    **SINGLE_PRECISION,
    "at_least": maximum,
    "at_most": minimum,
    "convert": Value.to,
    "join": _join,
    "join_bfloat16": lambda *parts: _join(*map(bfloat16.narrow, parts)),
    "multiply_add": fma,
    "quantize": quantize,
    "quantize_as_float": lambda steps, zero, element: _level(steps, zero, element) - maths.ROUNDER,
    "view": Value.view,
    "round_to_half": lambda x: half.widen(half.narrow(x.to(F32))),
}
