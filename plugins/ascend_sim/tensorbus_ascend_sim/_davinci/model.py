"""The DaVinci model: a task list with its weights and kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorbus.plugin import Array, Binding, Buffer, Refusal, Subgraph, info, op_name, release_pages
from tensorbus_ascend_sim._davinci import underflow
from tensorbus_ascend_sim._davinci.context import GLOBAL_STEP, ModelContext
from tensorbus_ascend_sim._davinci.kernels import CustomKernel, Kernel, Rounding
from tensorbus_ascend_sim._davinci.lowering import lower
from tensorbus_ascend_sim._davinci.overflow import INFINITY_BITS, LARGEST, peak_bits
from tensorbus_ascend_sim._davinci.plan import DavinciPlan
from tensorbus_ascend_sim._davinci.tasks import HeldTensor, KernelTask
from tensorbus_ascend_sim._davinci.units import FLOAT16

_ELEMENTS_AT_ONCE = 1 << 20


class DavinciModel:
    """A known subgraph's task list, with its weights and kernels once `init` has loaded them.

    Attributes:
        memory_size: the bytes of its feature-map block, for the largest shapes so far.
        weight_size, variable_size: the bytes of its weight block, and of the variables that it shares.
        known_node: it is a known node of a hybrid model, which owns its memory.
        global_step: the hybrid model's count of finished runs, by reference.
    """

    known_node = True

    def __init__(self, subgraph: Subgraph, context: ModelContext) -> None:
        self.name = subgraph.name
        self.subgraph = subgraph
        self.context = context
        self.device_id = context.device_id
        self.task_list = lower(subgraph, context)
        self.memory_size = 0
        self.weight_size = self.task_list.weight_size
        self.variable_size = sum(variable.nbytes for variable in context.variables.values())
        self.global_step = context.variables[GLOBAL_STEP]
        self.kernels: dict[KernelTask, Kernel | CustomKernel] = {}
        self._weights: Array | None = None

    @property
    def dump(self) -> Any:
        """The session's dump settings as they are now, or None. The core writes the files."""
        return self.context.session.settings.get("dump")

    def init(self, weight_buffer: Buffer | None) -> None:
        """Fill the weight block, and load each task's kernel."""
        rounding = Rounding(self.context.session)
        if weight_buffer is not None:
            self._weights = self.context.memory.view(weight_buffer)
        for tensor in self.task_list.weights:
            self._load_weight(tensor, rounding)
        for task in self.task_list.tasks:
            if task.is_custom:
                self.kernels[task] = CustomKernel(task, self.context, self._constant)
            elif task.ops:
                self.kernels[task] = Kernel(task, self.context, self._constant, rounding)

    def bind(self, binding: Binding) -> DavinciPlan:
        plan = DavinciPlan(self.subgraph, self.task_list, self.kernels, self.context, binding)
        self.check_fits(plan.workspace_bytes)
        self.memory_size = max(self.memory_size, plan.workspace_bytes)
        return plan

    def check_fits(self, memory_size: int) -> None:
        """Raise `Refusal` if even an empty chip could not hold the model, so that another device takes it."""
        chip = self.context.chip
        if self.weight_size + memory_size > chip.memory_bytes:
            raise Refusal(
                f"needs {self.weight_size:,} bytes of weights and {memory_size:,} of feature maps, "
                f"but {chip.name} has {chip.memory_bytes:,}"
            )

    def release(self) -> None:
        self.kernels.clear()
        self._weights = None

    def _constant(self, tensor: HeldTensor) -> Array:
        assert tensor.storage.contents is not None
        if tensor.storage.place != "weights":
            return tensor.storage.contents()
        return np.ndarray(info(tensor.value).static_shape, tensor.dtype, self._weights, tensor.storage.index)

    def _load_weight(self, tensor: HeldTensor, rounding: Rounding) -> None:
        """Copy a constant into the weight block, and report if it overflows or underflows in float16."""
        assert tensor.storage.contents is not None
        source, target = tensor.storage.contents(), self._constant(tensor)
        if tensor.dtype != FLOAT16 or source.dtype == FLOAT16:
            target[...] = source
        else:
            exact, half = source.reshape(-1), target.reshape(-1)
            for start in range(0, exact.size, _ELEMENTS_AT_ONCE):
                part = slice(start, start + _ELEMENTS_AT_ONCE)
                half[part] = rounding(exact[part])
            if (bits := peak_bits(half)) >= INFINITY_BITS:
                self._clamp(tensor, exact, half)
            elif bits < underflow.FAINT_BITS and (peak := underflow.faint_peak(exact)):
                scales = any(
                    op_name(op.node) in underflow.SCALING and tensor in op.inputs[:2]
                    for task in self.task_list.tasks
                    for op in task.ops
                )
                underflow.report_constant(tensor.value.name, peak, scales, self.context)
        release_pages(source)

    def _clamp(self, tensor: HeldTensor, exact: Array, half: Array) -> None:
        beyond = np.isinf(half) & np.isfinite(exact)
        if beyond.any():
            half[beyond] = np.copysign(LARGEST, exact[beyond])
            self.context.session.warn(
                f"constant {tensor.value.name!r} holds {exact[beyond][0]:.3g}, beyond float16's range, "
                f"and is clamped to {half[beyond][0]:.0f}"
            )
