"""Time requests, launches and steps on any device, as a trace that Perfetto opens."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorbus._contract import Launch, Plan, Session, Step, Task
from tensorbus._graph import Subgraph, origins_of
from tensorbus._locks import fork_safe_lock
from tensorbus._plugin_kit import BlockingLaunch, TaskWrapper
from tensorbus._schema import setting_error

FORMAT_VERSION = 1
CATEGORIES = ("model", "kernel", "runtime")

_EVENTS_KEPT = 200_000
_HEAD = {"otherData": {"format": "tensorbus-trace", "version": FORMAT_VERSION}, "displayTimeUnit": "ms"}
_TAIL = b"\n]}\n"
_FILES = fork_safe_lock()  # several traces may share a file, as a served model and its reload do


class Trace:
    """Events in Chrome's trace format.

    With a path, they are appended after each request and the file is whole in between. Without one, the
    latest are kept in memory.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path and path.absolute()
        self._events: deque[dict[str, Any]] = deque(maxlen=None if path else _EVENTS_KEPT)
        self._lock = fork_safe_lock()
        if self.path is not None:
            with self._writing(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.write_bytes(json.dumps(_HEAD)[:-1].encode() + b', "traceEvents": [' + _TAIL)

    def add(self, category: str, name: str, start_ns: int, end_ns: int, **details: Any) -> None:
        times = {"ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        with self._lock:
            self._events.append({"name": name, "cat": category, "ph": "X", **times, **place, "args": details})

    def flush(self) -> None:
        with self._lock:
            if self.path is None or not self._events:
                return
            text = ",\n".join(map(json.dumps, self._events))
            self._events.clear()
            with self._writing(self.path), self.path.open("r+b") as file:
                file.seek(-len(_TAIL) - 1, os.SEEK_END)
                separator = b"\n" if file.read(1) == b"[" else b",\n"
                file.seek(-len(_TAIL), os.SEEK_END)
                file.write(separator + text.encode() + _TAIL)

    def take(self) -> list[dict[str, Any]]:
        """Remove and return the events that are in memory."""
        with self._lock:
            events = list(self._events)
            self._events.clear()
        return events

    def document(self) -> dict[str, Any]:
        """The whole trace, as JSON would hold it."""
        self.flush()
        with self._lock:
            if self.path is None:
                return {**_HEAD, "traceEvents": list(self._events)}
            with _FILES:
                return dict(json.loads(self.path.read_bytes()))

    @staticmethod
    @contextlib.contextmanager
    def _writing(path: Path) -> Iterator[None]:
        try:
            with _FILES:
                yield
        except OSError as error:
            raise setting_error(["profile"], f"cannot write the trace to {path}: {error.strerror}") from error


@dataclasses.dataclass(frozen=True)
class Profile:
    """Records a model's events in a trace: requests ("model"), steps ("kernel") and launches ("runtime")."""

    trace: Trace
    categories: Collection[str] = CATEGORIES

    @contextlib.contextmanager
    def request(self, model_name: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        try:
            yield
        finally:
            if "model" in self.categories:
                self.trace.add("model", model_name, start, time.perf_counter_ns(), model=model_name)
            self.trace.flush()

    def wrap(self, task: Task, subgraph: Subgraph, session: Session) -> Task:
        return _ProfiledTask(task, self, subgraph, session)


class _ProfiledTask(TaskWrapper):
    def __init__(self, task: Task, profile: Profile, subgraph: Subgraph, session: Session) -> None:
        super().__init__(task)
        self._profile = profile
        self._whole = Step(subgraph.name, origins_of(subgraph.nodes))
        self._where = {"model": session.model_name, "device": session.device_name, "subgraph": subgraph.name}

    def launch(self, plan: Plan, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        trace, categories = self._profile.trace, self._profile.categories
        timer = _Timer(launch, "kernel" in categories)
        start = time.perf_counter_ns()
        outputs = plan.launch(inputs, timer)
        end = time.perf_counter_ns()
        if "runtime" in categories:
            trace.add("runtime", f"{self._where['device']} {self._whole.label}", start, end, **self._where)
        if "kernel" in categories:
            # A device that does not time its steps still shows where the time went.
            for step, begun, ended in timer.times or [(self._whole, start, end)]:
                trace.add("kernel", step.label, begun, ended, **self._where, **_details(step, timer))
        return outputs


class _Timer(BlockingLaunch):
    def __init__(self, launch: Launch, timed: bool) -> None:
        super().__init__(launch)
        self.timed = timed or launch.timed
        self.times: list[tuple[Step, int, int]] = []
        self.counters: dict[Step, dict[str, int]] = {}

    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        self.times.append((step, int(start_ns), int(end_ns)))
        super().record(step, start_ns, end_ns)

    def count(self, step: Step, counter: str, amount: int) -> None:
        counters = self.counters.setdefault(step, {})
        counters[counter] = counters.get(counter, 0) + int(amount)
        super().count(step, counter, amount)


def _details(step: Step, timer: _Timer) -> dict[str, Any]:
    details: dict[str, Any] = {"nodes": step.nodes, "unit": step.unit, "counters": timer.counters.get(step)}
    if step.estimate is not None:
        for name, value in dataclasses.asdict(step.estimate).items():
            details[f"estimated_{name}"] = value.item() if hasattr(value, "item") else value
    return {name: value for name, value in details.items() if value}
