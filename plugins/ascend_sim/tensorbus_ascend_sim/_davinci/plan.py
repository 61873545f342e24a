"""A task list bound to shapes: offsets in the feature-map block, and estimates."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorbus.plugin import (
    Array,
    Binding,
    Buffer,
    DType,
    Launch,
    Lifetime,
    MemoryRegion,
    Plan,
    Step,
    Subgraph,
    plan_memory,
)
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._davinci.cost import estimate
from tensorbus_ascend_sim._davinci.kernels import CustomKernel, Kernel
from tensorbus_ascend_sim._davinci.tasks import OFFSET_ALIGNMENT, HeldTensor, KernelTask, Storage, TaskList
from tensorbus_ascend_sim._davinci.units import dtype_of
from tensorbus_ascend_sim._davinci.work import Work, work_of
from tensorbus_ascend_sim._om.description import padded

_View: TypeAlias = tuple[tuple[int, ...], DType, int, int]
"""A shape, a type, the number of a buffer, and an offset in it."""

_BYTES = np.dtype(np.uint8)


class DavinciPlan(Plan):
    """Runs a task list for one set of shapes.

    Its buffers are numbered in this order: the feature-map block, the inputs, the outputs and the parameters.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        task_list: TaskList,
        kernels: Mapping[KernelTask, Kernel | CustomKernel],
        context: ModelContext,
        binding: Binding,
    ) -> None:
        self._task_list = task_list
        self._context = context
        self._binding = binding
        self._lifetimes = _lifetimes(task_list.tasks, binding)
        self._offsets, self.workspace_bytes = plan_memory(self._lifetimes, OFFSET_ALIGNMENT)
        self._outputs = [(dtype_of(value), binding.shape(value)) for value in subgraph.outputs]
        self._parameters = [np.ravel(binding.value(value)).view(_BYTES) for value in subgraph.parameters]
        outputs_at = 1 + len(subgraph.inputs)
        self._first_buffer = {"input": 1, "output": outputs_at, "parameter": outputs_at + len(self._outputs)}
        self._calls = [
            (index, kernel.run, [*map(self._view, kernel.arguments)], [*map(self._view, task.outputs)])
            for index, task in enumerate(task_list.tasks)
            if (kernel := kernels.get(task)) is not None
        ]

    @functools.cached_property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        chip, mode = self._context.chip, self._context.options.precision_mode
        return [
            Step.of(task.label, task.nodes, estimate(work, chip, mode), task.unit)
            for task, work in zip(self._task_list.tasks, self.work(), strict=True)
        ]

    def work(self) -> list[Work]:
        return work_of(self._task_list, self._binding)

    @functools.cached_property
    def memory_map(self) -> Sequence[MemoryRegion]:  # type: ignore[override]
        return [
            MemoryRegion(each.name, self._offsets[each], life.nbytes)
            for each, life in self._lifetimes.items()
        ]

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        self._context.note_launch(self)
        outputs = [launch.allocate(dtype, shape) for dtype, shape in self._outputs]
        buffers = [*map(self._bytes, (launch.workspace, *inputs, *outputs)), *self._parameters]
        view, timed, recorded = np.ndarray, launch.timed, 0
        for index, run, arguments, results in self._calls:
            start = time.perf_counter_ns() if timed else 0
            run(
                [view(shape, dtype, buffers[buffer], offset) for shape, dtype, buffer, offset in arguments],
                [view(shape, dtype, buffers[buffer], offset) for shape, dtype, buffer, offset in results],
                launch,
            )
            if timed:
                recorded = self._record(launch, recorded, index, start)
                launch.record(self.steps[index], start, time.perf_counter_ns())
        if timed:
            self._record(launch, recorded, len(self.steps), time.perf_counter_ns())
        return outputs

    def _record(self, launch: Launch, first: int, end: int, now: int) -> int:
        """Record steps `first` up to `end`, which ran no kernel, as taking no time on the host."""
        for step in self.steps[first:end]:
            launch.record(step, now, now)
        return end + 1

    def _bytes(self, buffer: Buffer | None) -> Array | None:
        if buffer is None:
            return None
        return self._context.memory.view(Buffer(buffer.handle, _BYTES, (buffer.nbytes,)))

    def _view(self, tensor: HeldTensor) -> _View:
        sizes, storage = self._binding.shape(tensor.value), tensor.storage
        shape = tuple(sizes[axis] for axis in tensor.order)
        if storage.place == "feature map":
            return shape, tensor.dtype, 0, self._offsets[storage]
        return shape, tensor.dtype, self._first_buffer[storage.place] + storage.index, 0


def _lifetimes(tasks: Sequence[KernelTask], binding: Binding) -> dict[Storage, Lifetime]:
    """The size, and the first and last task, of each storage in the feature-map block."""
    lifetimes: dict[Storage, Lifetime] = {}
    for index, task in enumerate(tasks):
        for tensor in (*task.inputs, *task.outputs):
            for storage in (tensor.storage, tensor.copy):
                if storage is None or storage.place != "feature map":
                    continue
                if storage in lifetimes:
                    nbytes, first, _ = lifetimes[storage]
                else:
                    nbytes, first = padded(tensor.chip_bytes(binding.shape(tensor.value))), index
                lifetimes[storage] = Lifetime(nbytes, first, index)
    return lifetimes
