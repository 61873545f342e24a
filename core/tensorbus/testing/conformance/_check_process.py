"""The process in which the device under test lives. It is started anew after a crash or a hang."""

from __future__ import annotations

import contextlib
import re
import sysconfig
import tempfile
from collections.abc import Sequence

from tensorbus._contract import Tolerance
from tensorbus._device.isolation import Worker, WorkerDied, pickled
from tensorbus.errors import TensorbusError
from tensorbus.testing.conformance._check_service import CheckService, Job
from tensorbus.testing.conformance._device_under_test import DeviceSetup
from tensorbus.testing.conformance._outcome import CRASH, HANG, Outcome
from tensorbus.testing.conformance.cases._case import Case

_GRACE_SECONDS = 5
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


class Died(Exception):
    """A crash or a hang, with where it happened."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class CheckProcess:
    """Runs jobs on the device in a worker process, and reports a crash or a hang as an outcome."""

    def __init__(self, setup: DeviceSetup, timeout: float) -> None:
        self._setup = pickled(setup, "the device")
        self._timeout = timeout
        self._worker: Worker | None = None
        self._resources = contextlib.ExitStack()

    def start(self) -> tuple[str, Tolerance]:
        """Start the process, and return the device's name and tolerance. Raises `Died` or a config error."""
        self.stop()
        self._log = self._resources.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        try:
            self._worker = Worker(f"{CheckService.__module__}:{CheckService.__name__}", log=self._log)
            name, tolerance = self._worker.call("start", self._setup, seconds=Worker.START_SECONDS)
        except WorkerDied as death:
            raise self._explained(death) from None
        except TensorbusError:
            self.stop()
            raise
        return name, tolerance

    def run(self, job: Job, case: Case) -> Outcome:
        return self.run_until_fault(job, [case])[0]

    def run_until_fault(self, job: Job, cases: Sequence[Case]) -> list[Outcome]:
        """Run a job on each case up to the first fault, in one call: a call for each case is far slower."""
        outcomes: list[Outcome] = []
        try:
            if self._worker is None:
                self.start()
            assert self._worker is not None
            self._log.truncate(0)
            patience = self._timeout + _GRACE_SECONDS
            self._worker.call("run", job, cases, self._timeout, listener=outcomes, seconds=patience)
        except (WorkerDied, Died) as error:
            death = error if isinstance(error, Died) else self._explained(error)
            outcomes.append(Outcome(death.kind, str(death)))
        return outcomes

    def stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()
        self._resources.close()

    def _explained(self, death: WorkerDied) -> Died:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        self.stop()
        if death.silent or "Timeout (" in log:
            return Died(HANG, f"no answer in {self._timeout:g} s{_whereabouts(log)}")
        return Died(CRASH, f"the process {death}{_whereabouts(log)}")


def _whereabouts(log: str) -> str:
    """Where the process died: its innermost frame outside the standard library, or its last printed line."""
    _, found, current = log.partition("Current thread")
    library = sysconfig.get_path("stdlib")
    for file, line, function in _FRAME.findall(current if found else log):
        if "site-packages" in file or not file.startswith(library):
            return f", in {function} at {file}:{line}"
    lines = log.strip().splitlines()
    return f": {lines[-1]}" if lines else ""
