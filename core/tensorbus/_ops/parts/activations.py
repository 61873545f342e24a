"""Recipes for activation functions.

They select with Min and Max, and never by multiplying with a mask, which would turn infinity into NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import onnx_ir as ir

from tensorbus._ops.definition import Recipe
from tensorbus._ops.dtypes import FLOAT64
from tensorbus._ops.nn.lowering import dtype_of
from tensorbus._ops.parts.arithmetic import step
from tensorbus._ops.parts.writer import (
    Formula,
    Operand,
    Writer,
    is_float,
    is_half,
    limits,
    recipes,
    require,
    through_float32,
)

_ExpLessOne = Callable[[Writer, ir.Value], ir.Value]

# A minimax fit of erf(x) = tanh(x * P(x^2)) up to 4, with a relative error of 1e-7. Beyond, erf rounds to 1.
_ERF_LIMIT = 4
_ERF_COEFFICIENTS = (
    1.128379244,
    0.1027693102,
    -1.923666948e-4,
    -6.193553235e-4,
    8.748695245e-5,
    -5.645517541e-6,
    1.406186348e-7,
)


def _exp_less_one(graph: Writer, x: ir.Value) -> ir.Value:
    """exp(x) - 1. Near zero, where that cancels, a series tells what was lost. Far below, it is just -1."""
    reach = (12 * float(limits(x).eps)) ** 0.25
    near = graph.apply("Clip", x, -reach, reach)
    lost = graph.sub(graph.polynomial(near, (0, 1, 1 / 2, 1 / 6)), _plain_exp_less_one(graph, near))
    return graph.add(_plain_exp_less_one(graph, x), graph.mul(graph.op("Exp", x), lost))


def _plain_exp_less_one(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.add(graph.op("Exp", x), -1)


def _below_saturation(graph: Writer, x: ir.Value) -> ir.Value:
    """`x`, capped where tanh has rounded to 1 and exp(2x) is still finite."""
    return graph.apply("Min", x, 5 if is_half(x) else 20)


def _clip(graph: Writer, x: ir.Value, low: ir.Value | None = None, high: ir.Value | None = None) -> ir.Value:
    for name, bound in (("Max", low), ("Min", high)):
        if bound is not None:
            x = graph.op(name, x, graph.reshape(bound))
    return x


def _prelu(graph: Writer, x: ir.Value, slope: Operand) -> ir.Value:
    return graph.add(graph.op("Relu", x), graph.mul(graph.apply("Min", x, 0), slope))


def _leaky_relu_as_max(graph: Writer, x: ir.Value, *, alpha: float) -> ir.Value:
    require(0 < graph.scalar(alpha, x) < 1)
    return graph.op("Max", x, graph.mul(x, alpha))


def _sigmoid_from_exp(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.op("Reciprocal", graph.add(graph.op("Exp", graph.op("Neg", x)), 1))


def _sigmoid_from_tanh(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.add(graph.mul(graph.op("Tanh", graph.mul(x, 0.5)), 0.5), 0.5)


def _tanh_from_exp(graph: Writer, x: ir.Value) -> ir.Value:
    grown = _exp_less_one(graph, graph.mul(_below_saturation(graph, x), 2))
    return graph.div(grown, graph.add(grown, 2))


def _tanh_from_sigmoid(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.add(graph.mul(graph.op("Sigmoid", graph.mul(x, 2)), 2), -1)


def _erf(graph: Writer, x: ir.Value) -> ir.Value:
    require(is_float(x) and dtype_of(x) != FLOAT64)
    # As a fraction of the limit, so that no coefficient is too small for float16.
    part = graph.mul(graph.apply("Clip", x, -_ERF_LIMIT, _ERF_LIMIT), 1 / _ERF_LIMIT)
    coefficients = [each * _ERF_LIMIT ** (2 * power + 1) for power, each in enumerate(_ERF_COEFFICIENTS)]
    return graph.op("Tanh", graph.mul(part, graph.polynomial(graph.mul(part, part), coefficients)))


def _gelu(graph: Writer, x: ir.Value, *, approximate: str) -> ir.Value:
    if approximate == "tanh":
        scale = math.sqrt(2 / math.pi)
        curve = graph.op("Tanh", graph.mul(x, graph.polynomial(graph.mul(x, x), (scale, 0.044715 * scale))))
    else:
        curve = graph.op("Erf", graph.mul(x, math.sqrt(0.5)))
    return graph.mul(graph.mul(x, 0.5), graph.add(curve, 1))


def _hard_sigmoid(graph: Writer, x: ir.Value, *, alpha: float, beta: float) -> ir.Value:
    return graph.apply("Clip", graph.add(graph.mul(x, alpha), beta), 0, 1)


def _hard_swish(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.mul(x, graph.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))


def _swish(graph: Writer, x: ir.Value, *, alpha: float = 1.0) -> ir.Value:
    return graph.mul(x, graph.op("Sigmoid", graph.mul(x, alpha)))


def _elu(exp_less_one: _ExpLessOne, graph: Writer, x: ir.Value, *, alpha: float) -> ir.Value:
    return graph.add(graph.op("Relu", x), graph.mul(exp_less_one(graph, graph.apply("Min", x, 0)), alpha))


def _selu(graph: Writer, x: ir.Value, *, alpha: float, gamma: float) -> ir.Value:
    return graph.mul(graph.op("Elu", x, alpha=alpha), gamma)


def _celu(exp_less_one: _ExpLessOne, graph: Writer, x: ir.Value, *, alpha: float) -> ir.Value:
    curve = exp_less_one(graph, graph.div(graph.apply("Min", x, 0), alpha))
    return graph.add(graph.op("Relu", x), graph.mul(curve, alpha))


def _tail(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.op("Exp", graph.op("Neg", graph.op("Abs", x)))


def _softplus_from_series(graph: Writer, x: ir.Value) -> ir.Value:
    """Softplus without Log, by log(1 + t) = 2 atanh(t / (2 + t)).

    That series is accurate for a small t, and each term gains a factor of 9.
    """
    tail = _tail(graph, x)
    ratio = graph.div(tail, graph.add(tail, 2))
    terms = max(int(-math.log(float(limits(x).eps), 9)), 2)
    series = graph.polynomial(graph.mul(ratio, ratio), [2 / (2 * term + 1) for term in range(terms)])
    return graph.add(graph.op("Relu", x), graph.mul(ratio, series))


def _softplus_from_log(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.add(graph.op("Relu", x), graph.op("Log", graph.add(_tail(graph, x), 1)))


def _mish_from_exp(graph: Writer, x: ir.Value) -> ir.Value:
    """Mish by one Exp: tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2)."""
    power = graph.op("Exp", _below_saturation(graph, x))
    grown = graph.mul(power, graph.add(power, 2))
    return graph.mul(x, graph.div(grown, graph.add(grown, 2)))


def _mish(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.mul(x, graph.op("Tanh", graph.op("Softplus", x)))


def _softsign(graph: Writer, x: ir.Value) -> ir.Value:
    return graph.div(x, graph.add(graph.op("Abs", x), 1))


def _above(graph: Writer, x: ir.Value, threshold: float, shift: float = 0) -> ir.Value:
    """`x + shift` where `x` is above the threshold, and 0 elsewhere."""
    kept = graph.add(graph.apply("Max", x, threshold), shift)
    return graph.mul(kept, step(graph, graph.add(x, -threshold)))


def _thresholded_relu_as_where(graph: Writer, x: ir.Value, *, alpha: float) -> ir.Value:
    return graph.op("Where", graph.apply("Greater", x, alpha), x, graph.scalar(0, x))


def _shrink(graph: Writer, x: ir.Value, *, bias: float, lambd: float) -> ir.Value:
    require(is_float(x) and lambd >= 0)
    return graph.sub(_above(graph, x, lambd, -bias), _above(graph, graph.op("Neg", x), lambd, -bias))


def _rounded_once(*formulas: Formula) -> tuple[Recipe, ...]:
    """The formulas as recipes, after one that computes a narrow type in float32."""
    return recipes(through_float32, *formulas)


def _either_exp(formula: Formula) -> list[Formula]:
    return [functools.partial(formula, each) for each in (_exp_less_one, _plain_exp_less_one)]


RECIPES = {
    "Celu": _rounded_once(*_either_exp(_celu)),
    "Clip": recipes(_clip),
    "Elu": _rounded_once(*_either_exp(_elu)),
    "Erf": _rounded_once(_erf),
    "Gelu": _rounded_once(_gelu),
    "HardSigmoid": _rounded_once(_hard_sigmoid),
    "HardSwish": _rounded_once(_hard_swish),
    "LeakyRelu": recipes(_leaky_relu_as_max, lambda graph, x, alpha: _prelu(graph, x, alpha)),
    "Mish": _rounded_once(_mish_from_exp, _mish),
    "PRelu": recipes(_prelu),
    "Relu": recipes(lambda graph, x: graph.apply("Max", x, 0), lambda graph, x: graph.apply("Clip", x, 0)),
    "Selu": _rounded_once(_selu),
    "Shrink": _rounded_once(_shrink),
    "Sigmoid": _rounded_once(_sigmoid_from_exp, _sigmoid_from_tanh),
    "Softplus": _rounded_once(_softplus_from_series, _softplus_from_log),
    "Softsign": _rounded_once(_softsign),
    "Swish": _rounded_once(_swish),
    "Tanh": _rounded_once(_tanh_from_exp, _tanh_from_sigmoid),
    "ThresholdedRelu": recipes(_thresholded_relu_as_where, lambda graph, x, alpha: _above(graph, x, alpha)),
}
