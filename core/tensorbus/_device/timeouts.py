"""Requests with a timeout.

Python cannot interrupt a call into a device. So such a request runs on a thread of its own, which the caller
abandons when the time is up. The device is told to abort the launch. The thread stops once that returns, or
at its next launch, and frees what it held.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tensorbus._device.calls import DeviceCall
from tensorbus._device.closing import GRACE_SECONDS
from tensorbus._device.shared_device import SharedDevice
from tensorbus._device.waiting import POLL_SECONDS, in_background, this_thread
from tensorbus._locks import fork_safe_lock
from tensorbus.errors import DeviceTimeoutError, TensorbusWarning

_ABORTABLE = ("launch", "wait")

Result = TypeVar("Result")


class Deadline:
    """One request's timeout. It tracks the request's device calls, to name and abort the one that is late.

    Attributes:
        abandoned_at: when its caller stopped waiting, on the monotonic clock.
        unfinished: the device of each of its launches that has returned before its work ended.
    """

    def __init__(self, seconds: float, first: SharedDevice) -> None:
        self.abandoned_at: float | None = None
        self.unfinished: dict[object, SharedDevice] = {}
        self._seconds = seconds
        self._due = time.monotonic() + seconds
        self._is_paused = False
        self._latest: tuple[SharedDevice, Sequence[str]] = (first, ())
        self._thread = 0
        self._inside: list[DeviceCall] = []
        self._leaving = fork_safe_lock()

    def check(self) -> None:
        if self.abandoned_at is not None:
            raise self.error()

    def error(self) -> DeviceTimeoutError:
        device, nodes = self._latest
        error = DeviceTimeoutError(f"the request did not finish within {self._seconds:g} s")
        error.device, error.nodes = device.label, tuple(nodes)
        return error

    def approach(self, device: SharedDevice, nodes: Sequence[str]) -> None:
        """Note that the request is about to wait for a device, or to enter it."""
        if not self._inside and self.abandoned_at is None and (nodes or device is not self._latest[0]):
            self._latest = (device, nodes)

    @property
    def applies_here(self) -> bool:
        return this_thread.deadline is self

    def intercept(self, call: DeviceCall, proceed: Callable[[], Any]) -> Any:
        self.approach(call.device, call.nodes)
        self._thread = threading.get_ident()
        self._inside.append(call)
        try:
            if call.kind == "launch":
                self.check()
            elif call.kind != "release" and self.abandoned_at is not None:
                call.device.stuck_since.setdefault(self._thread, time.monotonic())
            return proceed()
        finally:
            with self._leaving:  # so that an abort can never hit the next request's launch
                self._inside.pop()
                if call.device not in [outer.device for outer in self._inside]:
                    call.device.stuck_since.pop(self._thread, None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock for work that has a time limit of its own."""
        start, self._is_paused = time.monotonic(), True
        try:
            yield
        finally:
            self._due += time.monotonic() - start
            self._is_paused = False

    def seconds_left(self) -> float:
        return 10 * POLL_SECONDS if self._is_paused else self._due - time.monotonic()

    def abandon(self) -> None:
        """Mark the request as timed out, and abort its launches. The waiting thread calls this."""
        with self._leaving:
            self.abandoned_at = time.monotonic()
            for call in self._inside:
                call.device.stuck_since[self._thread] = self.abandoned_at
            is_abortable = bool(self._abortable())
        if is_abortable:
            _wait(_start(self._abort, "tensorbus-abort"), GRACE_SECONDS)  # an abort may hang too

    def _abortable(self) -> list[SharedDevice]:
        """The devices to abort: those in a launch, and those with queued work, which might never end."""
        launching = [call.device for call in self._inside if call.kind in _ABORTABLE]
        working = dict.fromkeys((*launching, *self.unfinished.copy().values()))
        return [device for device in working if device.aborts]

    def _abort(self) -> None:
        with self._leaving:
            for device in self._abortable():
                try:
                    device.abort()
                except Exception as error:
                    message = f"{device.label}: could not abort a launch: {type(error).__name__}: {error}"
                    warnings.warn(message, TensorbusWarning, stacklevel=2)


def within(
    seconds: float,
    devices: Sequence[SharedDevice],
    request: Callable[[], Result],
    clean_up: Callable[[], None],
) -> Result:
    """Run a request on another thread, and return its result or raise `DeviceTimeoutError`.

    `clean_up` is called on the request's thread once a result that came too late has been dropped.
    """
    deadline = Deadline(seconds, devices[0])
    outcome: dict[str, Callable[[], Result] | None] = {}  # the first to fill it decides

    def work() -> None:
        this_thread.deadline = deadline
        try:
            for device in devices:
                device.interceptors[deadline] = None
            if outcome.setdefault("result", _attempted(request)) is None:
                clean_up()
        finally:
            for device in devices:
                device.interceptors.pop(deadline, None)

    try:
        _wait_until(deadline, _start(work, "tensorbus-request"))
    finally:  # Ctrl-C abandons the request too
        if outcome.setdefault("result", None) is None:
            deadline.abandon()
    result = outcome["result"]
    if result is None:
        raise deadline.error()
    try:
        return result()
    finally:
        outcome.clear()
        del result  # an error would hold this frame, and through it itself


def _attempted(request: Callable[[], Result]) -> Callable[[], Result]:
    """Run the request, and return a function that returns its result or raises its error."""
    try:
        result = request()
    except BaseException as error:
        return functools.partial(_raise, [error])
    return lambda: result


def _raise(errors: list[BaseException]) -> Any:
    raise errors.pop()


def _start(work: Callable[[], None], name: str) -> threading.Lock:
    """Start work on a thread, and return a lock that is released at its end. Ctrl-C can spoil an `Event`."""
    running = threading.Lock()
    running.acquire()

    def work_and_tell() -> None:
        try:
            work()
        finally:
            running.release()

    in_background(work_and_tell, name)
    return running


def _wait_until(deadline: Deadline, running: threading.Lock) -> None:
    while (left := deadline.seconds_left()) > 0 and not _wait(running, left):
        pass


def _wait(running: threading.Lock, seconds: float) -> bool:
    return running.acquire(True, min(seconds, threading.TIMEOUT_MAX))
