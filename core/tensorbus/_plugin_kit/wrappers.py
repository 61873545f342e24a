"""Bases for tasks and launches that wrap others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorbus._contract import Binding, Launch, Plan, Step, Task
from tensorbus._graph import Array, DType


class TaskWrapper(Task):
    """A base for `tensorbus_wrap_task`: override `launch`. The core closes the wrapped task itself."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def bind(self, binding: Binding) -> Plan:
        return _WrappedPlan(self, self.task.bind(binding))

    def launch(self, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        """Run a plan of the wrapped task."""
        return plan.launch(inputs, launch)


class _WrappedPlan(Plan):
    def __init__(self, wrapper: TaskWrapper, plan: Plan) -> None:
        self._wrapper = wrapper
        self._plan = plan
        self.workspace_bytes = plan.workspace_bytes
        self.steps = plan.steps
        self.memory_map = plan.memory_map

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        return self._wrapper.launch(self._plan, inputs, launch)


class LaunchProxy(Launch):
    """Passes everything on, for a wrapper to override what it wants to hear."""

    def __init__(self, launch: Launch) -> None:
        self.inner = launch
        self.request = launch.request
        self.workspace = launch.workspace
        self.workspace_address = launch.workspace_address
        self.timed = launch.timed

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        return self.inner.allocate(dtype, shape)

    def read(self, tensor: Any) -> Array:
        return self.inner.read(tensor)

    def write(self, array: Array) -> Any:
        return self.inner.write(array)

    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        self.inner.record(step, start_ns, end_ns)

    def count(self, step: Step, counter: str, amount: int) -> None:
        self.inner.count(step, counter, amount)
