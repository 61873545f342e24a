"""The `--report` flag."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tensorbus._cli.messages import tell
from tensorbus._cli.model_options import TerminalReporter

if TYPE_CHECKING:
    from tensorbus._config import Settings
    from tensorbus._tools.evaluation import Grade, Row, Verdict

report_option = click.option(
    "--report", metavar="FILE.html", help="Write one page with charts, to read offline."
)


def write_report_of(
    settings: Settings, rows: Sequence[Row] = (), graded: Sequence[Grade] = (), checks: Sequence[Verdict] = ()
) -> None:
    """If the settings ask for a report. Without rows, the sweep that they describe is compared for it."""
    if settings.config.report is not None:
        from tensorbus._cli.sweep_output import TerminalProgress
        from tensorbus._tools.report import write_report

        write_report(
            settings.config.report, settings, rows, graded, checks, TerminalReporter(), TerminalProgress()
        )
        tell("note", f"wrote the report to {settings.config.report}")
