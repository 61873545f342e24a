"""Keeps a model running through device errors: rebuilding after a loss, falling back, and timeouts."""

from __future__ import annotations

import functools
import itertools
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tensorbus._device import (
    InjectedOutOfMemory,
    StaleError,
    check_timeout,
    holding,
    is_lost,
    this_thread,
    within,
)
from tensorbus._executor.hybrid_model import HybridModel, Retired
from tensorbus._executor.program import Program
from tensorbus._locks import Lock, fork_safe_lock
from tensorbus._placement import Flow
from tensorbus.errors import DeviceError, FallbackWarning, OutOfMemoryError, PlacementError

Failed = Mapping[str, str]
"""Devices to do without, and what went wrong on each."""

Result = TypeVar("Result")

# How often a request starts again because others keep losing its device.
_MOST_RESTARTS = 32


class Recovery:
    """Runs a model's requests, and retries them after device errors.

    It owns the model's program, and one more for each set of devices that a request has had to do without.

    Attributes:
        program: the one that each request tries first.
    """

    def __init__(
        self, hybrid: HybridModel, flow: Flow, *, fallback: bool = False, nested: bool = False
    ) -> None:
        """Build the program. A `nested` one is a host function, which runs inside another device's call."""
        self._hybrid = hybrid
        self._flow = flow
        self._fallback = fallback
        self._exclusive = [device for device in hybrid.devices if device.is_exclusive and not nested]
        self._dropped: Failed = {}
        self._programs: dict[frozenset[str], Program] = {}
        self._locks: dict[frozenset[str], Lock] = {}
        for device in self._exclusive:
            device.require_outside()
        self.program = self._load()

    def execute(self, tensors: Sequence[Any], kept: int = 0, timeout: float | None = None) -> Sequence[Any]:
        """Run one request, and recover from a device's failure if possible. Each attempt gets `timeout`."""
        for device in self._exclusive:
            device.require_outside()
        if timeout is None:
            try:
                return self._hybrid.execute(self.program, tensors, kept)
            except (Retired, StaleError):
                pass
            except DeviceError as error:
                return self._redo(error, self._dropped, tensors, kept, timeout)
        return self._attempt(self._dropped, tensors, kept, timeout)

    def release(self) -> None:
        """Let go of the programs, and so of the weights, once the model is closed."""
        self._programs.clear()
        self.program = Program((), (), ())
        self._flow = Flow((), (), (), {})

    def _load(self) -> Program:
        errors: list[DeviceError] = []
        while True:
            try:
                program = _restarting(functools.partial(self._program, self._dropped))
                break
            except PlacementError as nowhere:
                if errors:
                    raise errors[-1] from nowhere
                raise
            except DeviceError as error:
                if not self._can_do_without(error, self._dropped):
                    raise
                errors.append(error)
                self._dropped = _also(self._dropped, error)
        for session in self._hybrid.sessions:
            if session.device_name in self._dropped:
                session.close()
                session.history.has_warned = True
        for each in errors:
            _warn(each, f"model {self._hybrid.name!r} is loaded without it")
        return program

    def _attempt(
        self, failed: Failed, tensors: Sequence[Any], kept: int, timeout: float | None, again: bool = False
    ) -> Sequence[Any]:
        def run() -> Sequence[Any]:
            return self._hybrid.execute(self._program(failed), tensors, kept, this_thread.deadline)

        request = functools.partial(_restarting, run, tensors)
        try:
            if timeout is None:
                return request()
            devices = sorted(self._hybrid.devices, key=lambda device: device.label in failed)
            return within(timeout, devices, request, self._hybrid.collect)
        except DeviceError as error:
            return self._redo(error, failed, tensors, kept, timeout, again)

    def _redo(
        self,
        error: DeviceError,
        failed: Failed,
        tensors: Sequence[Any],
        kept: int,
        timeout: float | None,
        again: bool = False,
    ) -> Sequence[Any]:
        """Retry a failed request after freeing memory, or else without the device, or raise its error."""
        try:
            if not again and self._made_room(error):
                return self._attempt(failed, tensors, kept, timeout, again=True)
            if not self._can_do_without(error, failed) or any(map(is_lost, tensors)):
                raise error
            try:
                results = self._attempt(_also(failed, error), tensors, kept, timeout)
            except PlacementError as nowhere:
                raise error from nowhere
            _warn(error, "the request was redone without it")
            return results
        finally:
            del error  # in a cycle with this frame, it would keep the model and its state until a collection

    def _made_room(self, error: DeviceError) -> bool:
        """If the device ran out of memory, drop the plans that hold some, and say whether there were any."""
        if not isinstance(error, OutOfMemoryError) or isinstance(error, InjectedOutOfMemory):
            return False
        calls = [call for call in self._hybrid.active_calls() if call.session.device_name == error.device]
        traceback.clear_frames(error.__traceback__)  # they hold on to tasks
        dropped = sum(call.drop_other_shapes() for call in calls)
        self._hybrid.collect()
        return dropped > 0

    def _can_do_without(self, error: DeviceError, failed: Failed) -> bool:
        left = {session.device_name for session in self._hybrid.sessions}.difference(failed)
        return self._fallback and error.device in left and len(left) > 1

    def _program(self, failed: Failed) -> Program:
        key = frozenset(failed)
        program = self._programs.get(key)
        if program is not None and not program.is_retired:
            return program
        return holding([self._locks.setdefault(key, fork_safe_lock())], self._build, failed)

    def _build(self, failed: Failed) -> Program:
        program = self._programs.get(frozenset(failed))
        if program is None or program.is_retired:
            program = self._hybrid.build(self._flow, failed)
            if failed is self._dropped:
                self.program = program
            self._programs[frozenset(failed)] = program
        return program


def _restarting(work: Callable[[], Result], tensors: Sequence[Any] = ()) -> Result:
    """Call `work`, and again if another request's device loss gets in its way. Runs have no side effects."""
    restarts = itertools.count(1)
    while True:
        try:
            return work()
        except Retired:
            pass
        except StaleError:
            if next(restarts) > _MOST_RESTARTS or any(map(is_lost, tensors)):
                raise
        check_timeout()


def _also(failed: Failed, error: DeviceError) -> Failed:
    return {**failed, error.device or "": f"failed: {Exception.__str__(error)}"}


def _warn(error: DeviceError, outcome: str) -> None:
    warnings.warn(f"{error}; {outcome}", FallbackWarning, stacklevel=2)
