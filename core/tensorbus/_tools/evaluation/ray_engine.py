"""Shards on Ray. Every node needs Tensorbus, and the model and data at the same paths."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from tensorbus._config import RaySettings
from tensorbus._data import Item
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation.engines import shards
from tensorbus._tools.evaluation.evaluator import Evaluator, Job
from tensorbus._tools.evaluation.records import Cost, Result
from tensorbus.errors import ExecutionError, TensorbusError

_RETRIES = 3
_SHARDS_AHEAD = 2

# A worker process outlives its tasks, which is how it loads a model only once.
_loaded: dict[str, Evaluator] = {}


@contextlib.contextmanager
def ray_engine(settings: RaySettings) -> Iterator[RayEngine]:
    """Connect to Ray or start it, and on leaving shut down what was started here."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if settings.address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on loopback
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise setting_error(["engine"], f"ray needs the `ray` extra of Tensorbus: {error}") from error
    ours = not ray.is_initialized()
    if ours:
        local = {"num_cpus": settings.workers, "include_dashboard": False} if settings.address is None else {}
        try:
            ray.init(settings.address or "local", logging_level="ERROR", log_to_driver=False, **local)
        except Exception as error:
            raise setting_error(("ray", "address"), f"cannot reach Ray: {error}") from error
    try:
        yield RayEngine(ray, settings.workers)
    finally:
        if ours:
            ray.shutdown()


class RayEngine:
    """Runs shards as Ray tasks, and gives their results in order."""

    def __init__(self, ray: Any, workers: int | None) -> None:
        self._ray = ray
        self._workers = workers or max(int(ray.cluster_resources().get("CPU", 1)), 1)
        self._task = ray.remote(max_retries=_RETRIES, scheduling_strategy="SPREAD")(_work)

    def run(self, job: Job, items: Iterable[Item], done: int) -> Iterator[Result | Cost]:
        """Run a few shards at a time, to bound memory. Ray redoes the shard of a worker that dies."""
        place = (self._ray.put(job), os.getcwd())
        probes = deque(self._task.remote(*place, None) for _ in range(self._workers))
        pending: deque[Any] = deque()
        try:
            for shard in shards(job, items, done, self._get(probes[0])):
                pending.append(self._task.remote(*place, list(shard)))
                if len(pending) >= self._workers * _SHARDS_AHEAD:
                    yield from self._get(pending.popleft())
            while pending:
                yield from self._get(pending.popleft())
        finally:
            for task in (*probes, *pending):
                self._ray.cancel(task)

    def _get(self, task: Any) -> Any:
        try:
            answer = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            raise ExecutionError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}") from error
        if isinstance(answer, TensorbusError):
            raise answer
        return answer


def _work(job: Job, folder: str, items: list[Item] | None) -> list[Result | Cost] | bool | TensorbusError:
    """A shard's records; or with no items, load the model and say whether it is stateful."""
    try:
        if job.key not in _loaded:
            while _loaded:
                _loaded.popitem()[1].close()
            with contextlib.suppress(OSError):
                os.chdir(folder)
            _loaded[job.key] = Evaluator(job, host_threads=1)
        evaluator = _loaded[job.key]
        return evaluator.is_stateful if items is None else list(evaluator.shard(items))
    except TensorbusError as error:
        return error  # as it is: Ray would wrap a raised one in a traceback
