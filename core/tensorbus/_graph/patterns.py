"""Pattern matching: finds groups of nodes that are safe to fuse into one.

In every match all nodes are in the region, and only the last node's outputs are needed by anything
outside the match. So a match can be claimed, fused or replaced without further checks on the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from tensorbus._graph.nodes import info, is_constant, op_name
from tensorbus._graph.subgraph import Region

_COMMUTATIVE = frozenset({"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor"})
_DIGITS_THAT_EXPORTERS_DROP = 1e-5

Operand: TypeAlias = "Pattern | str | float | None"
_State: TypeAlias = tuple[dict[str, ir.Value], tuple[ir.Node, ...]]  # the captures and nodes so far


@dataclass(frozen=True, eq=False)
class Match:
    """Matched `nodes`, in an order in which they can run, and the `values` captured by name."""

    nodes: tuple[ir.Node, ...]
    values: Mapping[str, ir.Value]

    def __getitem__(self, name: str) -> ir.Value:
        return self.values[name]

    def __contains__(self, name: str) -> bool:
        return name in self.values

    @property
    def output(self) -> ir.Value:
        """The first output of the last node."""
        return self.nodes[-1].outputs[0]

    def node(self, name: str) -> ir.Node | None:
        """The node that makes the value captured as `name`, or else the first of the operator `name`."""
        if name in self.values:
            return self.values[name].producer()
        return next((node for node in self.nodes if op_name(node) == name), None)

    def number(self, name: str) -> float:
        """The number that `Pattern.scalar(name)` captured."""
        contents = info(self.values[name]).value
        if contents is None:
            raise ValueError(f"{name!r} captured no scalar")
        return float(contents.item())


def match_chain(
    node: ir.Node, region: Region, *steps: str, where: Callable[[ir.Node], object] | None = None
) -> Match | None:
    """Match a line of nodes that starts at `node`, as far as it goes.

        match_chain(node, offer, "Conv", "BatchNormalization?", "Relu|Clip")

    A step names one or several operators, and ends in `?` if it may be absent. Each node reads the one
    before as its first input, or as either input of Add, Mul and the like. `where` must hold for each node.
    """

    def extend(chain: tuple[ir.Node, ...], steps: Sequence[str]) -> tuple[ir.Node, ...] | None:
        if not steps:
            return chain
        following = _sole_reader(chain[-1], region) if chain else node
        if (
            following is not None
            and op_name(following) in steps[0].removesuffix("?").split("|")
            and following in region
            and (where is None or where(following))
            and (longer := extend((*chain, following), steps[1:]))
        ):
            return longer
        return extend(chain, steps[1:]) if steps[0].endswith("?") else None

    nodes = extend((), steps)
    return Match(nodes, {}) if nodes else None


def _sole_reader(node: ir.Node, region: Region) -> ir.Node | None:
    """The next node of a chain: the only reader of this node's outputs, if it has just one."""
    readers = region.consumers(node.outputs[0])
    if len(readers) != 1 or not _stays_inside(node, readers, region):
        return None
    reader = readers[0]
    entrances = reader.inputs if op_name(reader) in _COMMUTATIVE else reader.inputs[:1]
    return reader if node.outputs[0] in entrances else None


def _stays_inside(node: ir.Node, nodes: Sequence[ir.Node], region: Region) -> bool:
    """Whether nothing but `nodes` needs the node's outputs."""
    return not any(
        region.escapes(value) or any(reader not in nodes for reader in region.consumers(value))
        for value in node.outputs
    )


class Pattern:
    """A node, described by its operator and operands, and matched from the last node backwards.

        swish = Pattern("Mul", "x", Pattern("Sigmoid", "x"))
        if found := swish.match(node, offer):
            offer.take(*found.nodes)

    `op` names one operator, or several as in `"Relu|Clip"`. An operand is one of:

    - another pattern, or `a | b` for the first of two that fits;
    - a string, which captures any value; a name that repeats must be the same value each time;
    - a number: a constant of one element, equal to five digits, that adds no axis by broadcasting;
    - None for anything, an omitted input too.

    Inputs beyond the operands may be anything. The two operands of Add, Mul and the like match in either
    order. `name` captures the node's first output, and `where` must hold for the node.
    """

    def __init__(
        self,
        op: str,
        *operands: Operand,
        name: str | None = None,
        where: Callable[[ir.Node], object] | None = None,
    ) -> None:
        self._ops = frozenset(op.split("|"))
        self._operands = tuple(map(_as_pattern, operands))
        self._name = name
        self._where = where

    @staticmethod
    def value(name: str | None = None, where: Callable[[ir.Value], object] | None = None) -> Pattern:
        """An operand: any value for which `where` holds."""
        return _Leaf(name, lambda value, reader: where is None or where(value))

    @staticmethod
    def constant(name: str | None = None) -> Pattern:
        """An operand: any constant."""
        return _Leaf(name, lambda value, reader: is_constant(value))

    @staticmethod
    def scalar(name: str | None = None) -> Pattern:
        """An operand: any constant of one element that adds no axis by broadcasting."""
        return _Leaf(name, _is_scalar)

    def __or__(self, other: Operand) -> Pattern:
        return _Either(self, _as_pattern(other))

    def __ror__(self, other: Operand) -> Pattern:
        return _Either(_as_pattern(other), self)

    def match(
        self, node: ir.Node, region: Region, where: Callable[[Match], object] | None = None
    ) -> Match | None:
        """The first safe match that ends at `node`, and for which `where` holds."""
        if op_name(node) not in self._ops:
            return None
        for values, visited in self._search(node.outputs[0], node, region, ({}, ())):
            nodes = tuple(dict.fromkeys(visited))
            if nodes and all(_stays_inside(inner, nodes, region) for inner in nodes[:-1]):
                found = Match(nodes, values)
                if where is None or where(found):
                    return found
        return None

    def _search(
        self, value: ir.Value | None, reader: ir.Node, region: Region, state: _State
    ) -> Iterator[_State]:
        """Yield the captures and nodes of each way in which the value matches this pattern."""
        if value is None or (node := value.producer()) is None or op_name(node) not in self._ops:
            return
        if value is not node.outputs[0] or node not in region or (self._where and not self._where(node)):
            return
        named = _capture(self._name, value, state)
        if named is None:
            return
        inputs = tuple(node.inputs)
        orders = [inputs]
        if len(inputs) == 2 and inputs[0] is not inputs[1] and op_name(node) in _COMMUTATIVE:
            orders.append(inputs[::-1])
        for order in orders:
            for values, nodes in self._search_operands(0, order, node, region, named):
                yield values, (*nodes, node)

    def _search_operands(
        self, index: int, inputs: Sequence[ir.Value | None], node: ir.Node, region: Region, state: _State
    ) -> Iterator[_State]:
        if index == len(self._operands):
            yield state
            return
        value = inputs[index] if index < len(inputs) else None
        for further in self._operands[index]._search(value, node, region, state):
            yield from self._search_operands(index + 1, inputs, node, region, further)


class _Leaf(Pattern):
    """An operand that matches one value, whichever node makes it."""

    def __init__(self, name: str | None, accepts: Callable[[ir.Value, ir.Node], object] | None) -> None:
        self._ops = frozenset()
        self._name = name
        self._accepts = accepts

    def _search(
        self, value: ir.Value | None, reader: ir.Node, region: Region, state: _State
    ) -> Iterator[_State]:
        if self._accepts is None:
            yield state
        elif value is not None and self._accepts(value, reader):
            named = _capture(self._name, value, state)
            if named is not None:
                yield named


class _Either(Pattern):
    """The pattern `first | second`."""

    def __init__(self, first: Pattern, second: Pattern) -> None:
        self._ops = first._ops | second._ops
        self._choices = first, second

    def _search(
        self, value: ir.Value | None, reader: ir.Node, region: Region, state: _State
    ) -> Iterator[_State]:
        for choice in self._choices:
            yield from choice._search(value, reader, region, state)


def _as_pattern(operand: Operand) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if operand is None:
        return _Leaf(None, None)
    if isinstance(operand, str):
        return Pattern.value(operand)
    return _Leaf(None, lambda value, reader: _is_scalar(value, reader) and _equals(value, operand))


def _capture(name: str | None, value: ir.Value, state: _State) -> _State | None:
    """The state with `value` captured as `name`, or None if that name holds another value."""
    values, nodes = state
    if name is None or values.get(name) is value:
        return state
    return None if name in values else ({**values, name: value}, nodes)


def _is_scalar(value: ir.Value, reader: ir.Node) -> bool:
    contents = info(value).value if is_constant(value) else None
    if contents is None or contents.size != 1 or contents.dtype.kind in "Oc":
        return False
    others = (other for other in reader.inputs if other is not None and not is_constant(other))
    return contents.ndim <= max((info(other).rank or 0 for other in others), default=0)


def _equals(value: ir.Value, number: float) -> bool:
    contents = info(value).value
    assert contents is not None
    if contents.dtype.kind in "iub":
        return bool(contents.item() == number)
    if contents.dtype.itemsize == 2:  # half precision holds fewer digits than the tolerance
        number = float(contents.dtype.type(number))
    return math.isclose(float(contents.item()), number, rel_tol=_DIGITS_THAT_EXPORTERS_DROP)
