"""The fusion rules for GELU, swish and hard swish."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Match, Pattern
from tensorbus._simplify.fusions.rule import Fused, Rule, scaled, scaled_product, square

_CUBIC = 0.044715
_TANH_SCALE = math.sqrt(2 / math.pi)


def _gelu(curve: Pattern) -> Pattern:
    """x * (1 + curve) / 2."""
    halves = Pattern("Add", scaled(curve, 0.5), 0.5)
    return scaled_product("x", Pattern("Add", curve, 1), 0.5) | Pattern("Mul", "x", halves)


def _tanh_argument() -> Pattern:
    """sqrt(2 / pi) * (x + 0.044715 x^3), also with x factored out."""
    quadratic = scaled(square("x"), _CUBIC) | Pattern("Mul", scaled("x", _CUBIC), "x")
    cubic = (
        scaled(Pattern("Pow", "x", 3), _CUBIC)
        | scaled_product("x", square("x"), _CUBIC)
        | Pattern("Mul", quadratic, "x")
    )
    factored = scaled_product("x", Pattern("Add", quadratic, 1), _TANH_SCALE)
    return scaled(Pattern("Add", "x", cubic), _TANH_SCALE) | factored


def _swish(match: Match) -> Fused | None:
    alpha = match.number("alpha") if "alpha" in match else 1.0
    with np.errstate(over="ignore"):
        fits_attribute = float(np.float32(alpha)) == alpha
    return Fused((match["x"],), {"alpha": alpha}) if fits_attribute else None


def _is_hard_swish_gate(node: ir.Node) -> bool:
    alpha, beta = node.attributes.get_float("alpha", 0.0), node.attributes.get_float("beta", 0.0)
    return math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5


_RELU6 = Pattern("Clip", Pattern("Add", "x", 3), 0, 6) | Pattern(
    "Min", Pattern("Relu", Pattern("Add", "x", 3)), 6
)

RULES = (
    Rule(
        "Gelu",
        ("Erf",),
        _gelu(Pattern("Erf", scaled("x", math.sqrt(0.5)))),
        lambda match: Fused((match["x"],), {"approximate": "none"}),
    ),
    Rule(
        "Gelu",
        ("Tanh",),
        _gelu(Pattern("Tanh", _tanh_argument())),
        lambda match: Fused((match["x"],), {"approximate": "tanh"}),
    ),
    Rule(
        "Swish",
        ("Sigmoid",),
        Pattern("Mul", "x", Pattern("Sigmoid", "x" | Pattern("Mul", "x", Pattern.scalar("alpha")))),
        _swish,
    ),
    Rule(
        "HardSwish",
        ("HardSigmoid", "Clip", "Min"),
        Pattern("Mul", "x", Pattern("HardSigmoid", "x", where=_is_hard_swish_gate))
        | scaled_product("x", _RELU6, 1 / 6),
        lambda match: Fused((match["x"],)),
    ),
)
