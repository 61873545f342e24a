"""A model's configuration and statistics, in the form that Triton's tools ask for."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensorbus._config import ServeSettings
from tensorbus._model import Model
from tensorbus._serve import tensors
from tensorbus._serve.protocol import VERSION
from tensorbus._tensors import TensorSpec

_PHASES = (
    "success",
    "fail",
    "queue",
    "compute_input",
    "compute_infer",
    "compute_output",
    "cache_hit",
    "cache_miss",
)


def configuration(name: str, model: Model, settings: ServeSettings) -> dict[str, Any]:
    """A model's configuration. As in Triton, shapes leave out the batch if requests are joined."""
    batches = settings.max_batch > 1

    def described(spec: TensorSpec) -> dict[str, Any]:
        found = tensors.metadata(spec)
        data_type = "TYPE_" + found["datatype"].replace("BYTES", "STRING")
        return {
            "name": spec.name,
            "data_type": data_type,
            "dims": found["shape"][batches:],
            "is_shape_tensor": False,
        }

    found = {
        "name": name,
        "platform": "tensorbus",
        "backend": "tensorbus",
        "max_batch_size": settings.max_batch if batches else 0,
        "input": [
            described(spec) | {"format": "FORMAT_NONE", "optional": spec.kind == "optional"}
            for spec in model.inputs
        ],
        "output": list(map(described, model.outputs)),
        "instance_group": [{"name": name, "kind": "KIND_MODEL", "count": settings.workers}],
    }
    if batches:
        found["dynamic_batching"] = {"max_queue_delay_microseconds": round(settings.max_delay_ms * 1e3)}
    if model.state:
        found["sequence_batching"] = {
            "max_sequence_idle_microseconds": round(settings.sequence_idle_seconds * 1e6)
        }
    return found


class Statistics:
    """The counts and times of one model's requests since the server started. It lives on the event loop."""

    def __init__(self) -> None:
        self.samples = 0
        self.runs = 0
        self._counts: Counter[str] = Counter()
        self._nanoseconds: Counter[str] = Counter()
        self._last_ms = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[RequestClock]:
        """Times a request. The phases that it marks count only if it succeeds."""
        clock, self._last_ms = RequestClock(), time.time_ns() // 1_000_000
        phases: dict[str, int] = {}
        try:
            yield clock
            phases = {"success": clock.total(), "queue": 0, **clock.phases}
        finally:
            phases = phases or {"fail": clock.total()}
            self._counts.update(phases.keys())
            self._nanoseconds.update(phases)

    def report(self, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "version": VERSION,
            "last_inference": self._last_ms,
            "inference_count": self.samples,
            "execution_count": self.runs,
            "inference_stats": {p: {"count": self._counts[p], "ns": self._nanoseconds[p]} for p in _PHASES},
            "batch_stats": [],
            "memory_usage": [],
        }


class RequestClock:
    """The nanoseconds that one request has spent in each phase."""

    def __init__(self) -> None:
        self.phases: dict[str, int] = {}
        self._start = self._mark = time.perf_counter_ns()

    def finish(self, phase: str) -> None:
        began, self._mark = self._mark, time.perf_counter_ns()
        self.phases[phase] = self._mark - began

    def total(self) -> int:
        return time.perf_counter_ns() - self._start
