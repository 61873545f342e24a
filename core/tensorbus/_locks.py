"""Locks that a forked child can use, whichever of its parent's threads held them."""

from __future__ import annotations

import _thread
import functools
import os
import sys
import weakref
from typing import TYPE_CHECKING, Any, Protocol


class Lock(Protocol):
    """A reentrant lock."""

    def acquire(self, blocking: bool = ..., timeout: float = ...) -> bool: ...

    def release(self) -> None: ...

    def __enter__(self) -> bool: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


if sys.version_info >= (3, 14) and not TYPE_CHECKING:

    class _ReentrantLock(_thread.RLock):
        """A lock that Ctrl-C cannot leave held.

        Python 3.14 handles signals when a native `__enter__` returns, which is before `with` guards its body.
        It does not when one that is written in Python returns.
        """

        __slots__ = ()

        def __enter__(self) -> bool:
            depth = self._recursion_count()
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise

else:
    _ReentrantLock = _thread.RLock

_locks: set[weakref.ref[Any]] = set()


def fork_safe_lock() -> Lock:
    """A `threading.RLock` that is free again in a forked child, if another thread held it at the fork."""
    lock = _ReentrantLock()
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


def _locks_of_cached_properties() -> list[Any]:
    """The locks of our cached properties. Before Python 3.12, each has one lock for all instances."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("tensorbus")]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    members = (member for each in classes for member in vars(each).values())
    return [vars(member)["lock"] for member in members if type(member) is functools.cached_property]


def _free_in_child() -> None:
    for lock in _living() + (_locks_of_cached_properties() if sys.version_info < (3, 12) else []):
        if not holds(lock):
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_in_child)
