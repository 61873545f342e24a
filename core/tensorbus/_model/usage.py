"""What a model uses of each device: memory, copies, steps and counters."""

from __future__ import annotations

from dataclasses import dataclass

from tensorbus._contract import Estimate, MemoryRegion
from tensorbus._executor import HybridModel
from tensorbus._graph import info


@dataclass(frozen=True)
class MemoryUse:
    """One model's bytes on one device.

    Attributes:
        weights: what its tasks keep in a device's own memory; or else its constants, as the graph has them.
        workspace: of the largest workspace that a plan has asked for.
        peak: the most at one time. In a device's own memory it is counted; on the host it is the sum of
            the weights and the workspaces.
        in_use: allocated now in a device's own memory.
        copied_in, copied_out: across the device's border so far, weights included.
        capacity: of the device's own memory, if it is bounded.
    """

    weights: int
    workspace: int
    peak: int
    in_use: int = 0
    copied_in: int = 0
    copied_out: int = 0
    capacity: int | None = None


@dataclass(frozen=True)
class StepRecord:
    """A step of a subgraph's latest plan, with its counters over all runs so far."""

    device: str
    subgraph: str
    label: str
    nodes: tuple[str, ...]
    unit: str
    estimate: Estimate | None
    counters: dict[str, int]


def memory_use(hybrid: HybridModel) -> dict[str, MemoryUse]:
    uses = {}
    for session in list(hybrid.sessions):
        calls = [call for call in hybrid.active_calls() if call.session is session]
        constants = {id(v.const_value): info(v).nbytes for call in calls for v in call.subgraph.constants}
        weights = sum(constants.values())
        workspace = max((plan.workspace_bytes for call in calls for plan in call.plans()), default=0)
        counts = session.memory_counts()
        if counts is None:
            use = MemoryUse(weights, workspace, weights + max(workspace, hybrid.host_workspace_bytes))
        else:
            # Before the first run, the workspace is planned but not yet allocated.
            peak = counts.peak if hybrid.has_run else max(counts.peak, counts.used + workspace)
            copies = (counts.written, counts.read)
            use = MemoryUse(counts.weights or weights, workspace, peak, counts.used, *copies, counts.capacity)
        uses[session.device_name] = use
    return uses


def memory_maps(hybrid: HybridModel) -> dict[str, list[MemoryRegion]]:
    plans = ((call.subgraph.name, plan) for call in hybrid.active_calls() for plan in call.plans()[-1:])
    return {name: list(plan.memory_map) for name, plan in plans if plan.memory_map}


def counters(hybrid: HybridModel) -> dict[str, dict[str, int]]:
    """For each counter, its total by the first of the user's nodes in each step, in order of first count."""
    totals: dict[str, dict[str, int]] = {}
    for session in list(hybrid.sessions):
        for (label, nodes, counter), amount in session.counted().items():
            by_node, name = totals.setdefault(counter, {}), nodes[0] if nodes else label
            by_node[name] = by_node.get(name, 0) + amount
    return totals


def step_records(hybrid: HybridModel) -> list[StepRecord]:
    counted: dict[tuple[str, str, tuple[str, ...]], dict[str, int]] = {}
    for session in list(hybrid.sessions):
        for (label, nodes, counter), amount in session.counted().items():
            counted.setdefault((session.device_name, label, nodes), {})[counter] = amount
    records = []
    for call in hybrid.active_calls():
        device = call.session.device_name
        for step in (step for plan in call.plans()[-1:] for step in plan.steps):
            found: dict[str, int] = {}
            # A fused step may count against the one of its nodes that is to blame.
            for nodes in dict.fromkeys([step.nodes, *((node,) for node in step.nodes)]):
                for counter, amount in counted.get((device, step.label, nodes), {}).items():
                    found[counter] = found.get(counter, 0) + amount
            records.append(
                StepRecord(
                    device, call.subgraph.name, step.label, step.nodes, step.unit, step.estimate, found
                )
            )
    return records
