"""The executor of a subgraph whose shapes follow from those of its inputs."""

from __future__ import annotations

import numpy as np

from tensorbus.plugin import Binding, Buffer, Node, Plan, Subgraph, Task
from tensorbus_ascend_sim._davinci.model import DavinciModel
from tensorbus_ascend_sim._executor.hybrid_model import HybridModel


class KnownNodeTask(Task):
    """The executor of a known subgraph.

    Attributes:
        reuse_inputs, ref_outputs: the outputs that are just an input or a constant, which the core passes on.
    """

    def __init__(self, subgraph: Subgraph, hybrid: HybridModel) -> None:
        self.reuse_inputs = subgraph.reuse_inputs
        self.ref_outputs = subgraph.ref_outputs
        self.davinci_model = DavinciModel(subgraph, hybrid)
        self._hybrid = hybrid
        self._weight_buffer: Buffer | None = None

    @classmethod
    def load(cls, subgraph: Subgraph, hybrid: HybridModel) -> KnownNodeTask:
        """Compile the subgraph, allocate the buffer for its weights, and initialise it."""
        task = cls(subgraph, hybrid)
        model = task.davinci_model
        model.check_fits(0)
        hybrid.weight_buffers.pop(model.name, None)
        if model.weight_size:
            hybrid.weight_buffers[model.name] = hybrid.session.allocate(
                np.dtype(np.uint8), (model.weight_size,)
            )
        task.init()
        hybrid.davinci_models.append(model)
        return task

    def init(self) -> None:
        self._weight_buffer = self._hybrid.weight_buffers.get(self.davinci_model.name)
        self.init_davinci_model(self._weight_buffer)

    def init_davinci_model(self, weight_buffer: Buffer | None) -> None:
        """Load the weights and kernels. With this patched out, a model still binds and has estimates."""
        self.davinci_model.init(weight_buffer)

    def bind(self, binding: Binding) -> Plan:
        self._hybrid.check_shapes(binding)
        return self.davinci_model.bind(binding)

    def kernel(self, node: Node) -> str | None:
        return self.davinci_model.task_list.kernels.get(node)

    def close(self) -> None:
        model = self.davinci_model
        model.release()
        if model in self._hybrid.davinci_models:
            self._hybrid.davinci_models.remove(model)
        if self._hybrid.weight_buffers.get(model.name) is self._weight_buffer:
            self._hybrid.weight_buffers.pop(model.name, None)
