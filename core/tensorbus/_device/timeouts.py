"""Requests with a timeout, and cleaning up beside one that does not come back.

Nothing can interrupt a call into a device. So such a request runs on a thread of its own, which the caller
abandons when the time is up. That thread stops at its next launch, and frees what it held.
"""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING, TypeVar

from tensorbus.errors import DeviceTimeoutError

if TYPE_CHECKING:
    from tensorbus._device.shared_device import SharedDevice

POLL_SECONDS = 0.001

# How long after its timeout a launch is still waited for, by whoever closes its model or its device.
_GRACE_SECONDS = 1.0

Result = TypeVar("Result")


class _ThisThread(threading.local):
    watch: Deadline | None = None
    nodes: Sequence[str] = ()
    may_block = False


this_thread = _ThisThread()


class Deadline:
    """Follows one request through the devices.

    Attributes:
        abandoned_at: when its caller stopped waiting, on the monotonic clock.
        inside: the calls that it is in now, outermost first.
    """

    def __init__(self, seconds: float, first: SharedDevice) -> None:
        self.abandoned_at: float | None = None
        self.inside: list[SharedDevice] = []
        self._seconds = seconds
        self._latest: tuple[SharedDevice, Sequence[str]] = (first, ())

    def check(self) -> None:
        if self.abandoned_at is not None:
            raise self.error()

    def error(self) -> DeviceTimeoutError:
        port, nodes = self._latest
        error = DeviceTimeoutError(f"the request did not finish within {self._seconds:g} s")
        error.device, error.nodes = port.label, tuple(nodes)
        return error

    def approach(self, port: SharedDevice, nodes: Sequence[str]) -> None:
        """Wait for a stuck device where the wait can end, so that threads do not pile up on its lock."""
        self.check()
        if not self.inside:
            self._latest = (port, nodes)
            while port.launch_lock is not None and port.is_stuck():
                time.sleep(POLL_SECONDS)
                self.check()

    def enter(self, port: SharedDevice, nodes: Sequence[str]) -> None:
        if not self.inside and (nodes or port is not self._latest[0]):
            self._latest = (port, nodes)
        self.inside.append(port)


@contextlib.contextmanager
def visiting(port: SharedDevice, nodes: Sequence[str]) -> Iterator[None]:
    """Note that this thread is in a device, or waiting for it, for faults and timeouts to name."""
    watch, outer = this_thread.watch, this_thread.nodes
    this_thread.nodes = outer or nodes
    if watch is not None:
        watch.enter(port, nodes)
    try:
        yield
    finally:
        this_thread.nodes = outer
        if watch is not None:
            watch.inside.pop()


def check_timeout() -> None:
    """Raise if this thread's request has been abandoned."""
    if this_thread.watch is not None:
        this_thread.watch.check()


def within(
    seconds: float, ports: Sequence[SharedDevice], request: Callable[[], Result], clean_up: Callable[[], None]
) -> Result:
    """The result of a request that uses these ports, or `DeviceTimeoutError`.

    `clean_up` is called on the request's thread once a result that came too late has been dropped.
    """
    watch = Deadline(seconds, ports[0])
    outcome: Future[Result] = Future()
    finished = threading.Event()

    def work() -> None:
        this_thread.watch = watch
        try:
            _settle(outcome, request)
            if outcome.cancelled():
                clean_up()
        finally:
            for port in ports:
                port.watches.discard(watch)
            finished.set()

    for port in ports:
        port.watches.add(watch)
    try:
        in_background(work, "tensorbus-request")
        finished.wait(min(seconds, threading.TIMEOUT_MAX))
    finally:  # Ctrl-C abandons the request too
        timed_out = watch.error()
        if outcome.cancel():
            watch.abandoned_at = time.monotonic()
    if outcome.cancelled():
        raise timed_out
    return outcome.result()


def without_hanging(close: Callable[[], None], ports: Collection[SharedDevice], *, wait: bool = True) -> None:
    """Call `close`, which enters these ports. Behind an abandoned request, it ends in the background."""
    if this_thread.may_block or not any(port.watches for port in ports):
        close()
        return
    thread = in_background(close)
    while wait and thread.is_alive() and not any(port.is_stuck(_GRACE_SECONDS) for port in ports):
        thread.join(POLL_SECONDS)


def _settle(outcome: Future[Result], request: Callable[[], Result]) -> None:
    with contextlib.suppress(InvalidStateError):
        try:
            result = request()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)


def in_background(work: Callable[[], None], name: str = "tensorbus-close") -> threading.Thread:
    """Start a thread that may wait for a device for ever, without keeping the process alive."""

    def main() -> None:
        this_thread.may_block = True
        work()

    thread = threading.Thread(target=contextvars.copy_context().run, args=(main,), name=name, daemon=True)
    thread.start()
    return thread
