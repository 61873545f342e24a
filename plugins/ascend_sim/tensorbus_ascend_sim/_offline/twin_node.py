"""The executor of a vendor's machine code that has a twin."""

from __future__ import annotations

from collections.abc import Sequence

from tensorbus.plugin import Array, Binding, Node, Runtime
from tensorbus_ascend_sim._executor.unknown_node import CustomNodeTask
from tensorbus_ascend_sim._offline.model import load_twin
from tensorbus_ascend_sim._offline.twins import Twin
from tensorbus_ascend_sim._offline.vendor import describe_node
from tensorbus_ascend_sim._om.file import DEVICE


class TwinNodeTask(CustomNodeTask):
    """A vendor's machine code, for which the option `twin` names an ONNX model."""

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
