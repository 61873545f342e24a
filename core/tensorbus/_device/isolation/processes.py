"""Starts worker processes. On Linux they can fork from a warm server, to skip a second of imports."""

from __future__ import annotations

import atexit
import contextlib
import gc
import json
import os
import pkgutil
import select
import signal
import socket
import struct
import subprocess
import sys
from typing import IO, Any, Protocol

from tensorbus._device.isolation.service import main

_BOOT = "import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); from {} import {} as run; run({!r})"
_NUMBER = struct.Struct("i")


class Process(Protocol):
    """The part of `subprocess.Popen` that a worker's owner uses."""

    returncode: Any

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


def spawn(connection: socket.socket, lifeline: int, log: IO[bytes] | None) -> Process:
    """Start a worker in a new interpreter, with this one's environment. It prints to `log` if given."""
    descriptor = connection.fileno()
    command = _command(main.__module__, "main", descriptor)
    if sys.platform == "win32":
        # In a virtual environment, `sys.executable` only launches the process that must get the socket.
        command[0] = sys._base_executable
        how = {"env": os.environ | {"__PYVENV_LAUNCHER__": sys.executable}}
    else:  # in a session of its own, the terminal's Ctrl-C does not reach it
        how: dict[str, Any] = {"pass_fds": [descriptor], "start_new_session": True}
    return subprocess.Popen(command, stdin=lifeline, stdout=log, stderr=log, **how)


def fork(service: str, connection: socket.socket, lifeline: int, log: IO[bytes]) -> Process:
    """Like `spawn`, from a process that has imported the service but no plugin, and stays until exit."""
    if sys.platform != "linux":  # elsewhere, the system's libraries do not survive a fork
        return spawn(connection, lifeline, log)
    descriptors = [connection.fileno(), lifeline, log.fileno()]
    while True:
        try:
            server = _idle.pop()
        except IndexError:
            return _Fork(_ForkServer(service, log), descriptors)
        if server.can_start(service):
            return _Fork(server, descriptors)
        server.close()


def serve(service: str) -> None:
    """The server's side: for each socket, lifeline and log that it is sent, fork a worker that has them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its own socket closes
    pkgutil.resolve_name(service).warm_up()
    gc.freeze()
    control = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        connection, lifeline, log = descriptors
        pid = os.fork()
        if not pid:
            control.close()
            for source, target in ((lifeline, 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            return main(connection)
        for descriptor in descriptors:
            os.close(descriptor)
        control.sendall(_NUMBER.pack(pid))
        control.sendall(_NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    os._exit(0)


class _ForkServer:
    """A warm process that forks one worker at a time, and reports first its id and then its exit status."""

    def __init__(self, service: str, log: IO[bytes]) -> None:
        self._surroundings = (service, _surroundings())
        self.control, theirs = socket.socketpair()
        with theirs:
            command = _command(__name__, "serve", service)
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=log, stderr=log)

    def can_start(self, service: str) -> bool:
        return self._surroundings == (service, _surroundings()) and self.process.poll() is None

    def receive(self, timeout: float | None) -> int | None:
        """The next number that the server reports, or None if it has died."""
        poll = select.poll()
        poll.register(self.control, select.POLLIN)
        if not poll.poll(None if timeout is None else timeout * 1000):
            raise subprocess.TimeoutExpired(self.process.args, timeout or 0)
        with contextlib.suppress(ConnectionError, struct.error):
            return int(_NUMBER.unpack(self.control.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return None

    def close(self) -> int:
        self.control.close()
        self.process.kill()
        return self.process.wait()


class _Fork:
    """A `Process` that a `_ForkServer` forked."""

    def __init__(self, server: _ForkServer, descriptors: list[int]) -> None:
        self.returncode: int | None = None
        self._server = server
        with contextlib.suppress(ConnectionError):  # its death shows below
            socket.send_fds(server.control, [b"+"], descriptors)
        self._pid = server.receive(None)

    def poll(self) -> int | None:
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            self.returncode = self._server.receive(timeout)
            if self.returncode is None:
                self.returncode = self._server.close()
            else:
                _idle.append(self._server)
        return self.returncode

    def kill(self) -> None:
        # The id of a worker that has ended may be another process's by now.
        if self.poll() is None and self._pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)


_idle: list[_ForkServer] = []


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _command(module: str, function: str, argument: str | int) -> list[str]:
    boot = _BOOT.format(module, function, argument)
    return [sys.executable, "-P", "-c", boot, json.dumps(list(map(str, sys.path)))]


def _surroundings() -> object:
    """What a new process inherits, to tell if a server is out of date. pytest's current test is left out."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return os.getpid(), os.getcwd(), list(sys.path), environment
