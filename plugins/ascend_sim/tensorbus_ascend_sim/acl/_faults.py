"""Fault injection: error codes that a test asks calls to return."""

from __future__ import annotations

import threading
from dataclasses import dataclass


@dataclass(eq=False)
class Fault:
    """An injected failure of one call, as `acl.sim.inject` returns it.

    Attributes:
        calls: how often the function has been called since the fault was injected.
        fired: how many of those calls failed through it.
    """

    call: str
    code: int
    after: int
    times: int | None
    calls: int = 0
    fired: int = 0

    def cancel(self) -> None:
        """Let all later calls succeed."""
        self.times = self.fired


class Faults:
    """All the faults that have been injected in a process."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._lock = threading.RLock()

    def add(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    def fire(self, call: str) -> int:
        """Count a call, and return the code that it is to fail with, or 0."""
        code = 0
        with self._lock:
            for fault in self._faults:
                if fault.call == call:
                    fault.calls += 1
                    if not code and fault.calls > fault.after and fault.fired != fault.times:
                        fault.fired += 1
                        code = fault.code
        return code
