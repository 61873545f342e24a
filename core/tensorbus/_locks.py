"""Locks that a forked child can use, whichever of its parent's threads held them."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any, Protocol


class Lock(Protocol):
    """A reentrant lock."""

    def acquire(self, blocking: bool = ..., timeout: float = ...) -> bool: ...

    def release(self) -> None: ...

    def __enter__(self) -> bool: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


_locks: set[weakref.ref[Any]] = set()


def fork_safe_lock() -> Lock:
    """A `threading.RLock` that is free again in a forked child, if another thread held it at the fork."""
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def holds(lock: Any) -> bool:
    """Whether this thread holds the lock."""
    return bool(lock._is_owned())


def holds_any_lock() -> bool:
    """Whether this thread holds any of these locks, as a signal handler or a device's callback may."""
    return any(map(holds, _living()))


def _living() -> list[Any]:
    return [lock for reference in _locks.copy() if (lock := reference()) is not None]


def _free_in_child() -> None:
    for lock in _living():
        if not holds(lock):
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_in_child)
