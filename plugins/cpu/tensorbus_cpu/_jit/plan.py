"""A program bound to shapes: runs of native calls, with NumPy kernels between them."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorbus.plugin import Array, Binding, DeviceError, ExecutionError, Launch, Plan, Traced
from tensorbus_cpu._jit import runner
from tensorbus_cpu._jit.binder import Binder, NativeStep, NumpyStep, Opaque
from tensorbus_cpu._jit.engine import Engine
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.template import Readable, Segment, Template, picker
from tensorbus_cpu._jit.tensors import Storage, Tensor, View

_CYCLES_PER_CHUNK = 10_000
_CHUNKS_PER_THREAD = 16
_CYCLES_TO_WAKE = 500_000  # with less work to share than this, sleeping workers come too late to help

# Python runs signal handlers only on the main thread, and only between two native calls. Other threads return
# less often, just to notice a timeout, since each return may have to wait for the GIL.
_CYCLES_BETWEEN_SIGNALS = 30_000_000
_CYCLES_BETWEEN_TIMEOUTS = 500_000_000

Arrays: TypeAlias = list[Any]


class Outline:
    """The parts of a plan that do not depend on shapes, shared by all plans of a program.

    `fixed_outputs` are constants that native code cannot copy. They follow the other arrays of a launch.
    """

    def __init__(
        self,
        program: Program,
        outputs: Sequence[Tensor | Opaque],
        segments: Sequence[Segment],
        engine: Engine,
    ) -> None:
        self.program, self.segments, self.engine = program, segments, engine
        self.steps = [step.step for step in program.steps]
        slots = next(program.slots)
        self.blank: Arrays = [None] * (slots - len(program.subgraph.inputs))
        self.fixed_outputs = [output.storage for output in outputs if output.storage.slot is None]
        extra = itertools.count(slots)
        self._kept = [next(extra) if each.storage.slot is None else each.storage.slot for each in outputs]
        self.pick_outputs = picker(self._kept)
        self._dead: tuple[list[list[int]], list[list[int]]] | None = None

    def dead_slots(self, native_slots: list[list[int]]) -> list[list[int]]:
        """For each segment, the arrays that nothing after it needs, given those that native code uses."""
        known = self._dead
        if known is None or known[0] != native_slots:
            last_use: dict[int | None, int] = {}
            for index, (segment, slots) in enumerate(zip(self.segments, native_slots, strict=True)):
                last_use.update(dict.fromkeys(slots, index))
                if isinstance(step := self.program.steps[segment.steps.start], NumpyStep):
                    last_use.update((x.storage.slot, index) for x in (*step.inputs, *step.outputs) if x)
            dead: list[list[int]] = [[] for _ in self.segments]
            for slot, index in last_use.items():
                if slot is not None and slot not in self._kept and index < len(dead) - 1:
                    dead[index].append(slot)
            known = self._dead = (native_slots, dead)
        return known[1]


class _Places:
    """The addresses of a plan's tensors, and the encoded words of its calls."""

    def __init__(self, template: Template, binding: Binding) -> None:
        self.template, self.binding = template, binding
        self.numbers = binding.formulas.numbers() if binding.formulas else ()
        self.offsets = template.rooms.offsets(self.numbers)
        self._contents: dict[Storage, Array] = {}
        self.words = template.words(self.numbers, self.offsets, map(self.contents, template.contents))
        self.address: int = self.words.ctypes.data

    def contents(self, storage: Storage) -> Any:
        """The array of a storage whose contents are fixed at compile time or at bind."""
        if storage.contents is None:
            return storage.array
        if storage not in self._contents:
            self._contents.setdefault(storage, np.asarray(storage.contents(self.binding), order="C"))
        return self._contents[storage]

    def plain(self, source: Readable) -> Readable:
        """The view with its traced sizes replaced by this plan's numbers."""
        if not isinstance(source, View):
            return source
        numbers, rank = self.numbers, len(source.shape)
        sizes = [numbers[n.index] if type(n) is Traced else n for n in (*source.shape, *source.strides)]  # type: ignore[comparison-overlap]
        return View(source.storage, source.dtype, tuple(sizes[:rank]), tuple(sizes[rank:]))

    def read(self, source: Readable, arrays: Arrays, launch: Launch) -> Any:
        """A view as a NumPy array, or an opaque value as it is."""
        if source is None:
            return None
        storage = source.storage if isinstance(source, View) else source
        whole = self.contents(storage) if storage.slot is None else arrays[storage.slot]
        if not isinstance(source, View):
            return whole
        if 0 in source.shape:
            return np.empty(source.shape, source.dtype)
        start, size = 0, source.dtype.itemsize
        if storage.in_workspace:
            whole, start = launch.workspace, self.offsets[self.template.rooms.room_of[storage]]
        strides = [stride * size for stride in source.strides]
        return np.ndarray(source.shape, source.dtype, whole, start + source.offset * size, strides)


def _runs(cycles: Sequence[float], first: int, most: int) -> list[tuple[int, int]]:
    """Cut calls into runs of one call or at most `most` cycles: each one's first call and count."""
    firsts, total = [first], 0.0
    for index, cost in enumerate(cycles, first):
        if total and total + cost > most:
            firsts.append(index)
            total = 0
        total += cost
    return [(start, end - start) for start, end in itertools.pairwise([*firsts, first + len(cycles)])]


class _NativeSegment:
    """Consecutive steps in native code, which returns to Python now and then so that it can be stopped."""

    def __init__(
        self, outline: Outline, number: int, places: _Places, cycles: list[float], shared: list[float]
    ) -> None:
        """`cycles` are the costs of all the plan's calls, and `shared` of those that threads may share."""
        self._outline, self._places, template = outline, places, places.template
        self._run_calls = outline.engine.run_calls
        self._steps = steps = outline.segments[number].steps
        self._first, end = template.first_calls[steps.start], template.first_calls[steps.stop]
        self._count = end - self._first
        self._short_runs = self._long_runs = [(self._first, self._count)]
        own = cycles[self._first : end]
        if (total := sum(own)) > _CYCLES_BETWEEN_SIGNALS:
            self._short_runs = _runs(own, self._first, _CYCLES_BETWEEN_SIGNALS)
        if total > _CYCLES_BETWEEN_TIMEOUTS:
            self._long_runs = _runs(own, self._first, _CYCLES_BETWEEN_TIMEOUTS)
        self._is_brief = len(self._short_runs) == 1
        self._pool = outline.engine.pool if sum(shared[self._first : end]) >= _CYCLES_TO_WAKE else None
        self._address = places.address + 8 * template.starts[self._first]
        self._table = places.address + 8 * template.tables[number]

    def run(self, arrays: Arrays, launch: Launch) -> None:
        pool = 0 if self._pool is None else self._pool.address()
        if launch.timed:
            first_calls = self._places.template.first_calls
            for step in self._steps:
                start = time.perf_counter_ns()
                self._run(first_calls[step], first_calls[step + 1] - first_calls[step], pool, arrays, launch)
                launch.record(self._outline.steps[step], start, time.perf_counter_ns())
        elif self._is_brief:  # small models notice the loop below
            workspace = launch.workspace_address
            if failed := self._run_calls(self._address, self._count, pool, workspace, self._table, arrays):
                raise self._error(self._first + failed - 1, arrays, launch)
        else:
            is_main = threading.get_ident() == threading.main_thread().ident
            for first, count in self._short_runs if is_main else self._long_runs:
                if launch.aborted:
                    raise DeviceError("the launch was aborted")
                self._run(first, count, pool, arrays, launch)

    def _run(self, first: int, count: int, pool: int, arrays: Arrays, launch: Launch) -> None:
        address = self._places.address + 8 * self._places.template.starts[first]
        if failed := self._run_calls(address, count, pool, launch.workspace_address, self._table, arrays):
            raise self._error(first + failed - 1, arrays, launch)

    def _error(self, number: int, arrays: Arrays, launch: Launch) -> ExecutionError:
        """The error for a failed call. A plan keeps only encoded calls, so the step is bound again."""
        places, first_calls = self._places, self._places.template.first_calls
        index = next(index for index in self._steps if first_calls[index + 1] > number)
        native = self._outline.program.steps[index]
        assert isinstance(native, NativeStep)
        call = [call for call in native.bind(Binder(places.binding)) if call.items][
            number - first_calls[index]
        ]
        assert call.failure is not None
        cause = call.failure(lambda view: places.read(view, arrays, launch))
        return ExecutionError(f"node {native.step.nodes[0]!r} ({native.step.label}) failed: {cause}")


class _NumpySegment:
    """One node, computed on views of the workspace."""

    def __init__(self, step: NumpyStep, views: Sequence[Readable], places: _Places) -> None:
        self._step, self._places = step, places
        plain = [places.plain(view) for view in views]
        self._inputs, self._outputs = plain[: len(step.inputs)], plain[len(step.inputs) :]

    def run(self, arrays: Arrays, launch: Launch) -> None:
        start, places = time.perf_counter_ns(), self._places
        inputs = [places.read(source, arrays, launch) for source in self._inputs]
        with np.errstate(all="ignore"):
            results = self._step.operation.compute(inputs)
        for output, expected, result in zip(self._step.outputs, self._outputs, results, strict=True):
            if isinstance(expected, View):
                result = self._checked(result, expected)
            slot: Any = output.storage.slot
            arrays[slot] = _detached(result, launch.workspace) if places.offsets[-1] else result
        if launch.timed:
            launch.record(self._step.step, start, time.perf_counter_ns())

    def _checked(self, result: Any, expected: View) -> Array:
        """Check a result against the shape rule, which native code trusts and a custom kernel may break."""
        array = np.asarray(result, order="C")
        if (array.dtype, array.shape) != (expected.dtype, expected.shape):
            step = self._step.step
            raise ExecutionError(
                f"node {step.nodes[0]!r} ({step.label}) gave {array.dtype} {list(array.shape)}, "
                f"but its shape rule says {expected.dtype} {list(expected.shape)}"
            )
        return array


def _detached(result: Any, workspace: Array) -> Any:
    """The result, copied if it is a view of the workspace."""
    if isinstance(result, list):
        return [_detached(item, workspace) for item in result]
    return (
        result.copy() if isinstance(result, np.ndarray) and np.may_share_memory(result, workspace) else result
    )


def _share_among_threads(places: _Places, cycles: Array, threads: int) -> list[float]:
    """Cut each call into chunks, and return the cycles of each, or 0 if it has only one."""
    records = places.template.records
    items = places.words[records + runner.ITEMS]
    chunks = np.minimum(items, cycles // _CYCLES_PER_CHUNK).clip(1, _CHUNKS_PER_THREAD * threads)
    places.words[records + runner.CHUNKS] = chunks
    return (cycles * (chunks > 1)).tolist()  # type: ignore[no-any-return]


class JitPlan(Plan):
    """A compiled subgraph that is bound to one set of shapes."""

    def __init__(self, outline: Outline, template: Template, binding: Binding) -> None:
        program, pool = outline.program, outline.engine.pool
        self.places = places = _Places(template, binding)
        self.workspace_bytes, self.steps = places.offsets[-1], outline.steps
        costs = template.cycles.at(places.numbers)
        cycles, shared = costs.tolist(), _share_among_threads(places, costs, pool.threads) if pool else []
        self._segments: list[tuple[Any, list[int]]] = []
        for number, dead in enumerate(outline.dead_slots(template.slots)):
            index = outline.segments[number].steps.start
            if isinstance(step := program.steps[index], NumpyStep):
                self._segments.append((_NumpySegment(step, template.steps[index].views, places).run, dead))
            else:
                self._segments.append((_NativeSegment(outline, number, places, cycles, shared).run, dead))
        self._blank = [*outline.blank, *map(places.contents, outline.fixed_outputs)]
        self._fresh = [(slot, tensor.dtype, tensor.sizes(binding)) for slot, tensor in program.fresh.items()]
        self._outputs = outline.pick_outputs

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        arrays = [*inputs, *self._blank]
        for slot, dtype, shape in self._fresh:
            arrays[slot] = launch.allocate(dtype, shape)
        for run, dead in self._segments:
            run(arrays, launch)
            for slot in dead:
                arrays[slot] = None
        return self._outputs(arrays)
