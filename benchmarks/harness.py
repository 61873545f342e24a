"""What every benchmark shares: its settings, interleaved timing, and the check of answers."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

from benchmarks.engines import OnnxRuntime
from benchmarks.models import ALL_CASES, Case, Tensors, answer_error

Clock = Callable[[], float]

MIN_ROUNDS = 3
BURST_SECONDS = 0.05


def cpu_time() -> float:
    """The CPU time of this process and its finished children, which other programs' load barely moves."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


CLOCKS: dict[str, Clock] = {"wall": time.perf_counter, "cpu": cpu_time}


@dataclass(frozen=True)
class Settings:
    """What the command line chose, with the timing methods that follow from it."""

    chosen: Sequence[str]
    threads: Sequence[int]
    budget: float
    """Seconds of measuring for each row."""
    clock: str

    def cases(self, *default: str) -> list[Case]:
        return [ALL_CASES[name] for name in [name for name in self.chosen if name in ALL_CASES] or default]

    def timed(self, call: Callable[[], object], count: int = 1) -> float:
        """Seconds a call, over ``count`` calls in a row."""
        clock = CLOCKS[self.clock]
        start = clock()
        for _ in repeat(None, count):
            call()
        return (clock() - start) / count

    def take_turns(self, probes: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """The median of each probe's readings. They take turns, so a noisy spell hits them all alike."""
        readings: dict[str, list[float]] = {name: [] for name in probes}
        for name in self._turns(list(probes)):
            readings[name].append(probes[name]())
        return {name: statistics.median(values) for name, values in readings.items()}

    def interleave(self, calls: Mapping[str, Callable[[], object]], threads: int) -> dict[str, float]:
        """Seconds a call for each of ``calls``, which have run before, measured in alternating bursts."""

        def burst(call: Callable[[], object], count: int) -> float:
            if threads > 1:
                wait_for_spinning_threads()
            call()  # brings back the weights that the last engine pushed out of the caches
            return self.timed(call, count)

        bursts = {name: partial(burst, call, _burst_length(call)) for name, call in calls.items()}
        return self.take_turns(bursts)

    def _turns(self, names: list[str]) -> Iterator[str]:
        rounds, end = 0, time.perf_counter() + self.budget
        while rounds < MIN_ROUNDS or time.perf_counter() < end:
            first = rounds % len(names)
            yield from names[first:] + names[:first]
            rounds += 1


def _burst_length(call: Callable[[], object]) -> int:
    count, end = 0, time.perf_counter() + BURST_SECONDS
    while time.perf_counter() < end:
        call()
        count += 1
    return max(count, 1)


def wait_for_spinning_threads(step: float = 0.02, limit: float = 2.0) -> None:
    """Worker threads spin for a while after a run, on the cores that the next engine needs."""
    for _ in range(round(limit / step)):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 10:
            return


@dataclass(frozen=True)
class Expectation:
    """The right answer, and how far from it another may be."""

    answer: Tensors
    allowed_error: float

    @classmethod
    def of(cls, case: Case, inputs: Tensors) -> Expectation:
        answer = OnnxRuntime(case.path(), 1).answer(inputs)
        if case.float_case is None:
            return cls(answer, case.allowed_error)
        exact = OnnxRuntime(ALL_CASES[case.float_case].path(), 1).answer(inputs)
        return cls(exact, case.allowed_error * answer_error(answer, exact))

    def error(self, answer: Tensors) -> float:
        return answer_error(answer, self.answer)
