"""Keeps a model running through device errors: rebuilding after a loss, falling back, and timeouts."""

from __future__ import annotations

import functools
import threading
import traceback
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tensorbus._device import InjectedOutOfMemory, is_lost, within
from tensorbus._executor.hybrid_model import HybridModel, Retired
from tensorbus._executor.program import Program
from tensorbus._placement import Flow
from tensorbus.errors import DeviceError, FallbackWarning, OutOfMemoryError, PlacementError

Failed = Mapping[str, str]
"""Devices to do without, and what went wrong on each."""


class Recovery:
    """Owns a model's program, and one more for each set of devices that a request has had to do without.

    Attributes:
        program: the one that each request tries first.
    """

    def __init__(self, engine: HybridModel, flow: Flow, *, fallback: bool) -> None:
        self._engine = engine
        self._flow = flow
        self._fallback = fallback
        self._dropped: Failed = {}
        self._programs: dict[frozenset[str], Program] = {}
        self._locks: dict[frozenset[str], threading.Lock] = {}
        for port in engine.ports:
            port.tell_of_loss(engine)
        self.program = self._load()

    def execute(self, tensors: Sequence[Any], kept: int = 0, timeout: float | None = None) -> Sequence[Any]:
        """Like `HybridModel.execute`. The timeout holds for each attempt."""
        if timeout is None:
            try:
                return self._engine.execute(self.program, tensors, kept)
            except Retired:
                pass
            except DeviceError as error:
                return self._redo(error, self._dropped, tensors, kept, timeout)
        return self._attempt(self._dropped, tensors, kept, timeout)

    def release(self) -> None:
        """Let go of the programs, and so of the weights, once the engine is closed."""
        self._programs.clear()
        self.program = Program((), (), ())
        self._flow = Flow((), (), (), {})

    def _load(self) -> Program:
        errors: list[DeviceError] = []
        while True:
            try:
                program = self._program(self._dropped)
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
        for session in self._engine.sessions:
            if session.device_name in self._dropped:
                session.close()
                session.has_warned = True
        for each in errors:
            _warn(each, f"model {self._engine.name!r} is loaded without it")
        return program

    def _attempt(
        self, failed: Failed, tensors: Sequence[Any], kept: int, timeout: float | None, again: bool = False
    ) -> Sequence[Any]:
        request = functools.partial(self._run, failed, tensors, kept)
        try:
            if timeout is None:
                return request()
            ports = sorted(self._engine.ports, key=lambda port: port.label in failed)
            return within(timeout, ports, request, self._engine.collect)
        except DeviceError as error:
            return self._redo(error, failed, tensors, kept, timeout, again)

    def _run(self, failed: Failed, tensors: Sequence[Any], kept: int) -> Sequence[Any]:
        while True:
            try:
                return self._engine.execute(self._program(failed), tensors, kept)
            except Retired:
                continue

    def _redo(
        self,
        error: DeviceError,
        failed: Failed,
        tensors: Sequence[Any],
        kept: int,
        timeout: float | None,
        again: bool = False,
    ) -> Sequence[Any]:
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

    def _made_room(self, error: DeviceError) -> bool:
        """A device that is compiled for each shape may be full of the weights of other shapes."""
        if not isinstance(error, OutOfMemoryError) or isinstance(error, InjectedOutOfMemory):
            return False
        calls = [call for call in self._engine.active_calls() if call.session.device_name == error.device]
        traceback.clear_frames(error.__traceback__)  # they hold on to tasks
        return sum(call.drop_other_shapes() for call in calls) > 0

    def _can_do_without(self, error: DeviceError, failed: Failed) -> bool:
        left = {session.device_name for session in self._engine.sessions}.difference(failed)
        return self._fallback and error.device in left and len(left) > 1

    def _program(self, failed: Failed) -> Program:
        key = frozenset(failed)
        with self._locks.setdefault(key, threading.Lock()):
            program = self._programs.get(key)
            if program is None or program.retired:
                program = self._programs[key] = self._engine.build(self._flow, failed)
                if failed is self._dropped:
                    self.program = program
            return program


def _also(failed: Failed, error: DeviceError) -> Failed:
    return {**failed, error.device or "": f"failed: {Exception.__str__(error)}"}


def _warn(error: DeviceError, outcome: str) -> None:
    warnings.warn(f"{error}; {outcome}", FallbackWarning, stacklevel=2)
