"""Recognises values that are fixed at compile time: constants, and weights stored quantised."""

from __future__ import annotations

from tensorbus.plugin import Node, Value, is_constant, op_name


def dequantizer(value: Value | None) -> Node | None:
    """The DequantizeLinear that makes the value, if one does."""
    node = None if value is None else value.producer()
    return node if node is not None and op_name(node) == "DequantizeLinear" else None


def is_fixed(value: Value | None) -> bool:
    """Whether `Weights.contents` can give the value: a constant, perhaps quantised, perhaps dequantised."""
    for operator in ("DequantizeLinear", "QuantizeLinear"):
        node = None if value is None else value.producer()
        if node is not None and op_name(node) == operator:
            value, *parameters = node.inputs
            if not all(each is None or is_constant(each) for each in parameters):
                return False
    return is_constant(value)
