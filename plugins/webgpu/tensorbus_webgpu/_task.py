"""A subgraph's weights, and the dispatches that run it for one set of shapes."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tensorbus.plugin import (
    Binding,
    Buffer,
    ExecutionError,
    Launch,
    Plan,
    Refusal,
    Session,
    Step,
    Subgraph,
    Task,
    Value,
    WorkspaceLayout,
    constant,
    info,
    is_constant,
    op_name,
    release_pages,
)
from tensorbus_webgpu._claims import split_where_broadcast
from tensorbus_webgpu._gpu import Command, Gpu, Span
from tensorbus_webgpu._kernels import KERNELS
from tensorbus_webgpu._shader import STATUS, Shader, Work

_WORKSPACE = "workspace"
_BIND_GROUPS_KEPT = 8  # for each dispatch, since requests that overlap have buffers of their own


class WebGpuTask(Task):
    """A subgraph whose weights are on the GPU. Its kernels are written at bind."""

    def __init__(self, subgraph: Subgraph, session: Session, gpu: Gpu) -> None:
        self.subgraph, self.gpu, self._session = subgraph, gpu, session
        self._weights: dict[Value, Buffer] = {}
        for value in subgraph.constants:
            if info(value).dtype == np.float32 and info(value).size > 1:  # others are seldom bound
                self.weight(value)
        gpu.submit([])  # until a submission, the driver keeps its own copy of all that was written

    def weight(self, value: Value) -> Buffer:
        if value not in self._weights:
            array = constant(value)
            assert array is not None
            self._weights[value] = self._session.upload(array)
            release_pages(array)
        return self._weights[value]

    def bind(self, binding: Binding) -> Plan:
        return WebGpuPlan(self, binding)


class _Dispatch(NamedTuple):
    """A kernel, and the key, offset and size of each of its tensors. A key's buffer may change by launch."""

    pipeline: Any
    arguments: Span
    tensors: list[tuple[Any, int, int]]
    workgroups: tuple[int, int]


class WebGpuPlan(Plan):
    """A list of dispatches. Each keeps its bind group for as long as its buffers stay the same."""

    def __init__(self, task: WebGpuTask, binding: Binding) -> None:
        self._task, self._gpu, self._binding = task, task.gpu, binding
        claims = [part for claim in task.subgraph.claims for part in split_where_broadcast(claim, binding)]
        self._layout = layout = WorkspaceLayout(task.subgraph, binding, self._gpu.alignment, claims)
        self.workspace_bytes, self.memory_map = layout.nbytes, layout.regions
        self.steps = [Step.of("+".join(map(op_name, each.nodes)), each.nodes) for each in layout.claims]
        self._errors: list[str] = []
        self._fixed: dict[Any, Buffer] = {}
        by_step = []
        for node, *epilogue in (claim.nodes for claim in layout.claims):
            work = Work(node, epilogue, binding, self._gpu.tile, self._errors)
            KERNELS[op_name(node)].write(work)
            by_step.append([shader for shader in work.shaders if all(shader.workgroups)])
        self._counts = list(map(len, by_step))
        self._dispatches = self._prepare([shader for shaders in by_step for shader in shaders])
        self._outputs = [(self._place(value)[0], binding.shape(value)) for value in task.subgraph.outputs]
        self._allocated = {
            key: (np.dtype(binding.info(key).dtype), binding.shape(key))
            for key, _ in self._outputs
            if key not in self._fixed and key not in task.subgraph.inputs
        }
        self._command = functools.lru_cache(_BIND_GROUPS_KEPT * len(self._dispatches))(self._new_command)
        binding.on_close(self._command.cache_clear)

    def launch(self, inputs: Sequence[Buffer], launch: Launch) -> list[Buffer]:
        buffers = self._fixed | dict(zip(self._task.subgraph.inputs, inputs, strict=True))
        buffers |= {value: launch.allocate(*kind) for value, kind in self._allocated.items()}
        buffers[_WORKSPACE] = launch.workspace
        status = None
        if self._errors:
            status = buffers[STATUS] = launch.write(np.zeros(1, np.uint32))
        commands = [
            self._command(index, *[buffers[key].handle for key, _, _ in dispatch.tensors])
            for index, dispatch in enumerate(self._dispatches)
        ]
        if launch.timed and self._gpu.has_timestamps and commands:
            self._profile(commands, launch)
        else:
            self._gpu.submit(commands)
        launch.defer(functools.partial(self._wait, status))
        return [buffers[key].reshape(shape) for key, shape in self._outputs]

    def _prepare(self, shaders: Sequence[Shader]) -> list[_Dispatch]:
        """Compile the kernels that are new, and upload the arguments of all as one buffer."""
        blocks = [each.arguments + bytes(-len(each.arguments) % self._gpu.alignment) for each in shaders]
        handle = self._binding.upload(np.frombuffer(b"".join(blocks), np.uint8)).handle
        dispatches, offset = [], 0
        for shader, block in zip(shaders, blocks, strict=True):
            tensors = list(map(self._place, shader.tensors))
            pipeline = self._gpu.pipeline(shader.source, len(tensors))
            dispatches.append(_Dispatch(pipeline, (handle, offset, len(block)), tensors, shader.workgroups))
            offset += len(block)
        return dispatches

    def _place(self, tensor: Any) -> tuple[Any, int, int]:
        """The key of the buffer in which a tensor lies, and its offset and size there."""
        if tensor is STATUS:
            return STATUS, 0, 4
        if isinstance(tensor, Buffer):
            self._fixed[tensor] = tensor
            return tensor, 0, _bound_size(tensor.nbytes)
        value = self._layout.aliases.get(tensor, tensor)
        nbytes, subgraph = self._binding.info(value).nbytes, self._task.subgraph
        if reason := self._gpu.oversize(value.name, nbytes):
            raise Refusal(reason, filter(None, (tensor.producer(), *subgraph.consumers(tensor))))
        size = _bound_size(nbytes)
        if value in self._layout.offsets:
            return _WORKSPACE, self._layout.offsets[value], size
        if value in subgraph.parameters:
            self._fixed[value] = self._fixed.get(value) or self._binding.upload(self._binding.value(value))
        elif is_constant(value):
            self._fixed[value] = self._task.weight(value)
        return value, 0, size

    def _new_command(self, index: int, *handles: Any) -> Command:
        pipeline, arguments, tensors, workgroups = self._dispatches[index]
        spans = [(handle, offset, size) for handle, (_, offset, size) in zip(handles, tensors, strict=True)]
        return Command(pipeline, self._gpu.bind_group(arguments, spans), workgroups)

    def _profile(self, commands: Sequence[Command], launch: Launch) -> None:
        remaining, start = iter(commands), time.perf_counter_ns()
        times = self._gpu.submit_timed([list(islice(remaining, count)) for count in self._counts])
        for step, (began, ended) in zip(self.steps, times.tolist(), strict=True):
            launch.record(step, start + began, start + ended)

    def _wait(self, status: Buffer | None) -> None:
        if status is None:
            return self._gpu.wait()
        code = np.zeros(1, np.uint32)
        self._gpu.read(status.handle, code)  # which waits too
        if code[0]:
            raise ExecutionError(self._errors[code[0] - 1])


def _bound_size(nbytes: int) -> int:
    """The size to bind a tensor with: whole elements of any type, and at least one."""
    return max(nbytes + -nbytes % 8, 8)
