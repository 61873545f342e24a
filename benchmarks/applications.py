"""Whole applications under ``tensorbus exec``, against the same on ONNX Runtime.

``python -m benchmarks.applications`` needs the ``applications`` extra, here or in the interpreter that
``TENSORBUS_APPLICATIONS_PYTHON`` names. Both sides use their default threads.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from rich.console import Console

from benchmarks.engines import OURS
from benchmarks.report import Row, Table, WrongAnswerError, describe_machine

PEER = "onnxruntime"
PROGRAMS = {"ocr": "RapidOCR, 30 lines", "speak": "piper-tts, 10 sentences"}
ALLOWED_ERROR = 5e-3
SPINNING_SECONDS = 0.3


def program_command(name: str, *arguments: object) -> list[str]:
    python = os.environ.get("TENSORBUS_APPLICATIONS_PYTHON") or sys.executable
    # -P, or this folder's modules would shadow the libraries' own.
    return [python, "-P", str(Path(__file__).with_name("programs.py")), name, *map(str, arguments)]


def difference(answer: np.ndarray, expected: np.ndarray) -> float:
    """The relative L2 distance. Text must be equal."""
    if answer.shape != expected.shape or expected.dtype.kind == "U":
        return 0.0 if np.array_equal(answer, expected) else np.inf
    return float(np.linalg.norm(answer - expected) / np.linalg.norm(expected))


class LoadedProgram:
    """A program in a process of its own, which does its job whenever it is asked."""

    def __init__(self, process: subprocess.Popen[str], result: Path) -> None:
        self._process, self._result = process, result
        self._read_line()

    def job(self, variant: int) -> tuple[float, np.ndarray]:
        time.sleep(SPINNING_SECONDS)  # the other side's threads
        print(variant, file=self._process.stdin, flush=True)
        return float(self._read_line()), np.load(self._result)["answer"]

    def _read_line(self) -> str:
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"the program ended: {self._process.stderr.read()[-500:]}")
        return line


@contextlib.contextmanager
def loaded(name: str, launcher: list[str]) -> Iterator[LoadedProgram]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.npz")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*launcher, *program_command("--on-demand", name, result)]
        with subprocess.Popen(command, text=True, **pipes) as process:
            yield LoadedProgram(process, result)
            process.communicate()


def take_turns(row: Row, sides: dict[str, LoadedProgram], variants: list[int]) -> None:
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for variant, order in zip(variants, itertools.cycle([(OURS, PEER), (PEER, OURS)])):
        answers = {}
        for side in order:
            taken, answers[side] = sides[side].job(variant)
            seconds[side].append(taken)
        error = difference(answers[OURS], answers[PEER])
        if not error <= ALLOWED_ERROR:
            raise WrongAnswerError(f"the answers to input {variant} differ by {error:.2g}")
        row.errors[OURS] = max(error, row.errors.get(OURS, 0))
    row.values = {side: statistics.median(values) for side, values in seconds.items()}


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(PROGRAMS)))
@click.option("--rounds", default=7, type=click.IntRange(1), help="Jobs on each side, for each median.")
def main(names: tuple[str, ...], rounds: int) -> None:
    """Time each application once its models are loaded. Above 1, Tensorbus is ahead."""
    table = Table("Applications, once loaded", "ms")
    stages = {"first job": [0], "the same again": [0] * rounds, "new inputs": list(range(1, rounds + 1))}
    for name in names or PROGRAMS:
        with loaded(name, [sys.executable, "-m", "tensorbus", "exec"]) as ours, loaded(name, []) as peer:
            for stage, variants in stages.items():
                with table.row(f"{PROGRAMS[name]}: {stage}") as row:
                    take_turns(row, {OURS: ours, PEER: peer}, variants)
    console = Console(width=None if sys.stdout.isatty() else 130, highlight=False)
    console.print(f"{describe_machine()}\n", markup=False, soft_wrap=True)
    table.show(console)
    sys.exit(any(row.failure for row in table.rows))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.applications")
