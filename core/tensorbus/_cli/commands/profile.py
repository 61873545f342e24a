"""The `tensorbus profile` command."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorbus._cli.messages import count, print_json
from tensorbus._cli.model_options import json_option, model_options, open_workload
from tensorbus._cli.reporting import report_option, write_report_of
from tensorbus._cli.tables import csv_option, write_csv

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tensorbus._tools.profile import TimeProfile, Timing

_MOST_ROWS = 15


@click.command()
@model_options
@click.option(
    "--runs",
    default=10,
    show_default=True,
    type=click.IntRange(1),
    help="How many runs to time. The times shown are medians.",
)
@click.option("--trace", metavar="FILE.json", help="The same as --profile.")
@click.option("--all", "in_full", is_flag=True, help="Show every row.")
@csv_option
@report_option
@json_option
def profile(
    runs: int, trace: str | None, in_full: bool, csv_file: Path | None, as_json: bool, **flags: Any
) -> None:
    """Show where the time goes, by device, operator and node.

    A real device has a measured time. A simulator has the chip's estimated time, and the time that this
    computer spent simulating.
    """
    from tensorbus._cli.terminal import show
    from tensorbus._observers import Meter
    from tensorbus._tools.estimates import spread_notes
    from tensorbus._tools.profile import profile as measure

    with open_workload(**{**flags, "profile": trace or flags["profile"]}) as workload:
        workload.runtime.register(meter := Meter())
        found = measure(workload, meter.node_work, runs)
        notes = list(spread_notes(workload.model.steps))
    if csv_file:
        headers = ("node", "operator", "device", "measured_seconds", "estimated_seconds")
        write_csv(csv_file, headers, [(s.name, s.op, s.device, s.measured, s.estimated) for s in found.steps])
    if as_json:
        groups = {"devices": found.by("device"), "operators": found.by("op"), "nodes": found.steps}
        print_json(
            {"runs": runs, "seconds": found.seconds} | {k: list(map(vars, v)) for k, v in groups.items()}
        )
    else:
        show(*_view(found, notes, None if in_full else _MOST_ROWS))
    write_report_of(workload.settings)


def _view(found: TimeProfile, notes: list[str], limit: int | None) -> Iterator[RenderableType]:
    from tensorbus._cli.terminal import table, text
    from tensorbus._tools.figures import format_figure
    from tensorbus._tools.profile import slowest_first

    simulators = {step.device for step in found.steps if step.estimated is not None}

    def times(timing: Timing) -> list[str]:
        estimate = "" if timing.estimated is None else format_figure("time", timing.estimated)
        spent = format_figure("time", timing.measured)
        return [estimate, "", spent] if timing.device in simulators else ["", spent, ""]

    columns = ["estimated", "measured", "simulating"]
    took = format_figure("time", found.seconds) + " with the simulating" * bool(simulators)
    yield text(f"One run took {took}, the median of {found.runs:,}", "bold")
    yield ""
    yield table(["device", *columns], [(each.device, *times(each)) for each in found.by("device")])
    yield from (text(note, "dim") for note in notes)
    yield ""
    yield table(
        ["operator", "device", *columns], [(e.op, e.device, *times(e)) for e in found.by("op")[:limit]]
    )
    yield ""
    steps = slowest_first(found.steps)[:limit]
    rows = [(each.name, each.op, each.device, *times(each), each.bound) for each in steps]
    yield table(["node", "operator", "device", *columns, "bound by"], rows)
    if len(steps) < len(found.steps):
        yield text(f"... and {count(len(found.steps) - len(steps), 'more step')}; --all shows them", "dim")
