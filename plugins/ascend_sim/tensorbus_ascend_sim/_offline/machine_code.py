"""The executors of a vendor's machine code, without a twin and with one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorbus.plugin import Array, Binding, Node, Runtime, Step
from tensorbus_ascend_sim._executor.unknown_node import CustomNodeTask
from tensorbus_ascend_sim._offline.model import load_twin
from tensorbus_ascend_sim._offline.twins import Twin
from tensorbus_ascend_sim._offline.vendor import cannot_simulate, describe_node
from tensorbus_ascend_sim._om.file import DEVICE


class MachineCodeTask(CustomNodeTask):
    """Stands for a vendor's machine code. It takes the file's memory, but cannot run and has no estimate."""

    def prepare(self) -> None:
        self._described = describe_node(self.node)
        self.workspace_bytes = self._described.memory_size
        if self._described.weight_size:
            self.hybrid.session.allocate(np.dtype(np.uint8), (self._described.weight_size,))

    def compute(self, arrays: Sequence[Array], binding: Binding) -> Sequence[Array]:
        raise cannot_simulate(self._described.name)

    def step(self, binding: Binding) -> Step:
        return Step.of(self.node.op_type, [self.node])

    def kernel(self, node: Node) -> str | None:
        return f"machine code for {self._described.soc or 'an unnamed chip'}"


class TwinNodeTask(MachineCodeTask):
    """Runs the ONNX model of the option `twin` in place of a vendor's machine code."""

    def prepare(self) -> None:
        options = self.hybrid.options
        kept = {name: getattr(options, name) for name in ("soc", "chips", "precision_mode", "keep_dtype")}
        self._runtime = Runtime()
        try:
            wanted = describe_node(self.node)
            self._twin = load_twin(self._runtime, Twin(options.twin), wanted, DEVICE, kept, wanted.name)
        except BaseException:
            self.close()
            raise

    def compute(self, arrays: Sequence[Array], binding: Binding) -> Sequence[Array]:
        results = self._twin.run(self.operands(arrays, binding))
        return [results[self.node.outputs.index(value)] for value in self.subgraph.outputs]

    def kernel(self, node: Node) -> str | None:
        return "twin"

    def close(self) -> None:
        self._runtime.close()
