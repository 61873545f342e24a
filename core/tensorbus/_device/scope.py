"""Scopes, which own the device resources of a session, task or plan and release them together."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from tensorbus._device.calls import Caller
from tensorbus._device.garbage import Finalizer, Garbage
from tensorbus._device.shared_device import SharedDevice

Result = TypeVar("Result")


class _Current(threading.local):
    scope: Scope | None = None


_current = _Current()


class Scope:
    """A list of resources that are released in reverse order, after those of the scopes inside it.

    A session's scope holds one for each task, and that holds one for each wrapper and each plan.
    """

    is_memory: ClassVar[bool] = False

    def __init__(
        self,
        device: SharedDevice,
        caller: Caller,
        report: Callable[[Exception], None],
        parent: Scope | None = None,
    ) -> None:
        self.device = device
        self.is_closed = False
        self._caller = caller
        self._report = report
        self._parent = parent
        self._children: dict[Scope, None] = {}
        self._closers: list[Callable[[], object]] = []
        self._finalizer: Finalizer | None = None

    def child(self) -> Scope:
        scope = Scope(self.device, self._caller, self._report, self)
        self._children[scope] = None
        return scope

    @property
    def is_empty(self) -> bool:
        return not self._closers

    def add(self, close: Callable[[], object]) -> None:
        self._closers.append(close)

    def close_after(self, owner: object, garbage: Garbage) -> None:
        """Queue this scope to be closed once nothing refers to `owner`, so never under a run that uses it."""
        self._finalizer = garbage.watch(owner, self)

    def collecting(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function. What the device allocates or compiles in it belongs to this scope."""
        outer = _current.scope
        _current.scope = self
        try:
            return function(*arguments)
        finally:
            _current.scope = outer

    def filling(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Like `collecting`, for a new scope, which is closed if the function fails."""
        try:
            return self.collecting(function, *arguments)
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        """Close this scope, inside a call to the device, unless it is closed already."""
        if self._parent is None or self in self._parent._children:
            self.device.call(self._caller, "release", (), self._close)

    def _close(self) -> None:
        self.is_closed = True
        for child in reversed(list(self._children)):
            child._close()
        while True:
            try:
                close = self._closers.pop()
            except IndexError:
                break
            try:
                close()
            except Exception as error:  # which must not keep the others from being given back
                self._report(error)
        if self._parent is not None:
            self._parent._children.pop(self, None)
        self._finalizer = None


def own(close: Callable[[], object]) -> None:
    """Add a resource to the scope that this thread is filling, such as a task's during `compile`, if any."""
    if _current.scope is not None:
        _current.scope.add(close)
