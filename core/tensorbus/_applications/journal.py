"""The files in which sessions leave their statistics for the summary of `tensorbus exec`.

Workers are often killed, or leave without running exit handlers, so each request updates the files at once.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class SessionFacts:
    """A session's model, devices and placement, which seldom change after the load.

    Attributes:
        file: the model's path, or "" if it was given as bytes.
        identity: the same for all sessions of one model.
        patterns: those of the config that it fits.
        config: YAML that loads it in the same way.
        placement: for each node, its name, operator, device and the reason why no earlier device runs it.
        random: whether it has nodes that draw random numbers.
    """

    name: str
    file: str
    identity: str
    patterns: list[str]
    devices: list[str] = field(default_factory=list)
    config: str = ""
    placement: list[tuple[str, str, str, str]] = field(default_factory=list)
    random: bool = False
    load_seconds: float = 0


@dataclass
class SessionTotals:
    """A session's totals in one process.

    Attributes:
        failure: the first error, at load or in a request.
        device_failures: the loads and requests that failed through no fault of the program or its model.
        seconds: measured, in the requests that succeeded.
        estimated_seconds: in kernels alone, with simulators' estimates in place of their own time.
        work: arithmetic by device, unless the host is the only one.
        counters: such as "overflow", by node, in the order of their first count.
        errors: the sum of the errors of the `compared` requests, of which `worst` describes the worst.
    """

    process: int = field(default_factory=os.getpid)
    requests: int = 0
    failed: int = 0
    failure: str | None = None
    device_failures: int = 0
    seconds: float = 0
    estimated_seconds: float = 0
    is_estimated: bool = False
    work: dict[str, int] = field(default_factory=dict)
    counters: dict[str, dict[str, int]] = field(default_factory=dict)
    compared: int = 0
    errors: float = 0
    worst: dict[str, Any] | None = None


@dataclass(frozen=True)
class SessionRecord:
    """One session's journal, as it was read back from its folder."""

    facts: SessionFacts
    tally: SessionTotals
    folder: Path


class Journal:
    """Writes the files of one session in one process, for as long as the launcher keeps their folder."""

    def __init__(self, root: Path) -> None:
        self.folder = root / f"{time.time_ns():020}-{os.getpid()}-{id(self):x}"
        self._length = 0
        self._descriptor: int | None = None
        try:
            self.folder.mkdir()
        except FileNotFoundError:
            return
        self._descriptor = os.open(self.folder / "tally.json", os.O_WRONLY | os.O_CREAT)

    def __del__(self, close: Any = os.close) -> None:
        if self._descriptor is not None:
            close(self._descriptor)

    @property
    def is_read(self) -> bool:
        """Whether the launcher will still read this journal. A process may outlive the command."""
        return self.folder.is_dir()

    def write_facts(self, facts: SessionFacts) -> None:
        if self.is_read:
            partial = self.folder / "facts.partial"
            partial.write_text(json.dumps(vars(facts)), "ascii")
            partial.replace(self.folder / "facts.json")

    def write_tally(self, tally: SessionTotals) -> None:
        """Overwrite the totals with one padded write, so that a kill leaves either the old or the new."""
        if self._descriptor is not None:
            data = json.dumps(vars(tally)).encode().ljust(self._length)
            self._length = len(data)
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            os.write(self._descriptor, data)


def read_journals(root: Path) -> Iterator[SessionRecord]:
    """Read every session's journal, in the order in which the sessions were made."""
    for file in sorted(root.glob("*/facts.json")):
        facts = SessionFacts(**json.loads(file.read_bytes()))
        yield SessionRecord(facts, _read_tally(file.with_name("tally.json")), file.parent)


def _read_tally(file: Path) -> SessionTotals:
    """Read the totals until two reads agree, since a process that outlives the command may be writing."""
    data, again = b"", file.read_bytes()
    for _ in range(100):
        data, again = again, file.read_bytes()
        if data == again:
            break
    return SessionTotals(**json.loads(data))
