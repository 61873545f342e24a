"""The sanitiser, which reports a script's misuse of pyACL with the line where it happened."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Literal, NamedTuple, TypeAlias

from tensorbus.plugin import TensorbusError, TensorbusWarning
from tensorbus_ascend_sim._status import AscendError, Status

ErrorKind: TypeAlias = Literal[
    "out-of-bounds", "use-after-free", "double-free", "bad-pointer", "no-context", "alignment"
]
WarningKind: TypeAlias = Literal[
    "direction", "unsynchronised", "leak", "host-access", "short-buffer", "uninitialised", "alignment"
]

log = logging.getLogger("tensorbus.acl")

# A spy on one of our functions puts unittest.mock between it and the script.
_NOT_THE_SCRIPT = ("tensorbus_ascend_sim", "unittest", "pytest_mock")


class SanitiserWarning(TensorbusWarning):
    """The script does something that works here, but may not on a card."""


class SanitiserError(TensorbusError):
    """What a `SanitiserWarning` becomes in strict mode."""


class Misuse(AscendError):
    """A fault of the script for which the call returns an error code."""

    def __init__(
        self, kind: ErrorKind, message: str, code: Status = Status.ACL_ERROR_RT_PARAM_INVALID
    ) -> None:
        super().__init__(message, code)
        self.kind = kind


class Site(NamedTuple):
    """A line of the script."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def call_site() -> Site:
    """The innermost line on this thread's stack that is the script's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_SCRIPT:
            return Site(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return Site("<stream>", 0)


@dataclass(frozen=True)
class Finding:
    """One fault of the script. `code` is what the call returned, or 0 for a warning."""

    kind: ErrorKind | WarningKind
    message: str
    file: str
    line: int
    code: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.kind}: {self.message}"


class Sanitiser:
    """Collects findings. It keeps the first of each kind on each line, so that a loop reports once."""

    def __init__(self, strict: bool, report: Path | None) -> None:
        self.strict = strict
        self.report = report
        self.findings: list[Finding] = []

    def record(self, finding: Finding) -> bool:
        """Keep a finding, and return whether it is new."""
        key = (finding.kind, finding.file, finding.line)
        if any((old.kind, old.file, old.line) == key for old in self.findings):
            return False
        self.findings.append(finding)
        if self.report is not None:
            _append(self.report, finding)
        return True

    def warn(self, kind: WarningKind, message: str) -> None:
        """Record a finding at the script's current line, and warn of it. In strict mode, raise it."""
        finding = Finding(kind, message, *call_site())
        is_new = self.record(finding)
        if self.strict:
            raise SanitiserError(str(finding))
        if is_new:
            warnings.warn_explicit(f"{kind}: {message}", SanitiserWarning, finding.file, finding.line)


def notice(message: str) -> None:
    """Warn of something that the simulator does differently. It is no fault of the script."""
    warnings.warn_explicit(message, TensorbusWarning, *call_site())


def _append(report: Path, finding: Finding) -> None:
    """Append a finding to the report file, for whoever started this process.

    It uses `os.open`, since finalisers call it while Python exits, when `open` is gone.
    """
    try:
        descriptor = os.open(report, os.O_WRONLY | os.O_APPEND)
    except OSError:  # they have stopped listening
        return
    try:
        os.write(descriptor, os.fsencode(" ".join(str(finding).splitlines()) + "\n"))
    finally:
        os.close(descriptor)
