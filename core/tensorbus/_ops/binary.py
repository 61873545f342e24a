"""Elementwise operators whose inputs broadcast: arithmetic, comparisons, logic and Where."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import (
    ANY,
    BOOL,
    BOOLS,
    FLOAT64,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Types,
    in_float32,
    widen,
)
from tensorbus._ops.partial import ELEMENTWISE, carry
from tensorbus._ops.shapes import broadcast, check_choice, check_type, same_type
from tensorbus._ops.upgrades import aligned_at, drop_legacy


def _upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Rewrite the broadcasting of opsets before 7, which starts at an `axis`, as NumPy's."""
    if opset >= 7 or not node.attributes:
        return None
    (a, b), given = node.inputs, attributes(node)
    if given.get("broadcast") and "axis" in given:
        b = aligned_at(builder, b, a, given["axis"])
    return builder.op(node.op_type, a, b)


def _binary_rule(name: str, types: Types, result: DType | None = None) -> Callable[..., TensorInfo]:
    on_dims = ELEMENTWISE.get(name)

    def infer(a: TensorInfo, b: TensorInfo, /) -> TensorInfo:
        check_type(a, types)
        dtype = same_type(a, b)
        found = TensorInfo(dtype if result is None else result, broadcast(a.shape, b.shape))
        return found if on_dims is None else carry(found, on_dims, a, b)

    return infer


def _binary(name: str, compute: Callable[..., Any], types: Types, result: DType | None = None) -> Operator:
    return Operator(name, _binary_rule(name, types, result), compute, upgrade=_upgrade)


def _variadic(name: str, compute: Callable[..., Any], types: Types) -> Operator:
    def infer(first: TensorInfo, /, *others: TensorInfo) -> TensorInfo:
        check_type(first, types)
        return TensorInfo(same_type(first, *others), broadcast(first.shape, *[x.shape for x in others]))

    return Operator(name, infer, in_float32(compute), upgrade=drop_legacy)


def _check_divisor(a: Array, b: Array) -> None:
    if b.dtype in INTEGERS and a.size and not b.all():
        raise ZeroDivisionError("integer division by zero")


def divide(a: Array, b: Array) -> Any:
    """ONNX's Div, in which integers round toward zero."""
    if a.dtype not in INTEGERS:
        return np.divide(a, b)
    _check_divisor(a, b)
    return np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


_number_rule = _binary_rule("", NUMBERS)
_integer_rule = _binary_rule("", INTEGERS)


def _mod_rule(a: TensorInfo, b: TensorInfo, *, fmod: int = 0) -> TensorInfo:
    check_choice(fmod, (0, 1), "fmod")
    return _number_rule(a, b)


def _mod(a: Array, b: Array, *, fmod: int = 0) -> Any:
    _check_divisor(a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _shift_rule(x: TensorInfo, count: TensorInfo, *, direction: str) -> TensorInfo:
    check_choice(direction, ("LEFT", "RIGHT"), "direction")
    return _integer_rule(x, count)


def _shift(x: Array, count: Array, *, direction: str) -> Any:
    # Like ONNX, NumPy shifts all bits out for a count that is negative or too large.
    return np.left_shift(x, count) if direction == "LEFT" else np.right_shift(x, count)


def _pow_rule(base: TensorInfo, exponent: TensorInfo) -> TensorInfo:
    check_type(base, NUMBERS, "the base")
    check_type(exponent, NUMBERS, "the exponent")
    return TensorInfo(base.dtype, broadcast(base.shape, exponent.shape))


def _pow(base: Array, exponent: Array) -> Any:
    if base.dtype in INTEGERS and exponent.dtype in INTEGERS:
        # Unsigned products wrap around just as signed ones do. Of a reciprocal, only 1 and -1 survive.
        negative = exponent < 0
        counts = np.where(negative, exponent & 1, exponent).astype(np.uint64)
        powers = np.power(base.astype(np.uint64), counts).astype(base.dtype)
        return np.where(negative & (np.abs(base) != 1), 0, powers)
    if base.dtype != exponent.dtype:
        return np.power(base.astype(FLOAT64), exponent.astype(FLOAT64))
    return np.square(base) if exponent.shape == () and exponent == 2 else np.power(base, exponent)


def _where_rule(condition: TensorInfo, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    check_type(condition, BOOLS, "the condition")
    found = TensorInfo(same_type(a, b), broadcast(condition.shape, a.shape, b.shape))
    return carry(found, ELEMENTWISE["Where"], condition, a, b)


def _compare(name: str, compare: np.ufunc, types: Types = NUMBERS) -> Operator:
    return _binary(name, lambda a, b: np.asarray(compare(widen(a), widen(b)), BOOL), types, BOOL)


OPERATORS = [
    _binary("Add", np.add, NUMBERS),
    _binary("Sub", np.subtract, NUMBERS),
    _binary("Mul", np.multiply, NUMBERS),
    _binary("Div", divide, NUMBERS),
    _binary("And", np.logical_and, BOOLS),
    _binary("Or", np.logical_or, BOOLS),
    _binary("Xor", np.logical_xor, BOOLS),
    _binary("BitwiseAnd", np.bitwise_and, INTEGERS),
    _binary("BitwiseOr", np.bitwise_or, INTEGERS),
    _binary("BitwiseXor", np.bitwise_xor, INTEGERS),
    _compare("Equal", np.equal, ANY),
    _compare("Greater", np.greater),
    _compare("GreaterOrEqual", np.greater_equal),
    _compare("Less", np.less),
    _compare("LessOrEqual", np.less_equal),
    _variadic("Max", lambda *inputs: reduce(np.maximum, inputs), NUMBERS),
    _variadic("Min", lambda *inputs: reduce(np.minimum, inputs), NUMBERS),
    _variadic("Sum", lambda *inputs: reduce(np.add, inputs), NUMBERS),
    _variadic("Mean", lambda *inputs: reduce(np.add, inputs) / len(inputs), FLOATS),
    Operator("BitShift", _shift_rule, _shift),
    Operator("Mod", _mod_rule, in_float32(_mod)),
    Operator("Pow", _pow_rule, in_float32(_pow), upgrade=_upgrade),
    Operator("Where", _where_rule, np.where),
]
