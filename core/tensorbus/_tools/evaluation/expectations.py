"""Checks a sweep's rows against the config's `expect`, and writes the outcome as JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tensorbus._config import MEASURES, Expectation
from tensorbus._registry import HOST
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation.summary import Row
from tensorbus._tools.evaluation.tasks import KINDS
from tensorbus._tools.figures import format_figure

COMPARED = ("agreement", *MEASURES, "error")
TASK_ADVICE = f"Set `task` to one of {', '.join(KINDS)}."
SELF_COMPARED = "the model is compared only with itself. Name the model to compare with as `baseline`"

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Verdict:
    """The outcome of one expectation on one row. `found` is the figure, or why there is none."""

    row: str
    check: str
    passed: bool
    found: str


def verdicts(rows: Sequence[Row], expectations: Sequence[Expectation]) -> list[Verdict]:
    """Check each expectation on the rows that it concerns. A missing figure or a failed row fails it."""
    for each in expectations:
        if not any(each.concerns(row.name) for row in rows):
            names = "; ".join(row.name for row in rows)
            raise setting_error((*each.path[:-1], "only"), f"no row has these words. The rows are: {names}.")
    found, unchecked = [], unchecked_models(rows)
    for row in rows:
        for each in (each for each in expectations if each.concerns(row.name)):
            value = row.figures.get(each.figure)
            check = f"{each.figure} {each.comparison} {format_figure(each.figure, each.bound)}"
            if value is None:
                found.append(Verdict(row.name, check, False, row.failure or _why_missing(each.figure, row)))
            elif each.figure in COMPARED and row.model in unchecked:
                found.append(Verdict(row.name, check, False, f"no figure, since {SELF_COMPARED}"))
            else:
                mark = " (estimated)" if each.figure == "time" and row.estimated else ""
                found.append(
                    Verdict(row.name, check, each.holds(value), format_figure(each.figure, value) + mark)
                )
    return found


def unchecked_models(rows: Sequence[Row]) -> set[str]:
    """In a sweep of several models, those that no row compares with anything but themselves."""
    models = {row.model for row in rows if not row.failure}
    if len(models) < 2 or any(row.has_other_baseline for row in rows):
        return set()
    return models - {row.model for row in rows if row.chips != HOST}


def _why_missing(figure: str, row: Row) -> str:
    if figure == "agreement" and not row.task:
        return f"no figure, since it has no meaning until the config says what the output is. {TASK_ADVICE}"
    if figure in MEASURES:
        task = next(name for name, kind in KINDS.items() if kind.figure == figure)
        return (
            "no figure, since nothing was found in any sample"
            if row.task == task
            else f"no figure, since it needs `task: {task}`"
        )
    if figure in ("accuracy", "false_accepts", "false_rejects"):
        return "no figure, since no sample has a label that it could be counted from"
    return "no figure, since none of that name was measured"


def write_junit(path: Path, suite_name: str, results: Sequence[Verdict]) -> None:
    def text(content: str) -> str:
        return _NOT_XML.sub("?", content)

    counts = {"tests": str(len(results)), "failures": str(sum(not each.passed for each in results))}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=text(suite_name), errors="0", skipped="0")
    for each in results:
        case = ElementTree.SubElement(suite, "testcase", classname=text(each.row), name=text(each.check))
        if not each.passed:
            ElementTree.SubElement(case, "failure", message=text(f"expected {each.check}, got {each.found}"))
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
