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
    "--report", metavar="FILE.html", help="Write a report with charts, as one self-contained HTML page."
)


def write_report_of(
    settings: Settings, rows: Sequence[Row] = (), graded: Sequence[Grade] = (), checks: Sequence[Verdict] = ()
) -> None:
    """Write the HTML report, if the settings ask for one. Without `rows`, run the comparison first."""
    if settings.config.report is not None:
        from tensorbus._cli.sweep_output import TerminalProgress
        from tensorbus._tools.report import write_report

        write_report(
            settings.config.report, settings, rows, graded, checks, TerminalReporter(), TerminalProgress()
        )
        tell("note", f"wrote the report to {settings.config.report}")
