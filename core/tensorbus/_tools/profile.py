"""Time by node, operator and device. What was measured and what a simulator estimates are kept apart."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tensorbus._config import Workload
from tensorbus._model import loaded_model
from tensorbus._observers import Profile, Trace


@dataclass
class Timing:
    """The seconds that a step or a group takes in one run. On a simulator, `measured` is the simulating."""

    name: str
    op: str
    device: str
    measured: float = 0
    estimated: float | None = None
    nodes: tuple[str, ...] = ()
    bound: str = ""

    @property
    def seconds(self) -> float:
        """The estimate if there is one, and else the measured time."""
        return self.measured if self.estimated is None else self.estimated

    def add(self, measured: float, estimated: float | None) -> None:
        self.measured += measured
        if estimated is not None:
            self.estimated = (self.estimated or 0) + estimated


@dataclass
class TimeProfile:
    """The time of each step, and in `seconds` that of a whole run. All are medians over `runs` runs."""

    runs: int
    seconds: float
    steps: list[Timing]

    def by(self, key: Literal["op", "device"]) -> list[Timing]:
        """The steps' times added up by operator or by device, the slowest first."""
        groups: dict[tuple[str, str], Timing] = {}
        for step in self.steps:
            op = step.op if key == "op" else ""
            group = groups.setdefault((op, step.device), Timing(op or step.device, op, step.device))
            group.add(step.measured, step.estimated)
        return slowest_first(list(groups.values()))


def slowest_first(timings: list[Timing]) -> list[Timing]:
    """Sort by the time on real hardware, which on a simulator is the estimate."""
    simulated = {each.device for each in timings if each.estimated is not None}
    return sorted(timings, key=lambda t: -((t.estimated or 0) if t.device in simulated else t.measured))


def profile(workload: Workload, node_work: Mapping[str, int], runs: int) -> TimeProfile:
    """Time each step over several runs. A fused step is named after its node with the most arithmetic."""
    model, inputs = workload.model, workload.run().inputs
    records = {origin: record for record in model.placement for origin in record.origins}
    samples: dict[tuple[str, str, tuple[str, ...]], list[Timing]] = {}
    totals = []
    loaded_model(model).set_shared_profile(Profile(trace := Trace()))
    for _ in range(runs + 1):  # the first binds again, since a new wrapper drops the plans
        model.run(inputs)
        events = trace.take()
        totals.append(events[-1]["dur"] / 1e6)
        run: dict[tuple[str, str, tuple[str, ...]], Timing] = {}
        for event in events if len(totals) > 1 else ():
            if event["cat"] == "kernel":
                details = event["args"]
                nodes = tuple(details.get("nodes", ()))
                main = max(
                    (n for n in nodes if n in records),
                    key=lambda n: node_work.get(records[n].node, 0),
                    default=None,
                )
                name, op = (
                    (main, records[main].part_of or records[main].op)
                    if main
                    else (event["name"], event["name"])
                )
                blank = Timing(
                    name, op, details["device"], nodes=nodes, bound=details.get("estimated_bound", "")
                )
                step = run.setdefault((details["device"], name, nodes), blank)
                step.add(event["dur"] / 1e6, details.get("estimated_seconds"))
        for key, step in run.items():
            samples.setdefault(key, []).append(step)
    for first, *others in samples.values():
        first.measured = statistics.median(each.measured for each in (first, *others))
    return TimeProfile(runs, statistics.median(totals[1:]), [each[0] for each in samples.values()])
