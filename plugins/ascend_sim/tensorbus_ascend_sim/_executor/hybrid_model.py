"""One model on one device: what its known subgraphs and unknown nodes share."""

from __future__ import annotations

from typing import Any

from tensorbus.plugin import (
    Binding,
    ConfigError,
    Session,
    SimulatedMemory,
    did_you_mean,
    format_shape,
    info,
    origins,
)
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._davinci.model import DavinciModel
from tensorbus_ascend_sim._hardware.aicpu import AiCpuKernel
from tensorbus_ascend_sim._om.gears import DYNAMIC, check_ranges, dims_of


class HybridModel(ModelContext):
    """One model on one device, with the known subgraphs that it has loaded.

    Attributes:
        weight_buffers: the weight block of each known subgraph that has weights, under the subgraph's name.
        davinci_models: those of its known subgraphs that are loaded.
    """

    def __init__(
        self, session: Session, device_id: int, memory: SimulatedMemory, kernels: dict[str, AiCpuKernel]
    ) -> None:
        super().__init__(session, device_id, memory, kernels)
        self.weight_buffers: dict[str, Any] = {}
        self.davinci_models: list[DavinciModel] = []
        self._gears = self.options.gears()
        self._inputs = {value.name or "": value for value in session.graph.inputs}
        self._declared = {name: dims_of(info(value).shape) for name, value in self._inputs.items()}
        self._check_options()

    @staticmethod
    def of(session: Session) -> HybridModel:
        found: HybridModel = session.data[HybridModel]
        return found

    @property
    def memory_size(self) -> int:
        """The bytes of the feature-map block that its subgraphs share, for the largest shapes so far."""
        return max((model.memory_size for model in self.davinci_models), default=0)

    @property
    def weight_size(self) -> int:
        return sum(model.weight_size for model in self.davinci_models)

    def check_shapes(self, binding: Binding) -> None:
        """Raise if the model's inputs, as far as a binding shows them, are outside its gears or ranges."""
        if self._gears is None and not self.options.shape_ranges:
            return
        bound = {name: binding.info(value) for name, value in self._inputs.items()}
        given = {name: found.static_shape for name, found in bound.items() if found.is_static}
        if self._gears is not None:
            self._gears.select(self._declared, given)
        for name, ranges in self.options.shape_ranges.items():
            check_ranges(name, ranges, given.get(name, ()))

    def _check_options(self) -> None:
        if self._gears is not None and not any(DYNAMIC in dims for dims in self._declared.values()):
            self.session.warn(f"no input has a dynamic dimension, so {self._gears} has no effect")
            self._gears = None
        if self._gears is not None:
            self._gears.check(self._declared)
        for name, ranges in self.options.shape_ranges.items():
            if name not in self._declared:
                raise ConfigError(
                    f"shape_ranges: no input is named {name!r}.{did_you_mean(name, self._declared)}"
                )
            if len(ranges) != len(self._declared[name]):
                shape = format_shape(self._declared[name])
                raise ConfigError(f"shape_ranges: input {name!r} is {shape}, but has {len(ranges)} range(s)")
        if self.options.keep_dtype:
            names = {
                name for node in self.session.graph.all_nodes() for name in (node.name or "", *origins(node))
            }
            for name in sorted(set(self.options.keep_dtype) - names):
                self.session.warn(f"keep_dtype names no node that runs: {name!r}.{did_you_mean(name, names)}")
