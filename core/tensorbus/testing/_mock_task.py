"""How a mock device runs a subgraph."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tensorbus._contract import Binding, Launch, Plan, Session, Task
from tensorbus._graph import Array, Subgraph, TensorInfo, constant
from tensorbus._plugin_kit import LaunchProxy, NumpyTask, SimulatedMemory
from tensorbus.errors import InvalidParameterError, did_you_mean


class Scripted(Protocol):
    """The mock, as its tasks see it."""

    kernels: dict[str, Callable[..., Any]]
    workspace_bytes: int

    def bind(self, task: MockTask, shapes: Mapping[str, tuple[int, ...]]) -> None: ...

    def launch(
        self, task: MockTask, inputs: dict[str, Array], compute: Callable[[], dict[str, Array]]
    ) -> Mapping[str, Any]: ...


class MockTask(Task):
    """Keeps a subgraph's weights in the mock's memory, and computes on views of that memory."""

    def __init__(self, device: Scripted, subgraph: Subgraph, session: Session) -> None:
        self.device = device
        self.subgraph = subgraph
        self.session = session
        self.weights = [session.upload(np.asarray(constant(value))) for value in subgraph.constants]
        on_host = copy.copy(session)
        on_host.memory = None
        self.kernels = NumpyTask(subgraph, on_host, device.kernels)

    def __repr__(self) -> str:
        return f"MockTask({self.subgraph.name!r})"

    def bind(self, binding: Binding) -> Plan:
        found = {value.name or "": binding.info(value) for value in self.subgraph.inputs}
        self.device.bind(self, {name: each.static_shape for name, each in found.items() if each.is_static})
        return _MockPlan(self, binding)

    def view(self, tensor: Any) -> Any:
        memory = self.session.memory
        return memory.view(tensor) if isinstance(memory, SimulatedMemory) else tensor


class _OnHost(LaunchProxy):
    def read(self, tensor: Any) -> Any:
        return tensor

    def write(self, array: Array) -> Any:
        return array


class _MockPlan(Plan):
    def __init__(self, task: MockTask, binding: Binding) -> None:
        self._task = task
        self._plan = task.kernels.bind(binding)
        self._outputs = {value.name or "": binding.info(value) for value in task.subgraph.outputs}
        self.steps = self._plan.steps
        self.workspace_bytes = task.device.workspace_bytes

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        task = self._task
        for tensor in (*task.weights, *([launch.workspace] if self.workspace_bytes else ())):
            task.view(tensor)  # raises if it has been freed
        arrays = [task.view(tensor) for tensor in inputs]

        @functools.cache
        def compute() -> dict[str, Array]:
            return dict(zip(self._outputs, self._plan.launch(arrays, _OnHost(launch)), strict=True))

        # Copies, since a spy keeps its arguments for longer than the core keeps the memory.
        named = {v.name or "": copy.copy(a) for v, a in zip(task.subgraph.inputs, arrays, strict=True)}
        given = task.device.launch(task, named, compute)
        self._check_names(given)
        results = [
            _fitted(name, given[name], wanted) if name in given else compute()[name]
            for name, wanted in self._outputs.items()
        ]
        return results if task.session.memory is None else [self._stored(r, launch) for r in results]

    def _stored(self, array: Array, launch: Launch) -> Any:
        buffer = launch.allocate(array.dtype, array.shape)
        self._task.view(buffer)[...] = array
        return buffer

    def _check_names(self, given: object) -> None:
        if not isinstance(given, Mapping):
            raise InvalidParameterError(
                f"a mock's launch must give a dict with any of {list(self._outputs)}, not {given!r:.80}"
            )
        if stray := given.keys() - self._outputs.keys():
            inner = {value.name or "" for node in self._task.subgraph.nodes for value in node.outputs}
            for name in sorted(stray & inner):
                raise InvalidParameterError(
                    f"{name!r} stays inside the mock's subgraph, whose outputs are {list(self._outputs)}"
                )
            # One script may serve several subgraphs, so only a name that the model lacks is a mistake.
            nodes = self._task.session.graph.all_nodes()
            known = {value.name or "" for node in nodes for value in node.outputs}
            for name in sorted(stray - known):
                raise InvalidParameterError(f"the model has no tensor {name!r}.{did_you_mean(name, known)}")


def _fitted(name: str, given: Any, wanted: TensorInfo) -> Any:
    if wanted.kind != "tensor" or (wanted.dtype is None and not isinstance(given, np.ndarray)):
        return given
    try:
        array = np.asarray(given, wanted.dtype)
        return np.array(np.broadcast_to(array, wanted.static_shape) if wanted.is_static else array, order="C")
    except (ValueError, TypeError) as error:
        raise InvalidParameterError(f"the result scripted for {name!r} is not {wanted}: {error}") from None
