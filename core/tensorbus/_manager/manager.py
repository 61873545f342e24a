"""Models by id, with queues and listeners."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tensorbus._frontends.reading import FileLike, ModelLike
from tensorbus._graph import Array, ModelGraph
from tensorbus._locks import fork_safe_lock, holds_any_lock
from tensorbus._manager.commands import Observation, pairs
from tensorbus._manager.descriptions import ModelInfo, Source, TensorDescription, has_unknown_shape
from tensorbus._manager.requests import Outputs, Request, RequestQueue, on_worker_thread
from tensorbus._model import Environment, Model, State, loaded_model
from tensorbus._schema import parse
from tensorbus._simplify import simplify
from tensorbus.errors import InvalidParameterError, did_you_mean

Listener = Callable[[int, int, Exception | None, Mapping[str, Array] | None], object]
"""Told of each finished request: model id, request index, the error or None, the outputs or None."""

_log = logging.getLogger("tensorbus")


class Compiler(Protocol):
    """The methods of `Runtime` that the manager calls."""

    def read_model(
        self,
        path: ModelLike,
        weights: FileLike | None = ...,
        *,
        format: str | None = ...,
        key: str | None = ...,
    ) -> ModelGraph: ...

    def compile(
        self, model: ModelLike, devices: str | Sequence[str] | None, options: Mapping[str, Any] | None
    ) -> Model: ...


@dataclass(frozen=True)
class _QueueOptions:
    queue_size: int = field(metadata={"min": 1})
    workers: int = field(metadata={"min": 1, "max": 1024})


@dataclass
class _Managed:
    model: Model
    source: Source
    listener: Listener | None
    options: _QueueOptions
    queue: RequestQueue | None = None
    draining: list[RequestQueue] = field(default_factory=list)
    indices: itertools.count[int] = field(default_factory=itertools.count)


class ModelManager:
    """A runtime's models by id. Any method may be called from any thread, a listener's included.

    An id that is not loaded raises `InvalidParameterError`.
    """

    def __init__(self, runtime: Compiler, environment: Environment) -> None:
        self._runtime = runtime
        self._registry = environment.registry
        self._observation = Observation(environment)
        self._models: dict[int, _Managed] = {}
        self._ids = itertools.count(1)
        self._lock = fork_safe_lock()

    @property
    def ids(self) -> list[int]:
        return list(self._models)

    def __getitem__(self, model_id: int) -> Model:
        """The model itself, for a plain `run` or a `new_state`."""
        return self._find(model_id).model

    def __contains__(self, model_id: object) -> bool:
        return model_id in self.ids

    def needs_hybrid_load(self, model: ModelLike | None) -> bool:
        """Whether any of a model's shapes is unknown until it runs."""
        if model is None:
            return False
        return has_unknown_shape(simplify(self._runtime.read_model(model), self._registry.operators))

    def load(
        self,
        model: ModelLike,
        devices: str | Sequence[str] | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        listener: Listener | None = None,
        name: str | None = None,
        queue_size: int = 64,
        workers: int = 1,
        weights: FileLike | None = None,
        format: str | None = None,
        key: str | None = None,
        **settings: Any,
    ) -> int:
        """Load a model, and return its id. It takes requests once it is started.

        At most `queue_size` requests wait, while up to `workers` run. The other arguments are those of
        `Runtime.read_model` and `tensorbus.load`.
        """
        queue_options = parse(_QueueOptions, {"queue_size": queue_size, "workers": workers})
        if listener is not None and not callable(listener):
            raise InvalidParameterError(f"expected a function as the listener, but got {listener!r}")
        graph = self._runtime.read_model(model, weights, format=format, key=key)
        graph = dataclasses.replace(graph, name=name or graph.name)
        compiled = self._runtime.compile(graph, devices, options, **settings)
        with self._lock:
            model_id = next(self._ids)
            self._observation.identify(loaded_model(compiled), model_id)
            self._models[model_id] = _Managed(
                compiled, Source.of(graph, loaded_model(compiled).graph), listener, queue_options
            )
        self._announce("tensorbus_model_loaded", model_id=model_id, model=compiled)
        return model_id

    def start(self, model_id: int) -> None:
        """Start a model, so that it takes requests. A stopped model may be started again."""
        with self._lock:
            managed = self._find(model_id)
            if managed.queue is None:
                report = functools.partial(self._report, model_id, managed.listener)
                size, workers = managed.options.queue_size, managed.options.workers
                managed.queue = RequestQueue(managed.model, report, managed.indices, size, workers)

    def submit(
        self,
        model_id: int,
        inputs: Mapping[str, Any],
        *,
        state: State | None = None,
        wait: float | None = None,
        **how: Any,
    ) -> Request:
        """Queue a request with a copy of the inputs, and return its future.

        While the queue is full this waits, for at most `wait` seconds if given, and then raises
        `QueueFullError`. The other keywords are those of `Model.run`.
        """
        queue = self._find(model_id).queue
        if queue is None:
            raise InvalidParameterError(f"model {model_id} is not started: call start({model_id}) first")
        return queue.submit(inputs, state, wait, **how)

    def feed(self, model_id: int, inputs: Mapping[str, Any], **how: Any) -> int:
        """Like `submit`, for a model whose listener takes the results. Returns the request's index."""
        return self.submit(model_id, inputs, **how).index

    def stop(self, model_id: int) -> None:
        """Refuse new requests, finish the accepted ones, and give back threads and workspaces."""
        managed = self._find(model_id)
        self._after_requests(managed, loaded_model(managed.model).hybrid.trim)

    def unload(self, model_id: int) -> None:
        """Stop a model, and give back all that it holds."""
        with self._lock:
            managed = self._find(model_id)
            del self._models[model_id]

        def close() -> None:
            managed.model.close()
            self._observation.forget(loaded_model(managed.model))
            self._announce("tensorbus_model_unloaded", model_id=model_id)

        self._after_requests(managed, close)

    def info(self, model_id: int) -> ModelInfo:
        """A model's name, sizes and state."""
        managed = self._find(model_id)
        return ModelInfo.of(model_id, managed.model, managed.source, managed.queue is not None)

    def max_memory(self, model_id: int) -> int:
        """The most bytes that the model has used at one time, summed over its devices."""
        return sum(use.peak for use in self[model_id].memory.values())

    def describe(
        self, model_id: int, *, zero_copy: bool = False
    ) -> tuple[list[TensorDescription], list[TensorDescription]]:
        """The inputs and the outputs. With `zero_copy`, sizes are as each tensor's device pads them."""
        model = self[model_id]
        devices = loaded_model(model).border_devices() if zero_copy else {}
        inputs, outputs = (
            [TensorDescription.of(spec, devices.get(spec.name)) for spec in specs]
            for specs in (model.inputs, model.outputs)
        )
        return inputs, outputs

    def command(self, command: str, words: Sequence[Any] | Mapping[str, Any] = ()) -> Any:
        """Carry out a command, given with a flat list of keys and values. A plugin's answer is returned."""
        given = pairs(words)
        answer = self._registry.hook.tensorbus_handle_command(command=command, arguments=dict(given))
        if answer is not None:
            return answer
        known = self._observation.handlers
        if command not in known:
            advice = did_you_mean(str(command), known)
            raise InvalidParameterError(
                f"unknown command {command!r}.{advice} There are: {', '.join(known)}."
            )
        return self._observation.handle(command, given)

    @property
    def properties(self) -> Mapping[str, str]:
        """The keys and values that `profile` commands have set."""
        return dict(self._observation.properties)

    def trace(self) -> dict[str, Any]:
        """The events recorded since commands switched profiling on, in the JSON form that Perfetto opens."""
        return self._observation.trace.document()

    def _close(self) -> None:
        for model_id in self.ids:
            with contextlib.suppress(InvalidParameterError):  # another thread unloaded it first
                self.unload(model_id)

    def _find(self, model_id: int) -> _Managed:
        try:
            return self._models[model_id]
        except (KeyError, TypeError):
            raise InvalidParameterError(f"no model with id {model_id!r} is loaded") from None

    def _after_requests(self, managed: _Managed, then: Callable[[], None]) -> None:
        """Refuse new requests, and call `then` once the accepted ones have finished."""
        with self._lock:
            if managed.queue is not None:
                managed.queue.refuse_more()
                managed.draining.append(managed.queue)
                managed.queue = None
            queues = list(managed.draining)

        def finish() -> None:
            for queue in queues:
                queue.drain()
            with self._lock:
                managed.draining = [queue for queue in managed.draining if queue not in queues]
            then()

        # A listener cannot wait for the request that it is hearing of, nor a signal handler for one that
        # needs a lock of the code that it interrupted.
        if on_worker_thread() or holds_any_lock():
            threading.Thread(target=finish, name="tensorbus-stop").start()
        else:
            finish()

    def _report(
        self,
        model_id: int,
        listener: Listener | None,
        index: int,
        error: Exception | None,
        outputs: Outputs | None,
    ) -> None:
        if listener is not None:
            _guarded("the listener", functools.partial(listener, model_id, index, error, _read_only(outputs)))
        self._announce(
            "tensorbus_request_done", model_id=model_id, index=index, error=error, outputs=_read_only(outputs)
        )

    def _announce(self, hook: str, **arguments: Any) -> None:
        for plugin, function in self._registry.implementations(hook):
            _guarded(f"{hook} of plugin {plugin!r}", functools.partial(function, **arguments))


def _guarded(who: str, call: Callable[[], object]) -> None:
    try:
        call()
    except KeyboardInterrupt:
        raise
    except BaseException:
        _log.exception("%s raised, and was passed over", who)


def _read_only(outputs: Outputs | None) -> Outputs | None:
    """Views for a listener, which must not be able to change what the caller gets."""
    if outputs is None:
        return None
    views = {name: tensor.view() if hasattr(tensor, "view") else tensor for name, tensor in outputs.items()}
    for view in views.values():
        if hasattr(view, "flags"):
            view.flags.writeable = False
    return views
