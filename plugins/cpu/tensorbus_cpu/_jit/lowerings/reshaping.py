"""Operators that give the same bytes another shape or order."""

from __future__ import annotations

from tensorbus.plugin import Node, Shape, attributes
from tensorbus_cpu._jit.nodes import shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import Order, Tensor, plain_order


def permutation(node: Node) -> Order:
    rank = len(shape_of(node.inputs[0]))
    return tuple(axis % rank for axis in attributes(node).get("perm") or reversed(range(rank)))


@lowers("Transpose")
def transpose(program: Program, unit: Unit) -> None:
    moved = program.tensor(unit.node.inputs[0]).transposed(permutation(unit.node))
    program.alias(unit.result, moved, moved.order)


@lowers("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def _reshape(program: Program, unit: Unit) -> None:
    source, shape = program.tensor(unit.node.inputs[0]), shape_of(unit.result)
    order = _order_after(source, shape)
    if order is None:
        source, order = program.arranged(source, plain_order(source.rank), unit.node), plain_order(len(shape))
    program.alias(unit.result, source, order)


def _order_after(source: Tensor, shape: Shape) -> Order | None:
    """The order in which the source's bytes have the new shape, or None if they must move for it.

    Axes that match at either end may lie anywhere. Those between them are regrouped, so must lie together.
    """
    if shape == source.shape:
        return source.order
    if source.lies_in(plain_order(source.rank)):
        return plain_order(len(shape))
    old, new = sorted(source.significant()), [axis for axis, dim in enumerate(shape) if dim != 1]
    becomes: dict[int, list[int]] = {}
    for end in (0, -1):
        while old and new and source.shape[old[end]] == shape[new[end]]:
            becomes[old.pop(end)] = [new.pop(end)]
    physical = source.significant()
    if old:
        start = physical.index(old[0])
        if list(physical[start : start + len(old)]) != old:
            return None
        becomes[old[0]] = new
    placed = [axis for before in physical for axis in becomes.get(before, ())]
    return (*(axis for axis in range(len(shape)) if axis not in placed), *placed)
