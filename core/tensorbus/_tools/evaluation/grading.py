"""Pass, warning or fail for each row of a sweep, with the reasons."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tensorbus._config import MEASURES, Config
from tensorbus._registry import HOST
from tensorbus._tools.evaluation.differences import NEAR_ZERO
from tensorbus._tools.evaluation.expectations import COMPARED, SELF_COMPARED, Verdict, unchecked_models
from tensorbus._tools.evaluation.scoring import ACCEPTANCE
from tensorbus._tools.evaluation.summary import Row
from tensorbus._tools.evaluation.tasks import KINDS
from tensorbus._tools.figures import format_figure

Status = Literal["pass", "warning", "fail"]
Finding = tuple[Status, str]

STATUSES: tuple[Status, ...] = ("pass", "warning", "fail")

_QUALITY = (*COMPARED, "accuracy", "false_accepts", "false_rejects", "metric")
_MOST_CHANGED = 0.02
_FAILING_AGREEMENT, _PASSING_AGREEMENT = 0.9, 0.99
_NOTABLE_ERROR, _LARGE_ERROR, _RUINOUS_ERROR = 0.02, 0.1, 0.5


@dataclass(frozen=True)
class Grade:
    """A row's verdict. The gravest reason comes first."""

    row: str
    status: Status
    reasons: list[str]


def grades(
    rows: Sequence[Row], config: Config, checks: Sequence[Verdict] = (), tolerance: float | None = None
) -> list[Grade]:
    """Give each row its verdict. Where the user bounds a row's quality, the built-in rules only warn."""
    unchecked = unchecked_models(rows)
    graded = []
    for row in rows:
        if row.failure:
            why = " ".join(re.sub(r"(?<![:.])\n", ".\n", row.failure).split())
            graded.append(Grade(row.name, "fail", [f"it could not be run: {why}"]))
            continue
        own = [check for check in checks if check.row == row.name]
        found: list[Finding] = [("fail", f"expected {c.check}, got {c.found}") for c in own if not c.passed]
        if tolerance is not None:
            found += _over_tolerance(row, tolerance)
        bounded = {check.check.split()[0].partition(".")[0] for check in own}
        bounded |= {"error"} if tolerance is not None else set()
        # A small error does not vouch for a named task's results, as a detector's boxes outweigh its scores.
        is_bounded = any(figure in _QUALITY and not (config.task and figure == "error") for figure in bounded)
        for status, reason in (*_changed_results(row, config), *_large_errors(row, config)):
            found.append(("warning" if is_bounded else status, reason))
        if row.model in unchecked:
            found.append(("warning", SELF_COMPARED))
        found += (("warning", doubt) for doubt in _doubts(row, config))
        found.sort(key=lambda finding: -STATUSES.index(finding[0]))
        status, reasons = (
            (found[0][0], [reason for _, reason in found]) if found else ("pass", [_praise(row)])
        )
        graded.append(Grade(row.name, status, reasons))
    return graded


def worst_status(graded: Sequence[Grade]) -> Status:
    return max((each.status for each in graded), key=STATUSES.index, default="pass")


def _over_tolerance(row: Row, tolerance: float) -> Iterator[Finding]:
    if not row.worst_error <= tolerance:
        worst = row.worst_samples[0]
        yield "fail", f"{worst.output!r} is off by {worst.error:.3g} on {worst.name}, more than {tolerance:g}"
    for name, output in row.outputs.items():
        if output.left_out and not output.compared:
            yield "fail", f"{name!r} has no finite value in the baseline to hold to the tolerance"


def _changed_results(row: Row, config: Config) -> Iterator[Finding]:
    if "agreement" not in row.figures:
        return
    highest, agreement = row.intervals["agreement"][1], format_figure("agreement", row.figures["agreement"])
    share = f"only {agreement}" if row.figures["agreement"] else "none"
    reason = f"{share} of the results agree with {row.baseline}{_measure(row, _needed(row, config))}"
    if row.empty and row.changed:
        reason += f", and {row.changed:,} of the {row.samples - row.empty:,} with a finding changed"
    if row.changed > _MOST_CHANGED * (row.samples - row.empty) or highest < _FAILING_AGREEMENT:
        yield "fail", reason
    elif row.changed or highest < _PASSING_AGREEMENT:
        yield "warning", reason


def _large_errors(row: Row, config: Config) -> Iterator[Finding]:
    """The findings on each output's error. Where a known task judges the output, they only warn."""
    is_certain = bool(config.task) or row.task == ACCEPTANCE or "accuracy" in row.figures
    for name, output in row.outputs.items():
        overall = f"{name!r} is off by {output.error:.3g} against {row.baseline}"
        at_worst = f"{name!r} is off by {output.worst:.3g} on its worst sample"
        if output.lost:
            yield "fail", f"{name!r} differs from {row.baseline} by a NaN or an infinity"
        elif output.error > _LARGE_ERROR:
            yield "warning" if output.judged and is_certain else "fail", overall
        elif output.worst > _RUINOUS_ERROR:
            yield "warning" if output.judged else "fail", at_worst
        elif not (output.judged and is_certain) and (
            output.error > _NOTABLE_ERROR or output.worst > _LARGE_ERROR
        ):
            yield "warning", overall if output.error > _NOTABLE_ERROR else at_worst


def _doubts(row: Row, config: Config) -> Iterator[str]:
    """What keeps good figures from being proof."""
    if row.task in KINDS and KINDS[row.task].figure not in row.figures:
        yield f"no sample has a result as {row.task}, here or in the baseline, so none was compared"
    if row.baseline and row.outputs and all(0 < each.magnitude < NEAR_ZERO for each in row.outputs.values()):
        yield f"every output is smaller than {NEAR_ZERO:g}, which is too near zero to judge"
    for name, output in row.outputs.items():
        if output.left_out and not output.compared:
            yield f"{name!r} has no finite value in the baseline"
    if skipped := row.figures["skipped"]:
        yield f"{skipped:,} bad sample(s) were skipped"
    if row.chips != HOST and not row.figures.get("offloaded", 1):
        yield f"no arithmetic runs on {row.chips}"
    # A device may warn of what could go wrong, as when it clamps a mask's constant. The task shows if it did.
    is_vouched_for = config.task in KINDS and not row.counted
    devices = tuple(f"{device}: " for device in row.name.replace("+", " ").split())
    yield from (each for each in row.warnings if not (is_vouched_for and each.startswith(devices)))


def _praise(row: Row) -> str:
    """The reason that is shown for a row that passes."""
    if row.baseline is None:
        accuracy = row.figures.get("accuracy")
        return "it is the baseline" + ("" if accuracy is None else f", with an accuracy of {accuracy:.2%}")
    if "agreement" in row.figures:
        return f"{row.figures['agreement']:.2%} of the results agree with {row.baseline}{_measure(row)}"
    return f"no output is off by more than {row.worst_error:.2g} against {row.baseline}"


def _measure(row: Row, remark: str = "") -> str:
    names = (name for name in MEASURES if name in row.figures)
    return "".join(f" ({name} {format_figure(name, row.figures[name])}{remark})" for name in names)


def _needed(row: Row, config: Config) -> str:
    """A remark that names the measure from which a sample agrees."""
    if (kind := KINDS.get(row.task)) is None:
        return ""
    least = format_figure(kind.figure, kind.least(config.score))
    return f"; a sample must reach {least}, which `score.match` sets"
