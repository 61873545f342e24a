"""The device, which runs subgraphs on an execution provider of ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorbus.plugin import (
    Array,
    Binding,
    Device,
    ExecutionError,
    Launch,
    Node,
    Plan,
    Refusal,
    Session,
    Step,
    Subgraph,
    Task,
    Tolerance,
    info,
    is_constant,
)
from tensorbus_onnxruntime.gaps import known_gap
from tensorbus_onnxruntime.provider import BridgeOptions, Provider, cause


class Bridge(Device):
    """Takes every node that the chosen provider can load, except those with a known gap."""

    name = "onnxruntime"
    description = "any execution provider of ONNX Runtime"
    Options = BridgeOptions

    def open(self, session: Session) -> None:
        session.data["provider"] = Provider(session.options)

    def supports(self, node: Node, session: Session) -> bool | str:
        """Try to load the node alone, since support depends on the provider's release and on types."""
        inputs = tuple(value for value in dict.fromkeys(node.inputs) if value and not is_constant(value))
        for found in map(info, (*inputs, *node.outputs)):
            if found.kind != "tensor" or found.dtype is None or found.dtype.isbuiltin != 1:
                return f"passes only tensors of NumPy's own types to ONNX Runtime, not {found}"
        if gap := known_gap(node):
            return f"ONNX Runtime does not compute {gap}"
        try:
            session.data["provider"].load(Subgraph("probe", (node,), inputs, tuple(node.outputs)))
        except Refusal as refusal:
            return str(refusal)
        return True

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        return BridgeTask(subgraph, session.data["provider"])

    def tolerance(self, options: BridgeOptions) -> Tolerance:
        # Its logarithm of a softmax rounds to zero near one, and its MaxPool passes over NaN.
        return Tolerance(absolute=1e-6, non_finite=False)


class BridgeTask(Task):
    """A subgraph loaded into one `InferenceSession`, which serves all shapes."""

    def __init__(self, subgraph: Subgraph, provider: Provider) -> None:
        self.subgraph = subgraph
        self.provider = provider
        self.session = provider.load(subgraph)

    def kernel(self, node: Node) -> str:
        return self.provider.name

    def bind(self, binding: Binding) -> Plan:
        return BridgePlan(self, {value.name: binding.value(value) for value in self.subgraph.parameters})

    def close(self) -> None:
        self.session = None


class BridgePlan(Plan):
    """Runs a task's session, with the values of the subgraph's parameters for one set of shapes."""

    def __init__(self, task: BridgeTask, parameters: dict[Any, Array]) -> None:
        self._task = task
        self._parameters = parameters
        self._names = [value.name for value in task.subgraph.inputs]
        self.steps = [Step.of(task.provider.name, task.subgraph.nodes)]

    def launch(self, inputs: Sequence[Array], launch: Launch) -> list[Array]:
        feed = self._parameters | dict(zip(self._names, inputs, strict=True))
        try:
            return [np.asarray(output) for output in self._task.session.run(None, feed)]
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise ExecutionError(f"{self._task.provider.label} failed: {cause(error)}") from error
