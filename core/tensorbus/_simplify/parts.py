"""Decomposes one simplified node into simpler ones, its parts, by its operator's recipes."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tensorbus._graph import (
    Whole,
    copy_node,
    copy_value,
    info,
    is_constant,
    op_name,
    set_info,
    set_whole,
    whole,
)
from tensorbus._ops import Operators, Recipe
from tensorbus._simplify.block import Block, release_inputs, rename
from tensorbus._simplify.builder import NodeBuilder
from tensorbus._simplify.forward_pass import add_canonical

MOST_PARTS = 8192
"""A recipe that needs more nodes, as for a window of many thousands of taps, is given up."""


@dataclass(frozen=True, eq=False)
class Parts:
    """One decomposition of a node, in running order. `inputs` and `outputs` stand for the node's own."""

    inputs: tuple[ir.Value | None, ...]
    nodes: tuple[ir.Node, ...]
    outputs: tuple[ir.Value, ...]


def parts_of(
    node: ir.Node, operators: Operators, stand_ins: dict[ir.Value, ir.Value], taken: Container[str]
) -> list[Parts]:
    """Decompose a node by each recipe that applies, best first, with work on constants folded.

    The parts read copies of the node's inputs, which are entered in `stand_ins`, so its graph is left as it
    is. Their nodes and values are named after the node, alike at every call, and avoid the `taken` names.
    """
    operator = operators.get(op_name(node))
    if operator is None or not operator.parts:
        return []
    for value in filter(None, node.inputs):
        if value not in stand_ins:
            stand_ins[value] = copy_value(value)
    copy = copy_node(node, {value: stand_ins[value] for value in filter(None, node.inputs)})
    found = [parts for recipe in operator.parts if (parts := _follow(recipe, copy, operators))]
    _label(found, node, taken)
    release_inputs(copy)
    return found


def _follow(recipe: Recipe, node: ir.Node, operators: Operators) -> Parts | None:
    """The parts that one recipe makes, or None if it does not apply."""
    block = Block(())

    def add(part: ir.Node) -> Sequence[ir.Value]:
        if op_name(part) not in operators or len(block.nodes) > MOST_PARTS:
            release_inputs(part)
            raise ValueError("the recipe does not apply")
        return add_canonical(part, operators[op_name(part)], block)

    try:
        results = recipe(NodeBuilder(node, operators, add), node)
    except (ValueError, TypeError, LookupError, ArithmeticError):  # the whole node may still run elsewhere
        block.remove_dead(())
        return None
    outputs = _own_values([results] if isinstance(results, ir.Value) else results, node, operators, block)
    block.remove_dead(outputs)
    # The node may have to be put together again from the tensors that reach its parts.
    read = {value for part in block.nodes if part.op_type != "Shape" for value in part.inputs}
    if not all(value in read or is_constant(value) for value in filter(None, node.inputs)):
        block.remove_dead(())
        return None
    return Parts(tuple(node.inputs), tuple(block.nodes), tuple(outputs))


def _own_values(
    results: Sequence[ir.Value], node: ir.Node, operators: Operators, block: Block
) -> list[ir.Value]:
    """The results as distinct outputs of parts, each with the `info` of the output that it replaces."""

    def append(part: ir.Node) -> Sequence[ir.Value]:
        block.nodes.append(part)
        return part.outputs

    free = {value for part in block.nodes for value in part.outputs}
    values = []
    for value, output in zip(results, node.outputs, strict=True):
        if value not in free:
            value = NodeBuilder(node, operators, append).op("Identity", value)
        free.discard(value)
        set_info(value, info(output))
        values.append(value)
    return values


def _label(found: Sequence[Parts], node: ir.Node, taken: Container[str]) -> None:
    """Name the parts and their values after the node, and record it as their `whole`."""
    series: dict[str, Iterator[str]] = {}

    def fresh(kind: str) -> str:
        if kind not in series:
            stem = f"{node.name}/{kind}"
            series[kind] = (f"{stem}_{number}" if number else stem for number in itertools.count())
        return next(name for name in series[kind] if name not in taken and f"{name}:0" not in taken)

    for parts in found:
        for part in parts.nodes:
            part.name = fresh(part.op_type)
            set_whole(part, whole(node) or Whole(node.name or "", op_name(node)))
            for index, value in enumerate(part.outputs):
                value.name = f"{part.name}:{index}"
            for value in filter(None, part.inputs):
                if not value.name:
                    rename(value, fresh("constant"))
