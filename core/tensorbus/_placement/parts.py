"""Searches for a way to split each node that a device refused into simpler operators that it takes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from tensorbus._graph import info, is_constant, op_name, own_graph
from tensorbus._ops import GEOMETRY, Operators
from tensorbus._placement.flow import Flow, Role
from tensorbus._placement.pins import Pin, keeps_off
from tensorbus._simplify import Parts, parts_of

Ask = Callable[[Flow], Collection[ir.Node]]
"""Offers a flow's nodes to one device, and gives those that it does not take."""


@dataclass(eq=False)
class Way:
    """One way to split a node: the parts that one recipe gives.

    Attributes:
        refused: a split of each part that the device does not take, or None until they are offered.
    """

    parts: Parts
    refused: dict[ir.Node, Split] | None = None

    @property
    def is_taken(self) -> bool:
        return self.refused is not None and all(split.is_taken for split in self.refused.values())


@dataclass(eq=False)
class Split:
    """The ways to split one node that the device may still take, best first.

    Attributes:
        lacking: for each way that was dropped, the operator of a part that the device does not take.
    """

    ways: list[Way] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)

    @property
    def is_taken(self) -> bool:
        """Whether the device takes the first way, each part whole or split in turn."""
        return bool(self.ways) and self.ways[0].is_taken

    def prune(self) -> None:
        """Drop the ways with a part that has none left, and those after one that the device takes."""
        kept = []
        for way in self.ways:
            inner = way.refused or {}
            for split in inner.values():
                split.prune()
            if stuck := [op_name(part) for part, split in inner.items() if not split.ways]:
                self.lacking.append(stuck[0])
                continue
            kept.append(way)
            if way.is_taken:
                break
        self.ways = kept

    def all_ways(self) -> Iterator[Way]:
        """Each way, followed by those of its parts."""
        for way in self.ways:
            yield way
            for split in (way.refused or {}).values():
                yield from split.all_ways()


class Splitter:
    """Splits the nodes of one model into parts.

    Attributes:
        operators: the model's, and those that only parts use.
        offers: how many offers of parts have been made.
    """

    def __init__(self, graph: ir.Graph, operators: Operators, pins: Mapping[str, Pin]) -> None:
        self.operators: Operators = {**operators, GEOMETRY.name: GEOMETRY}
        self.offers = 0
        self._graph = graph
        self._pins = pins
        self._in_use: weakref.WeakKeyDictionary[Split, str] = weakref.WeakKeyDictionary()

    def in_use(self) -> list[tuple[str, Parts]]:
        """The parts that are placed or on offer, each with the name of their node, in running order."""
        splits = [split for reference in self._in_use.keyrefs() if (split := reference())]
        return [(self._in_use[split], way.parts) for split in splits for way in split.all_ways()]

    def is_pinned_elsewhere(self, part: ir.Node, device: str) -> bool:
        """Whether the user keeps the part's operator off the device."""
        return keeps_off(self._pins, part, device)

    def search(self, flow: Flow, nodes: Iterable[ir.Node], ask: Ask) -> dict[ir.Node, Split]:
        """Find a `Split` for each node. It has ways left only if the device takes one of them.

        One offer holds the parts of all the nodes by all their recipes. The next holds the parts of the
        parts that were refused, so the number of offers is the depth of the recipes.
        """
        stand_ins: dict[ir.Value, ir.Value] = {}
        splits = {node: self._split(node, stand_ins) for node in nodes}
        self._in_use.update({split: node.name or "" for node, split in splits.items()})
        above = {way: {_kind(node)} for node, split in splits.items() for way in split.ways}
        while ways := [way for each in splits.values() for way in each.all_ways() if way.refused is None]:
            keyed = [copy for value, copy in stand_ins.items() if value in flow.bound]
            flow, stand_ins = self._side_by_side([way.parts for way in ways], keyed), {}
            self.offers += 1
            refused = ask(flow)
            for way in ways:
                way.refused = {}
                for part in filter(refused.__contains__, way.parts.nodes):
                    # An operator that recurs below itself would be split for ever.
                    is_final = _kind(part) in above[way] or flow.roles[part] is not Role.KNOWN
                    split = way.refused[part] = Split() if is_final else self._split(part, stand_ins)
                    above.update(dict.fromkeys(split.ways, above[way] | {_kind(part)}))
                    if not split.ways:
                        break
            for split in splits.values():
                split.prune()
        return splits

    def _split(self, node: ir.Node, stand_ins: dict[ir.Value, ir.Value]) -> Split:
        operator = self.operators.get(op_name(node))
        if operator is None or not operator.parts:
            return Split()
        return Split([Way(parts) for parts in parts_of(node, self.operators, stand_ins, self._names)])

    def _side_by_side(self, all_parts: Sequence[Parts], keyed: Iterable[ir.Value]) -> Flow:
        """One flow that holds the parts of many nodes, so that they can be offered at once."""
        nodes = [node for parts in all_parts for node in parts.nodes]
        given = (value for parts in all_parts for value in parts.inputs)
        inputs = list(dict.fromkeys(value for value in filter(None, given) if not is_constant(value)))
        outputs = [value for parts in all_parts for value in parts.outputs]
        own_graph("parts", inputs, nodes, outputs)
        return Flow(nodes, inputs, outputs, self.operators, keyed)

    @functools.cached_property
    def _names(self) -> frozenset[str]:
        nodes = list(self._graph.all_nodes())
        values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value is not None]
        values += [*self._graph.inputs, *self._graph.outputs]
        return frozenset([node.name or "" for node in nodes] + [value.name or "" for value in values])


def _kind(node: ir.Node) -> tuple[object, ...]:
    return op_name(node), info(node.outputs[0]).dtype, len(node.inputs) > 2
