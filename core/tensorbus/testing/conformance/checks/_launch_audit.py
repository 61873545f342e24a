"""A plugin that checks each launch of the device under test."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorbus._contract import Buffer, Device, Launch, Plan, Session, Task, hookimpl
from tensorbus._graph import Array, Subgraph, info, op_name
from tensorbus._plugin_kit import TaskWrapper
from tensorbus.testing.conformance._comparison import is_float, peak
from tensorbus.testing.conformance._outcome import INPUT_WRITTEN, OUTPUT_REUSED, Violation
from tensorbus.testing.conformance.checks._memory_audit import JUNK

_OUTPUTS_KEPT = 32


class LaunchAudit:
    """Raises a `Violation` where a launch breaks the rules on inputs and outputs.

    Attributes:
        ran: the claims that were launched, with their element types.
        largest_input: the largest magnitude that the device was given.
        tasks: every task of the device that is still alive.
        strict: whether to check launches, which only works from one thread.
        instead: if set, it makes the launches, and nothing is checked here.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.tasks: weakref.WeakSet[Task] = weakref.WeakSet()
        self.reset()

    def reset(self) -> None:
        self.ran: dict[str, set[str]] = {}
        self.largest_input = 0.0
        self.strict = True
        self.instead: Callable[..., Sequence[Any]] | None = None
        self._given: list[tuple[str, Any, bytes]] = []

    @hookimpl
    def tensorbus_wrap_task(
        self, task: Task, subgraph: Subgraph, device: Device, session: Session
    ) -> Task | None:
        if device is not self._device:
            return None
        self.tasks.add(task)
        return _AuditedTask(task, subgraph, self)

    def launch(self, subgraph: Subgraph, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        if self.instead is not None:
            return self.instead(subgraph, plan, inputs, launch)
        if not self.strict:
            return plan.launch(inputs, launch)
        self._note(subgraph)
        arrays = [launch.read(tensor) for tensor in inputs]
        self.largest_input = max([self.largest_input, *map(peak, filter(is_float, arrays))])
        before = [_contents(array) for array in arrays]
        workspace = launch.workspace if plan.workspace_bytes else None
        if isinstance(workspace, np.ndarray):
            workspace[: plan.workspace_bytes] = JUNK
        outputs = plan.launch(inputs, launch)
        for value, tensor, contents in zip(subgraph.inputs, inputs, before, strict=True):
            if _contents(launch.read(tensor)) != contents:
                raise Violation(INPUT_WRITTEN, f"a launch changed its input {value.name!r}")
        if isinstance(outputs, list | tuple):  # the core reports anything else
            self._check_outputs(subgraph, outputs, workspace, launch)
        return outputs

    def _note(self, subgraph: Subgraph) -> None:
        for nodes in [claim.nodes for claim in subgraph.claims] or [(node,) for node in subgraph.nodes]:
            values = [value for value in (*nodes[0].inputs, *nodes[0].outputs) if value is not None]
            dtype = info(values[op_name(nodes[0]) == "Where"]).dtype
            types = self.ran.setdefault("+".join(map(op_name, nodes)), set())
            types.update([] if dtype is None else ["string" if dtype.hasobject else dtype.name])

    def _check_outputs(
        self, subgraph: Subgraph, outputs: Sequence[Any], workspace: Any, launch: Launch
    ) -> None:
        for name, earlier, contents in self._given:
            # An earlier buffer may have been freed since, so it is read only if it comes again.
            readable = isinstance(earlier, np.ndarray) or any(_overlap(earlier, new) for new in outputs)
            if readable and _contents(launch.read(earlier)) != contents:
                raise Violation(OUTPUT_REUSED, f"a later launch overwrote the output {name!r}")
        for value, tensor in zip(subgraph.outputs, outputs, strict=False):
            if _overlap(tensor, workspace):
                raise Violation(OUTPUT_REUSED, f"the output {value.name!r} lies in the workspace")
            if isinstance(tensor, np.ndarray) or (isinstance(tensor, Buffer) and tensor.owner is not None):
                self._given.append((value.name or "", tensor, _contents(launch.read(tensor))))
        del self._given[:-_OUTPUTS_KEPT]


class _AuditedTask(TaskWrapper):
    def __init__(self, task: Task, subgraph: Subgraph, launch_audit: LaunchAudit) -> None:
        super().__init__(task)
        self._subgraph, self._launch_audit = subgraph, launch_audit

    def launch(self, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        return self._launch_audit.launch(self._subgraph, plan, inputs, launch)


def _contents(array: Array) -> bytes:
    return array.tobytes() if isinstance(array, np.ndarray) else b""


def _overlap(one: Any, other: Any) -> bool:
    if isinstance(one, Buffer) and isinstance(other, Buffer):
        return one.owner is other.owner
    return isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and np.may_share_memory(one, other)
