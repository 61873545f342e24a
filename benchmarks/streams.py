"""Streams of requests in which no shape comes twice, as in real jobs."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from benchmarks.engines import ENGINES, OURS, Engine
from benchmarks.harness import CLOCKS, Clock, Expectation, Settings, wait_for_spinning_threads
from benchmarks.models import ALL_CASES, Case, Tensors, answer_error
from benchmarks.report import Row, Table, WrongAnswerError

PEER = "onnxruntime"
TURN = 8
"""The requests that one engine answers before the other takes over."""


@dataclass(frozen=True)
class Stream:
    """A case and the sizes of its requests, in order.

    `request` makes the inputs from the case, a size, and the answer to the request before, if any.
    """

    case: Case
    request: Callable[[Case, int, Tensors], Tensors]
    warm_up: Sequence[int]
    sizes: Sequence[int]


def _of_length(case: Case, length: int, _: Tensors) -> Tensors:
    return case.inputs(length, length=length)


def _of_width(case: Case, width: int, _: Tensors) -> Tensors:
    return case.inputs(width, shape=(1, 3, 48, width))


def _up_to(case: Case, total: int, last: Tensors) -> Tensors:
    """The tokens that bring the cache of the last answer to the length `total`."""
    cache = {name.replace("present", "past_key_values"): x for name, x in last.items() if name != "logits"}
    past = next(iter(cache.values())).shape[2] if cache else 0
    mask = np.ones((1, total), np.int64)
    return case.inputs(total, length=total - past, past=0) | cache | {"attention_mask": mask}


def _shuffled(sizes: range) -> list[int]:
    return np.random.default_rng(0).permutation(sizes).tolist()


STREAMS = {
    "sentences": Stream(ALL_CASES["minilm-16"], _of_length, (70, 75, 80), _shuffled(range(4, 68))),
    "text-lines": Stream(ALL_CASES["ocr-rec"], _of_width, (576, 584, 592), _shuffled(range(64, 569, 8))),
    "speech": Stream(ALL_CASES["piper"], _of_length, (21, 45, 83), _shuffled(range(20, 83, 2))),
    "decode": Stream(ALL_CASES["smol"], _up_to, (8, 9, 10), range(16, 64)),
    "decode-int4": Stream(ALL_CASES["smol-int4"], _up_to, (8, 9, 10), range(16, 64)),
}


def race(settings: Settings) -> Iterator[Table]:
    """the time of a whole stream of requests, in which no shape comes twice"""
    names = [name for name in settings.chosen or STREAMS if name in STREAMS]
    if not names:
        return
    threads = settings.threads[0]
    table = Table(f"A stream of new shapes, {threads} thread{'s' * (threads > 1)}", "ms")
    for name in names:
        with table.row(name) as row:
            rounds, end = [], time.perf_counter() + settings.budget
            while not rounds or time.perf_counter() < end:
                rounds.append(_round(row, STREAMS[name], threads, CLOCKS[settings.clock]))
            row.values = {engine: statistics.median(each[engine] for each in rounds) for engine in rounds[0]}
    yield table


def _round(row: Row, stream: Stream, threads: int, clock: Clock) -> dict[str, float]:
    """Each engine's seconds for the stream. They are loaded afresh, so that they remember no shape."""
    gc.collect()
    plays = {}
    for name in (OURS, PEER):
        engine = ENGINES[name](stream.case.path(), threads)
        list(_play(engine, stream, stream.warm_up, clock))
        plays[name] = _play(engine, stream, stream.sizes, clock)
    results: dict[str, list[tuple[float, Tensors]]] = {name: [] for name in plays}
    for _ in range(0, len(stream.sizes), TURN):
        for name, play in plays.items():
            if threads > 1:
                wait_for_spinning_threads()
            results[name] += islice(play, TURN)
    _check(row, stream, {name: [answer for _, answer in each] for name, each in results.items()})
    return {name: sum(seconds for seconds, _ in each) for name, each in results.items()}


def _play(
    engine: Engine, stream: Stream, sizes: Sequence[int], clock: Clock
) -> Iterator[tuple[float, Tensors]]:
    """The seconds and the first output of each request."""
    answer: Tensors = {}
    for size in sizes:
        inputs = stream.request(stream.case, size, answer)
        start = clock()
        answer = engine.answer(inputs)
        yield clock() - start, dict(islice(answer.items(), 1))


def _check(row: Row, stream: Stream, answers: Mapping[str, list[Tensors]]) -> None:
    case = stream.case
    if case.float_case is None:
        for ours, theirs in zip(answers[OURS], answers[PEER], strict=True):
            row.check(OURS, ours, Expectation(theirs, case.allowed_error))
        return
    # Rounding flips move the distance from request to request, so it is taken over all of them.
    engine = ENGINES[PEER](ALL_CASES[case.float_case].path(), 1)
    exact = [answer for _, answer in _play(engine, stream, stream.sizes, time.perf_counter)]
    allowed = case.allowed_error * answer_error(_joined(answers[PEER]), _joined(exact))
    row.check(OURS, _joined(answers[OURS]), Expectation(_joined(exact), allowed))
    # A few requests make most of that distance, so a small fault in all of them shows only in the median.
    own, peers = (statistics.median(map(answer_error, answers[name], exact)) for name in (OURS, PEER))
    if own > case.allowed_error * peers:
        raise WrongAnswerError(f"{OURS} is off by {own:.2g} in the median request, and {PEER} by {peers:.2g}")


def _joined(answers: list[Tensors]) -> Tensors:
    return {name: np.concatenate([answer[name].ravel() for answer in answers]) for name in answers[0]}
