"""Bases for tasks, plans and launches that wrap others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorbus._contract import Binding, Launch, Plan, Step, Task
from tensorbus._graph import Array, DType


class TaskWrapper(Task):
    """The base class of a task that wraps another, to return from the hook `tensorbus_wrap_task`.

    Override `launch` to watch or change each launch. The core closes the wrapped task itself.

    Attributes:
        task: the wrapped task.
    """

    def __init__(self, task: Task) -> None:
        self.task = task

    def bind(self, binding: Binding) -> Plan:
        """Bind the wrapped task, and return a plan whose launches go through this wrapper's `launch`."""
        return _WrappedPlan(self, self.task.bind(binding))

    def launch(self, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        """Launch `plan`, which is a plan of the wrapped task, and return its outputs."""
        return plan.launch(inputs, launch)


PLAN_FIELDS = tuple(Plan.__annotations__)
"""The names of a plan's public attributes, such as `steps`."""


class PlanWrapper(Plan):
    """The base of a plan that wraps another. Its workspace also fits `variant`, a second plan it runs."""

    def __init__(self, plan: Plan, variant: Plan | None = None) -> None:
        self.plan = plan
        for name in PLAN_FIELDS:
            setattr(self, name, getattr(plan, name))
        if variant is not None:
            self.workspace_bytes = max(plan.workspace_bytes, variant.workspace_bytes)
            self.growing_inputs = ()  # the two may not agree


class _WrappedPlan(PlanWrapper):
    def __init__(self, wrapper: TaskWrapper, plan: Plan) -> None:
        super().__init__(plan)
        self._wrapper = wrapper

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        return self._wrapper.launch(self.plan, inputs, launch)


class LaunchProxy(Launch):
    """A launch that passes every call on to another. A wrapper overrides the calls that it wants to see."""

    def __init__(self, launch: Launch) -> None:
        self.inner = launch
        self.request = launch.request
        self.workspace = launch.workspace
        self.workspace_address = launch.workspace_address
        self.timed = launch.timed

    @property
    def aborted(self) -> bool:
        return self.inner.aborted

    def defer(self, wait: Callable[[], object]) -> None:
        self.inner.defer(wait)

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


class BlockingLaunch(LaunchProxy):
    """A launch that waits for deferred work at once, so that the work can be timed."""

    def defer(self, wait: Callable[[], object]) -> None:
        wait()
