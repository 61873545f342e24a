"""Closes models and runtimes without deadlock, even from a signal handler or beside a device that hangs.

A close can be cut short and begun again. So one that cannot go on here is handed to a thread of its own.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
import weakref
from collections.abc import Callable, Collection
from typing import Any, Protocol

from tensorbus._device.shared_device import SharedDevice
from tensorbus._device.waiting import POLL_SECONDS, background_work, in_background, this_thread
from tensorbus._locks import holds_any_lock

# How long a close waits for a launch after that has timed out, or while its own thread holds a lock.
GRACE_SECONDS = 1.0

# How long after it began a close in the background is still waited for, by whoever needs its memory.
_SETTLE_SECONDS = 5.0


class Closable(Protocol):
    """A model or a runtime, as `close_safely` needs it."""

    @property
    def devices(self) -> Collection[SharedDevice]: ...

    def refuse_requests(self) -> None:
        """Count as closed from now on. This never waits."""

    def is_in_use_by_this_thread(self) -> bool:
        """Whether closing would have to wait for a frame further up this thread's stack."""

    def close_now(self) -> None:
        """Wait for other threads, and give everything back."""


class _OutOfPatience(BaseException):
    """Unwinds a close, past the handlers of devices' errors."""


class _Patience:
    """The limit on how long a close waits before it is handed to a background thread."""

    def __init__(self, devices: Collection[SharedDevice]) -> None:
        self._devices = devices
        # Another thread may need a lock that this one holds, to finish what the close waits for.
        self._until = time.monotonic() + GRACE_SECONDS if holds_any_lock() else None

    def check(self) -> None:
        is_late = self._until is not None and time.monotonic() > self._until
        if is_late or any(device.is_stuck(GRACE_SECONDS) for device in self._devices):
            raise _OutOfPatience


_closing: dict[object, tuple[Closable, float]] = {}
_finalizers: dict[Closable, weakref.ref[Any]] = {}

# A fork drops what only the parent's other threads held, before the child is fit to start a thread.
_ready_process = os.getpid()
_dropped_by_fork: list[Closable] = []


def close_safely(closable: Closable) -> bool:
    """Close on this thread, unless that would wait for the thread itself or for a device that is stuck.

    Returns whether the close has finished.
    """
    closable.refuse_requests()
    if not closable.is_in_use_by_this_thread():
        outer = this_thread.patience
        try:
            this_thread.patience = _Patience(closable.devices)
            closable.close_now()
        except _OutOfPatience:
            pass
        else:
            _finalizers.pop(closable, None)
            return True
        finally:
            this_thread.patience = outer
    _close_in_background(closable)
    return False


def close_when_dropped(owner: object, closable: Closable) -> None:
    """Close in the background once nothing refers to `owner`."""
    _finalizers[closable] = weakref.ref(owner, lambda _: _close_in_background(closable))


def keep_open(closable: Closable) -> None:
    """Undo `close_when_dropped`."""
    _finalizers.pop(closable, None)


def finish_closing() -> None:
    """Wait for the closes that run in the background, unless a device or this thread holds them up."""
    for closable in _dropped_by_fork.copy():
        _close_in_background(closable)
    _dropped_by_fork.clear()
    for job, (closable, start) in _closing.copy().items():
        while (
            job in background_work
            and time.monotonic() < start + _SETTLE_SECONDS
            and not this_thread.in_background
            and not closable.is_in_use_by_this_thread()
            and not any(device.is_stuck() for device in closable.devices)
        ):
            time.sleep(POLL_SECONDS)


def _close_in_background(closable: Closable, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    def work() -> None:
        try:
            closable.close_now()
        finally:
            _finalizers.pop(closable, None)
            del _closing[work]

    if is_finalizing():  # by then this module's own names may be gone
        return
    if os.getpid() != _ready_process:
        _dropped_by_fork.append(closable)
    else:
        _closing[work] = (closable, time.monotonic())
        try:
            in_background(work, "tensorbus-close")
        except RuntimeError:  # no more threads are to be had, as at exit
            del _closing[work]


@atexit.register
def _at_exit() -> None:
    _finalizers.clear()
    _dropped_by_fork.clear()
    finish_closing()


def _after_fork_in_child() -> None:
    global _ready_process
    _ready_process = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
