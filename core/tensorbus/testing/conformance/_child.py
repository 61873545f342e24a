"""The process in which the device lives. It is started anew after a crash or a hang."""

from __future__ import annotations

import contextlib
import pickle
import queue
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any

import cloudpickle

from tensorbus._contract import Tolerance
from tensorbus.errors import InvalidParameterError, PluginError, TensorbusError
from tensorbus.testing.conformance._device_under_test import DeviceSetup, DeviceUnderTest
from tensorbus.testing.conformance._nursery import Process, start_worker
from tensorbus.testing.conformance._outcome import CRASH, HANG, Outcome
from tensorbus.testing.conformance.cases._case import Case

Job = Callable[[DeviceUnderTest, Outcome, Case], None]

_START_SECONDS = 120
_GRACE_SECONDS = 5
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


class Died(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Child:
    def __init__(self, setup: DeviceSetup, timeout: float) -> None:
        try:
            self._setup = cloudpickle.dumps(setup)
        except (pickle.PicklingError, TypeError) as error:
            raise InvalidParameterError(
                f"the device cannot be sent to another process ({error}). Define it at the top of a module."
            ) from None
        self._timeout = timeout
        self._process: Process | None = None
        self._resources = contextlib.ExitStack()

    def start(self) -> tuple[str, Tolerance]:
        """The device's name and tolerance. Raises `Died`, or the error of a bad name or option."""
        self.stop()
        self._log = self._resources.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._process = process = start_worker(self._log)
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(process.stdout, self._replies), daemon=True).start()
        self._send((_module_places(), self._setup, self._timeout))
        reply = self._receive(_START_SECONDS)
        if isinstance(reply, TensorbusError):
            self.stop()
            raise reply
        name, tolerance = reply
        return name, tolerance

    def run(self, job: Job, case: Case) -> Outcome:
        return self.run_until_fault(job, [case])[0]

    def run_until_fault(self, job: Job, cases: Sequence[Case]) -> list[Outcome]:
        """The outcomes up to the first fault. On a busy machine, asking case by case is far slower."""
        outcomes: list[Outcome] = []
        try:
            if self._process is None:
                self.start()
            self._log.truncate(0)
            self._send((job, cases))
            while len(outcomes) < len(cases) and not (outcomes and outcomes[-1].fault):
                outcomes.append(self._receive(self._timeout + _GRACE_SECONDS))
        except Died as death:
            outcomes.append(Outcome(death.kind, str(death)))
        return outcomes

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()
        self._resources.close()

    def _send(self, message: object) -> None:
        process = self._process
        assert process is not None and process.stdin is not None
        with contextlib.suppress(OSError):  # its death shows as the end of its replies
            process.stdin.write(pickle.dumps(message))
            process.stdin.flush()

    def _receive(self, seconds: float) -> Any:
        process = self._process
        assert process is not None
        try:
            reply = self._replies.get(timeout=seconds)
            if reply is not None:
                return reply
            status = process.wait(_GRACE_SECONDS)
        except (queue.Empty, subprocess.TimeoutExpired):
            status = None
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        self.stop()
        if status is None or "Timeout (" in log:
            raise Died(HANG, f"no answer in {self._timeout:g} s{_whereabouts(log)}")
        if "\nImportError" in log or "\nModuleNotFoundError" in log:
            raise PluginError(f"the device's process cannot start: {log.strip().splitlines()[-1]}")
        cause = f"died of {signal.strsignal(-status)}" if status < 0 else f"ended with status {status}"
        raise Died(CRASH, f"the process {cause}{_whereabouts(log)}")


def _forward(stream: IO[bytes], replies: queue.SimpleQueue[Any]) -> None:
    with stream, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            replies.put(pickle.load(stream))
    replies.put(None)


def _module_places() -> dict[str, tuple[str | None, list[str] | None]]:
    """Where each module came from: pytest imports test modules that are not on `sys.path`."""
    places = {}
    for name, module in list(sys.modules.items()):
        fields = getattr(module, "__dict__", {})
        file, path = fields.get("__file__"), fields.get("__path__")
        with contextlib.suppress(TypeError, KeyError):  # some libraries put other things there
            places[name] = (file if isinstance(file, str) else None, None if path is None else list(path))
    return places


def _whereabouts(log: str) -> str:
    """The innermost frame in a dump of `faulthandler` that is not Python's own, or else the last words."""
    _, found, current = log.partition("Current thread")
    library = sysconfig.get_path("stdlib")
    for file, line, function in _FRAME.findall(current if found else log):
        if "site-packages" in file or not file.startswith(library):
            return f", in {function} at {file}:{line}"
    lines = log.strip().splitlines()
    return f": {lines[-1]}" if lines else ""
