"""Streams, which run their work in order on a thread of their own, with events and callbacks."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorbus_ascend_sim._status import AscendError, Status

Clock: TypeAlias = Mapping["Stream", int]
"""For each stream, how many of its tasks are known to come before some point."""

_POLL_SECONDS = 0.05


def learn(clock: Clock) -> None:
    """Record that the script has waited for this point, and so may touch the memory of earlier tasks."""
    for stream, count in clock.items():
        stream.synchronised = max(stream.synchronised, count)


@dataclass(eq=False)
class Mark:
    """A point in a stream. `time` is when the stream reached it."""

    stream: Stream
    clock: Clock
    time: float | None = None


@dataclass(eq=False)
class Event:
    """An ACL event. `mark` is its latest record, and `waiters` are the tasks that wait for that."""

    device: int
    mark: Mark | None = None
    waiters: Clock | None = None


class _Subscriber:
    """A thread that runs callbacks. Once it has ended, its id may be another thread's."""

    def __init__(self, ident: int) -> None:
        self.ident = ident
        self._thread = self._find()

    def is_alive(self) -> bool:
        return self.ident in sys._current_frames() and self._find() is self._thread

    def _find(self) -> threading.Thread | None:
        return next((thread for thread in threading.enumerate() if thread.ident == self.ident), None)


@dataclass(eq=False)
class _Callback:
    function: Callable[[Any], object]
    argument: object
    thread: _Subscriber
    clock: Clock
    started: bool = False
    done: bool = False


class Scheduler:
    """What the streams of a process share: one condition, and each thread's waiting callbacks.

    Attributes:
        is_exiting: Python is exiting, so a stream has no thread, and runs on the one that waits for it.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.subscribers: dict[Stream, _Subscriber] = {}
        self.due: list[_Callback] = []
        self.running: set[Stream] = set()
        self.closed = self.is_exiting = False

    def subscribe(self, thread: int, stream: Stream) -> None:
        with self.changed:
            if stream in self.subscribers:
                raise AscendError("the stream already has a thread", Status.ACL_ERROR_RT_STREAM_SUBSCRIBE)
            self.subscribers[stream] = _Subscriber(thread)
            self.changed.notify_all()

    def unsubscribe(self, stream: Stream) -> None:
        with self.changed:
            self.subscribers.pop(stream, None)
            self.changed.notify_all()

    def process_report(self, timeout: float | None) -> None:
        """Run the calling thread's next callback."""
        thread = threading.get_ident()

        def due() -> _Callback | None:
            return next((callback for callback in self.due if callback.thread.ident == thread), None)

        def subscribed() -> bool:
            return any(each.ident == thread for each in list(self.subscribers.values()))

        with self.changed:
            # A script starts its loop before it subscribes, and would spin if the refusal came at once.
            self.changed.wait_for(lambda: due() or subscribed(), min(timeout or _POLL_SECONDS, _POLL_SECONDS))
            self.changed.wait_for(lambda: due() or not subscribed(), timeout)
            if (callback := due()) is None:
                if subscribed():
                    raise AscendError("no callback came in time", Status.ACL_ERROR_RT_REPORT_TIMEOUT)
                raise AscendError("this thread serves no stream", Status.ACL_ERROR_RT_THREAD_SUBSCRIBE)
            self.due.remove(callback)
            callback.started = True
            learn(callback.clock)
        try:
            callback.function(callback.argument)
        finally:
            with self.changed:
                callback.done = True
                self.changed.notify_all()

    def close(self) -> None:
        """Start no more tasks, and wait for those that are running."""
        with self.changed:
            self.closed = True
            self.subscribers.clear()
            self.due.clear()
            self.changed.notify_all()
            self.changed.wait_for(lambda: not self.running)


class Stream:
    """A queue of tasks that run in order, on a thread that lives while there are any.

    Attributes:
        issued, finished: how many tasks it has been given, and has run.
        synchronised: how many of them the script has waited for.
        after: the tasks of other streams that its next task comes after, through events.
    """

    def __init__(self, scheduler: Scheduler, device: int, context: object) -> None:
        self.device = device
        self.context = context
        self.issued = self.finished = self.synchronised = 0
        self.after: dict[Stream, int] = {}
        self._scheduler = scheduler
        self._changed = scheduler.changed
        self._queue: deque[Callable[[], object]] = deque()
        self._error: AscendError | None = None
        self._blocked_by: _Callback | None = None
        self._worker: int | None = None

    def is_in_callback(self) -> bool:
        """Whether the calling thread is inside a blocking callback, for which this stream stands still."""
        callback = self._callers_callback()
        return callback is not None and callback.started

    def clock(self) -> Clock:
        """The point after everything that was given to the stream so far."""
        with self._changed:
            return {**self.after, self: self.issued}

    def submit(self, task: Callable[[], object]) -> int:
        """Queue a task, and return its number."""
        with self._changed:
            self._queue.append(task)
            self.issued += 1
            if self not in self._scheduler.running and not self._scheduler.closed:
                self._scheduler.running.add(self)
                threading.Thread(target=self._work, name="acl-stream", daemon=True).start()
            return self.issued

    def wait(self, count: int, timeout: float | None = None) -> bool:
        """Wait until `count` tasks have run, and return whether they have."""
        if self._worker == threading.get_ident():  # a __del__ of the script's, in the middle of a task
            return True
        if self._scheduler.is_exiting:
            self._work()

        def is_over() -> bool:
            if self.finished >= count or self._scheduler.closed:
                return True
            if timeout is None and self._callers_callback() is not None:
                raise AscendError(
                    "this would wait for ever: the stream is held by a blocking callback of this same thread",
                    Status.ACL_ERROR_WAIT_CALLBACK_TIMEOUT,
                )
            return False

        with self._changed:
            return self._changed.wait_for(is_over, timeout)

    def synchronise(self, timeout: float | None = None) -> None:
        """Wait for all work so far, and raise the first error since the last time."""
        clock = self.clock()
        if not self.wait(clock[self], timeout):
            raise AscendError("the stream did not finish in time", Status.ACL_ERROR_RT_STREAM_SYNC_TIMEOUT)
        with self._changed:
            learn(clock)
            error, self._error = self._error, None
        if error is not None:
            raise error

    def record(self, event: Event) -> None:
        """Record an event after the tasks that are queued so far."""
        with self._changed:
            mark = Mark(self, {**self.after, self: self.issued + 1})
            self.submit(lambda: setattr(mark, "time", time.perf_counter()))
            event.mark, event.waiters = mark, None

    def wait_for(self, event: Event) -> None:
        """Hold later tasks back until the event's latest record is reached."""
        with self._changed:
            if (mark := event.mark) is None:
                return
            count = self.submit(lambda: mark.stream.wait(mark.clock[mark.stream]))
            event.waiters = {**(event.waiters or {}), self: count}
            for stream, before in mark.clock.items():
                self.after[stream] = max(self.after.get(stream, 0), before)

    def launch_callback(self, function: Callable[[Any], object], argument: object, block: bool) -> None:
        """Queue a callback for the subscribed thread. With `block`, the stream waits until it returns."""
        with self._changed:
            if (thread := self._scheduler.subscribers.get(self)) is None:
                raise AscendError(
                    "the stream has no thread for callbacks. Call acl.rt.subscribe_report first.",
                    Status.ACL_ERROR_RT_STREAM_NO_CB_REG,
                )
            callback = _Callback(function, argument, thread, self.clock())
            self.submit(lambda: self._hand_over(callback, block))

    def _callers_callback(self) -> _Callback | None:
        callback = self._blocked_by
        return (
            callback
            if callback and callback.thread.ident == threading.get_ident() and not callback.done
            else None
        )

    def _hand_over(self, callback: _Callback, block: bool) -> None:
        scheduler = self._scheduler
        with self._changed:
            scheduler.due.append(callback)
            self._blocked_by = callback if block else None
            self._changed.notify_all()
            while block and not (callback.done or scheduler.closed):
                if not (callback.started or callback.thread.is_alive()):
                    scheduler.due.remove(callback)
                    self._blocked_by = None
                    raise AscendError(
                        "the thread that was to run a blocking callback has ended",
                        Status.ACL_ERROR_RT_THREAD_SUBSCRIBE,
                    )
                self._changed.wait(_POLL_SECONDS)
            self._blocked_by = None

    def _work(self) -> None:
        self._worker = threading.get_ident()
        while True:
            with self._changed:
                if not self._queue or (self._scheduler.closed and not self._scheduler.is_exiting):
                    self._worker = None
                    self._scheduler.running.discard(self)
                    self._changed.notify_all()
                    return
                task = self._queue.popleft()
            try:
                task()
            except AscendError as error:  # as on a card, later tasks still run
                self._error = self._error or error
            except BaseException as error:  # a twin may raise anything, and the script must not hang
                self._error = self._error or AscendError(repr(error), Status.ACL_ERROR_RT_INTERNAL_ERROR)
            with self._changed:
                self.finished += 1
                self._changed.notify_all()
