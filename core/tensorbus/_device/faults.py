"""Faults that are injected into calls to a device."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tensorbus._device.timeouts import POLL_SECONDS, check_timeout, this_thread
from tensorbus._graph import Array, origins_of
from tensorbus._schema import setting_error
from tensorbus.errors import (
    ConfigError,
    DeviceError,
    DeviceLostError,
    OutOfMemoryError,
    did_you_mean,
    name_list,
)

if TYPE_CHECKING:
    from tensorbus._device.session import DeviceSession
    from tensorbus._device.shared_device import SharedDevice

Site = Literal["allocate", "copy", "compile", "launch"]
Effect = Literal["fail", "hang", "lose", "corrupt"]


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Something that is to go wrong on a device."""

    device: str = field(metadata={"help": "the device to inject it into"})
    at: Site = field(default="launch", metadata={"help": "the kind of call"})
    effect: Effect = field(default="fail", metadata={"help": "what happens to the call"})
    nth: int = field(default=1, metadata={"help": "the first such call that it strikes", "min": 1})
    times: int | Literal["always"] = field(
        default=1, metadata={"help": "how many calls in a row it strikes", "min": 1}
    )
    node: str | None = field(default=None, metadata={"help": "count only the calls made for this node"})
    seconds: float | None = field(
        default=None, metadata={"help": "how long a hang lasts; until the timeout by default", "min": 0}
    )

    def __post_init__(self) -> None:
        if self.effect == "corrupt" and self.at != "launch":
            raise ConfigError(f"only a launch has a result to corrupt, not {self.at!r}.", path=["at"])
        if self.seconds is not None and self.effect != "hang":
            raise ConfigError(f"only a hang lasts some seconds, not {self.effect!r}.", path=["seconds"])


class InjectedOutOfMemory(OutOfMemoryError):
    """Freeing memory does not help against this one."""


class ArmedFault:
    """A fault that is counting calls. As a context manager, it is disarmed on the way out.

    Attributes:
        calls: how many calls of its kind it has seen.
        fired: how many of them it has struck.
    """

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        self.calls = 0
        self.fired = 0
        self._places: list[tuple[SharedDevice, DeviceSession | None]] = []
        self._disarmed = False
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"ArmedFault({self.fault}, calls={self.calls}, fired={self.fired})"

    def disarm(self) -> None:
        """Strike no more calls, and end a hang."""
        self._disarmed = True
        while self._places:
            port, session = self._places.pop()
            port.faults.pop((self, session), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.disarm()

    def _arm(self, port: SharedDevice, session: DeviceSession | None = None) -> None:
        """Deadline the calls of one session on a device, or of all."""
        if not self._disarmed:
            self._places.append((port, session))
            port.faults[self, session] = None

    def _arm_model(self, sessions: Sequence[DeviceSession], path: Sequence[str | int] = ("device",)) -> None:
        """Deadline one model's calls. Raises `ConfigError` if it lacks the device."""
        by_name = {session.device_name.lower(): session for session in sessions}
        name = self.fault.device
        session = by_name.get(name.strip().lower().removesuffix(":0"))
        if session is None:
            listed = name_list(each.device_name for each in sessions) or "none"
            raise setting_error(path, f"the model has no device {name!r}. Its devices are: {listed}.")
        node = self.fault.node
        if node is not None and node not in (names := origins_of(session.graph.all_nodes())):
            problem = f"the model has no node {node!r}.{did_you_mean(node, names)}"
            raise setting_error([*path[:-1], "node"], problem)
        self._arm(session.port, session)

    def _meet(self, session: DeviceSession, nodes: Sequence[str]) -> bool:
        fault = self.fault
        if fault.node is not None and fault.node not in nodes:
            return False
        with self._lock:
            self.calls += 1
            number = self.calls
            if number < fault.nth or self.fired == fault.times:
                return False
            self.fired += 1
        if fault.effect == "hang":
            self._hang(session)
        elif fault.effect != "corrupt":
            raise self._error(number)
        return fault.effect == "corrupt"

    def _is_armed(self, session: DeviceSession) -> bool:
        return (self, session) in session.port.faults or (self, None) in session.port.faults

    def _hang(self, session: DeviceSession) -> None:
        seconds = self.fault.seconds
        end = time.monotonic() + (math.inf if seconds is None else seconds)
        while time.monotonic() < end and self._is_armed(session) and not session.closing:
            if seconds is None:
                check_timeout()
            time.sleep(POLL_SECONDS)
        check_timeout()

    def _error(self, number: int) -> DeviceError:
        fault = self.fault
        injected = f"injected at {fault.at} call {number}"
        if fault.effect == "lose":
            error: DeviceError = DeviceLostError(f"the device is lost ({injected})")
        elif fault.at == "allocate":
            error = InjectedOutOfMemory(f"out of memory ({injected})")
        else:
            error = DeviceError(f"the call failed ({injected})")
        error.nodes = (fault.node,) if fault.node else ()
        return error


def strike(session: DeviceSession, at: Site, times: int = 1) -> bool:
    """Show calls to the faults that are armed. They may raise or hang; True asks to corrupt the result."""
    armed = [
        each for each, only in list(session.port.faults) if each.fault.at == at and only in (None, session)
    ]
    nodes = this_thread.nodes
    return any([each._meet(session, nodes) for _ in range(times) for each in armed])  # noqa: C419


def corrupted(array: Any) -> Any:
    """A copy in which every finite number differs."""
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        return array
    changed: Array
    if array.dtype == np.bool_:
        changed = ~array
    elif "int" in array.dtype.name:
        changed = array.astype(np.int64) ^ 1
    else:
        wide = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
        changed = np.where(wide.real > 0, -wide - 1, 1 - wide)
    with np.errstate(all="ignore"):
        return np.asarray(changed).astype(array.dtype)
