"""Operator fusion: groups elementwise nodes into chains, and makes chains the epilogues of kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensorbus.plugin import Node, Shape, Subgraph
from tensorbus_cpu._jit.chain import Elementwise
from tensorbus_cpu._jit.nodes import shape_of
from tensorbus_cpu._jit.registry import Lowering, Unit

_MOST_NODES = 24


def units(subgraph: Subgraph, rules: Mapping[Node, Lowering | Elementwise | None]) -> Iterator[Unit]:
    """The subgraph's nodes in units, in running order. Only a unit's last result is stored."""
    root_of: dict[Node, Node] = {}
    chains: dict[Node, list[Node]] = {}
    hosts: dict[Node, Node] = {}
    for node in reversed(subgraph.nodes):
        rule, root = rules[node], _sole_chain(subgraph, node, root_of)
        if isinstance(rule, Elementwise):
            if root is None or len(chains[root]) >= _MOST_NODES or _is_spread(node, root):
                root = node
            root_of[node] = root
            chains.setdefault(root, []).append(node)
        elif rule is not None and root is not None and root not in hosts and _can_host(node, rule, root):
            hosts[root] = node

    hosting = set(hosts.values())
    for node in subgraph.nodes:
        if node in chains:
            members = [*([hosts[node]] if node in hosts else []), *reversed(chains[node])]
            yield Unit(members[0], members[1:])
        elif node not in root_of and node not in hosting:
            yield Unit(node)


def _sole_chain(subgraph: Subgraph, node: Node, root_of: Mapping[Node, Node]) -> Node | None:
    """The last node of the chain that alone reads this node's result, if there is one."""
    if len(node.outputs) != 1 or subgraph.escapes(node.outputs[0]):
        return None
    roots = {root_of.get(reader) for reader in subgraph.consumers(node.outputs[0])}
    return roots.pop() if len(roots) == 1 else None


def _shapes(node: Node, root: Node) -> tuple[Shape, Shape]:
    return shape_of(node.outputs[0]), shape_of(root.outputs[0])


def _is_spread(node: Node, root: Node) -> bool:
    """Whether the chain is known to broadcast the node's result, and so would compute it many times."""
    own, final = _shapes(node, root)
    own = (1,) * (len(final) - len(own)) + own
    return any(small == 1 and large != 1 for small, large in zip(own, final, strict=True))


def _can_host(node: Node, rule: Lowering, root: Node) -> bool:
    """Whether the node's kernel can take the chain that ends at `root` as its epilogue."""
    own, final = _shapes(node, root)
    if rule.fixed_axes is None or len(own) != len(final) or _is_spread(node, root):
        return False
    return all(own[axis] == final[axis] for axis in rule.fixed_axes(node))
