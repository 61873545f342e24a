"""A sweep on the terminal: its progress, its table and its verdicts."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tensorbus._cli.messages import count, printable, tell
from tensorbus._cli.terminal import table, text
from tensorbus._tools.evaluation import Grade, Row, Verdict, outputs_table, samples_table, sweep_table
from tensorbus._tools.figures import TextTable

_STYLES = {"pass": "green", "warning": "yellow", "fail": "red"}
_MOST_REASONS = 8
_MOST_SAMPLES = 5


class TerminalProgress:
    """A `Progress` that writes notes on stderr, and shows a bar if that is a terminal."""

    def note(self, message: str) -> None:
        tell("note", message)

    @contextlib.contextmanager
    def counting(self, name: str, total: int, done: int) -> Iterator[Callable[[], None]]:
        if not sys.stderr.isatty():
            yield lambda: None
            return
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            yield functools.partial(bar.advance, bar.add_task(printable(name), total=total, completed=done))


def sweep_view(
    rows: Sequence[Row], graded: Sequence[Grade], checks: Sequence[Verdict] = ()
) -> Iterator[RenderableType]:
    """The table, and then the reasons of each row that does not pass."""
    yield from text_table(sweep_table(rows, graded))
    for row, grade in zip(rows, graded, strict=True):
        if grade.status != "pass":
            yield from grade_lines(row, grade)
    if checks:
        met = sum(check.passed for check in checks)
        yield text(
            f"{met} of {count(len(checks), 'expectation')} met", "green" if met == len(checks) else "red"
        )


def grade_lines(row: Row, grade: Grade) -> Iterator[RenderableType]:
    """The reasons for a row's verdict, less the warnings that have gone to stderr already."""
    reasons = [reason for reason in grade.reasons if reason not in row.warnings] or ["see the warnings above"]
    for reason in reasons[:_MOST_REASONS]:
        yield text(f"{grade.status.upper()} {grade.row}: {reason}", _STYLES[grade.status])


def errors_view(row: Row) -> Iterator[RenderableType]:
    """Each output's error, and the worst samples."""
    yield ""
    yield from text_table(outputs_table(row))
    if row.samples > 1:
        yield ""
        yield text(f"The worst samples, of {row.samples:,}", "bold")
        yield from text_table(samples_table(row, _MOST_SAMPLES))


def text_table(content: TextTable) -> Iterator[RenderableType]:
    yield table(content.headers, content.cells)
    if content.legend:
        yield text(content.legend, "dim")


def tell_warnings(rows: Sequence[Row]) -> None:
    for row in rows:
        for warning in row.warnings:
            tell("warning", f"{row.name}: {warning}" if len(rows) > 1 else warning)


def row_json(row: Row, grade: Grade) -> dict[str, Any]:
    return {**dataclasses.asdict(row), "verdict": grade.status, "reasons": grade.reasons}
