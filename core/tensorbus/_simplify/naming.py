"""Unique names for the nodes and values of a finished graph and its bodies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from tensorbus._graph import bodies, is_constant
from tensorbus._simplify.block import rename


def make_names_unique(graph: ir.Graph) -> None:
    """Rename nodes and values whose names clash. Inputs and outputs keep theirs, and then the outermost."""
    graphs = list(_graphs(graph))
    nodes = [node for inner in graphs for node in inner]
    for node, name in zip(nodes, _unique([node.name or node.op_type for node in nodes]), strict=True):
        node.name = name
    found = dict.fromkeys(value for inner in graphs for value in _values(inner))
    names = _unique([value.name or "constant" for value in found])
    for value, name in zip(found, names, strict=True):
        if value.name != name:
            rename(value, name)


def register_constants(graph: ir.Graph) -> None:
    """Make each constant an initializer: of the body that returns it, or else of the main graph."""
    for inner in _graphs(graph):
        for value in _values(inner):
            if is_constant(value) and not value.is_initializer():
                owner = graph if value.graph is None else value.graph
                owner.initializers.add(value)


def _graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        for body in bodies(node):
            yield from _graphs(body)


def _values(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from graph.inputs
    yield from graph.outputs
    for node in graph:
        yield from filter(None, node.inputs)
        yield from node.outputs


def _unique(names: Sequence[str]) -> Iterator[str]:
    taken = set(names)
    repeats: dict[str, int] = {}
    for name in names:
        unique = name
        if name in repeats:
            while unique in taken:
                repeats[name] += 1
                unique = f"{name}_{repeats[name]}"
            taken.add(unique)
        else:
            repeats[name] = 0
        yield unique
