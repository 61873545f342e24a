"""Applies the fusion rules to a block."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from tensorbus._graph import Match, info, op_name, origins_of, set_info, set_origins
from tensorbus._ops import Operators
from tensorbus._simplify.block import Block, detach
from tensorbus._simplify.builder import NodeBuilder
from tensorbus._simplify.canonical import fill_defaults
from tensorbus._simplify.fusions import activations, norms
from tensorbus._simplify.fusions.rule import Rule

_RULES = (*norms.RULES, *activations.RULES)
_FLOATS = frozenset({"bfloat16", "float16", "float32", "float64"})
_ARITHMETIC = frozenset({"Add", "Div", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub"})
_REACH = 7  # after its last landmark, a pattern has only arithmetic, and no more nodes in a row than this


class _BlockRegion:
    """A block as a `Region`. It must have no dead nodes, since every use of a value counts."""

    def __init__(self, block: Block, outputs: Sequence[ir.Value]) -> None:
        self.nodes = set(block.nodes)
        self.outputs = set(outputs)

    def __contains__(self, node: ir.Node) -> bool:
        return node in self.nodes

    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        return value.consumers()

    def escapes(self, value: ir.Value) -> bool:
        return value in self.outputs


def fuse(block: Block, outputs: Sequence[ir.Value], operators: Operators) -> list[ir.Value]:
    """Fuse a block's nodes in place, and return what then stands for its outputs."""
    candidates = _candidates(block.nodes, [rule for rule in _RULES if rule.operator in operators])
    region = _BlockRegion(block, outputs)
    replaced: dict[ir.Value, ir.Value] = {}
    kept = []
    for node in reversed(block.nodes):  # from the end, so that the longest form of a pattern wins
        if node not in region:
            continue
        for rule in candidates.get(node, ()):
            if found := _match(rule, node, region):
                region.nodes.difference_update(found.nodes)
                replaced[found.output] = _replace(found, rule, operators)
                node = replaced[found.output].producer() or node
                break
        kept.append(node)
    block.nodes = kept[::-1]
    return [replaced.get(value, value) for value in outputs]


def _candidates(nodes: Sequence[ir.Node], rules: Sequence[Rule]) -> dict[ir.Node, list[Rule]]:
    """For each node, the rules with a landmark shortly before it."""
    candidates: dict[ir.Node, list[Rule]] = {}
    names = list(map(op_name, nodes))
    for rule in rules:
        frontier = {node for node, name in zip(nodes, names, strict=True) if name in rule.landmarks}
        reached: set[ir.Node] = set()
        for _ in range(_REACH):
            frontier = {reader for node in frontier for reader in node.outputs[0].consumers()} - reached
            frontier = {node for node in frontier if node.op_type in _ARITHMETIC}
            reached |= frontier
        for node in reached:
            candidates.setdefault(node, []).append(rule)
    return candidates


def _match(rule: Rule, node: ir.Node, region: _BlockRegion) -> Match | None:
    dtype = info(node.outputs[0]).dtype
    if dtype is None or dtype.name not in _FLOATS:
        return None
    return rule.pattern.match(
        node, region, lambda match: info(match["x"]).dtype == dtype and rule.rewrite(match) is not None
    )


def _replace(match: Match, rule: Rule, operators: Operators) -> ir.Value:
    def add(node: ir.Node) -> Sequence[ir.Value]:
        assert node.version is not None
        fill_defaults(node, node.version)
        node.name = last.name
        set_origins(node, origins_of(match.nodes))
        return node.outputs

    last = match.nodes[-1]
    fused = rule.rewrite(match)
    assert fused is not None
    result = NodeBuilder(last, operators, add).op(rule.operator, *fused.inputs, **fused.attributes)
    result.name = match.output.name
    set_info(result, info(match.output))
    match.output.replace_all_uses_with(result)
    for node in match.nodes:
        detach(node)
    return result
