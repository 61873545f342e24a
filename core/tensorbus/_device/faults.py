"""Faults that are injected into calls to a device."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from tensorbus._device.calls import DeviceCall, Interceptor
from tensorbus._device.session import DeviceSession
from tensorbus._device.shared_device import SharedDevice
from tensorbus._device.waiting import POLL_SECONDS, check_timeout, this_thread
from tensorbus._graph import Array, origins_of
from tensorbus._locks import fork_safe_lock
from tensorbus._registry import label_key
from tensorbus._schema import setting_error
from tensorbus.errors import (
    ConfigError,
    DeviceError,
    DeviceLostError,
    OutOfMemoryError,
    did_you_mean,
    name_list,
)

Site = Literal["allocate", "copy", "compile", "launch", "open"]
Effect = Literal["fail", "hang", "lose", "corrupt"]

_arming = fork_safe_lock()


@dataclass(frozen=True, kw_only=True)
class Fault:
    """The description of a fault to inject: on which device, at which call, and with what effect."""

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
        if self.node is not None and self.at == "open":
            raise ConfigError("a device is opened for a whole model, not for a node.", path=["node"])


class InjectedOutOfMemory(OutOfMemoryError):
    """An injected allocation failure. Unlike a real one, it is not retried after freeing memory."""


class ArmedFault:
    """An injected fault that is active. As a context manager, it is disarmed on exit.

    Attributes:
        calls: how many calls of its kind it has seen.
        fired: how many of them it has struck.
    """

    def __init__(self, fault: Fault) -> None:
        self.fault = fault
        self.calls = 0
        self.fired = 0
        self._places: list[tuple[_DeviceFaults, object]] = []
        self._disarmed = False
        self._lock = fork_safe_lock()

    def __repr__(self) -> str:
        return f"ArmedFault({self.fault}, calls={self.calls}, fired={self.fired})"

    def disarm(self) -> None:
        """Strike no more calls, and end a hang."""
        self._disarmed = True
        while self._places:
            faults, owner = self._places.pop()
            faults.remove(self, owner)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.disarm()

    def _take_turn(self) -> int | None:
        """Count a call, and return its number if the fault strikes it."""
        with self._lock:
            self.calls += 1
            if self.calls < self.fault.nth or self.fired == self.fault.times:
                return None
            self.fired += 1
            return self.calls


def arm(armed: ArmedFault, device: SharedDevice, owner: object = None) -> None:
    """Arm a fault on a device: for the calls of `owner`, a model or a runtime, or else for all calls."""
    if not armed._disarmed:
        with _arming:
            faults = _faults_of(device) or _DeviceFaults(device.interceptors)
            armed._places.append((faults, owner))
            faults.armed[armed, owner] = None
            device.interceptors[faults] = None


def arm_model(
    armed: ArmedFault, sessions: Sequence[DeviceSession], path: Sequence[str | int] = ("device",)
) -> None:
    """Have a fault watch one model's calls. Raises `ConfigError` if it lacks the device or the node."""
    by_name = {session.device_name.lower(): session for session in sessions}
    name, node = armed.fault.device, armed.fault.node
    session = by_name.get(label_key(name))
    if session is None:
        listed = name_list(each.device_name for each in sessions) or "none"
        raise setting_error(path, f"the model has no device {name!r}. Its devices are: {listed}.")
    if node is not None and node not in (names := origins_of(session.graph.all_nodes())):
        raise setting_error(
            [*path[:-1], "node"], f"the model has no node {node!r}.{did_you_mean(node, names)}"
        )
    arm(armed, session.shared, session.context)


def disarm_for(device: SharedDevice, owner: object) -> None:
    """Take the faults off a device that were armed for one model or one runtime."""
    if faults := _faults_of(device):
        for armed, only in faults.armed.copy():
            if only is owner:
                faults.remove(armed, owner)


def _faults_of(device: SharedDevice) -> _DeviceFaults | None:
    return next((each for each in device.interceptors.copy() if isinstance(each, _DeviceFaults)), None)


class _DeviceFaults:
    """The faults armed on one device, each with its owner. It is an interceptor while there are any."""

    applies_here = True

    def __init__(self, interceptors: dict[Interceptor, None]) -> None:
        self.armed: dict[tuple[ArmedFault, object], None] = {}
        self._interceptors = interceptors

    def remove(self, armed: ArmedFault, owner: object) -> None:
        with _arming:
            self.armed.pop((armed, owner), None)
            if not self.armed:
                self._interceptors.pop(self, None)

    def intercept(self, call: DeviceCall, proceed: Callable[[], Any]) -> Any:
        if call.kind != "launch":
            self._strike(call, call.kind)
            return proceed()
        # A device in host memory counts a copy for each input and output, and an allocation for each output.
        inputs, launch = call.arguments
        self._strike(call, "copy", len(inputs) * call.caller.on_host)
        is_corrupt = self._strike(call, "launch")
        results = proceed()
        if not isinstance(results, list | tuple):
            return results
        for kind in ("allocate", "copy"):
            self._strike(call, kind, len(results) * call.caller.on_host)
        return [launch.write(corrupted(launch.read(tensor))) for tensor in results] if is_corrupt else results

    def _strike(self, call: DeviceCall, kind: str, times: int = 1) -> bool:
        """Let the faults count a call, and raise or hang. Returns whether to corrupt the result."""
        is_corrupt = False
        for armed, owner in list(self.armed) * times:
            fault = armed.fault
            if (
                fault.at != kind
                or owner not in (None, *call.caller.owners)
                or fault.node not in (None, *call.nodes)
            ):
                continue
            if (number := armed._take_turn()) is None:
                continue
            if fault.effect == "hang":
                self._hang(call, armed, owner)
            elif fault.effect == "corrupt":
                is_corrupt = True
            else:
                raise _injected_error(fault, number)
        return is_corrupt

    def _hang(self, call: DeviceCall, armed: ArmedFault, owner: object) -> None:
        seconds, thread, stuck_since = armed.fault.seconds, threading.get_ident(), call.device.stuck_since
        end = time.monotonic() + (math.inf if seconds is None else seconds)
        is_endless = seconds is None and this_thread.deadline is None
        try:
            if is_endless:  # so that other models on the device can still be closed
                stuck_since[thread] = time.monotonic()
            while True:
                if time.monotonic() >= end or (armed, owner) not in self.armed or call.caller.closing:
                    break
                if seconds is None:
                    check_timeout()
                time.sleep(POLL_SECONDS)
        finally:
            if is_endless and thread in stuck_since:
                del stuck_since[thread]
        check_timeout()


def _injected_error(fault: Fault, number: int) -> DeviceError:
    injected = f"injected at {fault.at} call {number}"
    if fault.effect == "lose":
        error: DeviceError = DeviceLostError(f"the device is lost ({injected})")
    elif fault.at == "allocate":
        error = InjectedOutOfMemory(f"out of memory ({injected})")
    else:
        error = DeviceError(f"the call failed ({injected})")
    error.nodes = (fault.node,) if fault.node else ()
    return error


def corrupted(array: Any) -> Any:
    """A copy of an array in which every finite number is changed."""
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
