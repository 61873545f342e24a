"""Offer a flow's free nodes to a device, and keep its claims and refusals."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tensorbus._contract import Offer, Session
from tensorbus._graph import Claim, describe, info, op_name
from tensorbus._placement.flow import Flow, Role
from tensorbus._placement.records import Reasons, RefusedWhole
from tensorbus._placement.splice import Spliced
from tensorbus.errors import PlacementError, PluginError, name_list

_GROUPS_SHOWN = 8


@dataclass(frozen=True)
class Candidate:
    """A listed device, how to make it an offer, and whether it is offered the parts of what it refuses."""

    session: Session
    claim: Callable[[Offer], None]
    takes_parts: bool = False

    @property
    def name(self) -> str:
        return self.session.device_name


class Assignment:
    """The claims that devices have made on a flow so far.

    Attributes:
        claims: each with its device's name.
        reasons: each node's refusals on the way to its device.
        free: the nodes that no device has taken yet.
    """

    def __init__(self, spliced: Spliced) -> None:
        flow = spliced.flow
        self.spliced = spliced
        self.free = [node for node in flow.nodes if flow.roles[node] in (Role.KNOWN, Role.UNKNOWN)]
        self.claims: list[tuple[str, Claim]] = []
        self.reasons: dict[ir.Node, dict[str, str]] = {node: {} for node in self.free}

    def offer_to(self, candidate: Candidate, barred: Reasons) -> list[ir.Node]:
        """Offer a device the free nodes that are not `barred` from it, and return those that it refuses."""
        if not self.free:
            return []
        spliced, name = self.spliced, candidate.name
        withheld = {}
        for node in self.free if barred or spliced.splits else ():
            reason = barred.get(spliced.source_of(node), {}).get(name)
            if reason and not (isinstance(reason, RefusedWhole) and spliced.home(node)):
                withheld[node] = reason
            elif spliced.home(node) not in (None, name):
                withheld[node] = "it is a part for another device"
        offer = _GraphOffer(spliced.flow, candidate.session, self.free, withheld)
        candidate.claim(offer)
        self.claims += [(name, claim) for claim in offer.claims]
        taken = {node for claim in offer.claims for node in claim.nodes}
        self.free = [node for node in self.free if node not in taken]
        for node in self.free:
            self.reasons[node][name] = offer.reasons.get(node) or f"does not take {op_name(node)}"
        return [node for node in self.free if node in offer or isinstance(withheld.get(node), RefusedWhole)]

    def incomplete_splits(self) -> set[ir.Node]:
        """The nodes whose split failed: a part is free or unknown, or a result has become shape-only."""
        flow, free = self.spliced.flow, set(self.free)
        return {
            node
            for node, parts in self.spliced.parts().items()
            if any(part in free or flow.roles[part] is Role.UNKNOWN for part in parts)
            or any(self.spliced.copies[value] in flow.bound for value in node.outputs)
        }

    def keeps(self, earlier: Assignment) -> bool:
        """Whether every node that had a device in an earlier assignment has the same one here."""
        return self._devices().items() >= earlier._devices().items()

    def inherit_reasons(self, earlier: Assignment) -> None:
        """Give each part the reasons for which earlier devices did not take its whole node."""
        known = {earlier.spliced.source_of(node): reasons for node, reasons in earlier.reasons.items()}
        for node, reasons in self.reasons.items():
            if self.spliced.home(node):
                given = known[self.spliced.source_of(node)]
                reasons.update({device: given[device] for device in reasons if device in given})

    def add_to_reasons(self, device: str, more: Mapping[ir.Node, str]) -> None:
        """Append words to a device's reasons for refusing free nodes. `more` is keyed by source node."""
        for node in self.free:
            if words := more.get(self.spliced.source_of(node)):
                self.reasons[node][device] += f", and {words}"

    def require_complete(self) -> None:
        if self.free:
            raise _nowhere_to_run(self.free, self.reasons)

    def _devices(self) -> dict[ir.Node, str]:
        source_of = self.spliced.source_of
        taken = {source_of(node): device for device, claim in self.claims for node in claim.nodes}
        free = set(map(source_of, self.free))
        return {node: device for node, device in taken.items() if node not in free}


def format_reasons(reasons: Mapping[str, str]) -> str:
    """Join the devices' reasons into one line: `npu: too wide; gna: ...`."""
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
    def __init__(
        self, flow: Flow, session: Session, free: Sequence[ir.Node], withheld: Mapping[ir.Node, str]
    ) -> None:
        self.session = session
        self.claims: list[Claim] = []
        self.reasons: dict[ir.Node, str] = {}
        self._flow = flow
        self._outputs = frozenset(flow.outputs)
        self._free: dict[ir.Node, None] = {}
        for node in free:
            reason = withheld.get(node) or self._cannot_hold(node)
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
