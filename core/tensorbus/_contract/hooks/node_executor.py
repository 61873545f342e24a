"""Node-executor hooks. They are called when a task is made, never when one is launched."""

from __future__ import annotations

from collections.abc import Iterable

from tensorbus._contract.device import Device
from tensorbus._contract.hooks import hookspec
from tensorbus._contract.session import Session
from tensorbus._contract.task import Task
from tensorbus._graph import Subgraph
from tensorbus._ops import Operator


@hookspec(firstresult=True)
def tensorbus_load_task(subgraph: Subgraph, device: Device, session: Session) -> Task | None:
    """Return a task for a subgraph in place of the device's own, or None to pass.

    The first result counts. If there is none, the core calls the device's `compile`.
    """


@hookspec
def tensorbus_wrap_task(task: Task, subgraph: Subgraph, device: Device, session: Session) -> Task | None:
    """Return a task that wraps this one, for tracing, dumps or injected faults, or None to pass.

    Each plugin is given the task as the plugins before it left it. The hook is called again for the
    same task when a runtime's settings change, and the earlier wrappers are then dropped.
    """


@hookspec
def tensorbus_operators() -> Iterable[Operator]:
    """Return custom operators. `cpu` runs them on its `numpy` tier, and any device may take them."""
