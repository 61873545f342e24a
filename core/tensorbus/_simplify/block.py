"""`Block`, the list of nodes from which one graph of the simplified model is built."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import onnx_ir as ir

from tensorbus._graph import bodies, is_constant, origins, set_origins
from tensorbus._simplify.duplicates import identity_of
from tensorbus._simplify.source import needs


class Block:
    """The nodes of a graph that is being built, in running order.

    A block that `may_not_run` is a body. Its shape errors are reported only if a run reaches them.
    """

    def __init__(self, inputs: Sequence[ir.Value], *, may_not_run: bool = False) -> None:
        self.inputs = inputs
        self.may_not_run = may_not_run
        self.nodes: list[ir.Node] = []
        self._first: dict[Hashable, ir.Node] = {}
        self._merged_origins: dict[ir.Node, list[str]] = {}

    def add_unless_repeated(self, node: ir.Node) -> ir.Node:
        """Add a pure node and return it, or return an earlier one that computes the same."""
        first = self._first.setdefault(identity_of(node), node)
        if first is node:
            self.nodes.append(node)
        else:
            self._merged_origins.setdefault(first, []).extend(origins(node))
            detach(node)
        return first

    def settle_origins(self) -> None:
        """Add the origins of the duplicates that were dropped to the nodes that replaced them."""
        for node, merged in self._merged_origins.items():
            set_origins(node, (*origins(node), *merged))
        self._merged_origins.clear()

    def remove_dead(self, outputs: Iterable[ir.Value]) -> None:
        """Drop the nodes that these outputs do not need."""
        needed = set(outputs)
        alive = []
        for node in reversed(self.nodes):
            if needed.isdisjoint(node.outputs):
                detach(node)
            else:
                alive.append(node)
                needed.update(needs(node))
        self.nodes = alive[::-1]


def release_inputs(node: ir.Node) -> None:
    """Take a dropped node out of its inputs' uses. Its bodies may be the source's, and are left alone."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)


def detach(node: ir.Node) -> None:
    """Take a node that was in a block out of the uses of all that it and its bodies read."""
    release_inputs(node)
    for body in bodies(node):
        for inner in body:
            detach(inner)


def rename(value: ir.Value, name: str | None) -> None:
    """Rename a value, but not its tensor, which may belong to the source graph."""
    if not is_constant(value):
        value.name = name
        return
    tensor, value.const_value = value.const_value, None
    value.name = name
    value.const_value = tensor
