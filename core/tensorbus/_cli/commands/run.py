from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import count, print_json, tell
from tensorbus._cli.model_options import json_option, model_options, open_workload
from tensorbus._cli.reporting import report_option, write_report_of
from tensorbus._cli.tables import csv_option, write_csv

if TYPE_CHECKING:
    from tensorbus._config import Settings


@click.command()
@model_options
@click.option("-o", "--output", metavar="FILE.npz", help="Save the outputs.")
@click.option("--results", metavar="FOLDER", help="Keep each sample's result, and resume from there.")
@click.option("--junit", metavar="FILE.xml", help="Write the config's expectations as JUnit XML.")
@csv_option
@report_option
@json_option
def run(csv_file: Path | None, as_json: bool, **flags: Any) -> None:
    """Run a model once, or over the data set and the matrix of a config.

    MODEL_OR_CONFIG is a model file, hf://owner/repo/path, or a YAML config. Flags override the config.
    With no inputs, seeded random ones are used.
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
    from tensorbus._cli.sweep_output import TerminalProgress, sweep_view
    from tensorbus._cli.terminal import show
    from tensorbus._tools.evaluation import sweep, verdicts, write_junit

    rows = sweep(settings, TerminalProgress())
    for row in rows:
        for warning in row.warnings:
            tell("warning", f"{row.name}: {warning}" if len(rows) > 1 else warning)
    with settings.located():
        checks = verdicts(rows, settings.config.expect)
    if settings.config.junit:
        write_junit(settings.config.junit, "tensorbus", checks)
    if csv_file:
        names = list(dict.fromkeys(name for row in rows for name in row.figures))
        cells = [(r.name, r.samples, *map(r.figures.get, names), r.estimated, r.failure) for r in rows]
        write_csv(csv_file, ("run", "samples", *names, "time_is_estimated", "failure"), cells)
    if as_json:
        print_json({"rows": [vars(row) for row in rows], "expectations": [vars(check) for check in checks]})
    else:
        show(*sweep_view(rows, checks))
    write_report_of(settings, rows, checks)
    if not all(check.passed for check in checks) or all(row.failure for row in rows):
        click.get_current_context().exit(1)
