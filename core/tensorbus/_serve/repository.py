"""The configured models: loading, swapping and unloading them while they serve."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tensorbus._config import Reporter, Settings, Workload
from tensorbus._model import State, given_specs
from tensorbus._runtime import Runtime
from tensorbus._serve.batching import Batcher, Tensors, check_batchable
from tensorbus._serve.metrics import Metrics
from tensorbus._serve.protocol import Inference
from tensorbus._serve.refusal import HttpError
from tensorbus._serve.sequences import Sequences
from tensorbus._serve.triton import Statistics
from tensorbus._tensors import in_order
from tensorbus.errors import ConfigError, InvalidParameterError, QueueFullError, did_you_mean


class Loaded:
    """One load of a served model. Apart from loading and closing, it is used only on the event loop."""

    def __init__(self, name: str, workload: Workload, metrics: Metrics, statistics: Statistics) -> None:
        settings = workload.config.serve
        self._name = name
        self._metrics = metrics
        self._statistics = statistics
        self._manager = workload.runtime.models
        # Requests are counted before they reach the manager, whose queue therefore never fills.
        self._id = workload.load_managed(name=name, queue_size=settings.max_queue, workers=settings.workers)
        self.model = self._manager[self._id]
        self.settings = settings
        try:
            with workload.settings.located():
                if settings.max_batch > 1:
                    check_batchable(self.model)
        except ConfigError:
            self.close()
            raise
        self._manager.start(self._id)
        self._batcher = Batcher(self._submit, settings) if settings.max_batch > 1 else None
        self._sequences = Sequences(self.model, settings)
        self._users = 0
        self.unused = asyncio.Event()
        self.unused.set()

    @contextlib.contextmanager
    def using(self) -> Iterator[Loaded]:
        """Keep this load from being closed while a request uses it."""
        self._users += 1
        self.unused.clear()
        try:
            yield self
        finally:
            self._users -= 1
            if not self._users:
                self.unused.set()

    async def infer(self, request: Inference) -> Tensors:
        specs = given_specs(self.model, request.inputs)
        if self.model.state or self._batcher:
            in_order(specs, request.inputs)  # before it opens a sequence or joins others
        if self.model.state:
            return await self._submit(request.inputs, self._sequences.state_for(request))
        if self._batcher and len(specs) == len(self.model.inputs):  # a replaced default holds for one request
            return await self._batcher.run(request.inputs)
        return await self._submit(request.inputs)

    def close(self) -> None:
        self._manager.unload(self._id)

    async def _submit(self, inputs: Tensors, state: State | None = None) -> Tensors:
        self._metrics.runs.labels(self._name).inc()
        self._statistics.runs += 1
        outputs: Tensors = await self._manager.submit(self._id, inputs, state=state, wait=0)
        return outputs


class ServedModel:
    """A configured model, loaded or not. `read` gives its settings as its files have them now."""

    def __init__(self, name: str, read: Callable[[], Settings]) -> None:
        self.name = name
        self.read = read
        self.loaded: Loaded | None = None
        self.changing = asyncio.Lock()
        self.under_way = 0
        self.statistics = Statistics()

    def require(self) -> Loaded:
        if self.loaded is None:
            raise HttpError(503, f"model {self.name!r} is not loaded")
        return self.loaded

    @contextlib.contextmanager
    def admitted(self) -> Iterator[None]:
        """Counts a request from before its body is read, so that waiting bodies are bounded too."""
        limit = self.require().settings.max_queue
        if self.under_way >= limit:
            raise QueueFullError(f"model {self.name!r} already has {limit} requests under way")
        self.under_way += 1
        try:
            yield
        finally:
            self.under_way -= 1


class Repository:
    """The server's models, by name. It loads them all when it is made."""

    def __init__(
        self, runtime: Runtime, readers: Sequence[Callable[[], Settings]], reporter: Reporter
    ) -> None:
        self.entries: dict[str, ServedModel] = {}
        self.metrics = Metrics(self._gauges)
        self._runtime = runtime
        self._reporter = reporter
        for read in readers:
            config = read().config
            name = config.serve.name or Path(config.model).stem
            if "/" in name or name in ("", ".", ".."):
                raise InvalidParameterError(f"a model cannot be served as {name!r}: set `serve.name`")
            if name in self.entries:
                raise InvalidParameterError(f"two models are named {name!r}: set `serve.name` in a config")
            self.entries[name] = ServedModel(name, read)
        for entry in self.entries.values():
            entry.loaded = self._load(entry)

    def __getitem__(self, name: str) -> ServedModel:
        if name not in self.entries:
            raise HttpError(404, f"unknown model {name!r:.80}.{did_you_mean(name[:80], self.entries)}")
        return self.entries[name]

    async def load(self, entry: ServedModel) -> None:
        """Load a model anew. The old one serves until the new one is ready, and stays if that fails."""
        async with entry.changing:
            await self._swap(entry, await asyncio.to_thread(self._load, entry))

    async def unload(self, entry: ServedModel) -> None:
        async with entry.changing:
            await self._swap(entry, None)

    @staticmethod
    async def _swap(entry: ServedModel, new: Loaded | None) -> None:
        old, entry.loaded = entry.loaded, new
        if old is not None:
            await old.unused.wait()
            await asyncio.to_thread(old.close)

    def _load(self, entry: ServedModel) -> Loaded:
        workload = Workload(self._runtime, entry.read(), self._reporter)
        return Loaded(entry.name, workload, self.metrics, entry.statistics)

    def _gauges(self) -> Iterator[tuple[str, int, dict[str, int] | None]]:
        for name, entry in self.entries.items():
            uses = entry.loaded.model.memory.items() if entry.loaded else None
            yield name, entry.under_way, None if uses is None else {device: use.peak for device, use in uses}
