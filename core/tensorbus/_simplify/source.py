"""Reads the user's graph without changing it: its scopes, its running order and its nodes' names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from tensorbus._graph import bodies, op_name
from tensorbus.errors import ModelError, name_list


@dataclass
class Frame:
    """The scope of the main graph or of one function call: what its values and attributes stand for.

    Within a call, nodes are named under `call` and all stand for the same `origins`.
    """

    opsets: Mapping[str, int]
    values: dict[ir.Value, ir.Value | None]
    attributes: Mapping[str, ir.Attr] = field(default_factory=dict)
    call: str = ""
    origins: tuple[str, ...] = ()
    caller: Frame | None = None

    def lookup(self, value: ir.Value, reader: str) -> ir.Value | None:
        """The new graph's value for one of the source's, or None for an omitted argument."""
        frame: Frame | None = self
        while frame is not None:  # a body that is passed to a function reads its caller's values
            if value in frame.values:
                return frame.values[value]
            frame = frame.caller
        if value.const_value is not None and value.producer() is None:
            self.values[value] = ir.Value(name=value.name, const_value=value.const_value)
            return self.values[value]
        if not value.name:
            return None
        raise ModelError(f"{reader} needs the value {value.name!r}, which nothing defines")

    def opset(self, node: ir.Node) -> int:
        """The version of the node's domain that gives it its meaning."""
        version = node.version or self.opsets.get(node.domain)
        if version is None and not node.domain:
            version = self.opsets.get("ai.onnx")
            if version is None and self.caller is None:
                raise ModelError(f"the model uses {node.op_type}, but imports no opset of ONNX")
        return version or (self.caller.opset(node) if self.caller else 1)

    def attributes_of(self, node: ir.Node) -> list[ir.Attr]:
        """The node's attributes, with the call's arguments in place of references to them."""
        resolved = []
        for attribute in node.attributes.values():
            if attribute.ref_attr_name is None:
                resolved.append(attribute)
            elif (given := self.attributes.get(attribute.ref_attr_name)) is not None:
                resolved.append(ir.Attr(attribute.name, given.type, given.value))
        return resolved


def needs(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and every value that is read or returned anywhere in its bodies."""
    yield from filter(None, node.inputs)
    for body in bodies(node):
        if body is not None:
            yield from body.outputs
            for inner in body:
                yield from needs(inner)


def names_for_unnamed(graph: ir.Graph) -> dict[ir.Node, str]:
    """Names such as `Add_7`, from the place in the file, that no other node has."""
    nodes = list(graph.all_nodes())
    taken = {node.name for node in nodes}
    names = {}
    for position, node in enumerate(nodes):
        if not node.name:
            names[node] = f"{node.op_type}_{position}"
            while names[node] in taken:
                names[node] += "_"
    return names


def running_order(graph: ir.Graph | ir.Function) -> list[ir.Node]:
    """The nodes in topological order, which is the file's wherever possible. A cycle raises `ModelError`."""
    waiting = set(graph)
    order: list[ir.Node] = []
    for start in graph:
        path = {start: needs(start)} if start in waiting else {}
        while path:
            node = next(reversed(path))
            for value in path[node]:
                producer = value.producer()
                if producer is not None and producer in waiting:
                    if producer in path:
                        raise _cycle(list(path), producer)
                    path[producer] = needs(producer)
                    break
            else:
                path.popitem()
                waiting.remove(node)
                order.append(node)
    return order


def _cycle(path: list[ir.Node], start: ir.Node) -> ModelError:
    names = (node.name or op_name(node) for node in path[path.index(start) :])
    return ModelError(f"the graph has a cycle, through the nodes {name_list(names)}")
