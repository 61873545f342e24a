"""Measures how much arithmetic and time each device takes in a model's runs."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from tensorbus._contract import Binding, Launch, Plan, Session, Task, hookimpl
from tensorbus._graph import RESHAPES, Subgraph, op_name
from tensorbus._locks import fork_safe_lock
from tensorbus._plugin_kit import BlockingLaunch, MatrixProduct, PlanWrapper
from tensorbus._registry import HOST


def node_work(node: ir.Node, binding: Binding) -> int:
    """A node's multiply-adds, or else its number of elements. The figure is the same on every device."""
    name = op_name(node)
    if name in RESHAPES:
        return 0
    values = [value for value in (*node.inputs, node.outputs[0]) if value is not None and value.name]
    sizes = {value: math.prod(binding.shape(value)) for value in values if binding.info(value).is_static}
    if len(sizes) == len(set(values)) and (product := MatrixProduct.of(node, binding)):
        return product.multiplications
    result = sizes.get(node.outputs[0], 0)
    first = sum(sizes.get(value, 0) for value in node.inputs[:1] if value)
    is_lookup = name.startswith("Gather") or name == "Slice"
    return result if is_lookup else max(result, first)


@dataclass
class Reading:
    """Totals over some launches.

    Attributes:
        work: arithmetic by device.
        host_seconds: measured, in launches on the host.
        device_seconds: in other launches; a simulator's estimate where it gives one, and else measured.
        real_device_seconds: the part of `device_seconds` that is measured.
        launch_seconds: measured, in all launches.
        estimated: whether `device_seconds` holds an estimate.
    """

    work: Counter[str] = field(default_factory=Counter)
    host_seconds: float = 0
    device_seconds: float = 0
    real_device_seconds: float = 0
    launch_seconds: float = 0
    estimated: bool = False


@dataclass(frozen=True)
class Part:
    """A subgraph at the shapes that it was last bound to, with its inputs' and outputs' bytes by name."""

    device: str
    has_own_memory: bool
    inputs: dict[str | None, int]
    outputs: dict[str | None, int]


class Meter:
    """A plugin that adds up the work and time of every launch. Register it before compiling the model.

    Attributes:
        node_work: the arithmetic of each node by its name, at the shapes that it was last bound to.
        parts: the subgraphs, by name.
    """

    def __init__(self) -> None:
        self.node_work: dict[str, int] = {}
        self.parts: dict[str, Part] = {}
        self._reading = Reading()
        self._lock = fork_safe_lock()

    def take(self) -> Reading:
        """Return the totals since the last call, and start again from zero."""
        with self._lock:
            reading, self._reading = self._reading, Reading()
        return reading

    @hookimpl
    def tensorbus_wrap_task(self, task: Task, subgraph: Subgraph, session: Session) -> Task:
        return _MeteredTask(self, task, subgraph, session)

    def add(self, device: str, work: int, seconds: float, estimate: float | None) -> None:
        with self._lock:
            reading = self._reading
            reading.work[device] += work
            reading.launch_seconds += seconds
            if device == HOST:
                reading.host_seconds += seconds
            else:
                reading.device_seconds += seconds if estimate is None else estimate
                reading.real_device_seconds += seconds if estimate is None else 0
                reading.estimated |= estimate is not None


class _MeteredTask(Task):
    def __init__(self, meter: Meter, task: Task, subgraph: Subgraph, session: Session) -> None:
        self.meter = meter
        self.device = session.device_name
        self._has_own_memory = session.memory is not None
        self._task = task
        self._subgraph = subgraph

    def bind(self, binding: Binding) -> Plan:
        plan = self._task.bind(binding)
        work = {node.name or "": node_work(node, binding) for node in self._subgraph.nodes}
        self.meter.node_work.update(work)
        inputs, outputs = (
            {value.name: found.nbytes if (found := binding.info(value)).is_static else 0 for value in side}
            for side in (self._subgraph.inputs, self._subgraph.outputs)
        )
        self.meter.parts[self._subgraph.name] = Part(self.device, self._has_own_memory, inputs, outputs)
        return _MeteredPlan(self, plan, sum(work.values()))


class _MeteredPlan(PlanWrapper):
    def __init__(self, task: _MeteredTask, plan: Plan, work: int) -> None:
        super().__init__(plan)
        estimates = [s.estimate.seconds for s in plan.steps if s.estimate and s.estimate.seconds is not None]
        self._estimate = float(sum(estimates)) if estimates else None
        self._task = task
        self._work = work

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        start = time.perf_counter()
        outputs = self.plan.launch(inputs, BlockingLaunch(launch))
        self._task.meter.add(self._task.device, self._work, time.perf_counter() - start, self._estimate)
        return outputs
