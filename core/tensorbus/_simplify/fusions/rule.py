"""`Rule`, the definition of a fusion, and the pieces of patterns that several rules share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from tensorbus._graph import Array, Match, Pattern
from tensorbus._graph.patterns import Operand


@dataclass(frozen=True)
class Fused:
    """The inputs and attributes of the one node that replaces a match."""

    inputs: tuple[ir.Value | Array, ...]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    """A fusion, which replaces `pattern`, whose input is captured as `x`, with `operator`.

    `rewrite` returns None for a match that the operator would not compute exactly. Every form of the
    pattern holds one of the operators `landmarks`, so it is only tried near them.
    """

    operator: str
    landmarks: tuple[str, ...]
    pattern: Pattern
    rewrite: Callable[[Match], Fused | None]


def scaled(operand: Operand, factor: float) -> Pattern:
    """The pattern of `operand * factor`, written as a Mul or a Div."""
    return Pattern("Mul", operand, factor) | Pattern("Div", operand, 1 / factor)


def scaled_product(first: Operand, second: Operand, factor: float) -> Pattern:
    """The pattern of `first * second * factor`, however it is bracketed."""
    return (
        scaled(Pattern("Mul", first, second), factor)
        | Pattern("Mul", scaled(first, factor), second)
        | Pattern("Mul", first, scaled(second, factor))
    )


def square(operand: Operand) -> Pattern:
    """The pattern of `operand` squared. It must be named, so that both factors are the same value."""
    return Pattern("Pow", operand, 2) | Pattern("Mul", operand, operand)
