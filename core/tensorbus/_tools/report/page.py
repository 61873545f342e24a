"""One self-contained page: the verdict, then the charts of each run, then the sweep's table."""

from __future__ import annotations

import dataclasses
import html
import importlib
import json
import string
import warnings
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from tensorbus._config import Reporter, Settings, WithoutNotes, Workload
from tensorbus._model import loaded_model
from tensorbus._observers import Meter
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime
from tensorbus._schema import setting_error
from tensorbus._tools.compare import compare
from tensorbus._tools.evaluation import (
    Grade,
    Progress,
    Row,
    grades,
    sweep,
    sweep_table,
    variants,
    worst_status,
)
from tensorbus._tools.explain import Explanation
from tensorbus._tools.profile import profile
from tensorbus._tools.report import charts
from tensorbus._tools.report.style import device_colours, page_style

_MOST_RUNS = 12
_MOST_REFUSALS = 5
_PROFILED_RUNS = 3


def write_report(
    path: Path,
    settings: Settings,
    rows: Sequence[Row],
    graded: Sequence[Grade],
    reporter: Reporter,
    progress: Progress,
) -> None:
    try:
        plotly = importlib.import_module("plotly.offline").get_plotlyjs()
    except ImportError as error:
        raise setting_error(["report"], f"this needs the `report` extra of Tensorbus: {error}") from error
    # The charts take more runs, which must not add to the user's dumps and traces, or meet their faults.
    plain = dataclasses.replace(settings.config, dump=None, profile=None, faults=())
    chosen = variants(Settings(plain, settings.origins))
    if not rows:
        rows = sweep(settings, progress, only_compares=True)
        graded = grades(rows, settings.config)
    failed = {row.name for row in rows if row.failure}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the command has given them already
        runnable = [(name, each) for name, each in chosen if name not in failed][:_MOST_RUNS]
        runs = [_analyse(name, each, WithoutNotes(reporter)) for name, each in runnable]
    status = headline = worst_status(graded)
    findings = [
        f"{grade.row} on {row.chips}: {grade.reasons[0]}" for row, grade in zip(rows, graded, strict=True)
    ]
    template = string.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.substitute(
        title=html.escape(
            f"Tensorbus: {', '.join(dict.fromkeys(Path(s.config.model).stem for _, s in chosen))}"
        ),
        style=page_style(),
        status=status,
        headline=html.escape(headline),
        findings=_cells("li", findings),
        table=_table(rows, graded),
        plotly=plotly,
        data=json.dumps(runs, allow_nan=False).replace("<", "\\u003c"),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8", "backslashreplace")


def _analyse(name: str, settings: Settings, reporter: Reporter) -> dict[str, Any]:
    comparison = compare(settings, reporter)
    with Runtime() as runtime:
        runtime.register(meter := Meter())
        workload = Workload(runtime, settings, reporter)
        times = profile(workload, meter.node_work, _PROFILED_RUNS)
        model = workload.model
        explanation, memory = Explanation(model, meter), model.memory
        colours = device_colours(memory)
        drawn = {
            "graph": charts.graph_chart(
                loaded_model(model).graph, explanation.placement, meter.node_work, colours
            ),
            "error": charts.error_chart(comparison),
            "timeline": charts.timeline_chart(times.last_run, colours),
            "memory": charts.memory_chart(model),
        }
    offloaded = sum(group.share for group in explanation.groups("device") if group.key != HOST)
    return {
        "name": name,
        "offloads": offloaded > 0,
        "refusals": [
            f"{group.share:.1%} of the arithmetic, in {len(group.records):,} node(s) - {group.key}"
            for group in explanation.groups("reason")[:_MOST_REFUSALS]
        ],
        "charts": drawn,
    }


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def _table(rows: Sequence[Row], graded: Sequence[Grade]) -> str:
    headers, cells, legend = sweep_table(rows, graded)
    body = "".join(f"<tr>{_cells('td', line)}</tr>" for line in cells)
    note = f'<p class="note">{html.escape(legend)}</p>'
    return f"<h2>All runs</h2><table><tr>{_cells('th', headers)}</tr>{body}</table>{note}"
