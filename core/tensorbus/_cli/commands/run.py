"""The `tensorbus run` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import count, print_json, tell
from tensorbus._cli.model_options import json_option, judging_options, model_options, open_workload
from tensorbus._cli.reporting import report_option, write_report_of
from tensorbus._cli.tables import csv_option, write_csv

if TYPE_CHECKING:
    from tensorbus._config import Settings


@click.command()
@model_options
@click.option("-o", "--output", metavar="FILE.npz", help="Save the outputs of a single run.")
@click.option(
    "--results",
    metavar="FOLDER",
    help="Save each sample's result in this folder, so that an interrupted run can resume.",
)
@click.option("--junit", metavar="FILE.xml", help="Write the outcome of each expectation as JUnit XML.")
@judging_options
@csv_option
@report_option
@json_option
def run(csv_file: Path | None, as_json: bool, **flags: Any) -> None:
    """Run a model once, or over the data set and the matrix of a config.

    MODEL_OR_CONFIG is a model file, hf://owner/repo/path, or a YAML config. Flags override the config.
    With no inputs, seeded random ones are used.

    The exit status is 1 if an expectation is not met, or if a task is named and the verdict is fail.
    """
    from tensorbus._cli.outputs import output_json, outputs_table
    from tensorbus._cli.terminal import show
    from tensorbus._tensors.files import save_arrays

    with open_workload(**flags) as workload:
        if workload.config.is_evaluation:
            _evaluate(workload.settings, csv_file, as_json)
            return
        if csv_file:
            raise click.UsageError("--csv is for a config with `dataset` or `matrix`")
        outputs = workload.run().outputs
        if path := workload.config.output:
            save_arrays(path, outputs)
        if as_json:
            described = {name: output_json(value) for name, value in outputs.items()}
            print_json({"model": workload.model.name, "outputs": described})
        else:
            show(outputs_table(outputs))
        if path:
            tell("note", f"saved {count(len(outputs), 'output')} to {path}")
    write_report_of(workload.settings)


def _evaluate(settings: Settings, csv_file: Path | None, as_json: bool) -> None:
    from tensorbus._cli.sweep_output import TerminalProgress, errors_view, row_json, sweep_view, tell_warnings
    from tensorbus._cli.terminal import show
    from tensorbus._tools.evaluation import Verdict, grades, sweep, verdicts, worst_status, write_junit

    config, rows = settings.config, sweep(settings, TerminalProgress())
    tell_warnings(rows)
    with settings.located():
        checks = verdicts(rows, config.expect)
    graded = grades(rows, config, checks)
    # A config that names its task is gated on the verdicts, and any other on its own bounds alone.
    gates = [
        Verdict(g.row, "verdict pass or warning", g.status != "fail", g.reasons[0])
        for g in graded
        if config.task
    ]
    if config.junit:
        write_junit(config.junit, "tensorbus", [*checks, *gates])
    if csv_file:
        names = list(dict.fromkeys(name for row in rows for name in row.figures))
        names, added = [n for n in names if not n.endswith("_time")], ["estimated_time", "measured_time"]
        cells = [
            (
                r.name,
                r.samples,
                *map(r.figures.get, names),
                r.estimated,
                r.failure,
                *map(r.figures.get, added),
                r.baseline,
                g.status,
            )
            for r, g in zip(rows, graded, strict=True)
        ]
        headers = (
            "run",
            "samples",
            *names,
            "time_is_estimated",
            "failure",
            *added,
            "compared_with",
            "verdict",
        )
        write_csv(csv_file, headers, cells)
    if as_json:
        described = list(map(row_json, rows, graded))
        print_json(
            {"verdict": worst_status(graded), "rows": described, "expectations": list(map(vars, checks))}
        )
    else:
        show(
            *sweep_view(rows, graded, checks),
            *(errors_view(rows[0]) if len(rows) == 1 and rows[0].baseline else ()),
        )
    write_report_of(settings, rows, graded, checks)
    if not all(check.passed for check in (*checks, *gates)) or all(row.failure for row in rows):
        click.get_current_context().exit(1)
