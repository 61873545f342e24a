"""The tables that say how each operator becomes native code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tensorbus.plugin import Node, Value, info, op_name
from tensorbus_cpu._jit.chain import ELEMENTWISE, Elementwise
from tensorbus_cpu._jit.constants import is_fixed
from tensorbus_cpu._jit.nodes import Accepts
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.tensors import is_native


class Unit(NamedTuple):
    """Nodes that are lowered together: one `node`, the elementwise nodes of its `epilogue`, or both."""

    node: Node
    epilogue: Sequence[Node] = ()

    @property
    def nodes(self) -> list[Node]:
        return [self.node, *self.epilogue]

    @property
    def result(self) -> Value:
        return self.nodes[-1].outputs[0]


Lower: TypeAlias = Callable[[Program, Unit], None]


@dataclass(frozen=True)
class Lowering:
    """A function that adds the steps for a node, and which nodes it can take.

    Attributes:
        accepts: asked only about nodes whose values are all native, with known types and ranks.
        fixed_axes: set if the node can take an epilogue: the axes of its output that this must not broadcast.
    """

    lower: Lower
    accepts: Accepts
    fixed_axes: Callable[[Node], Sequence[int]] | None


LOWERINGS: dict[str, list[Lowering]] = {}


def lowers(
    *names: str, accepts: Accepts = lambda _: True, fixed_axes: Callable[[Node], Sequence[int]] | None = None
) -> Callable[[Lower], Lower]:
    """Register a lowering. Of several for one operator, the latest that accepts a node gets it."""

    def register(lower: Lower) -> Lower:
        for name in names:
            LOWERINGS.setdefault(name, []).insert(0, Lowering(lower, accepts, fixed_axes))
        return lower

    return register


def rule_for(node: Node) -> Lowering | Elementwise | None:
    """How the node becomes native code, or None if it does not."""
    name = op_name(node)
    rules: list[Lowering | Elementwise] = [*LOWERINGS.get(name, ())]
    if name in ELEMENTWISE:
        rules.append(ELEMENTWISE[name])
    # Weights that are dequantised at compile time may have any type.
    values = node.outputs if rules and is_fixed(node.outputs[0]) else (*node.inputs, *node.outputs)
    if rules and all(is_native(info(value)) for value in values if value is not None):
        return next((rule for rule in rules if rule.accepts(node)), None)
    return None
