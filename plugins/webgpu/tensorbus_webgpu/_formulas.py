"""Elementwise operators as WGSL expressions. `{0}` is the first input, and `{alpha}` an attribute."""

from __future__ import annotations

from tensorbus.plugin import Node, attributes, op_name
from tensorbus_webgpu._types import type_name

_COMPARISONS = {
    "Equal": "u32({0} == {1})",
    "Less": "u32({0} < {1})",
    "LessOrEqual": "u32({0} <= {1})",
    "Greater": "u32({0} > {1})",
    "GreaterOrEqual": "u32({0} >= {1})",
}
_ARITHMETIC = {"Add": "{0} + {1}", "Sub": "{0} - {1}", "Mul": "{0} * {1}", "Neg": "-{0}", "Abs": "abs({0})"}

_BY_TYPE = {
    "float32": {
        **_COMPARISONS,
        **_ARITHMETIC,
        "Div": "{0} / {1}",
        "Pow": "power({0}, {1})",
        "Max": "larger({0}, {1})",
        "Min": "smaller({0}, {1})",
        "Reciprocal": "1 / {0}",
        "Sqrt": "sqrt({0})",
        "Exp": "exp({0})",
        "Log": "log({0})",
        "Erf": "erf({0})",
        "Floor": "floor({0})",
        "Ceil": "ceil({0})",
        "Round": "round({0})",
        "IsNaN": "u32(is_nan({0}))",
        "Relu": "larger({0}, 0)",
        "LeakyRelu": "select({0}, {alpha} * {0}, {0} < 0)",
        "PRelu": "select({0}, {1} * {0}, {0} < 0)",
        "Sigmoid": "sigmoid({0})",
        "Swish": "{0} * sigmoid({alpha} * {0})",
        "Tanh": "safe_tanh({0})",
        "HardSigmoid": "smaller(larger({alpha} * {0} + {beta}, 0), 1)",
        "HardSwish": "{0} * saturate({0} / 6 + 0.5)",
        "Gelu": "0.5 * {0} * (1 + erf({0} * 0.70710678))",
        "BatchNormalization": "({0} - {3}) * inverseSqrt({4} + {epsilon}) * {1} + {2}",
    },
    "int32": _COMPARISONS | _ARITHMETIC,
    "int64": {"Equal": "u32(all({0} == {1}))"},
    "bool": {"And": "{0} & {1}", "Or": "{0} | {1}", "Xor": "{0} ^ {1}", "Not": "1 - {0}"},
}
_CASTS = {
    ("float32", "bool"): "u32({0} != 0)",
    ("int32", "float32"): "f32({0})",
    ("int32", "bool"): "u32({0} != 0)",
    ("int32", "int64"): "vec2i({0}, {0} >> 31)",
    ("int64", "float32"): "f32({0}.x) + (f32({0}.y) + f32({0}.x < 0)) * 4294967296.0",
    ("int64", "int32"): "{0}.x",
    ("int64", "bool"): "u32(any({0} != vec2i()))",
    **{(byte, "float32"): "f32({0})" for byte in ("bool", "uint8")},
    **{(byte, "int32"): "i32({0})" for byte in ("bool", "uint8")},
    **{(byte, "int64"): "vec2i(i32({0}), 0)" for byte in ("bool", "uint8")},
}

NAMES = frozenset({"Cast", "Clip", "Where"}.union(*_BY_TYPE.values()))

FUNCTIONS = """
fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffff) > 0x7f800000; }
fn larger(a: f32, b: f32) -> f32 { return select(b, a, a > b || is_nan(a)); }
fn smaller(a: f32, b: f32) -> f32 { return select(b, a, a < b || is_nan(a)); }
fn sigmoid(x: f32) -> f32 { let e = exp(-abs(x)); return select(1, e, x < 0) / (1 + e); }
// Some drivers' tanh overflows.
fn safe_tanh(x: f32) -> f32 { return tanh(smaller(larger(x, -10), 10)); }
// Abramowitz and Stegun, formula 7.1.26.
fn erf(x: f32) -> f32 {
  let t = 1 / (1 + 0.3275911 * abs(x));
  let p = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return sign(x) * (1 - p * exp(-x * x));
}
// WGSL's pow is defined only above zero.
fn power(x: f32, y: f32) -> f32 {
  if y == 0 { return 1; }
  if y == 2 { return x * x; }
  if x == 0 { return select(1 / x, 0, y > 0); }
  if x < 0 && fract(y) != 0 { return sqrt(x); }
  return select(1.0, -1.0, x < 0 && fract(y / 2) != 0) * pow(abs(x), y);
}
"""


def has_formula(node: Node) -> bool:
    return op_name(node) in NAMES


def formula(node: Node) -> str | None:
    """The expression for an elementwise node, or None if there is none for its types or attributes."""
    name, types = op_name(node), [type_name(value) for value in node.inputs if value]
    if name == "Cast":
        return _CASTS.get((types[0], type_name(node.outputs[0])))
    if name == "Where":
        return "select({2}, {1}, {0} != 0)"
    if len(set(types)) > 1 or len(node.outputs) > 1 or attributes(node).get("training_mode"):
        return None
    if name == "Clip" and types[0] == "float32":
        _, low, high = (*node.inputs, None, None)[:3]
        raised = "larger({0}, {1})" if low else "{0}"
        return f"smaller({raised}, {{2}})" if high else raised
    if name in ("Max", "Min") and len(types) != 2:
        return None
    if name == "Gelu" and attributes(node)["approximate"] == "tanh":
        return "{0} * sigmoid(1.59576912 * ({0} + 0.044715 * {0} * {0} * {0}))"
    return _BY_TYPE.get(types[0], {}).get(name)
