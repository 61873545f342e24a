"""An audit of every call to a device's memory, whoever makes it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tensorbus._contract import Memory
from tensorbus.errors import OutOfMemoryError
from tensorbus.testing.conformance._outcome import ALIASING, DOUBLE_FREE, Violation

JUNK = 0xFF  # NaN in every float type
_MOST_JUNK = 1 << 20


class MemoryAudit:
    """Hooks a memory's `allocate` and `free` to track its handles, and fills new allocations with junk.

    Attributes:
        violations: what it saw go wrong.
        countdown: if positive, the allocation that brings it to zero fails.
    """

    def __init__(self) -> None:
        self.violations: list[Violation] = []
        self.countdown = 0
        self._live: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.RLock()

    @property
    def allocations(self) -> int:
        return len(self._live)

    def forget_all(self) -> None:
        """Forget every allocation, after the device has been reset."""
        with self._lock:
            self._live.clear()

    def attach(self, memory: Memory | None) -> None:
        if memory is not None and "allocate" not in vars(memory):
            vars(memory).update(
                allocate=functools.partial(self._allocate, memory, memory.allocate),
                free=functools.partial(self._free, memory, memory.free),
            )

    def _allocate(
        self, memory: Memory, allocate: Callable[..., Any], nbytes: int, *args: Any, **kw: Any
    ) -> Any:
        with self._lock:
            self.countdown -= 1
            if self.countdown == 0:
                raise OutOfMemoryError("the conformance kit made this allocation fail")
        handle = allocate(nbytes, *args, **kw)
        if nbytes:  # empty allocations may well share a handle
            memory.write(handle, np.full(min(nbytes, _MOST_JUNK), JUNK, np.uint8))
        with self._lock:
            key = _key(memory, handle)
            count = self._live.get(key, (None, 0))[1]
            if count and nbytes and (key, "empty") not in self._live:
                self.violations.append(
                    Violation(ALIASING, f"allocate gave the handle {handle!r:.40} while it was in use")
                )
            key = key if nbytes else (key, "empty")
            self._live[key] = (handle, self._live.get(key, (None, 0))[1] + 1)
        return handle

    def _free(self, memory: Memory, free: Callable[..., None], handle: Any, *args: Any, **kw: Any) -> None:
        with self._lock:
            key = _key(memory, handle)
            key = (key, "empty") if (key, "empty") in self._live else key
            if key not in self._live:
                self.violations.append(Violation(DOUBLE_FREE, f"the handle {handle!r:.40} was freed twice"))
                return
            count = self._live.pop(key)[1]
            if count > 1:
                self._live[key] = (handle, count - 1)
        free(handle, *args, **kw)


def _key(memory: Memory, handle: Any) -> Hashable:
    return (id(memory), handle if isinstance(handle, Hashable) else id(handle))
