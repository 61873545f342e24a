"""The `tensorbus check-plugin` command."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import count, print_json, tell
from tensorbus._cli.model_options import json_option
from tensorbus.errors import ConfigError

if TYPE_CHECKING:
    from tensorbus.testing.conformance._report import ConformanceReport, Tally

CHECK_FAILED = 1

_TYPES_SHOWN = 6


@click.command("check-plugin")
@click.argument("device")
@click.option(
    "--option",
    "options",
    multiple=True,
    metavar="[DEVICE.]KEY=VALUE",
    help="Set an option of the device, or of cpu with cpu.KEY=VALUE. May be repeated.",
)
@click.option(
    "--depth",
    type=click.Choice(["quick", "default", "long"]),
    default="default",
    show_default=True,
    help="How many cases to run.",
)
@click.option(
    "--operator",
    "operators",
    multiple=True,
    metavar="NAME",
    help="Run only the cases that contain this operator. May be repeated.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The seed of the random cases."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="A case that takes longer than this counts as a hang.",
)
@click.option(
    "--failures",
    type=click.Path(file_okay=False),
    default="conformance-failures",
    show_default=True,
    help="The folder to save failing cases in.",
)
@json_option
def check_plugin(device: str, options: Sequence[str], as_json: bool, **settings: Any) -> None:
    """Test a device with the conformance kit.

    The kit finds out which operators the device accepts, and tests its results, memory, life cycle and
    threads. Each failing case is reduced to a small model and saved.

    The exit status is 1 if the device fails.
    """
    from tensorbus._cli.terminal import show
    from tensorbus.testing.conformance._kit import check_device

    own, host = _options(device, options)
    progress = (lambda check: tell("note", f"checking {check}")) if sys.stderr.isatty() else None
    report = check_device(device, own, host_options=host, progress=progress, **settings)
    if as_json:
        print_json(report.to_dict())
    else:
        show(*_parts(report))
    if not report.passed:
        sys.exit(CHECK_FAILED)


def _options(device: str, texts: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The device's options and the host's."""
    from tensorbus._config import flag_settings

    named = [
        text if "." in text.partition("=")[0] or "=" not in text else f"{device}.{text}" for text in texts
    ]
    own: dict[str, Any] = {}
    host: dict[str, Any] = {}
    for name, given in flag_settings(options=named).get("options", {}).items():
        if name.lower() in (device.lower(), device.lower().partition(":")[0]):
            own.update(given)
        elif name.lower() == "cpu":
            host.update(given)
        else:
            raise ConfigError(f"--option: expected an option of {device!r}, but got one of {name!r}.")
    return own, host


def _parts(report: ConformanceReport) -> Iterator[Any]:
    from tensorbus._cli.terminal import table, text
    from tensorbus.testing.conformance._report import describe_tolerance

    columns = ("passed", "failed", "undecided")
    if report.operators:
        rows = [(name, *_counts(row), _types(row.types)) for name, row in report.operators.items()]
        yield from (table(("operator", *columns, "types"), rows, keeps_empty=True), "")
    checks = [(name, *_counts(row)) for name, row in report.checks.items()]
    yield from (table(("check", *columns), checks, keeps_empty=True), "")  # an empty "failed" is news
    for failure in report.failures:
        yield text(failure.fault, "bold red") + text(f": {failure.message}")
        details = [
            ("check", failure.check),
            ("case", failure.case),
            ("graph", failure.graph),
            ("saved", failure.file),
        ]
        yield from (table(("", ""), [row for row in details if row[1]], indent=2), "")
    if report.tolerance:
        yield f"tolerance: {describe_tolerance(report.tolerance)}"
    if report.passed:
        only = f", on {', '.join(report.only)} only" if report.only else ""
        yield text(f"{report.device} passes, at depth {report.depth}{only}", "bold green")
    else:
        early = "" if report.complete else ", and the kit stopped early"
        yield text(f"{report.device} fails with {count(len(report.failures), 'fault')}{early}", "bold red")


def _counts(tally: Tally) -> tuple[int | str, ...]:
    return tally.passed, tally.failed or "", tally.undecided or ""


def _types(names: Sequence[str]) -> str:
    ordered = sorted(names, key=lambda name: (name != "float32", "_" in name))
    more = f" and {len(names) - _TYPES_SHOWN} more" if names[_TYPES_SHOWN:] else ""
    return ", ".join(ordered[:_TYPES_SHOWN]) + more
