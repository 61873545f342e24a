"""The `tensorbus exec` command."""

from __future__ import annotations

import dataclasses
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tensorbus._cli.messages import json_text, tell
from tensorbus._cli.model_options import device_options
from tensorbus.errors import ConfigError, did_you_mean

if TYPE_CHECKING:
    from tensorbus._applications.summary import ModelSummary

_OVER_TOLERANCE = 1
_CANNOT_RUN = 126
_NOT_FOUND = 127

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@device_options
@click.option(
    "--config",
    metavar="FILE",
    help="A YAML file with devices, options, pins and faults, for all models or for some by name.",
)
@click.option(
    "--compare", is_flag=True, help="Also run each request in float32 on the host, and report the error."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="Turn on --compare, and exit with status 1 if a request's error exceeds this.",
)
@click.option(
    "--record",
    metavar="FOLDER",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Save some of each model's real inputs in this folder, with a config that runs them.",
)
@click.option("--json", "json_file", metavar="FILE", type=_FILE, help="Write the summary as JSON.")
@click.option("--report", metavar="FILE.html", type=_FILE, help="Write the summary as an HTML page.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec(
    devices: Sequence[str],
    options: Sequence[str],
    isolate: Sequence[str],
    config: str | None,
    compare: bool,
    tolerance: float | None,
    record: Path | None,
    json_file: Path | None,
    report: Path | None,
    command: Sequence[str],
) -> None:
    """Run an application that uses onnxruntime, unchanged, on these devices.

    In COMMAND and its child processes, `import onnxruntime` gives a stand-in whose sessions run on
    Tensorbus. A summary follows on stderr. The exit status is the command's.

    \b
        tensorbus exec -d ascend_sim -d cpu --compare -- python ocr.py page.png
    """
    from tensorbus._applications.handover import ONNXRUNTIME, Handover
    from tensorbus._applications.journal import read_journals
    from tensorbus._applications.recording import write_recording
    from tensorbus._applications.settings import ApplicationSettings
    from tensorbus._applications.summary import by_model, summarise
    from tensorbus._cli import exec_summary
    from tensorbus._config import flag_settings
    from tensorbus._runtime import Runtime

    if config and os.path.exists(config) and not os.path.isfile(config):
        raise ConfigError(f"--config: every process reads it, so it must be a plain file, unlike {config}.")
    handover = Handover(
        config=config and os.path.abspath(config),
        flags=flag_settings(devices=devices, options=options, isolate=isolate),
        base=os.getcwd(),
        compare=compare or tolerance is not None,
        record=record is not None,
    )
    settings = ApplicationSettings(handover)
    with Runtime() as runtime:
        settings.check(runtime)
    _require_runnable(command[0])
    for folder in (record, json_file and json_file.parent, report and report.parent):
        if folder:  # now, so that a long run is not lost to a bad path
            folder.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix="tensorbus-exec-", ignore_cleanup_errors=True) as journal:
        status = ONNXRUNTIME.run(command, dataclasses.replace(handover, journal=journal).variables())
        sessions = by_model(read_journals(Path(journal)))
        models = [
            summarise(name, group, write_recording(record, name, group) if record else None)
            for name, group in sessions.items()
        ]

    used = {pattern for group in sessions.values() for each in group for pattern in each.facts.patterns}
    unused = [pattern for pattern in settings.patterns if pattern not in used]
    failures = [] if tolerance is None else _beyond(tolerance, models)
    exec_summary.print_summary(models)
    for pattern in unused if models else ():
        tell("warning", f"{config}: no model fits {pattern!r}.{did_you_mean(pattern, sessions)}")
    for failure in failures:
        tell("error", failure)
    if json_file:
        data = {
            "command": command,
            "status": status,
            "tolerance": tolerance,
            "failures": failures,
            "unused_patterns": unused,
            "models": [dataclasses.asdict(model) for model in models],
        }
        json_file.write_text(json_text(data) + "\n", "utf-8")
    if report:
        page = exec_summary.page(command, status, models, tolerance, failures)
        report.write_text(page, "utf-8", "backslashreplace")
        tell("note", f"wrote the report to {report}")
    sys.exit(status or (_OVER_TOLERANCE if failures else 0))


def _require_runnable(program: str) -> None:
    """Exit with a shell's status if the program is missing or cannot be run."""
    if not shutil.which(program):
        exists = os.path.exists(program)
        advice = f" Did you mean 'python {program}'?" if exists and program.endswith(".py") else ""
        tell("error", f"cannot run {program!r}: {'it is no program' if exists else 'not found'}.{advice}")
        sys.exit(_CANNOT_RUN if exists else _NOT_FOUND)


def _beyond(tolerance: float, models: Sequence[ModelSummary]) -> list[str]:
    """A sentence for each reason why the application is not known to be within the tolerance."""
    if not any(model.compared for model in models):
        return ["no request was compared, so nothing is known to be within the tolerance."]
    failures = []
    for model in models:
        if model.error is not None and not model.error <= tolerance:
            caveat = " It draws random numbers, which differ between the two runs." * model.random
            failures.append(f"{model.name} is off by {model.error:.3g}, more than {tolerance:g}.{caveat}")
        if model.device_failures:  # the program may have caught the error and gone on
            failures.append(f"{model.name} failed on its devices, so not all its answers were compared.")
    return failures
