"""Join claims into stages that can run one after another."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from tensorbus._graph import Claim
from tensorbus._placement.claims import Assignment
from tensorbus._placement.flow import Role
from tensorbus._placement.splice import Spliced


@dataclass
class Stage:
    """A known subgraph or an unknown node on one device, or a control-flow node on none."""

    role: Role
    device: str | None
    claims: list[Claim]

    @property
    def nodes(self) -> list[ir.Node]:
        return [node for claim in self.claims for node in claim.nodes]


class Unschedulable(Exception):
    """Raised when nodes that must share one stage cannot, as when a path leaves a claim and comes back."""

    def __init__(self, device: str, nodes: Sequence[ir.Node], reason: str) -> None:
        self.device = device
        self.nodes = nodes
        self.reason = reason


@dataclass(eq=False)
class _Unit:
    """What is scheduled as one: a claim, or a node that the core runs."""

    role: Role
    device: str | None
    claim: Claim
    position: int
    before: dict[_Unit, None] = field(default_factory=dict)
    after: list[_Unit] = field(default_factory=list)
    waiting: int = 0
    on_demand: bool = False
    done: bool = False

    def wait_for(self, source: _Unit) -> None:
        if source is not self and source not in self.before:
            self.before[source] = None
            source.after.append(self)

    def __lt__(self, other: _Unit) -> bool:
        return self.position < other.position


def schedule(assignment: Assignment) -> list[Stage]:
    """Order the claims so that each stage is as large as its dependencies allow.

    One device's ready claims are drained before the next device's, and unknown nodes wait until no known
    claim is ready. Stages follow one topological order, so there is no cycle between them. All the
    parts of a node are in one stage.
    """
    units = _units(assignment)
    scheduler = _Scheduler(units)
    stages = scheduler.run()
    stuck = next((unit for unit in units if not unit.done and not unit.on_demand), None)
    if stuck is not None:
        raise _cycle_behind(stuck)
    _require_parts_together(stages, assignment.spliced)
    return stages


def _units(assignment: Assignment) -> list[_Unit]:
    spliced, flow = assignment.spliced, assignment.spliced.flow
    claims: list[tuple[str | None, Claim]] = [*assignment.claims]
    claims += [(None, Claim((node,))) for node in flow.nodes if node not in assignment.reasons]
    units = sorted(
        _Unit(flow.roles[claim.nodes[0]], device, claim, flow.order[claim.nodes[-1]])
        for device, claim in claims
    )
    unit_of = {node: unit for unit in units for node in unit.claim.nodes}
    for unit in units:
        for node in unit.claim.nodes:
            for producer in flow.producers(flow.reads[node]):
                unit.wait_for(unit_of[producer])
    of_parts = _start_together(spliced, unit_of)
    # Work on constants alone, such as dequantising a weight, belongs in the stage that uses it.
    variable_inputs = frozenset(flow.inputs)
    for unit in units:
        unit.on_demand = (
            unit.role is Role.KNOWN
            and bool(unit.after)
            and unit not in of_parts
            and all(source.on_demand for source in unit.before)
            and all(user.role is Role.KNOWN and user.device == unit.device for user in unit.after)
            and all(variable_inputs.isdisjoint(flow.reads[node]) for node in unit.claim.nodes)
        )
    for unit in units:
        unit.waiting = sum(not source.on_demand for source in unit.before)
    return units


def _start_together(spliced: Spliced, unit_of: dict[ir.Node, _Unit]) -> set[_Unit]:
    """Let no part of a node start before all that any of them reads is ready. Gives the parts' units."""
    groups = [(parts, dict.fromkeys(map(unit_of.__getitem__, parts))) for parts in spliced.parts().values()]
    needs = [
        [source for unit in units for source in unit.before if source not in units] for _, units in groups
    ]
    for (parts, units), sources in zip(groups, needs, strict=True):
        members = set(parts)
        for unit in units:
            # What else a claim with a neighbour in it reads may follow from that neighbour.
            if unit.role is Role.KNOWN and members.issuperset(unit.claim.nodes):
                for source in dict.fromkeys(sources):
                    unit.wait_for(source)
    return {unit for _, units in groups for unit in units}


def _require_parts_together(stages: Sequence[Stage], spliced: Spliced) -> None:
    first: dict[ir.Node, Stage] = {}
    for stage in stages if spliced.splits else ():
        for node in stage.nodes:
            if first.setdefault(spliced.source_of(node), stage) is not stage:
                assert stage.device is not None
                raise Unschedulable(stage.device, [node], "claimed its parts with nodes of different stages")


class _Scheduler:
    """Kahn's topological sort, with a queue of ready units for each device."""

    def __init__(self, units: list[_Unit]) -> None:
        self._known: dict[str | None, list[_Unit]] = {}
        self._alone: list[_Unit] = []
        self._admit([unit for unit in units if not unit.waiting and not unit.on_demand])

    def run(self) -> list[Stage]:
        stages: list[Stage] = []
        while True:
            queues = [queue for queue in self._known.values() if queue]
            if queues:
                stages.append(self._drain(min(queues, key=lambda queue: queue[0])))
            elif self._alone:
                ready, self._alone = sorted(self._alone), []
                for unit in ready:
                    stages.append(Stage(unit.role, unit.device, [unit.claim]))
                    self._admit(self._finish(unit))
            else:
                return stages

    def _drain(self, queue: list[_Unit]) -> Stage:
        stage = Stage(Role.KNOWN, queue[0].device, [])
        while queue:
            unit = heapq.heappop(queue)
            stage.claims += [source.claim for source in self._demand(unit)]
            stage.claims.append(unit.claim)
            self._admit(self._finish(unit))
        return stage

    @staticmethod
    def _demand(unit: _Unit) -> list[_Unit]:
        """Mark as done, and return, the on-demand units that must run before this one."""
        found, pending = [], [unit]
        while pending:
            for source in pending.pop().before:
                if not source.done:
                    source.done = True
                    found.append(source)
                    pending.append(source)
        return sorted(found)

    @staticmethod
    def _finish(unit: _Unit) -> list[_Unit]:
        unit.done = True
        for user in unit.after:
            user.waiting -= 1
        return [user for user in unit.after if not user.waiting]

    def _admit(self, ready: list[_Unit]) -> None:
        while ready:
            unit = ready.pop()
            if unit.role is Role.SHAPE:
                ready += self._finish(unit)
            elif unit.role is Role.KNOWN:
                heapq.heappush(self._known.setdefault(unit.device, []), unit)
            else:
                self._alone.append(unit)


def _cycle_behind(unit: _Unit) -> Unschedulable:
    """The error for the largest claim on the cycle that keeps a unit from running."""
    path: dict[_Unit, int] = {}
    while unit not in path:
        path[unit] = len(path)
        unit = next(source for source in unit.before if not source.done and not source.on_demand)
    culprit = max(list(path)[path[unit] :], key=lambda member: len(member.claim.nodes))
    assert culprit.device is not None
    reason = "claimed it with other nodes, but a path leaves that claim and comes back"
    return Unschedulable(culprit.device, culprit.claim.nodes, reason)
