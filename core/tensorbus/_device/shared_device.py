"""The gate through which every call to a device goes, and the device's recovery from a loss."""

from __future__ import annotations

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any, TypeVar

from tensorbus._contract import Device
from tensorbus._device.calls import (
    CLEANING_UP,
    Caller,
    CallKind,
    DeviceCall,
    Generation,
    Interceptor,
    StaleError,
    typed_error,
)
from tensorbus._device.waiting import holding, pause, this_thread
from tensorbus._locks import Lock, fork_safe_lock
from tensorbus._registry import device_label
from tensorbus.errors import DeviceLostError, InvalidParameterError

# How long a fork waits for the calls that other threads are making.
_FORK_SECONDS = 2.0

Result = TypeVar("Result")


class SharedDevice:
    """Wraps one device object, and enforces its `concurrency` across all models and runtimes.

    Attributes:
        interceptors: the deadlines and faults that wrap its calls now.
        stuck_since: for each thread whose call has timed out or hangs, the time at which that became known.
        accounts: the bytes in use in each of its memories, by the memory's id.
        is_exclusive: whether it takes only one call at a time, of any kind.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.label = device_label(device)
        self.interceptors: dict[Interceptor, None] = {}
        self.stuck_since: dict[int, float] = {}
        self.accounts: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.is_exclusive = device.concurrency == 1
        self._launch_locks = tuple(fork_safe_lock() for _ in range(device.concurrency or 0))
        self._call_locks = self._launch_locks if self.is_exclusive else ()
        self._inside: dict[int, Sequence[str]] = {}
        self._generation = Generation()
        self._recovering = fork_safe_lock()
        self._unowned = _NoSession()

    @staticmethod
    def of(device: Device) -> SharedDevice:
        """The one `SharedDevice` of a device object, even if several runtimes have that object."""
        with _devices_lock:
            return _devices.get(id(device)) or _devices.setdefault(id(device), SharedDevice(device))

    @property
    def resets(self) -> bool:
        return _overrides(self.device, "reset")

    @property
    def aborts(self) -> bool:
        return _overrides(self.device, "abort")

    def call(
        self,
        caller: Caller | None,
        kind: CallKind,
        nodes: Sequence[str],
        function: Callable[..., Result],
        *arguments: Any,
    ) -> Result:
        """Call `function` under the device's lock, and turn what it raises into a `TensorbusError`.

        `nodes` are the user's nodes that the call is for, which errors name.
        """
        thread, inside = get_ident(), self._inside
        if caller is None:
            caller = self._unowned
        is_outermost = thread not in inside
        if is_outermost:
            inside[thread] = (
                nodes  # before the check for a loss, so that a recovery cannot overlook this call
            )
            locks = self._launch_locks if kind == "launch" else self._call_locks
        else:
            nodes, locks = inside[thread] or nodes, ()
        try:
            if locks:
                if self.interceptors and this_thread.deadline is not None:
                    this_thread.deadline.approach(self, nodes)
                make = functools.partial(self._make, caller, kind, nodes, function, arguments)
                return holding(locks, make, cleaning_up=kind in CLEANING_UP)
            if self.interceptors or caller.generation.lost:
                return self._make(caller, kind, nodes, function, arguments)
            return function(*arguments)
        except Exception as error:
            self._note_loss(caller, error)
            if (typed := typed_error(error, self.label, nodes)) is error:
                raise
            raise typed from error
        finally:
            typed = None  # type: ignore[assignment]  # in a cycle with this frame, it would keep device memory
            if is_outermost:
                del inside[thread]

    def recover(self) -> None:
        """If the device is lost, close all its sessions, and reset it if it can be."""
        holding([self._recovering], self._recover)

    def admit(self, caller: Caller) -> None:
        """Get the device ready for a session to open, first recovering it if it was lost."""
        holding([self._recovering], self._admit, caller)

    def dismiss(self, caller: Caller) -> None:
        """Forget a session that has closed. After a loss, the last to go leaves the device reset."""
        generation = caller.generation
        generation.callers.pop(caller, None)
        if generation.lost and self.resets and not generation.callers and not self.is_entered():
            holding([self._recovering], self._recover, cleaning_up=True)

    def abort(self) -> None:
        """Tell the device to stop a launch. This is the one call that does not wait for its turn."""
        generation = self._generation
        try:
            self.device.abort()
        except DeviceLostError:
            generation.lost = True

    def is_entered(self) -> bool:
        """Whether this thread is in a call to the device, as a signal handler may find it."""
        return get_ident() in self._inside

    def require_outside(self) -> None:
        """Raise if this thread is already in a call to the device."""
        if get_ident() in self._inside:
            raise InvalidParameterError(
                f"device {self.label} takes one call at a time, and this thread is in one already. A signal "
                "handler or a kernel cannot load or run a model on the device that it interrupted."
            )

    @property
    def has_sessions(self) -> bool:
        return bool(self._generation.callers)

    def is_stuck(self, seconds: float = 0.0) -> bool:
        """Whether another thread's call has been stuck in the device for that long."""
        if not self.stuck_since:
            return False
        latest = time.monotonic() - seconds
        return any(
            since <= latest and thread != get_ident() for thread, since in self.stuck_since.copy().items()
        )

    def _make(
        self,
        caller: Caller,
        kind: CallKind,
        nodes: Sequence[str],
        function: Callable[..., Result],
        arguments: Any,
    ) -> Result:
        if caller.generation.lost and kind not in CLEANING_UP:
            raise StaleError("the device was lost, and with it all that this request had there")
        try:
            if not self.interceptors:
                return function(*arguments)
            call = DeviceCall(self, caller, kind, nodes, arguments)
            proceed = functools.partial(function, *arguments)
            chain = [each for each in self.interceptors.copy() if each.applies_here]
            # A deadline must see the hangs that faults inject, so it goes outermost.
            for each in sorted(chain, key=lambda each: each is this_thread.deadline):
                proceed = functools.partial(each.intercept, call, proceed)
            return proceed()
        except DeviceLostError as error:
            self._note_loss(caller, error)  # before the next thread gets the lock
            raise

    def _note_loss(self, caller: Caller, error: Exception) -> None:
        if isinstance(error, DeviceLostError) and error.device in (None, self.label):
            caller.generation.lost = True

    def _admit(self, caller: Caller) -> None:
        self._recover()
        caller.generation = self._generation
        self._generation.callers[caller] = None

    def _recover(self) -> None:
        """Close all sessions of a lost device and reset it, so that nothing old reaches it once reopened."""
        if not self._generation.lost:
            return
        self._wait_until_unused()
        for caller in reversed(list(self._generation.callers)):
            self.call(caller, "release", (), caller.close)
        self._wait_until_unused()  # another thread may have taken a handle to free it
        if self.resets:
            self.call(None, "release", (), self.device.reset)
        self._generation = Generation()

    def _wait_until_unused(self) -> None:
        if this_thread.deadline is not None:
            this_thread.deadline.approach(self, ())
        while self._inside.copy().keys() - {get_ident()}:
            pause()

    def _hold_for_fork(self, until: float) -> None:
        for lock in self._launch_locks:
            _forking.held.append(lock)
            if not lock.acquire(True, 0 if self.is_stuck() else max(until - time.monotonic(), 0)):
                _forking.held.pop()
                _forking.mid_call.append(self)


class _NoSession:
    """Stands for the caller of `reset` and `close`, which belong to no session."""

    owners: tuple[object, ...] = ()
    closing = on_host = False

    def __init__(self) -> None:
        self.generation = Generation()

    def close(self) -> None:
        """Do nothing, since there is nothing to give back."""


def _overrides(device: Device, name: str) -> bool:
    method = getattr(device, name)
    return callable(method) and getattr(method, "__func__", None) is not getattr(Device, name)


_devices: weakref.WeakValueDictionary[int, SharedDevice] = weakref.WeakValueDictionary()
_devices_lock = fork_safe_lock()


class _Forking(threading.local):
    def __init__(self) -> None:
        self.held: list[Lock] = []
        self.mid_call: list[SharedDevice] = []


_forking = _Forking()


def _all_devices() -> list[SharedDevice]:
    return [device for reference in _devices.valuerefs() if (device := reference()) is not None]


def _before_fork() -> None:
    """Wait for other threads' device calls, since a fork inside one would copy a half-changed device."""
    until = time.monotonic() + _FORK_SECONDS
    for device in _all_devices():
        device._hold_for_fork(until)


def _after_fork() -> None:
    _forking.mid_call.clear()
    while _forking.held:
        try:  # noqa: SIM105
            _forking.held.pop().release()
        except RuntimeError:  # Ctrl-C ended the wait for it
            pass


def _after_fork_in_child() -> None:
    for device in _all_devices():
        device.stuck_since.clear()
        for thread in device._inside.keys() - {get_ident()}:
            del device._inside[thread]
    for device in _forking.mid_call:
        device._generation.lost = True
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
