"""A program bound to shapes: runs of native calls, with NumPy kernels between them."""

from __future__ import annotations

import itertools
import operator
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorbus.plugin import Array, Binding, DeviceError, ExecutionError, Launch, Plan, Step, plan_memory
from tensorbus_cpu._jit import runner
from tensorbus_cpu._jit.binder import Binder, NativeStep, NumpyStep, Opaque
from tensorbus_cpu._jit.engine import Engine
from tensorbus_cpu._jit.kernel import ABSOLUTE, FIRST_ARRAY, WORKSPACE, Call, encode
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.tensors import Storage, Tensor, View

_CYCLES_PER_CHUNK = 10_000
_CHUNKS_PER_THREAD = 16
_CYCLES_TO_WAKE = 500_000  # with less work to share than this, sleeping workers come too late to help

# Python runs signal handlers only on the main thread, and only between two native calls. Other threads return
# less often, just to notice a timeout, since each return may have to wait for the GIL.
_CYCLES_BETWEEN_SIGNALS = 30_000_000
_CYCLES_BETWEEN_TIMEOUTS = 500_000_000

Offsets: TypeAlias = Mapping[Storage, int]
Arrays: TypeAlias = list[Any]
Readable: TypeAlias = View | Storage | None


def _read(source: Readable, offsets: Offsets, arrays: Arrays, launch: Launch) -> Any:
    """A view as a NumPy array, or an opaque value as it is."""
    if source is None:
        return None
    storage = source.storage if isinstance(source, View) else source
    whole = storage.array if storage.slot is None else arrays[storage.slot]
    if not isinstance(source, View):
        return whole
    if 0 in source.shape:
        return np.empty(source.shape, source.dtype)
    buffer, start = (launch.workspace, offsets[storage]) if storage.in_workspace else (whole, 0)
    size = source.dtype.itemsize
    strides = [stride * size for stride in source.strides]
    return np.ndarray(source.shape, source.dtype, buffer, start + source.offset * size, strides)


def _readable(binder: Binder, source: Tensor | Opaque | None) -> Readable:
    if not isinstance(source, Opaque):
        return None if source is None else binder.view(source)
    contents = source.storage.contents
    return source.storage if contents is None else Storage(contents(binder.binding))


def _runs(positions: Sequence[int], cycles: Sequence[float], most: int) -> list[tuple[int, int, int]]:
    """Cut calls into runs of one call or at most `most` cycles: each one's position, first call and count."""
    firsts, total = [0], 0.0
    for index, cost in enumerate(cycles):
        if total and total + cost > most:
            firsts.append(index)
            total = 0
        total += cost
    return [
        (positions[first], first, end - first) for first, end in itertools.pairwise([*firsts, len(cycles)])
    ]


class _NativeSegment:
    """Consecutive steps in native code, which returns to Python now and then so that it can be stopped."""

    def __init__(self, steps: Iterable[tuple[Step, list[Call]]], offsets: Offsets, engine: Engine) -> None:
        self._offsets = offsets
        self._run_calls = engine.run_calls
        self._calls: list[tuple[Step, Call]] = []
        self._spans: list[tuple[Step, int, int, int]] = []
        self._bases: dict[int, int] = {}
        most_chunks = _CHUNKS_PER_THREAD * engine.pool.threads if engine.pool else 1
        shared_cycles = 0.0
        words: list[int] = []
        positions: list[int] = []
        for step, calls in steps:
            self._spans.append((step, 8 * len(words), len(self._calls), len(calls)))
            for call in calls:
                chunks = max(min(call.items, int(call.cycles) // _CYCLES_PER_CHUNK, most_chunks), 1)
                shared_cycles += call.cycles * (chunks > 1)
                arguments = encode(call.arguments, self._locate)
                code = engine.library.address(call.kernel)
                positions.append(8 * len(words))
                words += (runner.ARGUMENTS + len(arguments), code, call.items, chunks, *arguments)
                self._calls.append((step, call))
        cycles = [call.cycles for _, call in self._calls]
        self._short_runs = self._long_runs = [(0, 0, len(cycles))]
        if sum(cycles) > _CYCLES_BETWEEN_SIGNALS:
            self._short_runs = _runs(positions, cycles, _CYCLES_BETWEEN_SIGNALS)
            self._long_runs = _runs(positions, cycles, _CYCLES_BETWEEN_TIMEOUTS)
        self._is_brief = len(self._short_runs) == 1
        self._pool = engine.pool if shared_cycles >= _CYCLES_TO_WAKE else None
        self.slots = list(self._bases)
        self._words = np.array([*words, len(self.slots), *self.slots], np.int64)
        self._address: int = self._words.ctypes.data
        self._table = self._address + 8 * len(words)

    def _locate(self, view: View) -> tuple[int, int]:
        storage, offset = view.storage, view.offset * view.dtype.itemsize
        if storage.slot is not None:
            return self._bases.setdefault(storage.slot, FIRST_ARRAY + len(self._bases)), offset
        if storage.array is not None:
            return ABSOLUTE, storage.array.ctypes.data + offset
        return WORKSPACE, self._offsets[storage] + offset

    def run(self, arrays: Arrays, launch: Launch) -> None:
        pool = 0 if self._pool is None else self._pool.address()
        workspace, table = launch.workspace_address, self._table
        if not launch.timed:
            if self._is_brief:  # small models notice the loop below
                if failed := self._run_calls(self._address, len(self._calls), pool, workspace, table, arrays):
                    raise self._error(failed - 1, arrays, launch)
                return
            is_main = threading.get_ident() == threading.main_thread().ident
            for position, first, calls in self._short_runs if is_main else self._long_runs:
                if launch.aborted:
                    raise DeviceError("the launch was aborted")
                if failed := self._run_calls(self._address + position, calls, pool, workspace, table, arrays):
                    raise self._error(first + failed - 1, arrays, launch)
            return
        for step, position, first, calls in self._spans:
            start = time.perf_counter_ns()
            if failed := self._run_calls(self._address + position, calls, pool, workspace, table, arrays):
                raise self._error(first + failed - 1, arrays, launch)
            launch.record(step, start, time.perf_counter_ns())

    def _error(self, index: int, arrays: Arrays, launch: Launch) -> ExecutionError:
        step, call = self._calls[index]
        assert call.failure is not None
        cause = call.failure(lambda view: _read(view, self._offsets, arrays, launch))
        return ExecutionError(f"node {step.nodes[0]!r} ({step.label}) failed: {cause}")


class _NumpySegment:
    """One node, computed on views of the workspace."""

    def __init__(self, step: NumpyStep, binder: Binder) -> None:
        self._step = step
        self._inputs = [_readable(binder, source) for source in step.inputs]
        self._outputs = [_readable(binder, result) for result in step.outputs]
        self._results: list[Any] = [result.storage.slot for result in step.outputs]
        read = (source.storage.slot for source in step.inputs if source is not None)
        self.slots = [*self._results, *(slot for slot in read if slot is not None)]
        self.offsets: Offsets = {}

    def run(self, arrays: Arrays, launch: Launch) -> None:
        start = time.perf_counter_ns()
        inputs = [_read(source, self.offsets, arrays, launch) for source in self._inputs]
        with np.errstate(all="ignore"):
            results = self._step.operation.compute(inputs)
        for slot, expected, result in zip(self._results, self._outputs, results, strict=True):
            if isinstance(expected, View):
                result = self._checked(result, expected)
            arrays[slot] = _detached(result, launch.workspace) if self.offsets else result
        if launch.timed:
            launch.record(self._step.step, start, time.perf_counter_ns())

    def _checked(self, result: Any, expected: View) -> Array:
        """Native code will trust the shape rule, so a custom kernel must have kept to it."""
        array = np.asarray(result, order="C")
        if (array.dtype, array.shape) != (expected.dtype, expected.shape):
            step = self._step.step
            raise ExecutionError(
                f"node {step.nodes[0]!r} ({step.label}) gave {array.dtype} {list(array.shape)}, "
                f"but its shape rule says {expected.dtype} {list(expected.shape)}"
            )
        return array


def _detached(result: Any, workspace: Array) -> Any:
    if isinstance(result, list):
        return [_detached(item, workspace) for item in result]
    return (
        result.copy() if isinstance(result, np.ndarray) and np.may_share_memory(result, workspace) else result
    )


class JitPlan(Plan):
    def __init__(
        self,
        program: Program,
        outputs: Sequence[Tensor | Opaque],
        slots: int,
        engine: Engine,
        binding: Binding,
    ) -> None:
        binder = Binder(binding)
        bound: list[Any] = []
        for binder.step, step in enumerate(program.steps):
            if isinstance(step, NativeStep):
                bound.append((step.step, [call for call in step.bind(binder) if call.items]))
            else:
                bound.append(_NumpySegment(step, binder))
        offsets, self.workspace_bytes = plan_memory(binder.lifetimes)
        self.steps = [step.step for step in program.steps]

        segments: list[_NativeSegment | _NumpySegment] = []
        for kind, group in itertools.groupby(bound, type):
            members = list(group)
            segments += members if kind is _NumpySegment else [_NativeSegment(members, offsets, engine)]
        last_use = {slot: segment for segment in segments for slot in segment.slots}
        kept = {output.storage.slot for output in outputs}
        self._segments = []
        for segment in segments:
            if isinstance(segment, _NumpySegment) and self.workspace_bytes:
                segment.offsets = offsets
            dead = [slot for slot in segment.slots if last_use[slot] is segment and slot not in kept]
            self._segments.append((segment.run, dead if segment is not segments[-1] else []))

        self._blank: Arrays = [None] * (slots - len(program.subgraph.inputs))
        self._fresh = [(slot, tensor.dtype, tensor.sizes(binding)) for slot, tensor in program.fresh.items()]
        positions = []
        for output in outputs:
            slot = output.storage.slot
            if slot is None:  # a constant that native code cannot copy
                fixed = _readable(binder, output)
                assert isinstance(fixed, Storage)
                slot = len(program.subgraph.inputs) + len(self._blank)
                self._blank.append(fixed.array)
            positions.append(slot)
        self._outputs = _picker(positions)

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        arrays = [*inputs, *self._blank]
        for slot, dtype, shape in self._fresh:
            arrays[slot] = launch.allocate(dtype, shape)
        for run, dead in self._segments:
            run(arrays, launch)
            for slot in dead:
                arrays[slot] = None
        return self._outputs(arrays)


def _picker(positions: Sequence[int]) -> Callable[[Arrays], Sequence[Any]]:
    """Quicker than a comprehension. `itemgetter` would give a single item bare."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
