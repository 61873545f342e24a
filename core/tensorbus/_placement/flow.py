"""Classifies a graph's nodes by when their output shapes can be worked out."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Sequence

import onnx_ir as ir

from tensorbus._graph import CONTROL_FLOW, info, is_constant, op_name, reads
from tensorbus._ops import Operators

SHAPE_READERS = frozenset({"Shape", "Size"})

# Arithmetic on shapes is worth doing at bind, and keeping in each plan, only while it stays this small.
_SMALL_RESULT = 64


class Role(enum.Enum):
    """How a node is run.

    Attributes:
        SHAPE: it computes only on shapes. The core evaluates it at bind, and never places it.
        KNOWN: its output shapes follow from its input shapes, so it can share a subgraph.
        UNKNOWN: its output shapes depend on its input data, so it is a stage of its own.
        CONTROL: it is an If, Loop or Scan, which the core runs.
    """

    SHAPE = "shape"
    KNOWN = "known"
    UNKNOWN = "unknown"
    CONTROL = "control"


class Flow:
    """Nodes in topological order with their roles and edges: a graph, a body, or a subgraph to place again.

    Attributes:
        keyed: the inputs that an enclosing graph computes from shapes. Their contents count as part of a
            shape.
        bound: the values whose contents are known at bind: `keyed`, and the outputs of shape-only nodes.
    """

    def __init__(
        self,
        nodes: Iterable[ir.Node],
        inputs: Iterable[ir.Value],
        outputs: Iterable[ir.Value],
        operators: Operators,
        keyed: Iterable[ir.Value] = (),
    ) -> None:
        self.nodes = tuple(nodes)
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.operators = operators
        self.order = {node: index for index, node in enumerate(self.nodes)}
        self.reads = {node: tuple(dict.fromkeys(reads(node))) for node in self.nodes}
        self.keyed = frozenset(keyed)
        shape_nodes = self._shape_nodes()
        self.bound = self.keyed.union(value for node in shape_nodes for value in node.outputs)
        self.roles = {node: Role.SHAPE if node in shape_nodes else self._role(node) for node in self.nodes}
        self._consumers: dict[ir.Value, list[ir.Node]] = {}
        for node in self.nodes:
            if node not in shape_nodes:
                for value in self.reads[node]:
                    self._consumers.setdefault(value, []).append(node)

    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        """The nodes that need the value's contents in a run."""
        return self._consumers.get(value, ())

    def producers(self, values: Iterable[ir.Value]) -> list[ir.Node]:
        """The nodes of this flow that make any of the values."""
        return [node for value in values if (node := value.producer()) is not None and node in self.order]

    def shape_ancestors(self, values: Iterable[ir.Value]) -> set[ir.Node]:
        """The shape-only nodes that must be evaluated to give these values."""
        found: set[ir.Node] = set()
        pending = self.producers(values)
        while pending:
            node = pending.pop()
            if node not in found and self.roles[node] is Role.SHAPE:
                found.add(node)
                pending += self.producers(self.reads[node])
        return found

    def deciding_inputs(self, node: ir.Node) -> list[ir.Value]:
        """The inputs whose contents decide the node's shapes, constants apart."""
        operator = self.operators.get(op_name(node))
        if operator is None or not operator.shape_inputs:
            return []
        chosen = [node.inputs[index] for index in operator.shape_inputs if index < len(node.inputs)]
        return [value for value in chosen if value is not None and not is_constant(value)]

    def sizes_itself(self, node: ir.Node) -> bool:
        """Whether a node's output shapes are known only once it has run, as with NonZero."""
        operator = self.operators.get(op_name(node))
        if operator is None or operator.data_dependent:
            return True
        return any(info(value).kind != "tensor" for value in (*self.reads[node], *node.outputs))

    def _role(self, node: ir.Node) -> Role:
        if op_name(node) in CONTROL_FLOW:
            return Role.CONTROL
        if self.sizes_itself(node) or not self.bound.issuperset(self.deciding_inputs(node)):
            return Role.UNKNOWN
        return Role.KNOWN

    def _shape_nodes(self) -> set[ir.Node]:
        """The nodes to evaluate at bind: they need no tensor's data, and are small or decide a shape."""
        possible, small = set(self.keyed), set(self.keyed)
        chosen: set[ir.Node] = set()
        wanted: set[ir.Value] = set()
        for node in self.nodes:
            variable = [value for value in self.reads[node] if not is_constant(value)]
            is_reader = op_name(node) in SHAPE_READERS
            if is_reader or (possible.issuperset(variable) and self._is_repeatable(node)):
                possible.update(node.outputs)
                if is_reader or (variable and small.issuperset(variable) and _are_small(node.outputs)):
                    small.update(node.outputs)
                    chosen.add(node)
            else:
                wanted.update(possible.intersection(self.deciding_inputs(node)))
        for node in reversed(self.nodes):
            if node in chosen or node.outputs[0] not in possible:
                continue
            if wanted.isdisjoint(node.outputs):
                wanted.update(self.deciding_inputs(node))
            else:
                chosen.add(node)
                wanted.update(self.reads[node])
        return chosen

    def _is_repeatable(self, node: ir.Node) -> bool:
        return not self.sizes_itself(node) and not self.operators[op_name(node)].random


def _are_small(values: Collection[ir.Value]) -> bool:
    return all(found.is_static and found.size <= _SMALL_RESULT for found in map(info, values))
