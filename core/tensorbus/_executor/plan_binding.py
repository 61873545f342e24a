"""Binding a task to shapes, and the resources of the plan that results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorbus._contract import Plan, Refusal, oversize
from tensorbus._device import DeviceSession, Garbage, HeldTask, OversizeError, Scope
from tensorbus._executor.shape_binding import BoundShapes
from tensorbus._graph import Array, DType, Subgraph, excess
from tensorbus.errors import InvalidParameterError, OutOfMemoryError


class HeldPlan:
    """Holds a plan and its task, and has the plan's resources released once this object is dropped."""

    plan: Plan

    def __init__(self, task: HeldTask, garbage: Garbage) -> None:
        self.task = task
        self.scope = task.scope.child()
        self.scope.close_after(self, garbage)


class _PlanBinding(BoundShapes):
    """The binding that a device gets. What it allocates belongs to the plan's scope."""

    def __init__(self, shapes: BoundShapes, session: DeviceSession, scope: Scope) -> None:
        super().__init__(shapes.infos, shapes.formulas)
        self._session = session
        self._scope = scope

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        return self._open_scope().collecting(self._session.allocate, dtype, shape)

    def upload(self, array: Array) -> Any:
        return self._open_scope().collecting(self._session.upload, array)

    def on_close(self, close: Callable[[], object]) -> None:
        self._open_scope().add(close)

    def _open_scope(self) -> Scope:
        if self._scope.is_closed:
            raise InvalidParameterError("the plan of this binding is closed, so it can own nothing more")
        return self._scope


def bind_plan(session: DeviceSession, held: HeldTask, shapes: BoundShapes, nodes: Sequence[str]) -> HeldPlan:
    """Bind a task to shapes. Raises `Refusal` if the device does, or if a tensor is too large for it."""
    bound = HeldPlan(held, session.garbage)
    binding = _PlanBinding(shapes, session, bound.scope)

    def bind() -> Plan:
        _refuse_oversize(session, held.subgraph, shapes)
        try:
            plan = (held.inner or held).scope.collecting(held.task.bind, binding)
        except OversizeError as error:
            raise Refusal(error.args[0]) from None
        if reason := oversize(None if session.on_host else session.memory, plan.workspace_bytes):
            raise Refusal(f"the tensors between these nodes need {reason}")
        if reason := excess(plan.workspace_bytes):
            raise OutOfMemoryError(f"the tensors between these nodes need {reason}")
        return plan

    bound.plan = bound.scope.filling(session.shared.call, session, "bind", nodes, bind)
    return bound


def _refuse_oversize(session: DeviceSession, subgraph: Subgraph, shapes: BoundShapes) -> None:
    """Raise `Refusal` if an input or an output would not fit in one allocation of the device."""
    if session.on_host or session.memory is None or session.memory.largest_allocation is None:
        return
    for value in (*subgraph.inputs, *subgraph.outputs):
        found = shapes.info(value)
        if found.is_static and (reason := oversize(session.memory, found.nbytes)):
            raise Refusal(f"tensor {value.name!r} needs {reason}")
