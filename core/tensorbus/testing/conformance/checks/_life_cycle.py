"""The checks of opening and closing. Each is given a case that the device has passed."""

from __future__ import annotations

import gc
import threading

import numpy as np

from tensorbus.testing.conformance._comparison import is_float
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import (
    LEAK,
    LIFE_CYCLE,
    STALE,
    Outcome,
    Violation,
)
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.checks._results import ResultCheck, auditing, blamed_on, load_and_run


def with_other_weights(case: Case) -> Case:
    """The same case with its float weights halved."""
    halved = {
        name: a * a.dtype.type(0.5) if is_float(a) and a.ndim else a for name, a in case.constants.items()
    }
    return case.rebuilt(constants={name: np.asarray(array) for name, array in halved.items()})


def check_two_models(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Models that differ only in their weights stay apart, and closing one leaves the other working."""
    twin = with_other_weights(case)
    feeds, twin_feeds = tested.batches(case)[0], tested.batches(twin)[0]
    with auditing(tested), tested.load(case, feeds) as model:
        results = ResultCheck(tested, Outcome(), case)
        with blamed_on(STALE, "beside a model with other weights"), tested.load(twin, twin_feeds) as other:
            results.check(model, feeds[0])
            ResultCheck(tested, Outcome(), twin).check(other, twin_feeds[0])
            results.check(model, feeds[-1])
        with blamed_on(LIFE_CYCLE, "after another model was closed"):
            results.check(model, feeds[0])


def check_closing(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """A closed model's tasks are let go, a runtime closes, and the next one works."""
    threads = set(threading.enumerate())
    for _ in range(2):
        fresh = DeviceUnderTest(tested.setup)
        with auditing(fresh), blamed_on(LIFE_CYCLE, "in a new runtime"):
            alive = []
            for _ in range(3):
                load_and_run(fresh, case)
                fresh.launch_audit.reset()
                gc.collect()
                alive.append(len(fresh.launch_audit.tasks))
            if alive[0] < alive[1] < alive[2]:
                raise Violation(LEAK, "the device holds on to the tasks of closed models")
            with blamed_on(LIFE_CYCLE, "on closing the runtime with a model still open"):
                model = fresh.load(case, fresh.batches(case)[0])
                fresh.runtime.close()
                model.close()
        if fresh.memory_audit.allocations:
            raise Violation(LEAK, f"{fresh.memory_audit.allocations} allocation(s) outlive the runtime")
    for thread in set(threading.enumerate()) - threads:
        if not thread.daemon:
            thread.join(timeout=2)
            if thread.is_alive():
                raise Violation(
                    LIFE_CYCLE, f"the thread {thread.name!r} outlives the runtime, and blocks the exit"
                )
