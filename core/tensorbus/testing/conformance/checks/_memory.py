"""The checks of a device's memory. Each is given a case that the device has passed."""

from __future__ import annotations

import contextlib
import gc
import sys
import tracemalloc
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorbus._contract import Memory
from tensorbus.errors import OutOfMemoryError, TensorbusError
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import (
    ALIASING,
    BAD_COPY,
    CAPACITY,
    LEAK,
    STALE,
    Outcome,
    Violation,
)
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.checks._results import ResultCheck, auditing, blamed_on, load_and_run

_SIZES = (0, 1, 3, 64, 0, 100, 4097)
_LARGEST_BLOCK = 64 << 20
_MOST_BLOCKS = 2048
_MOST_FAILED_ALLOCATIONS = 24
_RUNS_WATCHED = 25
_BYTES_A_RUN = 200


def check_copies(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Check that allocations do not overlap, and give back what was written, whole or in part."""
    with _memory(tested, case) as memory:
        if memory is None:
            return
        sizes = [size for size in _SIZES if memory.capacity is None or size * 4 <= memory.capacity]
        handles = [memory.allocate(size) for size in sizes]
        blocks = [np.random.default_rng(size).integers(0, 255, size, np.uint8) for size in sizes]
        for handle, block in zip(handles, blocks, strict=True):
            source = block.copy()
            memory.write(handle, source)
            if not _holds(memory, handle, block) or not _holds(memory, handle, block[: len(block) // 2]):
                raise Violation(BAD_COPY, f"{block.size} bytes were written, and others read back")
            source += 1
            if not _holds(memory, handle, block):
                raise Violation(ALIASING, "write keeps the caller's array, where it should copy it")
        for handle, block in zip(handles, blocks, strict=True):
            if not _holds(memory, handle, block):
                raise Violation(
                    ALIASING, f"an allocation of {block.size} bytes changed when another was written"
                )
            memory.free(handle)


def check_capacity(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Check that half of the capacity can be allocated, and allocated again once it is freed."""
    with _memory(tested, case) as memory:
        if memory is None or not memory.capacity:
            return
        size = max(min(memory.capacity // 2, _LARGEST_BLOCK), 1)
        for count in range(min(memory.capacity // size + 2, _MOST_BLOCKS)):
            try:
                memory.free(memory.allocate(size))
            except (OutOfMemoryError, MemoryError) as error:
                if count:
                    raise Violation(LEAK, f"freed memory cannot be allocated again: {error}") from None
                raise Violation(
                    CAPACITY, f"it has {memory.capacity:,} bytes, but not {size:,}: {error}"
                ) from None


def check_out_of_memory(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Whichever allocation fails, nothing stays behind, and the device works afterwards."""
    feeds = tested.batches(case)[0]
    with auditing(tested):
        load_and_run(tested, case)
    for nth in range(1, _MOST_FAILED_ALLOCATIONS + 1):
        held, tested.memory_audit.countdown = tested.memory_audit.allocations, nth
        try:
            with contextlib.suppress(TensorbusError), tested.load(case, feeds) as model:
                with contextlib.suppress(TensorbusError):
                    model.run(feeds[0])
                spared, tested.memory_audit.countdown = tested.memory_audit.countdown > 0, 0
                if spared:
                    return
                with blamed_on(STALE, f"after allocation {nth} had failed"):
                    ResultCheck(tested, Outcome(), case).check(model, feeds[0])
        finally:
            tested.memory_audit.countdown = 0
        for fault in tested.memory_audit.violations:
            raise fault
        if tested.memory_audit.allocations > held:
            raise Violation(LEAK, f"memory stays behind when allocation {nth} of a model fails")


def check_growth(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Neither the device's memory nor the host's grows from run to run."""
    feeds = tested.batches(case)[0]
    with auditing(tested), tested.load(case, feeds) as model:
        warnings.simplefilter("once")  # the audit keeps every warning, which would pass for a leak
        tested.launch_audit.strict = False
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
                marks.append((tested.memory_audit.allocations, tracemalloc.get_traced_memory()[0]))
        finally:
            tracemalloc.stop()
    allocations, nbytes = np.diff(marks, axis=0).min(axis=0) / _RUNS_WATCHED
    if allocations > 0:
        raise Violation(
            LEAK, f"each run leaves {allocations:g} allocation(s) behind until the model is closed"
        )
    if nbytes > _BYTES_A_RUN:
        raise Violation(LEAK, f"each run leaves about {nbytes:,.0f} bytes of host memory behind")


@contextlib.contextmanager
def _memory(tested: DeviceUnderTest, case: Case) -> Iterator[Memory | None]:
    """The memory that a model has on the device."""
    with (
        auditing(tested),
        tested.load(case, tested.batches(case)[0]),
        blamed_on(BAD_COPY, "in a call to its memory"),
    ):
        yield tested.memory


def _holds(memory: Memory, handle: Any, block: Any) -> bool:
    found = np.empty_like(block)
    memory.read(handle, found)
    return bool(np.array_equal(found, block))
