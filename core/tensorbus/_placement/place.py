"""Places a flow on devices, and again if its stages form a cycle or are too small to pay for their copies."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tensorbus._graph import RESHAPES, op_name
from tensorbus._placement.assign import Assigner
from tensorbus._placement.claims import Candidate
from tensorbus._placement.flow import Flow, Role
from tensorbus._placement.parts import Splitter
from tensorbus._placement.records import Reasons, RefusedWhole
from tensorbus._placement.schedule import Stage, Unschedulable, schedule
from tensorbus._placement.splice import Spliced
from tensorbus.errors import PlacementError


@dataclass
class Placement:
    """A flow's stages, with the reasons why earlier devices do not run its nodes.

    `stages` and `reasons` refer to the nodes of `spliced.flow`, and `barred` to those of `spliced.source`.
    """

    spliced: Spliced
    stages: list[Stage]
    reasons: Reasons
    barred: Reasons

    def placed(
        self, barred: Reasons, values: Collection[ir.Value]
    ) -> tuple[Flow, Reasons, Collection[ir.Value]]:
        """The flow that the stages are made of, with `barred` and `values` translated to its copies."""
        spliced = self.spliced
        if spliced.splits:
            barred = {copy: barred[node] for copy, node in spliced.sources.items() if node in barred}
            values = {spliced.copies[value] for value in values if value in spliced.copies}
        return spliced.flow, barred, values

    def to_blame(self, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
        """The nodes to move off a device that refuses these: the parts among them if any, or else all."""
        return _parts_first(self.spliced, nodes)

    def barring(
        self, nodes: Iterable[ir.Node], device: str, reason: str, named: Container[str | None]
    ) -> Reasons:
        """A copy of `barred` that also bars these nodes from the device. A part bars its whole node.

        A whole node that the device's refusal `named` may still be offered to it as parts.
        """
        spliced, more = self.spliced, []
        for node in nodes:
            may_split = node.name in named and not spliced.home(node)
            more.append((spliced.source_of(node), device, RefusedWhole(reason) if may_split else reason))
        return _bar(self.barred, more)


def place(
    flow: Flow,
    candidates: Sequence[Candidate],
    barred: Reasons,
    min_nodes: int = 1,
    splitter: Splitter | None = None,
) -> Placement:
    """Split a flow into stages. With a `splitter`, devices are offered the parts of nodes that they refuse.

    A subgraph that computes fewer than `min_nodes` nodes goes to a later device, if one takes it. The
    parts of a node count as one.
    """
    assigner = Assigner(flow, candidates, splitter)
    placement = _place_without_cycles(assigner, barred)
    if len(placement.stages) == 1:
        return placement
    too_small = []
    for stage in placement.stages:
        if stage.role is Role.KNOWN and stage.device is not None and stage.device != candidates[-1].name:
            nodes = set(map(placement.spliced.source_of, stage.nodes))
            work = sum(op_name(node) not in RESHAPES for node in nodes)
            if work < min_nodes:
                reason = f"its subgraph would compute {work} node(s), too few to pay for the copies"
                too_small += [(node, stage.device, reason) for node in nodes]
    if too_small:
        with contextlib.suppress(PlacementError):
            return _place_without_cycles(assigner, _bar(placement.barred, too_small))
    return placement


def _bar(barred: Reasons, more: Iterable[tuple[ir.Node, str, str]]) -> Reasons:
    """`barred` with more (node, device, reason) entries."""
    extended = dict(barred)
    for node, device, reason in more:
        extended[node] = {**extended.get(node, {}), device: reason}
    return extended


def _parts_first(spliced: Spliced, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
    return [node for node in nodes if spliced.home(node)] or nodes


def _place_without_cycles(assigner: Assigner, barred: Reasons) -> Placement:
    while True:
        assignment = assigner.assign(barred)
        spliced = assignment.spliced
        try:
            return Placement(spliced, schedule(assignment), assignment.reasons, barred)
        except Unschedulable as stuck:
            nodes = map(spliced.source_of, _parts_first(spliced, stuck.nodes))
            barred = _bar(barred, [(node, stuck.device, stuck.reason) for node in nodes])
