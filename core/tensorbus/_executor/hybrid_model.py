"""A model's sessions, and the pool of runs that execute its programs."""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorbus._contract import Host
from tensorbus._device import (
    POLL_SECONDS,
    Allocation,
    DeviceSession,
    ModelContext,
    SharedDevice,
    check_timeout,
    without_hanging,
)
from tensorbus._executor.builder import ProgramBuilder
from tensorbus._executor.known_subgraph import CallNode
from tensorbus._executor.program import Program
from tensorbus._executor.request import RequestContext, drain
from tensorbus._placement import Flow, Reasons, Splitter
from tensorbus.errors import InvalidParameterError


class Retired(Exception):
    """A request came to a program that must be built again."""


class HybridModel:
    """Builds and runs programs on devices, which come with their options and in order of priority."""

    def __init__(
        self,
        context: ModelContext,
        devices: Sequence[tuple[SharedDevice, Any]],
        host: Host,
        *,
        min_nodes: int = 1,
        barred: Reasons | None = None,
        splitter: Splitter | None = None,
    ) -> None:
        self.closed = False
        self.name = context.name
        self.sessions = [DeviceSession(port, options, context, host) for port, options in devices]
        self.ports = [port for port, _ in devices]
        self._programs: weakref.WeakKeyDictionary[Program, set[SharedDevice]] = weakref.WeakKeyDictionary()
        self._building: list[Flow] = []
        self._requests = itertools.count()
        self._runs: list[RequestContext] = []
        self._idle: deque[RequestContext] = deque()
        self._garbage: deque[Allocation] = deque()
        self._lock = threading.RLock()
        self._after_close: list[Callable[[], None]] = []
        self._all_on_host = True
        self._barred = barred or {}
        self.builder = ProgramBuilder(list(self.sessions), min_nodes, splitter)

    def build(self, flow: Flow, without: Mapping[str, str] = {}) -> Program:
        """Load a flow, opening the devices as needed. `without` gives the reason for leaving some out."""
        self._building.append(flow)
        try:
            self._require_open()
            sessions = [session for session in self.sessions if session.device_name not in without]
            for session in sessions:
                self._open(session)
            program = self.builder.without(without).build(flow, self._barred)
            self._programs[program] = {session.port for session in sessions}
            program.retired = any(session.lost or not session.is_open for session in sessions)
            return program
        finally:
            self._building.remove(flow)

    def lose(self, port: SharedDevice) -> None:
        """The device is lost, and with it all that the model had there."""
        for session in list(self.sessions):
            if session.port is port and session.is_open:
                session.lose()
                for reference in self._programs.keyrefs():
                    if (program := reference()) is not None and port in self._programs[program]:
                        program.retired = True

    def execute(self, program: Program, tensors: Sequence[Any], kept: int = 0) -> Sequence[Any]:
        """Run a program. Its outputs come on the host, but for the last `kept`, which stay where they are."""
        try:
            run = self._idle.pop()
        except IndexError:
            run = RequestContext(self._garbage)
            self._runs.append(run)
        try:
            if self.closed or program.retired:
                self._require_open()
                raise Retired
            run.request = next(self._requests)
            if self._all_on_host:
                return program.run(tensors, run)
            return self._execute_on_devices(program, tensors, kept, run)
        finally:
            self._idle.append(run)

    def collect(self) -> None:
        """Free the state that nothing refers to any more."""
        for allocation in drain(self._garbage):
            allocation.heap.discard(allocation)

    def rewrap(self) -> None:
        for call in list(self.builder.calls.values()):
            call.rewrap()

    def active_calls(self) -> list[CallNode]:
        return [call for call in list(self.builder.calls.values()) if not call.is_replaced]

    def trim(self) -> None:
        """Give back the workspaces that no run is using."""
        with self._lock:
            for run in list(drain(self._idle)):
                run.free_workspaces()
                self._runs.remove(run)

    @property
    def has_run(self) -> bool:
        return bool(self._runs)

    @property
    def host_workspace_bytes(self) -> int:
        return sum(run.host_workspace_bytes for run in list(self._runs))

    def after_close(self, close: Callable[[], None]) -> None:
        self._after_close.append(close)

    def close(self, *, wait: bool = True) -> None:
        """Let the runs under way finish, then give everything back. An abandoned one is not waited for."""
        self.closed = True
        for session in list(self.sessions):
            session.closing = True
        without_hanging(self._close, self.ports, wait=wait)

    def _require_open(self) -> None:
        if self.closed:
            raise InvalidParameterError(f"model {self.name!r} is closed")

    def _open(self, session: DeviceSession) -> None:
        if session.is_open and not session.lost:
            return
        with session.opening:
            if session.is_open and session.lost:
                for run in list(self._runs):
                    while run not in list(self._idle) and run in self._runs:
                        check_timeout()
                        time.sleep(POLL_SECONDS)
                    if session.heap is not None:
                        run.forget_workspace(session.heap)
                session.close()
            if not session.is_open:
                session.open()
                self._all_on_host &= session.heap is None

    def _close(self) -> None:
        with self._lock:
            # Polling here spares every run a lock.
            while len(self._idle) < len(self._runs) or self._building:
                time.sleep(POLL_SECONDS)
            while self.sessions:
                session = self.sessions.pop()
                session.close()
                for armed, only in list(session.port.faults):
                    if only is session:
                        armed.disarm()
            for run in list(self._runs):
                run.free_workspaces()
        while self._after_close:
            self._after_close.pop(0)()

    @staticmethod
    def _execute_on_devices(
        program: Program, tensors: Sequence[Any], kept: int, run: RequestContext
    ) -> list[Any]:
        staying: Sequence[Any] = ()
        try:
            results = program.run(tensors, run)
            split = len(results) - kept
            fetched = run.fetch_results(results[:split])
            staying = results[split:]
            return [*fetched, *staying]
        finally:
            run.finish(staying)
