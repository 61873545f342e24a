"""The checks on memory, life cycle and threads. Each is given a case that the device has passed."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import sys
import threading
import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tensorbus._contract import Memory
from tensorbus._model import Model
from tensorbus.errors import OutOfMemoryError, TensorbusError
from tensorbus.testing.conformance._bench import Bench
from tensorbus.testing.conformance._case import Case, Feed
from tensorbus.testing.conformance._comparison import Comparison, is_float
from tensorbus.testing.conformance._outcome import (
    ALIASING,
    BAD_COPY,
    CAPACITY,
    DISHONEST,
    LEAK,
    LIFE_CYCLE,
    RACE,
    STALE,
    WRONG_RESULT,
    Fault,
    Outcome,
)
from tensorbus.testing.conformance._trial import Trial, watching

_SIZES = (0, 1, 3, 64, 0, 100, 4097)
_LARGEST_BLOCK = 64 << 20
_MOST_BLOCKS = 2048
_MOST_FAILED_ALLOCATIONS = 24
_RUNS_WATCHED = 25
_BYTES_A_RUN = 200
_THREADS = 4
_ROUNDS = 25


def check_copies(bench: Bench, outcome: Outcome, case: Case) -> None:
    """Allocations are apart, and give back what was written, also in part."""
    with _memory(bench, case) as memory:
        if memory is None:
            return
        sizes = [size for size in _SIZES if memory.capacity is None or size * 4 <= memory.capacity]
        handles = [memory.allocate(size) for size in sizes]
        blocks = [np.random.default_rng(size).integers(0, 255, size, np.uint8) for size in sizes]
        for handle, block in zip(handles, blocks, strict=True):
            source = block.copy()
            memory.write(handle, source)
            if not _holds(memory, handle, block) or not _holds(memory, handle, block[: len(block) // 2]):
                raise Fault(BAD_COPY, f"{block.size} bytes were written, and others read back")
            source += 1
            if not _holds(memory, handle, block):
                raise Fault(ALIASING, "write keeps the caller's array, where it should copy it")
        for handle, block in zip(handles, blocks, strict=True):
            if not _holds(memory, handle, block):
                raise Fault(ALIASING, f"an allocation of {block.size} bytes changed when another was written")
            memory.free(handle)


def check_capacity(bench: Bench, outcome: Outcome, case: Case) -> None:
    """Half of the capacity can be had, and what is freed can be had again."""
    with _memory(bench, case) as memory:
        if memory is None or not memory.capacity:
            return
        size = max(min(memory.capacity // 2, _LARGEST_BLOCK), 1)
        for count in range(min(memory.capacity // size + 2, _MOST_BLOCKS)):
            try:
                memory.free(memory.allocate(size))
            except (OutOfMemoryError, MemoryError) as error:
                if count:
                    raise Fault(LEAK, f"freed memory cannot be allocated again: {error}") from None
                raise Fault(
                    CAPACITY, f"it has {memory.capacity:,} bytes, but not {size:,}: {error}"
                ) from None


def check_out_of_memory(bench: Bench, outcome: Outcome, case: Case) -> None:
    """Whichever allocation fails, nothing stays behind, and the device works afterwards."""
    feeds = bench.batches(case)[0]
    with watching(bench):
        _load_and_run(bench, case)
    for nth in range(1, _MOST_FAILED_ALLOCATIONS + 1):
        held, bench.ledger.countdown = bench.ledger.allocations, nth
        try:
            with contextlib.suppress(TensorbusError), bench.load(case, feeds) as model:
                with contextlib.suppress(TensorbusError):
                    model.run(feeds[0])
                spared, bench.ledger.countdown = bench.ledger.countdown > 0, 0
                if spared:
                    return
                with _named(STALE, f"after allocation {nth} had failed"):
                    Trial(bench, Outcome(), case).check(model, feeds[0])
        finally:
            bench.ledger.countdown = 0
        for fault in bench.ledger.faults:
            raise fault
        if bench.ledger.allocations > held:
            raise Fault(LEAK, f"memory stays behind when allocation {nth} of a model fails")


def check_growth(bench: Bench, outcome: Outcome, case: Case) -> None:
    """Neither the device's memory nor the host's grows from run to run."""
    feeds = bench.batches(case)[0]
    with watching(bench), bench.load(case, feeds) as model:
        bench.watcher.strict = False
        model.run(feeds[0])
        marks = []
        tracemalloc.start()
        try:
            for _ in range(4):
                for _ in range(_RUNS_WATCHED):
                    model.run({name: array.copy() for name, array in feeds[0].items()})
                gc.collect()
                # Python caches the attribute names that native code looks up, which would pass for a leak.
                getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
                marks.append((bench.ledger.allocations, tracemalloc.get_traced_memory()[0]))
        finally:
            tracemalloc.stop()
    allocations, nbytes = np.diff(marks, axis=0).min(axis=0) / _RUNS_WATCHED
    if allocations > 0:
        raise Fault(LEAK, f"each run leaves {allocations:g} allocation(s) behind until the model is closed")
    if nbytes > _BYTES_A_RUN:
        raise Fault(LEAK, f"each run leaves about {nbytes:,.0f} bytes of host memory behind")


def check_two_models(bench: Bench, outcome: Outcome, case: Case) -> None:
    """Models that differ only in their weights stay apart, and closing one leaves the other working."""
    halved = {
        name: a * a.dtype.type(0.5) if is_float(a) and a.ndim else a for name, a in case.constants.items()
    }
    twin = case.rebuilt(constants={name: np.asarray(array) for name, array in halved.items()})
    feeds, twin_feeds = bench.batches(case)[0], bench.batches(twin)[0]
    with watching(bench), bench.load(case, feeds) as model:
        trial = Trial(bench, Outcome(), case)
        with _named(STALE, "beside a model with other weights"), bench.load(twin, twin_feeds) as other:
            trial.check(model, feeds[0])
            Trial(bench, Outcome(), twin).check(other, twin_feeds[0])
            trial.check(model, feeds[-1])
        with _named(LIFE_CYCLE, "after another model was closed"):
            trial.check(model, feeds[0])


def check_closing(bench: Bench, outcome: Outcome, case: Case) -> None:
    """A closed model's tasks are let go, a runtime closes, and the next one works."""
    threads = set(threading.enumerate())
    for _ in range(2):
        fresh = Bench(bench.subject)
        with watching(fresh), _named(LIFE_CYCLE, "in a new runtime"):
            alive = []
            for _ in range(3):
                _load_and_run(fresh, case)
                fresh.watcher.reset()
                gc.collect()
                alive.append(len(fresh.watcher.tasks))
            if alive[0] < alive[1] < alive[2]:
                raise Fault(LEAK, "the device holds on to the tasks of closed models")
            with _named(LIFE_CYCLE, "on closing the runtime with a model still open"):
                model = fresh.load(case, fresh.batches(case)[0])
                fresh.runtime.close()
                model.close()
        if fresh.ledger.allocations:
            raise Fault(LEAK, f"{fresh.ledger.allocations} allocation(s) outlive the runtime")
    for thread in set(threading.enumerate()) - threads:
        if not thread.daemon:
            thread.join(timeout=2)
            if thread.is_alive():
                raise Fault(
                    LIFE_CYCLE, f"the thread {thread.name!r} outlives the runtime, and blocks the exit"
                )


def check_threads(bench: Bench, outcome: Outcome, case: Case) -> None:
    """Threads that load and run models at once get what one thread gets."""
    feeds = bench.batches(case)[0]
    names = [value.name for value in case.model.graph.output]
    start = threading.Barrier(_THREADS)

    def work(number: int, shared: Model, expected: list[tuple[Feed, Comparison]]) -> None:
        start.wait()
        with contextlib.nullcontext(shared) if number else bench.load(case, feeds) as model:
            turns = list(itertools.islice(itertools.cycle(expected), number, number + _ROUNDS))
            results = [list(model.run(feed).values()) for feed, _ in turns]
        for outputs, (_, comparison) in zip(results, turns, strict=True):
            if message := comparison.mismatch(outputs):
                raise Fault(WRONG_RESULT, message)

    with watching(bench), bench.load(case, feeds) as alone, bench.load(case, feeds) as shared:
        bench.watcher.strict = False
        expected = [
            (feed, Comparison(names, list(alone.run(feed).values()), bench.tolerance)) for feed in feeds
        ]
        with (
            _named(RACE, f"with {_THREADS} threads"),
            _eager_switching(),
            ThreadPoolExecutor(_THREADS) as pool,
        ):
            list(pool.map(functools.partial(work, shared=shared, expected=expected), range(_THREADS)))


def _load_and_run(bench: Bench, case: Case) -> None:
    feeds = bench.batches(case)[0]
    with bench.load(case, feeds) as model:
        Trial(bench, Outcome(), case).check(model, feeds[0])


@contextlib.contextmanager
def _memory(bench: Bench, case: Case) -> Iterator[Memory | None]:
    """The memory that a model has on the device."""
    with (
        watching(bench),
        bench.load(case, bench.batches(case)[0]),
        _named(BAD_COPY, "in a call to its memory"),
    ):
        yield bench.memory


def _holds(memory: Memory, handle: Any, block: Any) -> bool:
    found = np.empty_like(block)
    memory.read(handle, found)
    return bool(np.array_equal(found, block))


@contextlib.contextmanager
def _named(kind: str, when: str) -> Iterator[None]:
    """The case has passed before, so a wrong result or an error is down to the circumstances."""
    try:
        yield
    except Fault as fault:
        if fault.kind not in (WRONG_RESULT, DISHONEST):
            raise
        raise Fault(kind, f"{when}: {fault}") from None
    except Exception as error:
        raise Fault(kind, f"{when}: {error}") from None


@contextlib.contextmanager
def _eager_switching() -> Iterator[None]:
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
