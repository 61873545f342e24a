"""Builds and runs a model's programs on its device sessions, and closes those once requests have ended."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from typing import Any

from tensorbus._device import Deadline, DeviceSession, SharedDevice, disarm_for, holding, pause
from tensorbus._executor.builder import ProgramBuilder
from tensorbus._executor.call_node import CallNode
from tensorbus._executor.program import Program
from tensorbus._executor.request import RequestContext
from tensorbus._locks import fork_safe_lock, holds
from tensorbus._placement import Flow, Reasons, Splitter
from tensorbus.errors import InvalidParameterError


class Retired(Exception):
    """Raised when a program cannot run because one of its devices was lost. It must be built again."""


class HybridModel:
    """Builds and runs programs on its sessions, which come in order of priority and are opened as needed."""

    def __init__(
        self,
        sessions: Sequence[DeviceSession],
        *,
        min_nodes: int = 1,
        barred: Reasons | None = None,
        splitter: Splitter | None = None,
    ) -> None:
        self.closed = False
        self.sessions = list(sessions)
        self.name = sessions[0].model_name
        self.devices = [session.shared for session in sessions]
        self.garbage = sessions[0].garbage
        self._builder = ProgramBuilder(min_nodes, splitter)
        self._barred = barred or {}
        self._requests = itertools.count()
        self._contexts: tuple[RequestContext, ...] = ()
        # Each context or build that is in use, with a tuple of its thread that is the user's own. Entries are
        # made and removed without a lock or a call, so neither Ctrl-C nor a fork can strand one.
        self._busy: dict[object, tuple[int]] = {}
        self._all_on_host = True
        self._lock = fork_safe_lock()
        self._closing = fork_safe_lock()
        _models.add(self)

    def build(self, flow: Flow, without: Mapping[str, str] = {}) -> Program:
        """Place and compile a flow. `without` names the devices to leave out, each with the reason."""
        return self._while_open(self._build, flow, without)  # type: ignore[no-any-return]

    def execute(
        self, program: Program, tensors: Sequence[Any], kept: int = 0, deadline: Deadline | None = None
    ) -> Sequence[Any]:
        """Run a program. Its outputs are copied to the host, except the last `kept`, which are state."""
        busy, claim = self._busy, (get_ident(),)
        context = None
        try:
            for context in self._contexts:
                if busy.setdefault(context, claim) is not claim:
                    continue  # see `_device/waiting.py` on how a loop must turn
                break
            else:
                context = RequestContext(self.garbage)
                busy[context] = claim
                with self._lock:
                    self._contexts += (context,)
            if self.closed:
                self._require_open()
            for generation in program.generations:
                if not generation.lost:
                    continue
                raise Retired
            context.request = next(self._requests)
            context.deadline = deadline
            if self._all_on_host and not self.garbage:
                return program.run(tensors, context)
            return _execute_and_free(program, tensors, kept, context)
        finally:
            try:
                if busy[context] is claim:
                    del busy[context]
            except KeyError:  # it was never claimed
                pass

    def collect(self) -> None:
        """Free the state and the plans that nothing refers to any more."""
        self.garbage.collect()

    def rewrap(self) -> None:
        """Call `tensorbus_wrap_task` again for every task, after a setting has changed."""
        if not self.closed:
            self._while_open(self._rewrap)

    def active_calls(self) -> list[CallNode]:
        """The call nodes that run on a current session, and that no fallback has replaced."""
        sessions = list(self.sessions)
        return [call for call in self._builder.calls() if call.stand_in is None and call.session in sessions]

    def trim(self) -> None:
        """Give back the workspaces that no request is using."""
        claim = (get_ident(),)
        for context in self._contexts:
            try:
                if self._busy.setdefault(context, claim) is claim:
                    context.free_workspaces()
            finally:
                try:
                    if self._busy[context] is claim:
                        del self._busy[context]
                except KeyError:
                    pass

    @property
    def has_run(self) -> bool:
        return any(context.has_workspace for context in self._contexts)

    @property
    def host_workspace_bytes(self) -> int:
        return sum(context.host_workspace_bytes for context in self._contexts)

    def refuse_requests(self) -> None:
        """Mark the model as closed. This first step of closing never waits."""
        self.closed = True
        self.end_hangs()

    def end_hangs(self) -> None:
        """Let no injected fault hold up this model's requests from now on."""
        for session in list(self.sessions):
            session.closing = True

    def is_in_use_by_this_thread(self) -> bool:
        is_running = (get_ident(),) in list(self._busy.values())
        return is_running or holds(self._closing) or any(map(SharedDevice.is_entered, self.devices))

    def close_now(self) -> None:
        """Let the requests under way finish, then give everything back."""
        self.refuse_requests()
        holding([self._closing], self._close, cleaning_up=True)

    def _require_open(self) -> None:
        if self.closed:
            raise InvalidParameterError(f"model {self.name!r} is closed")

    def _while_open(self, function: Callable[..., Any], *arguments: Any) -> Any:
        work, claim = object(), (get_ident(),)
        self._busy[work] = claim
        try:
            self._require_open()
            return function(*arguments)
        finally:
            del self._busy[work]

    def _build(self, flow: Flow, without: Mapping[str, str]) -> Program:
        sessions = [
            session if session.device_name in without else self._opened(index)
            for index, session in enumerate(self.sessions)
        ]
        if not all(session.on_host for session in sessions):
            self._all_on_host = False
        try:
            program = self._builder.on(sessions, without).build(flow, self._barred)
        finally:
            self.garbage.collect()
        program.generations = [each.generation for each in sessions if each.device_name not in without]
        return program

    def _opened(self, index: int) -> DeviceSession:
        session = self.sessions[index]
        if session.is_open and not session.lost:
            return session
        return holding([session.history.opening], self._reopen, index)

    def _reopen(self, index: int) -> DeviceSession:
        session = self.sessions[index]
        if not session.is_open or session.lost:
            if session.is_spent:
                # The old one stays listed until it has closed, whatever cuts this short.
                session.shared.recover()
                session.close()
                session = self.sessions[index] = session.successor()
                session.closing = self.closed
            session.open()
        return session

    def _rewrap(self) -> None:
        for call in self._builder.calls():
            call.rewrap()
        self.garbage.collect()

    def _close(self) -> None:
        while self._busy:  # polling here spares every request a lock
            pause(cleaning_up=True)
        while self.sessions:
            session = self.sessions[-1]
            session.close()
            disarm_for(session.shared, session.context)
            self.sessions.pop()
        self._contexts = ()
        self._builder, self._barred = ProgramBuilder(), {}  # both lead to the weights
        self.garbage.clear()

    def _forget_other_threads(self) -> None:
        for work, (thread,) in list(self._busy.items()):
            if thread != get_ident():
                del self._busy[work]
                if isinstance(work, RequestContext):
                    work.forget_other_threads()


def _execute_and_free(
    program: Program, tensors: Sequence[Any], kept: int, context: RequestContext
) -> list[Any]:
    staying: Sequence[Any] = ()
    try:
        if context.unfinished:  # an earlier request was interrupted twice, or left beside a hung device
            context.finish(())
        results = program.run(tensors, context)
        split = len(results) - kept
        fetched = context.fetch_results(results[:split])
        staying = results[split:]
        return [*fetched, *staying]
    finally:
        context.finish(staying)


_models: weakref.WeakSet[HybridModel] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for model in list(_models):
        model._forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
