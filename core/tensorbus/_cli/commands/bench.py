"""The `tensorbus bench` command."""

from __future__ import annotations

from typing import Any

import click

from tensorbus._cli.messages import print_json, tell
from tensorbus._cli.model_options import TerminalReporter, json_option, model_options, open_workload


@click.command()
@model_options
@click.option(
    "--seconds",
    default=3.0,
    show_default=True,
    type=click.FloatRange(0, 1e6),
    help="How long to time each engine.",
)
@click.option(
    "--threads",
    type=click.IntRange(1),
    help="The threads that each engine may use for one run. [default: all cores]",
)
@click.option(
    "--callers",
    default=1,
    show_default=True,
    type=click.IntRange(1, 1024),
    help="How many threads call the model at once.",
)
@click.option("--peers/--no-peers", default=True, help="Also time ONNX Runtime and OpenVINO, if installed.")
@json_option
def bench(
    seconds: float, threads: int | None, callers: int, peers: bool, as_json: bool, **flags: Any
) -> None:
    """Measure a model's latency and throughput.

    ONNX Runtime and OpenVINO are timed beside it, if they are installed.
    """
    from tensorbus._cli.terminal import show, table
    from tensorbus._registry import HOST
    from tensorbus._tools.bench import bench as measure
    from tensorbus._tools.figures import format_figure

    if threads:
        flags["options"] = (*flags["options"], f"{HOST}.threads={threads}")
    with open_workload(**flags) as workload:
        speeds = measure(workload, TerminalReporter(), seconds, callers, workload.host_threads, peers)
        if any(step.estimate for step in workload.model.steps):
            tell("note", "these are the times of simulating. `tensorbus profile` estimates the chip's.")
    if as_json:
        print_json({"engines": list(map(vars, speeds))})
        return
    rows = [
        (
            each.engine,
            each.runs,
            *(format_figure("time", latency) for latency in (each.p50, each.p90, each.p99)),
            f"{each.per_second:,.1f}",
            "" if each.error is None else f"{each.p50 / speeds[0].p50:.2f}",
            "" if each.error is None else f"{each.error:.1e}",
        )
        for each in speeds
    ]
    headers = ("engine", "runs", "p50", "p90", "p99", "runs/s", "p50 over ours", "differs by")
    show(table(headers, rows))
