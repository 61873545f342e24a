"""The checks with several threads. Each is given a case that the device has passed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tensorbus._model import Model
from tensorbus.testing.conformance._comparison import ExpectedOutputs
from tensorbus.testing.conformance._device_under_test import DeviceUnderTest
from tensorbus.testing.conformance._outcome import (
    RACE,
    WRONG_RESULT,
    Outcome,
    Violation,
)
from tensorbus.testing.conformance.cases._case import Case, Feed
from tensorbus.testing.conformance.checks._results import auditing, blamed_on

_THREADS = 4
_ROUNDS = 25


def check_threads(tested: DeviceUnderTest, outcome: Outcome, case: Case) -> None:
    """Threads that load and run models at once get what one thread gets."""
    feeds = tested.batches(case)[0]
    names = [value.name for value in case.model.graph.output]
    start = threading.Barrier(_THREADS)

    def work(number: int, shared: Model, expected: list[tuple[Feed, ExpectedOutputs]]) -> None:
        start.wait()
        with contextlib.nullcontext(shared) if number else tested.load(case, feeds) as model:
            turns = list(itertools.islice(itertools.cycle(expected), number, number + _ROUNDS))
            results = [list(model.run(feed).values()) for feed, _ in turns]
        for outputs, (_, comparison) in zip(results, turns, strict=True):
            if message := comparison.mismatch(outputs):
                raise Violation(WRONG_RESULT, message)

    with auditing(tested), tested.load(case, feeds) as alone, tested.load(case, feeds) as shared:
        tested.launch_audit.strict = False
        expected = [
            (feed, ExpectedOutputs(names, list(alone.run(feed).values()), tested.tolerance)) for feed in feeds
        ]
        with (
            blamed_on(RACE, f"with {_THREADS} threads"),
            _eager_switching(),
            ThreadPoolExecutor(_THREADS) as pool,
        ):
            list(pool.map(functools.partial(work, shared=shared, expected=expected), range(_THREADS)))


@contextlib.contextmanager
def _eager_switching() -> Iterator[None]:
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
