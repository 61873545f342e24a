"""Results, their ratios, and how they are shown."""

from __future__ import annotations

import math
import platform
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from benchmarks.engines import ENGINES, OURS, PEERS
from benchmarks.harness import Expectation
from benchmarks.models import Tensors

BEST = "best peer"
_SCALE = {"s": 1, "ms": 1e3, "µs": 1e6, "MB": 1e-6, "%": 100, "% of a core": 100, "x": 1}


class WrongAnswerError(Exception):
    pass


@dataclass
class Row:
    """One case's figures and errors by engine, or why it failed."""

    label: str
    values: dict[str, float] = field(default_factory=dict)
    """By column, in seconds, bytes or plain fractions."""
    errors: dict[str, float] = field(default_factory=dict)
    failure: str | None = None

    def check(self, engine: str, answer: Tensors, expected: Expectation) -> None:
        """Record the error of an answer. A wrong one voids the row, whoever gave it."""
        error = expected.error(answer)
        if not math.isfinite(error):
            raise WrongAnswerError(f"{engine} gave other names, shapes or types, or values not finite")
        self.errors[engine] = max(error, self.errors.get(engine, 0.0))
        if error > expected.allowed_error:
            raise WrongAnswerError(f"{engine} is off by {error:.2g}, over {expected.allowed_error:.2g}")

    def check_median(self, engine: str, answers: Sequence[tuple[Tensors, Expectation]]) -> None:
        """Like `check`, where most of several answers must be within their error, and all within twice it."""
        ranked = sorted(answers, key=lambda pair: pair[1].error(pair[0]) - pair[1].allowed_error)
        self.check(engine, *ranked[len(ranked) // 2])
        for answer, expected in answers:
            self.check(engine, answer, replace(expected, allowed_error=2 * expected.allowed_error))

    def ratios(self) -> dict[str, float]:
        """Each peer's figure over ours: above 1, Tensorbus is ahead."""
        if self.failure or not self.values.get(OURS):
            return {}
        ratios = {peer: self.values[peer] / self.values[OURS] for peer in PEERS if peer in self.values}
        return ratios | {BEST: min(ratios.values())} if len(ratios) > 1 else ratios


@dataclass
class Table:
    """The rows of one benchmark, with their ratios and a summary."""

    title: str
    unit: str
    compare: bool = True
    """Whether the columns are costs, so that their ratios mean something."""
    rows: list[Row] = field(default_factory=list)

    @contextmanager
    def row(self, label: str) -> Iterator[Row]:
        """A new row to fill. What goes wrong in it is reported there, and the other rows still run."""
        row = Row(label)
        self.rows.append(row)
        print(f"{self.title}: {label}", file=sys.stderr)  # not a spinner, whose thread would be timed
        try:
            yield row
        except Exception as error:
            row.failure = f"{type(error).__name__}: {error}"

    def ratios(self, row: Row) -> dict[str, float]:
        ratios = row.ratios() if self.compare else {}
        if len(ratios) == 1 and any(BEST in other.ratios() for other in self.rows):
            ratios[BEST] = min(ratios.values())  # the other peer cannot run this row
        return ratios

    def summary(self) -> dict[str, dict[str, float]]:
        """Empty if a row failed, since a mean of the rest would flatter."""
        ratios = [self.ratios(row) for row in self.rows]
        if len(ratios) < 2 or not all(ratios):
            return {}
        shared = [peer for peer in ratios[0] if all(peer in each for each in ratios)]
        return {
            label: {peer: combine([each[peer] for each in ratios]) for peer in shared}
            for label, combine in (("geometric mean", statistics.geometric_mean), ("worst case", min))
        }

    def to_json(self) -> dict[str, Any]:
        rows = [asdict(row) | {"ratios": self.ratios(row)} for row in self.rows]
        return {"title": self.title, "rows": rows, "summary": self.summary()}

    def show(self, console: Console) -> None:
        columns = list(dict.fromkeys(name for row in self.rows for name in row.values))
        peers = list(dict.fromkeys(peer for row in self.rows for peer in self.ratios(row)))
        checked = any(OURS in row.errors for row in self.rows)
        table = RichTable("", box=box.SIMPLE_HEAD)
        for header in [*columns, *(f"ratio to\n{peer}" for peer in peers), *["error"] * checked]:
            table.add_column(header, justify="right")
        for row in self.rows:
            table.add_row(
                row.label,
                *(_figure(row.values.get(name), _SCALE[self.unit]) for name in columns),
                *(_ratio(self.ratios(row).get(peer)) for peer in peers),
                *([f"{row.errors[OURS]:.1e}"] if OURS in row.errors else []),
            )
        table.add_section()
        for label, ratios in self.summary().items():
            table.add_row(label, *[""] * len(columns), *(_ratio(ratios.get(peer)) for peer in peers))
        console.print(f"{self.title} ({self.unit})", style="bold")
        console.print(table)
        for row in self.rows:
            if row.failure:
                console.print(f"FAILED {row.label}: {row.failure}\n", style="red", markup=False)


def _figure(value: float | None, scale: float) -> str:
    if value is None:
        return "-"
    return f"{value * scale:.0f}" if abs(value * scale) >= 100 else f"{value * scale:#.3g}"


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def describe_machine() -> str:
    processor, vectors = platform.processor() or platform.machine(), []
    with suppress(OSError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        facts = {key.strip(): value.strip() for key, _, value in lines}
        processor = facts.get("model name", processor)
        notable = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_tile")
        vectors = [flag for flag in notable if flag in facts.get("flags", "").split()]
    hardware = [processor, f"{psutil.cpu_count()} logical cores", *vectors]
    software = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in ENGINES)]
    return f"{', '.join(hardware)}; {platform.system()}, {', '.join(software)}"
