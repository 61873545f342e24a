"""A base class for devices that run a table of NumPy kernels, node by node."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Binding, Buffer, Device, Launch, Plan, Session, Step, Task
from tensorbus._graph import Array, Subgraph, constant, info, op_name
from tensorbus._ops import Operation, reference_operator
from tensorbus._plugin_kit.simulated_memory import SimulatedMemory


class NumpyDevice(Device):
    """The base class of a device that runs NumPy functions. A subclass sets only `name` and `kernels`.

    Attributes:
        kernels: the function for each operator that the device takes, by `op_name`. It gets the node's inputs
            by position and its attributes by keyword, and returns an array or a tuple of them. None stands
            for the core's own kernel.
        dtypes: the names of the element types that a node's first input may have, or None for all.
    """

    kernels: Mapping[str, Callable[..., Any] | None] = {}
    dtypes: Sequence[str] | None = None

    def supports(self, node: ir.Node, session: Session) -> bool | str:
        if op_name(node) not in self.kernels:
            return f"has no kernel for {op_name(node)}"
        first = next((info(value).dtype for value in node.inputs if value is not None), None)
        if self.dtypes is not None and first is not None and first.name not in self.dtypes:
            return f"computes in {', '.join(self.dtypes)}, not in {first.name}"
        return True

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        return NumpyTask(subgraph, session, self.kernels)


class NumpyTask(Task):
    """A task that runs any subgraph one node at a time, with NumPy.

    `kernels` is a table as in `NumpyDevice`, and the core's own kernels run the operators that it lacks. On a
    device with its own memory the weights are uploaded, so that they count against its capacity.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        session: Session,
        kernels: Mapping[str, Callable[..., Any] | None] | None = None,
    ) -> None:
        self.subgraph = subgraph
        self.memory = session.memory
        keep = np.asarray if session.memory is None else session.upload
        self.constants = {value: keep(np.asarray(constant(value))) for value in subgraph.constants}
        last_reader = {value: node for node in subgraph.nodes for value in (*node.inputs, *node.outputs)}
        self.instructions = []
        for node in subgraph.nodes:
            operator = session.operators.get(op_name(node)) or reference_operator(node)
            kernel = (kernels or {}).get(op_name(node))
            if kernel is not None:
                operator = dataclasses.replace(operator, kernel=kernel)
            dead = [
                value
                for value in dict.fromkeys((*node.inputs, *node.outputs))
                if value is not None and last_reader[value] is node and not subgraph.escapes(value)
            ]
            step = Step.of(op_name(node), [node])
            self.instructions.append((step, Operation(node, operator), node.inputs, node.outputs, dead))

    def bind(self, binding: Binding) -> Plan:
        return _NumpyPlan(self, {value: binding.value(value) for value in self.subgraph.parameters})


class _NumpyPlan(Plan):
    def __init__(self, task: NumpyTask, parameters: dict[ir.Value, Array]) -> None:
        self._task = task
        self._parameters = parameters
        self.steps = [instruction[0] for instruction in task.instructions]

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        task = self._task
        tensors: list[tuple[ir.Value, Any]] = [
            *zip(task.subgraph.inputs, inputs, strict=True),
            *task.constants.items(),
        ]
        values: dict[ir.Value | None, Any] = {value: self._read(tensor, launch) for value, tensor in tensors}
        values.update(self._parameters.items())
        values[None] = None
        with np.errstate(all="ignore"):
            for step, operation, arguments, results, dead in task.instructions:
                start = time.perf_counter_ns()
                values.update(zip(results, operation.compute([values[v] for v in arguments]), strict=True))
                if launch.timed:
                    launch.record(step, start, time.perf_counter_ns())
                for value in dead:
                    del values[value]
        return [self._on_device(values[value], launch) for value in task.subgraph.outputs]

    def _read(self, tensor: Any, launch: Launch) -> Array:
        memory = self._task.memory
        if isinstance(memory, SimulatedMemory) and type(tensor) is Buffer:
            return memory.view(tensor)
        return launch.read(tensor)

    def _on_device(self, array: Array, launch: Launch) -> Any:
        """Store a result. A simulator writes straight into its memory, so that no copy is counted."""
        memory = self._task.memory
        if not isinstance(memory, SimulatedMemory):
            return launch.write(array)
        tensor = launch.allocate(array.dtype, array.shape)  # an array if the device `reads_host_memory`
        (memory.view(tensor) if type(tensor) is Buffer else tensor)[...] = array
        return tensor
