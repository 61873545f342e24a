"""A sweep's figures as tables of text, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Sequence

from tensorbus._config import MEASURES
from tensorbus._tools.evaluation.differences import NEAR_ZERO
from tensorbus._tools.evaluation.expectations import COMPARED, TASK_ADVICE
from tensorbus._tools.evaluation.grading import Grade
from tensorbus._tools.evaluation.summary import Row
from tensorbus._tools.evaluation.tasks import KINDS
from tensorbus._tools.figures import TextTable, format_figure

_FIRST = ("skipped", "offloaded", "accuracy", "false_accepts", "false_rejects")
_LAST = ("agreement", *MEASURES, "error", "memory", "estimated_time", "measured_time")


def sweep_table(rows: Sequence[Row], graded: Sequence[Grade]) -> TextTable:
    """A line for each row, with a column for each figure that some row has."""
    shown = [
        {
            name: format_figure(name, value) + _interval(row, name)
            for name, value in row.figures.items()
            if name != "time" and (value or name != "skipped") and (row.baseline or name not in COMPARED)
        }
        for row in rows
    ]
    present = {name for cells in shown for name in cells}
    figures = [name for name in (*_FIRST, *sorted(present - {*_FIRST, *_LAST}), *_LAST) if name in present]
    baselines = {row.baseline for row in rows if row.baseline}
    cells = [
        [
            row.name,
            grade.status,
            f"{row.samples:,}",
            *(own.get(name, "-") for name in figures),
            *[row.baseline or "-"] * (len(baselines) > 1),
        ]
        for row, grade, own in zip(rows, graded, shown, strict=True)
    ]
    notes = [f"Compared with {name}." for name in baselines] if len(baselines) == 1 else []
    notes += ["No row has a baseline other than itself."] * (not baselines and len(rows) > 1)
    if tasks := sorted({row.task for row in rows if row.task}):
        notes.append(f"Judged as {' and '.join(tasks)}. Brackets hold 95% confidence intervals.")
    elif any(row.baseline for row in rows):
        notes.append(f"Only the error is judged. {TASK_ADVICE}")
    is_estimated = any(row.estimated for row in rows)
    notes.append(
        "Times are per sample"
        + ": a simulated chip's is estimated, and the rest is measured, without the simulating" * is_estimated
        + "."
    )
    headers = ["run", "verdict", "samples", *(name.replace("_", " ") for name in figures)]
    headers += ["compared with"] * (len(baselines) > 1)
    return TextTable(headers, cells, " ".join(notes))


def _interval(row: Row, figure: str) -> str:
    if figure not in row.intervals:
        return ""
    low, high = row.intervals[figure]
    return f" ({100 * low:.1f}-{100 * high:.1f})"


def outputs_table(row: Row) -> TextTable:
    cells = [
        [
            name,
            f"{each.error:.2e}",
            f"{each.worst:.2e}",
            f"{each.magnitude:.3g}" + " (near zero)" * (each.magnitude < NEAR_ZERO),
        ]
        for name, each in row.outputs.items()
    ]
    return TextTable(["output", "error", "on the worst sample", "magnitude"], cells)


def samples_table(row: Row, limit: int) -> TextTable:
    """A row's worst samples: first those whose result changed, then those with the largest errors."""
    samples = list({each.index: each for each in (*row.changed_samples, *row.worst_samples)}.values())[:limit]
    columns = {
        "sample": [each.name for each in samples],
        "error": [f"{each.error:.2e}" for each in samples],
        "in output": [each.output for each in samples],
    }
    if row.task:
        columns["result"] = ["changed" if each.agrees is False else "same" for each in samples]
    if row.task and any(each.measure is not None for each in samples):
        figure = KINDS[row.task].figure
        columns[figure] = [
            "-" if each.measure is None else format_figure(figure, each.measure) for each in samples
        ]
    return TextTable(list(columns), [list(cells) for cells in zip(*columns.values(), strict=True)])
