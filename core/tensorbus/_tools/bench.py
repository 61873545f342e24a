"""Latency and throughput of a user's model, beside the peers that are installed."""

from __future__ import annotations

import importlib.util
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus._config import Reporter, Workload
from tensorbus._graph import Array
from tensorbus._tensors import in_order
from tensorbus._tools.compare import relative_error
from tensorbus._tools.peers import onnxruntime_session, openvino_model

Call = Callable[[], Sequence[Any]]

_ROUNDS = 5
_PAUSE_SECONDS = 0.1  # an engine's threads spin for a while after its last run
_MOST_CALLS = 200_000


@dataclass(frozen=True)
class Speed:
    """One engine's speed, with latencies in seconds. `error` is a peer's distance from our answer."""

    engine: str
    runs: int
    p50: float
    p90: float
    p99: float
    per_second: float
    error: float | None


def bench(
    workload: Workload, reporter: Reporter, seconds: float, callers: int, threads: int | None, peers: bool
) -> list[Speed]:
    """Time Tensorbus and the peers. They take turns, so a change in the machine's load hits all alike."""
    model, (inputs, outputs) = workload.model, workload.run()
    calls: dict[str, Call] = {"tensorbus": lambda: list(model.run(inputs).values())}
    errors: dict[str, float] = {}
    path = workload.graph.path
    # To a peer, state that the config ties is plain inputs and outputs.
    tied = {each.name: each.output.name for each in model._tied if each.initial is None}
    first = dict(
        zip(
            model.state, model.new_state()._current(model.inputs, in_order(model.inputs, inputs)), strict=True
        )
    )
    given = {
        **workload.constants,
        **inputs,
        **{name: np.array(first[name]) for name in tied if name in first},
    }
    kept = [value.name not in tied.values() for value in workload.graph.model.graph.outputs]
    for name, load in _PEERS.items() if peers and path else ():
        if path is not None and importlib.util.find_spec(name):
            try:
                with reporter.working(f"Loading {name}"):
                    call = load(path, given, threads)
                    answers = itertools.compress(call(), kept)
                    errors[name] = max(map(relative_error, answers, outputs.values()), default=0)
                calls[name] = call
            except Exception as error:
                reporter.note(f"{name} cannot run this: {' '.join(str(error).split()):.200}")
    latencies: dict[str, list[float]] = {name: [] for name in calls}
    elapsed = dict.fromkeys(calls, 0.0)
    with reporter.working("Timing"), ThreadPoolExecutor(callers) as pool:
        for name in [*calls] * _ROUNDS:
            time.sleep(_PAUSE_SECONDS * (len(calls) > 1))
            calls[name]()
            start = time.perf_counter()
            for burst in [
                pool.submit(_burst, calls[name], start + seconds / _ROUNDS) for _ in range(callers)
            ]:
                latencies[name] += burst.result()
            elapsed[name] += time.perf_counter() - start
    speeds = []
    for name, times in latencies.items():
        p50, p90, p99 = map(float, np.percentile(times, [50, 90, 99]))
        speeds.append(Speed(name, len(times), p50, p90, p99, len(times) / elapsed[name], errors.get(name)))
    return speeds


def _burst(call: Call, deadline: float) -> list[float]:
    """Call again and again until the deadline, and give each call's seconds."""
    times: list[float] = []
    while ((start := time.perf_counter()) < deadline and len(times) < _MOST_CALLS) or not times:
        call()
        times.append(time.perf_counter() - start)
    return times


def _onnxruntime(path: Path, inputs: Mapping[str, Array], threads: int | None) -> Call:
    session = onnxruntime_session(path, threads)
    return lambda: list(session.run(None, inputs))


def _openvino(path: Path, inputs: Mapping[str, Array], threads: int | None) -> Call:
    compiled = openvino_model(path, threads)
    idle: list[Any] = []

    def call() -> list[Any]:
        try:
            request = idle.pop()
        except IndexError:
            request = compiled.create_infer_request()
        results = list(request.infer(inputs).values())
        idle.append(request)
        return results

    return call


_PEERS = {"onnxruntime": _onnxruntime, "openvino": _openvino}
