"""Starts a worker process with a service object in it, and calls that object's methods."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable
from typing import IO, Any

from tensorbus._device.isolation.channel import Channel, Codec
from tensorbus._device.isolation.processes import fork, spawn
from tensorbus._device.isolation.remote_errors import SentError
from tensorbus._device.isolation.service import ModulePlaces, refuse_endless_workers
from tensorbus.errors import InvalidParameterError

_EXIT_SECONDS = 2.0
_FIRST_WINDOWS_CRASH = 0xC0000000


class WorkerDied(Exception):
    """The process has ended.

    Attributes:
        silent: it gave no answer in time, and was killed for that.
        expected: it was stopped from here, after a timeout or Ctrl-C, or left to the parent of a fork.
    """

    def __init__(self, message: str, *, silent: bool = False, expected: bool = False) -> None:
        super().__init__(message)
        self.silent = silent
        self.expected = expected


class Worker:
    """One process, which takes one call at a time. It ends with this process at the latest.

    Args:
        service: a class, as `module:name`, which is made there with a `Parent`.
        log: takes what it prints. With one it is forked from a warm server, which calls `warm_up`.
    """

    START_SECONDS = 120.0

    def __init__(self, service: str, codec: Codec | None = None, log: IO[bytes] | None = None) -> None:
        refuse_endless_workers()
        self._was_stopped = False
        self.is_busy = False
        self._codec = Codec()
        self._give_up: Callable[[], bool] = bool
        self._heard_at = 0.0
        self._seconds: float | None = None
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, self._check)
        their_lifeline, our_lifeline = os.pipe()
        self._lifeline = os.fdopen(our_lifeline, "wb", 0)
        try:
            if log is None:
                self._process = spawn(theirs, their_lifeline, None)
            else:
                self._process = fork(service, theirs, their_lifeline, log)
            if sys.platform == "win32":  # where a socket is handed over, not inherited
                self._lifeline.write(theirs.share(self._process.pid))
        finally:
            theirs.close()
            os.close(their_lifeline)
        _workers.add(self)
        try:
            self.call(service, _module_places(), seconds=self.START_SECONDS)
        except BaseException:
            self.stop()
            raise
        self._codec = codec or self._codec  # the service has set its own by now

    def call(
        self,
        method: str,
        *arguments: object,
        listener: object = None,
        seconds: float | None = None,
        give_up: Callable[[], bool] = bool,
    ) -> Any:
        """Call a method of the service, and return its result or raise its error, or else `WorkerDied`.

        The service may call methods of `listener` meanwhile. The process is killed after `seconds` of
        silence, once `give_up` returns true, or if this call is interrupted, since its answer would go to the
        next call.
        """
        if self.is_busy and not self._was_stopped:
            raise InvalidParameterError("this process is in a call to its worker already")
        try:
            self.is_busy = True  # from here on, since the codec takes what it has encoded as sent
            try:
                message = self._codec.encode((method, arguments))
            except Exception:
                self.is_busy = False
                raise
            self._seconds, self._give_up, self._heard_at = seconds, give_up, time.monotonic()
            self._channel.send(message)
            kind, result = self._converse(listener)
            self.is_busy = False
        except EOFError:
            raise self._death() from None
        finally:
            if self.is_busy:
                self._was_stopped = True
                self.stop()
        if kind == "error":
            raise result.rebuilt()
        return result

    def kill(self) -> None:
        """End the process now. Any thread may call this."""
        self._was_stopped = True
        self._process.kill()

    def stop(self, *, gently: bool = False) -> None:
        """End the process and wait for that. `gently` first gives it time to exit as a program does."""
        self._channel.close()
        if gently:
            self._status()
        self._process.kill()
        self._process.wait()
        self._lifeline.close()
        self.is_busy = False

    def _converse(self, listener: object) -> tuple[str, Any]:
        while True:
            kind, *content = self._codec.decode(self._channel.receive())
            if kind in ("result", "error"):
                return kind, content[0]
            name, arguments = content
            if kind == "tell":
                getattr(listener, name)(*arguments)
            else:
                try:
                    answer = self._codec.encode(("result", getattr(listener, name)(*arguments)))
                except Exception as error:
                    answer = self._codec.encode(("error", SentError.of(error)))
                self._channel.send(answer)
            self._heard_at = time.monotonic()

    def _check(self) -> None:
        if self._process.poll() is not None:  # a child of its own may hold the socket open
            raise EOFError
        if self._give_up() or (
            self._seconds is not None and time.monotonic() > self._heard_at + self._seconds
        ):
            raise WorkerDied("gave no answer, and was killed", silent=True)

    def _status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        return None

    def _death(self) -> WorkerDied:
        status = self._status()
        if self._was_stopped:
            return WorkerDied("was stopped", expected=True)
        if status is None:
            return WorkerDied("closed its connection, and was killed")
        if status >= _FIRST_WINDOWS_CRASH:
            return WorkerDied(f"died of Windows exception 0x{status:X}")
        return WorkerDied(
            f"died of {signal.strsignal(-status)}" if status < 0 else f"ended with status {status}"
        )

    def _leave_to_parent(self) -> None:
        self._was_stopped = True
        self._process.returncode = 0  # so that nothing here signals it, or waits for it
        self._channel.close()
        self._lifeline.close()


def _module_places() -> ModulePlaces:
    """Where each module came from: pytest imports test modules that are not on `sys.path`."""
    places = {}
    for name, module in list(sys.modules.items()):
        fields = getattr(module, "__dict__", {})
        file, path = fields.get("__file__"), fields.get("__path__")
        with contextlib.suppress(TypeError, KeyError):  # some libraries put other things there
            places[name] = (file if isinstance(file, str) else None, None if path is None else list(path))
    return places


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()


def _leave_all_to_parent() -> None:
    for worker in list(_workers):
        worker._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_all_to_parent)
