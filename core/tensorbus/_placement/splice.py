"""Put parts in the place of their nodes, in a copy of a flow.

The model's graph is shared and never changes. A device follows `producer()` and `uses()` from parts to
their neighbours, so the neighbours are copied too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from tensorbus._graph import copy_node, copy_value, own_graph
from tensorbus._ops import Operators
from tensorbus._placement.flow import Flow
from tensorbus._placement.parts import Split


@dataclass(frozen=True)
class Spliced:
    """A flow as it is placed: the `source` itself, or a copy in which the nodes of `splits` are parts.

    Attributes:
        splits: for a node of the source, the device that takes its parts, and which.
        sources: for each copy and each part, its node in the source. Those of bodies are listed too.
        copies: for each value of the source, its copy.
    """

    source: Flow
    flow: Flow
    splits: Mapping[ir.Node, tuple[str, Split]] = field(default_factory=dict)
    sources: Mapping[ir.Node, ir.Node] = field(default_factory=dict)
    copies: Mapping[ir.Value, ir.Value] = field(default_factory=dict)

    def source_of(self, node: ir.Node) -> ir.Node:
        return self.sources.get(node, node)

    def home(self, node: ir.Node) -> str | None:
        """The device that a part was made for, or None for a whole node."""
        found = self.splits.get(self.source_of(node)) if self.splits else None
        return found and found[0]

    def parts(self) -> dict[ir.Node, list[ir.Node]]:
        """The parts of each node of `splits`."""
        found: dict[ir.Node, list[ir.Node]] = {node: [] for node in self.splits}
        for node in self.flow.nodes if found else ():
            found.get(self.sources[node], []).append(node)
        return found

    def unsplit(
        self, nodes: Iterable[ir.Node], inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]
    ) -> Flow:
        """A piece of the flow, as the whole nodes and the values of the source."""
        originals = {copy: value for value, copy in self.copies.items()}
        return Flow(
            dict.fromkeys(map(self.source_of, nodes)),
            (originals.get(value, value) for value in inputs),
            (originals.get(value, value) for value in outputs),
            self.source.operators,
            self.source.keyed,
        )


def splice(source: Flow, splits: Mapping[ir.Node, tuple[str, Split]], operators: Operators) -> Spliced:
    """Copy a flow, with each node of `splits` replaced by its parts."""
    copies = {value: copy_value(value) for value in source.inputs}
    sources: dict[ir.Node, ir.Node] = {}

    def copied(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
        for node in nodes:
            if node in splits:
                made = list(_parts(node, splits[node][1], copies))
                _take_names(node, copies)
            else:
                made = [copy_node(node, copies, copied_body)]
            sources.update(dict.fromkeys(made, node))
            yield from made

    def copied_body(body: ir.Graph) -> ir.Graph:
        copies.update({value: copy_value(value) for value in body.inputs})
        nodes = list(copied(body))
        inputs, outputs = _copies(body.inputs, copies), _copies(body.outputs, copies)
        return ir.Graph(inputs, outputs, nodes=nodes, opset_imports=dict(body.opset_imports), name=body.name)

    nodes = list(copied(source.nodes))
    inputs, outputs = _copies(source.inputs, copies), _copies(source.outputs, copies)
    own_graph("placed", inputs, nodes, outputs)
    keyed = [copies[value] for value in source.keyed if value in copies]
    return Spliced(source, Flow(nodes, inputs, outputs, operators, keyed), splits, sources, copies)


def _copies(values: Sequence[ir.Value], copies: dict[ir.Value, ir.Value]) -> list[ir.Value]:
    copies.update({value: copy_value(value) for value in values if value not in copies})
    return [copies[value] for value in values]


def _parts(node: ir.Node, split: Split, copies: dict[ir.Value, ir.Value]) -> Iterator[ir.Node]:
    """Copy the parts that the device takes, and enter the values that stand for the node's outputs."""
    way = split.ways[0]
    stand_ins, given = (list(filter(None, each.inputs)) for each in (way.parts, node))
    inner = dict(zip(stand_ins, _copies(given, copies), strict=True))
    for part in way.parts.nodes:
        if way.refused and part in way.refused:
            yield from _parts(part, way.refused[part], inner)
        else:
            yield copy_node(part, inner)
    copies.update(zip(node.outputs, _copies(way.parts.outputs, inner), strict=True))


def _take_names(node: ir.Node, copies: Mapping[ir.Value, ir.Value]) -> None:
    """The results keep their names, and the part that gives the first is named as the node was."""
    for value in node.outputs:
        copies[value].name = value.name
    last = copies[node.outputs[0]].producer()
    assert last is not None
    last.name = node.name
