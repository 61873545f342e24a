"""Mirrors graphs into another process, so that messages can refer to their nodes and values.

An object gets a number when it is first sent, and travels as that number from then on. The other process
keeps its copy until it hears that the original is gone.
"""

from __future__ import annotations

import itertools
import weakref
from collections import deque
from typing import Any

import onnx_ir as ir

from tensorbus._device.isolation.channel import Codec, Message
from tensorbus._graph import Symbol, info, set_info, to_array, to_tensor
from tensorbus.errors import PluginError

_MIRRORED = (ir.Value, ir.Node, ir.Graph, ir.Tensor, ir.LazyTensor, ir.StringTensor, ir.PackedTensor, Symbol)


class _Original(weakref.ref[Any]):
    __slots__ = ("address", "number", "owner")

    address: int
    number: int
    owner: object


class MirrorWriter(Codec):
    """The codec of the process that has the originals. To keep a node's neighbours, send its graph first.

    Attributes:
        owner: the session for which the next message is sent.
    """

    def __init__(self) -> None:
        self.owner: object = None
        self._numbers = itertools.count()
        self._by_address: dict[int, _Original] = {}
        self._by_number: dict[int, _Original] = {}
        self._gone: deque[_Original] = deque()
        self._is_mirrored: dict[type, bool] = {}
        self._unsent: list[_Original] = []

    def drop(self, owner: object) -> None:
        """Have the next message drop the copies that were made for `owner`, whose originals may linger."""
        self._gone.extend([each for each in self._by_number.values() if each.owner == owner])

    def encode(self, content: object) -> Message:
        gone = [self._gone.popleft() for _ in range(len(self._gone))]
        for original in gone:
            self._forget(original)
        self._unsent = []
        try:
            return super().encode(([original.number for original in gone], content))
        except Exception:
            for original in self._unsent:
                self._forget(original)
            self._gone.extend(gone)
            raise

    def reference_to(self, item: object) -> object | None:
        kind = type(item)
        if kind not in self._is_mirrored:  # `isinstance` of a protocol's subclass is slow
            self._is_mirrored[kind] = not set(_MIRRORED).isdisjoint(kind.__mro__)
        if not self._is_mirrored[kind]:
            return None
        original = self._by_address.get(id(item))
        if original is not None and original() is item:
            return (original.number,)
        original = _Original(item, self._gone.append)
        original.address, original.number, original.owner = id(item), next(self._numbers), self.owner
        self._by_address[original.address] = self._by_number[original.number] = original
        self._unsent.append(original)
        return (original.number, *_description(item))

    def resolve(self, reference: Any) -> object:
        return self._by_number[reference[0]]()

    def _forget(self, original: _Original) -> None:
        self._by_number.pop(original.number, None)
        if self._by_address.get(original.address) is original:
            del self._by_address[original.address]


class MirrorReader(Codec):
    """The codec of the process that has the copies."""

    def __init__(self) -> None:
        self._copies: dict[int, object] = {}
        self._numbers: dict[int, int] = {}

    def decode(self, message: Message) -> Any:
        gone, content = super().decode(message)
        for number in gone:
            self._numbers.pop(id(self._copies.pop(number, None)), None)
        return content

    def reference_to(self, item: object) -> object | None:
        if id(item) in self._numbers:
            return (self._numbers[id(item)],)
        if type(item) is ir.Node or type(item) is ir.Value:
            raise PluginError(f"{item.name!r} is not of the graph that the device was given")
        return None

    def resolve(self, reference: Any) -> object:
        number, *description = reference
        if description:
            make, *arguments = description
            copy = self._copies[number] = make(*arguments)
            self._numbers[id(copy)] = number
        return self._copies[number]


def _description(item: Any) -> tuple[Any, ...]:
    """A function that makes a copy, and its arguments. A value names no node, so nothing nests deeply."""
    if isinstance(item, Symbol):
        return Symbol, item.name
    if isinstance(item, ir.Value):
        return _value, item.name, item.const_value, info(item)
    if isinstance(item, ir.Node):
        attributes = [(each.name, each.type, each.value) for each in item.attributes.values()]
        head = (item.domain, item.op_type, item.version, item.name)
        return _node, head, list(item.inputs), attributes, list(item.outputs), dict(item.meta)
    if isinstance(item, ir.Graph):
        values = (list(item.inputs), list(item.outputs), list(item.initializers.values()))
        return _graph, item.name, dict(item.opset_imports), *values, list(item)
    return to_tensor, to_array(item), item.name


def _value(name: str | None, tensor: Any, found: Any) -> ir.Value:
    value = ir.Value(name=name, const_value=tensor)
    set_info(value, found)
    return value


def _node(head: Any, inputs: Any, attributes: Any, outputs: Any, meta: dict[str, Any]) -> ir.Node:
    domain, op_type, version, name = head
    given = [ir.Attr(*each) for each in attributes]
    node = ir.Node(domain, op_type, inputs, given, outputs=outputs, version=version, name=name)
    node.meta.update(meta)
    return node


def _graph(
    name: str | None, opsets: Any, inputs: Any, outputs: Any, initializers: Any, nodes: Any
) -> ir.Graph:
    return ir.Graph(inputs, outputs, nodes=nodes, initializers=initializers, opset_imports=opsets, name=name)
