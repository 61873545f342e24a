"""The part of a graph that one device runs as one task."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import onnx_ir as ir

from tensorbus._graph.export import export
from tensorbus._graph.nodes import is_constant, op_name

if TYPE_CHECKING:
    import onnx


class Region(Protocol):
    """The nodes among which patterns are matched: an `Offer` while placing, a `Subgraph` while compiling."""

    def __contains__(self, node: ir.Node, /) -> bool: ...

    def consumers(self, value: ir.Value, /) -> Sequence[ir.Node]:
        """The nodes that read the value's contents, each once."""

    def escapes(self, value: ir.Value, /) -> bool:
        """Whether the value is needed outside, and so cannot be fused away."""


@dataclass(frozen=True)
class Claim:
    """A group of nodes that a device took together, in graph order. `kernel` is its label for them."""

    nodes: tuple[ir.Node, ...]
    kernel: str = ""


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A read-only view of nodes in a larger graph, in an order in which they can run.

    A node's input is one of: another node's output; one of `inputs`, which arrive at each launch; one
    of `parameters`, which follow from shapes and are fixed at bind; or a constant. Ask `consumers` and
    `escapes` about a value: its own `uses()` also counts nodes outside the view.

    In a `known` subgraph all shapes follow from the inputs' shapes. Any other is one unknown node.
    """

    name: str
    nodes: tuple[ir.Node, ...]
    inputs: tuple[ir.Value, ...]
    outputs: tuple[ir.Value, ...]
    parameters: tuple[ir.Value, ...] = ()
    claims: tuple[Claim, ...] = ()
    known: bool = True

    def __repr__(self) -> str:
        return f"Subgraph({self.name!r}, {len(self.nodes)} nodes)"

    def __contains__(self, node: ir.Node) -> bool:
        return node in self._members

    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        """The nodes of this subgraph that read the value, each once."""
        return self._consumers.get(value, ())

    def escapes(self, value: ir.Value) -> bool:
        """Whether the value is one of `outputs`."""
        return value in self._output_set

    @cached_property
    def constants(self) -> tuple[ir.Value, ...]:
        """The constants that the nodes read, in order of first use."""
        return tuple(value for value in self._consumers if is_constant(value))

    @cached_property
    def reuse_inputs(self) -> dict[int, int]:
        """For each output that is just an input, that input's position. The core passes these on itself."""
        position = {value: index for index, value in enumerate(self.inputs)}
        return {index: position[source] for index, source in enumerate(self._sources) if source in position}

    @cached_property
    def ref_outputs(self) -> dict[int, ir.Value]:
        """For each output that is just a constant, that constant. The core passes these on itself."""
        return {index: source for index, source in enumerate(self._sources) if is_constant(source)}

    def with_outputs(self, outputs: Iterable[ir.Value]) -> Subgraph:
        """A copy with other outputs, without the nodes and claims that those outputs do not need."""
        outputs = tuple(outputs)
        claim_of = {node: claim for claim in self.claims for node in claim.nodes}
        needed: set[ir.Node] = set()
        pending = [value.producer() for value in outputs]
        while pending:
            node = pending.pop()
            if node is not None and node in self and node not in needed:
                needed.add(node)
                pending += [value.producer() for value in node.inputs if value is not None]
                pending += claim_of[node].nodes if node in claim_of else ()
        return dataclasses.replace(
            self,
            nodes=tuple(node for node in self.nodes if node in needed),
            outputs=outputs,
            claims=tuple(claim for claim in self.claims if claim.nodes[0] in needed),
        )

    def to_onnx(self) -> onnx.ModelProto:
        """A stand-alone model with copies of the weights. Its inputs are `inputs`, then `parameters`.

        Its opset is 23, or the first later one that has all that the nodes use.
        """
        model = export(self.name, self.nodes, (*self.inputs, *self.parameters), self.outputs)
        return ir.serde.serialize_model(model)

    @cached_property
    def _members(self) -> frozenset[ir.Node]:
        return frozenset(self.nodes)

    @cached_property
    def _output_set(self) -> frozenset[ir.Value]:
        return frozenset(self.outputs)

    @cached_property
    def _consumers(self) -> dict[ir.Value, list[ir.Node]]:
        readers: dict[ir.Value, list[ir.Node]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                if value is not None:
                    readers.setdefault(value, []).append(node)
        return readers

    @cached_property
    def _sources(self) -> list[ir.Value]:
        """Each output, followed back through Identity nodes."""
        sources = []
        for value in self.outputs:
            while (node := value.producer()) is not None and node in self and op_name(node) == "Identity":
                assert node.inputs[0] is not None
                value = node.inputs[0]
            sources.append(value)
        return sources
