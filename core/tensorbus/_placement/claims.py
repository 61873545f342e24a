"""Offer a flow's nodes to each device in turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from tensorbus._contract import Offer, Session
from tensorbus._graph import Claim, describe, info, op_name
from tensorbus._placement.flow import Flow, Role
from tensorbus.errors import PlacementError, PluginError, name_list

Reasons: TypeAlias = Mapping[ir.Node, Mapping[str, str]]
"""For a node, why each of some devices does not run it."""

_GROUPS_SHOWN = 8


@dataclass(frozen=True)
class Candidate:
    """A listed device, and how to make it an offer."""

    session: Session
    claim: Callable[[Offer], None]


@dataclass
class Assignment:
    """Every claim with its device's name, and each node's refusals on the way there."""

    claims: list[tuple[str, Claim]]
    reasons: dict[ir.Node, dict[str, str]]


def assign(flow: Flow, candidates: Sequence[Candidate], barred: Reasons) -> Assignment:
    """Let each device claim from the nodes still free, less those `barred` from it."""
    free = [node for node in flow.nodes if flow.roles[node] in (Role.KNOWN, Role.UNKNOWN)]
    assignment = Assignment([], {node: {} for node in free})
    for candidate in candidates:
        if not free:
            break
        name = candidate.session.device_name
        offer = _GraphOffer(flow, candidate.session, free, barred)
        candidate.claim(offer)
        assignment.claims += [(name, claim) for claim in offer.claims]
        taken = {node for claim in offer.claims for node in claim.nodes}
        free = [node for node in free if node not in taken]
        for node in free:
            assignment.reasons[node][name] = offer.reasons.get(node) or f"does not take {op_name(node)}"
    if free:
        raise _nowhere_to_run(free, assignment.reasons)
    return assignment


def format_reasons(reasons: Mapping[str, str]) -> str:
    return "; ".join(f"{device}: {reason}" for device, reason in reasons.items())


def _nowhere_to_run(nodes: Sequence[ir.Node], reasons: Reasons) -> PlacementError:
    groups: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        groups.setdefault((op_name(node), format_reasons(reasons[node])), []).append(node.name or "")
    lines = [f"  {op} {name_list(names, 3)} - {why}" for (op, why), names in groups.items()]
    if len(lines) > _GROUPS_SHOWN:
        lines[_GROUPS_SHOWN:] = [f"  and {len(lines) - _GROUPS_SHOWN} more kinds"]
    advice = "" if "cpu" in reasons[nodes[0]] else "\nList 'cpu' after the other devices to run them there."
    return PlacementError(f"no listed device takes {len(nodes)} node(s):\n" + "\n".join(lines) + advice)


class _GraphOffer(Offer):
    def __init__(self, flow: Flow, session: Session, free: Sequence[ir.Node], barred: Reasons) -> None:
        self.session = session
        self.claims: list[Claim] = []
        self.reasons: dict[ir.Node, str] = {}
        self._flow = flow
        self._outputs = frozenset(flow.outputs)
        self._free: dict[ir.Node, None] = {}
        for node in free:
            reason = barred.get(node, {}).get(session.device_name) or self._cannot_hold(node)
            if reason:
                self.reasons[node] = reason
            else:
                self._free[node] = None

    @property
    def nodes(self) -> Sequence[ir.Node]:
        return tuple(self._free)

    def __contains__(self, node: ir.Node) -> bool:
        return node in self._free

    def consumers(self, value: ir.Value) -> Sequence[ir.Node]:
        return self._flow.consumers(value)

    def escapes(self, value: ir.Value) -> bool:
        return value in self._outputs

    def is_known(self, node: ir.Node) -> bool:
        return self._flow.roles.get(node) is Role.KNOWN

    def take(self, *nodes: ir.Node, kernel: str = "") -> None:
        device = self.session.device_name
        if not nodes:
            raise PluginError(f"device {device} made a claim of no nodes")
        for node in nodes:
            if node not in self._free:
                raise PluginError(f"device {device} claimed {describe(node)}, which is not free")
        ordered = tuple(sorted(set(nodes), key=self._flow.order.__getitem__))
        # An unknown node is a stage of its own, so a pattern through one is taken node by node.
        groups = [ordered] if all(map(self.is_known, ordered)) else [(node,) for node in ordered]
        self.claims += [Claim(group, kernel) for group in groups]
        for node in ordered:
            del self._free[node]

    def refuse(self, node: ir.Node, reason: str) -> None:
        if node in self._free:
            self.reasons[node] = reason

    def _cannot_hold(self, node: ir.Node) -> str:
        if self.session.memory is not None:
            for found in map(info, (*self._flow.reads[node], *node.outputs)):
                if found.kind != "tensor" or (found.dtype is not None and found.dtype.hasobject):
                    return f"its memory holds only tensors of numbers, not {found}"
        return ""
