"""Waiting for locks and for other threads, in ways that a timeout can end and Ctrl-C cannot spoil.

Python raises `KeyboardInterrupt` on entering a function, after a call to native code, or where a loop turns.
So this package undoes what it did in a `finally` that makes no call before the undoing, never in a context
manager that is written in Python, whose `__exit__` might not begin.

From Python 3.12 on, a loop that ends in an `if`, or a `while` with a condition, may turn outside the `try`
around it, so that Ctrl-C skips the `finally`. Such loops are written with `continue` or `while True` instead.
"""

from __future__ import annotations

import _thread
import contextvars
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from tensorbus._locks import Lock

POLL_SECONDS = 0.001

_LOCK_POLL_SECONDS = 0.02

Result = TypeVar("Result")


class TimeLimit(Protocol):
    def check(self) -> None:
        """Raise if the thread's work is to be given up."""


class _ThisThread(threading.local):
    """The time limits of the current thread.

    Attributes:
        deadline: that of the request which the thread runs, if the request has a timeout.
        patience: that of the close which the thread runs, if a caller is waiting for it.
        in_background: whether `in_background` started the thread.
    """

    deadline: Any = None
    patience: TimeLimit | None = None
    in_background = False


this_thread = _ThisThread()

background_work: set[Callable[[], None]] = set()
"""What `in_background` has started and is not done yet."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background_work.clear)


def check_timeout() -> None:
    """Raise if this thread's request has timed out."""
    if this_thread.deadline is not None:
        this_thread.deadline.check()


def pause(cleaning_up: bool = False) -> None:
    """Sleep for a moment in a loop that waits for another thread, or raise if the wait is to end."""
    _check_limits(cleaning_up)
    time.sleep(POLL_SECONDS)


def holding(
    locks: Sequence[Lock], function: Callable[..., Result], *arguments: Any, cleaning_up: bool = False
) -> Result:
    """Call a function under whichever of the locks is free first.

    A request's timeout ends the wait for a lock, unless the call is `cleaning_up`.
    """
    lock, seconds = None, 0.0
    try:
        while True:
            for lock in locks:
                if not lock.acquire(True, seconds):
                    continue
                return function(*arguments)
            _check_limits(cleaning_up)
            seconds = _LOCK_POLL_SECONDS if len(locks) == 1 else POLL_SECONDS
    finally:
        if lock is not None:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # it was never acquired
                pass


def in_background(work: Callable[[], None], name: str) -> None:
    """Start a thread that may wait for a device for ever, without keeping the process alive."""

    def main() -> None:
        this_thread.in_background = True
        try:
            work()
        finally:
            background_work.discard(work)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(main,), name=name, daemon=True)
    try:
        background_work.add(work)
        # `start` takes locks and waits, which a finalizer or a signal handler must not. A bare thread may.
        _thread.start_new_thread(thread.start, ())
    except BaseException:
        background_work.discard(work)
        raise


def _check_limits(cleaning_up: bool) -> None:
    if this_thread.patience is not None:
        this_thread.patience.check()
    elif not cleaning_up:
        check_timeout()
