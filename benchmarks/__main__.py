"""The command line of the benchmarks."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict

import click
from rich.console import Console

from benchmarks import decoding, inference, isolation, processes, streams
from benchmarks.harness import CLOCKS, Settings
from benchmarks.models import ALL_CASES, HELD_OUT_CASES
from benchmarks.report import describe_machine

SUITES = {
    "speed": inference.speed,
    "streams": streams.race,
    "bfloat16": inference.bfloat16,
    "weights": decoding.resident_weights,
    "decode": decoding.bandwidth,
    "text": decoding.same_text,
    "ir": inference.as_ir,
    "call": inference.call,
    "isolation": isolation.overhead,
    "new-length": inference.new_length,
    "start-up": processes.start_up,
    "load": processes.load,
    "command": processes.command,
    "memory": processes.memory,
    "idle": processes.idle,
}
EPILOG = "\n".join(
    [
        f"Cases: {', '.join(ALL_CASES)}.",
        f"Streams: {', '.join(streams.STREAMS)}.",
        f"'held-out' stands for {', '.join(HELD_OUT_CASES)}, which no kernel is tuned on.\n\n\b\nSuites:",
        *(f"  {name:11} {suite.__doc__}" for name, suite in SUITES.items()),
    ]
)


@click.command(epilog=EPILOG, context_settings={"show_default": True})
@click.argument(
    "cases", nargs=-1, type=click.Choice([*ALL_CASES, *streams.STREAMS, "held-out"]), metavar="[CASE]..."
)
@click.option(
    "--suite",
    "suites",
    multiple=True,
    show_default="speed and streams, or those that the named cases belong to",
    type=click.Choice([*SUITES, "all"]),
    metavar="NAME",
    help="What to measure, or 'all'. Repeats.",
)
@click.option(
    "--threads",
    multiple=True,
    type=click.IntRange(min=1),
    show_default="1 and 2; with the cpu clock, 1",
    help="Threads for every engine. Repeats; load, command and memory use the first.",
)
@click.option(
    "--budget",
    default=3.0,
    type=click.FloatRange(min=0, min_open=True),
    help="Seconds of measuring for each row, or three rounds if that is longer.",
)
@click.option(
    "--clock",
    default="wall",
    type=click.Choice(list(CLOCKS)),
    help="'cpu' counts the process's CPU time, for one thread on a busy machine.",
)
@click.option("--json", "as_json", is_flag=True, help="Print for programs, in seconds and bytes.")
def main(
    cases: tuple[str, ...],
    suites: tuple[str, ...],
    threads: tuple[int, ...],
    budget: float,
    clock: str,
    as_json: bool,
) -> None:
    """Measure Tensorbus beside ONNX Runtime and OpenVINO, interleaved, with every answer checked.

    A ratio is the peer's figure over ours: above 1, Tensorbus is ahead. Models are fetched on first
    use. The exit status is 1 if a case failed or an answer was wrong.
    """
    if clock == "cpu" and max(threads, default=1) > 1:
        raise click.UsageError("--clock cpu adds up the time of all threads, so it needs --threads 1.")
    cases = tuple(name for case in cases for name in (HELD_OUT_CASES if case == "held-out" else [case]))
    if not suites:
        named = {"streams" if case in streams.STREAMS else "speed" for case in cases}
        suites = tuple(sorted(named or {"speed", "streams"}))
    settings = Settings(cases, threads or ((1,) if clock == "cpu" else (1, 2)), budget, clock)
    console = Console(width=None if sys.stdout.isatty() else 130, highlight=False, quiet=as_json)
    machine, tables = describe_machine(), []
    console.print(f"{machine}; {clock} clock\n", markup=False, soft_wrap=True)
    for name in SUITES if "all" in suites else suites:
        for table in SUITES[name](settings):
            table.show(console)
            tables.append(table)
    if as_json:
        results = [table.to_json() for table in tables]
        report = {"version": 1, "machine": machine, "settings": asdict(settings), "tables": results}
        print(json.dumps(report, indent=2))
    sys.exit(any(row.failure for table in tables for row in table.rows))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
