"""The executors of an unknown node: one whose output shapes are known only once it has run."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorbus.plugin import Array, Binding, Launch, Node, Plan, Step, Subgraph, Task, op_name
from tensorbus_ascend_sim._davinci.cost import estimate
from tensorbus_ascend_sim._davinci.overflow import limited
from tensorbus_ascend_sim._davinci.units import FLOAT16, FLOAT32, RESHAPES, assign
from tensorbus_ascend_sim._davinci.work import Work
from tensorbus_ascend_sim._executor.hybrid_model import HybridModel


class NodeTask(Task):
    """Runs an unknown node on the AI Core or the AI CPU, and allocates its outputs afterwards."""

    workspace_bytes = 0

    def __init__(self, subgraph: Subgraph, hybrid: HybridModel) -> None:
        self.subgraph = subgraph
        self.hybrid = hybrid
        self.node = subgraph.nodes[0]
        self.assigned = assign(self.node, hybrid)
        self.prepare()

    def prepare(self) -> None:
        """Make the node ready for `compute`. Subclasses override both."""
        self._function = self.hybrid.session.host.compile(self.subgraph)

    def compute(self, arrays: Sequence[Array], binding: Binding) -> Sequence[Array]:
        """The subgraph's outputs, from its inputs and then its parameters."""
        return self._function(*arrays)

    def step(self, binding: Binding) -> Step:
        """The node's step, with an estimate from the sizes that are known before it runs."""
        read, written = (
            sum(found.nbytes for found in map(binding.info, values) if found.is_static)
            for values in (self.subgraph.inputs, self.subgraph.outputs)
        )
        work = Work(self.assigned.unit, read, written, border=read, computed=max(read, written))
        cost = estimate(work, self.hybrid.chip, self.hybrid.options.precision_mode)
        return Step.of(self.node.op_type, [self.node], cost, work.unit)

    def bind(self, binding: Binding) -> Plan:
        self.hybrid.check_shapes(binding)
        return _NodePlan(self, binding)

    def kernel(self, node: Node) -> str | None:
        return self.assigned.kernel


class CustomNodeTask(NodeTask):
    """An unknown node whose kernel is a user's Python callable."""

    def prepare(self) -> None:
        self._operation = self.hybrid.operation(self.node)

    def compute(self, arrays: Sequence[Array], binding: Binding) -> Sequence[Array]:
        expected = [binding.info(value) for value in self.node.outputs]
        results = self.hybrid.call(self.node, self._operation, self.operands(arrays, binding), expected)
        return [results[self.node.outputs.index(value)] for value in self.subgraph.outputs]

    def operands(self, arrays: Sequence[Array], binding: Binding) -> list[Any]:
        """The node's inputs in its own order, constants included."""
        given = dict(zip((*self.subgraph.inputs, *self.subgraph.parameters), arrays, strict=True))
        return [
            None if value is None else given[value] if value in given else binding.value(value)
            for value in self.node.inputs
        ]


class _NodePlan(Plan):
    def __init__(self, task: NodeTask, binding: Binding) -> None:
        self._task = task
        self._binding = binding
        self._parameters = [binding.value(value) for value in task.subgraph.parameters]
        self.workspace_bytes = task.workspace_bytes
        self.steps = [task.step(binding)]

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        task, memory, start = self._task, self._task.hybrid.memory, time.perf_counter_ns()
        task.hybrid.note_launch(self)
        arrays = [*map(memory.view, inputs), *self._parameters]
        outputs = []
        for result in task.compute(arrays, self._binding):
            if task.assigned.half and result.dtype == FLOAT32 and op_name(task.node) not in RESHAPES:
                result = limited(result, arrays, task.node, self.steps[0].label, task.hybrid, launch)
                with np.errstate(over="ignore"):
                    result = result.astype(FLOAT16).astype(FLOAT32)
            outputs.append(launch.allocate(result.dtype, result.shape))
            memory.view(outputs[-1])[...] = result
        if launch.timed:
            launch.record(self.steps[0], start, time.perf_counter_ns())
        return outputs
