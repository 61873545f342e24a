"""A started model's bounded queue of requests, and the threads that serve it."""

from __future__ import annotations

import asyncio
import copy
import itertools
import os
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

from tensorbus._graph import Array
from tensorbus._locks import fork_safe_lock
from tensorbus._model import Model, State, given_specs
from tensorbus._tensors import in_order
from tensorbus.errors import InvalidParameterError, QueueFullError

Outputs = dict[str, Array]
Report = Callable[[int, Exception | None, Outputs | None], None]

_serving = threading.local()


def on_worker_thread() -> bool:
    """Whether this is a listener or a future's callback, which must not wait for a queue."""
    return getattr(_serving, "active", False)


class Request(Future[Outputs]):
    """The future of one request's outputs, which asyncio can await. `index` numbers a model's requests."""

    index: int

    def __await__(self) -> Generator[Any, None, Outputs]:
        return asyncio.wrap_future(self).__await__()


class RequestQueue:
    """Runs a model's requests on a pool of threads. Requests that share a state run in their order."""

    def __init__(
        self, model: Model, report: Report, indices: itertools.count[int], size: int, workers: int
    ) -> None:
        self._model = model
        self._report = report
        self._indices = indices
        self._size = size
        self._workers = workers
        self._open = True
        self._start_empty()

    def _start_empty(self) -> None:
        self._process = os.getpid()
        self._waiting = 0
        self._changed = threading.Condition(cast(Any, fork_safe_lock()))
        self._last_of_stream: dict[int, threading.Event] = {}
        self._pool = ThreadPoolExecutor(self._workers, thread_name_prefix="tensorbus")

    def submit(
        self, inputs: Mapping[str, Any], state: State | None, wait: float | None, **how: Any
    ) -> Request:
        if self._process != os.getpid():  # a child of `fork` has none of its parent's threads
            self._start_empty()
        model = self._model
        # The caller may reuse its buffers as soon as this returns.
        specs = given_specs(model, inputs)
        tensors = copy.deepcopy(in_order(specs, inputs))
        snapshot = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
        with self._changed:
            self._changed.wait_for(
                lambda: self._waiting < self._size or not self._open, 0 if on_worker_thread() else wait
            )
            if not self._open:
                raise InvalidParameterError(f"model {model.name!r} was stopped")
            if self._waiting >= self._size:
                raise QueueFullError(f"model {model.name!r} already has {self._size} requests waiting")
            request = Request()
            request.index = next(self._indices)
            finished, previous = threading.Event(), None
            if model.state:
                previous = self._last_of_stream.get(self._stream(state))
                self._last_of_stream[self._stream(state)] = finished
            self._pool.submit(self._serve, request, snapshot, state, how, previous, finished)
            self._waiting += 1
        return request

    def refuse_more(self) -> None:
        with self._changed:
            self._open = False
            self._changed.notify_all()

    def drain(self) -> None:
        """Wait for every accepted request, and end the threads."""
        if self._process == os.getpid():
            self._pool.shutdown()

    def _stream(self, state: State | None) -> int:
        return id(self._model.state if state is None else state)

    def _serve(
        self,
        request: Request,
        inputs: Mapping[str, Any],
        state: State | None,
        how: Mapping[str, Any],
        previous: threading.Event | None,
        finished: threading.Event,
    ) -> None:
        _serving.active = True
        if previous is not None:
            previous.wait()  # a stream's requests keep their order, however many workers there are
        with self._changed:
            self._waiting -= 1
            self._changed.notify()
        try:
            if request.set_running_or_notify_cancel():
                self._answer(request, inputs, state, how)
        finally:
            finished.set()
            with self._changed:
                if self._last_of_stream.get(self._stream(state)) is finished:
                    del self._last_of_stream[self._stream(state)]

    def _answer(
        self, request: Request, inputs: Mapping[str, Any], state: State | None, how: Mapping[str, Any]
    ) -> None:
        """Run a request, and tell the listeners before its future, so no caller gets ahead of them."""
        try:
            outputs = self._model.run(inputs, state=state, **how)
        except BaseException as error:
            self._report(request.index, error if isinstance(error, Exception) else RuntimeError(error), None)
            request.set_exception(error)
        else:
            self._report(request.index, None, outputs)
            request.set_result(outputs)
