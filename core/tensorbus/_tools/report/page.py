"""One self-contained page: the verdict, then a sweep's table and chart, then a section for each run."""

from __future__ import annotations

import html
import importlib
import json
import string
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from tensorbus._config import Reporter, Settings, WithoutNotes
from tensorbus._registry import HOST
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation import (
    Grade,
    Progress,
    Row,
    Verdict,
    grades,
    sweep,
    sweep_table,
    variants,
    worst_status,
)
from tensorbus._tools.figures import TextTable, model_title
from tensorbus._tools.report import charts
from tensorbus._tools.report.markup import chart_place, heading, sentences, table
from tensorbus._tools.report.run_section import run_section
from tensorbus._tools.report.style import page_style

_MOST_FINDINGS = 6
_QUALITY = (
    "Each point is a run, by its number and in the colour of its verdict. A hollow one leaves work to the "
    "host, which its estimate does not count."
)


def write_report(
    path: Path,
    settings: Settings,
    rows: Sequence[Row],
    graded: Sequence[Grade],
    checks: Sequence[Verdict],
    reporter: Reporter,
    progress: Progress,
) -> None:
    """Write the HTML report. Without `rows`, the sweep that the settings describe is compared first."""
    try:
        plotly = importlib.import_module("plotly.offline").get_plotlyjs()
    except ImportError as error:
        raise setting_error(["report"], f"this needs the `report` extra of Tensorbus: {error}") from error
    # The page takes more runs, which must not add to the user's dumps and traces, or meet their faults.
    plain = settings.replaced(dump=None, profile=None, faults=())
    if not rows:
        rows = sweep(plain, progress, only_compares=True)
        graded = grades(rows, plain.config)
    chosen, status = variants(plain), worst_status(graded)
    shown = _most_telling(rows, graded)
    sections, drawn = [], dict[str, charts.Figure]()
    for index, (row, grade, (_, own)) in enumerate(zip(rows, graded, chosen, strict=True)):
        key, body = f"run{index + 1}", ""
        if len(rows) > 1:
            body = heading(f"{index + 1}. {row.name}: {grade.status}", level=2)
            body += f"<ul>{sentences('li', grade.reasons)}</ul>"
        if not row.failure:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the verdict has them already
                details, figures = run_section(key, row, grade, own, WithoutNotes(reporter), len(rows) == 1)
            body, drawn = body + details, drawn | figures
        sections.append(f'<section id="{key}"{" hidden" * (index != shown)}>{body}</section>')
    if sum(not row.failure for row in rows) > 1:
        drawn["quality"] = charts.quality_chart(rows, graded)
    headline, findings = _verdict(rows, graded)
    if checks:
        findings.append(f"{sum(check.passed for check in checks)} of {len(checks)} expectations met")
    models = dict.fromkeys(model_title(own.config.model) for _, own in chosen)
    template = string.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.substitute(
        title=html.escape(f"Tensorbus: {', '.join(models)}"),
        style=page_style(),
        status=status,
        headline=html.escape(headline),
        findings=sentences("li", findings),
        overview=_overview(rows, graded, shown, "quality" in drawn),
        runs="".join(sections),
        plotly=plotly,
        data=json.dumps(drawn, allow_nan=False).replace("<", "\\u003c"),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8", "backslashreplace")


def _most_telling(rows: Sequence[Row], graded: Sequence[Grade]) -> int:
    """The run that the page opens on: the first with the worst verdict, of those that ran on a chip."""
    ran = [index for index, row in enumerate(rows) if not row.failure]
    among = [index for index in ran if rows[index].chips != HOST] or ran or [0]
    status = worst_status([graded[index] for index in among])
    return next(index for index in among if graded[index].status == status)


def _verdict(rows: Sequence[Row], graded: Sequence[Grade]) -> tuple[str, list[str]]:
    """The headline, and the reasons for it."""
    status = worst_status(graded)
    if len(rows) == 1:
        where = rows[0].name if rows[0].failure else rows[0].chips
        return f"{status.capitalize()} on {where}", graded[0].reasons[:_MOST_FINDINGS]
    counts = {each: sum(grade.status == each for grade in graded) for each in ("fail", "warning", "pass")}
    words = {"fail": "failed", "warning": "with a warning", "pass": "passed"}
    tallied = ", ".join(f"{count} {words[each]}" for each, count in counts.items() if count)
    alike: dict[str, list[str]] = {}
    for wanted in ("pass",) if status == "pass" else ("fail", "warning"):
        for number, (row, grade) in enumerate(zip(rows, graded, strict=True), 1):
            if grade.status == wanted:
                where = "" if row.failure else f" on {row.chips}"
                alike.setdefault(f"{where}: {grade.reasons[0]}", []).append(str(number))
    findings = [f"Run{'s' * (len(runs) > 1)} {', '.join(runs)}{why}" for why, runs in alike.items()]
    if len(findings) > _MOST_FINDINGS:
        findings[_MOST_FINDINGS:] = [f"and {len(findings) - _MOST_FINDINGS} more, in the table"]
    return f"{status.capitalize()}: of {len(rows)} runs, {tallied}", findings


def _overview(rows: Sequence[Row], graded: Sequence[Grade], shown: int, has_chart: bool) -> str:
    headers, cells, legend = sweep_table(rows, graded)
    if len(rows) == 1:
        return table(TextTable(headers, cells, legend))
    numbered = TextTable(["", *headers], [[str(n), *line] for n, line in enumerate(cells, 1)], legend)
    failed = ", ".join(str(number) for number, row in enumerate(rows, 1) if row.failure)
    remark = _QUALITY + f" These could not be run: {failed}." * bool(failed)
    chart = heading("Quality against time", remark, level=2) + chart_place("quality")
    buttons = "".join(
        f'<button value="run{index + 1}" aria-pressed="{json.dumps(index == shown)}">'
        f"{index + 1}. {html.escape(row.name)}</button>"
        for index, row in enumerate(rows)
    )
    return f"{heading('All runs', level=2)}{table(numbered)}{chart * has_chart}<nav>{buttons}</nav>"
