"""Prints the summary of `tensorbus exec` on stderr, and renders it as an HTML page."""

from __future__ import annotations

import html
import itertools
import shlex
import string
from collections.abc import Iterator, Sequence
from importlib import resources

import click

from tensorbus._applications.summary import ModelSummary
from tensorbus._cli.messages import count, counts, printable, tell
from tensorbus._graph import format_shape
from tensorbus._tools.figures import filled_columns, format_figure
from tensorbus._tools.report.markup import sentences, tags
from tensorbus._tools.report.style import device_colours, page_style
from tensorbus.errors import name_list

_MOST_REASONS = 3
_MOST_NODES = 6
_MOST_ON_A_PAGE = 30

_SIMULATING = " with the simulating"
_NO_SESSION = (
    "the command made no onnxruntime session. The stand-in reaches only Python processes that keep "
    "PYTHONPATH, which `python -I` and `python -E` do not."
)


def print_summary(models: Sequence[ModelSummary]) -> None:
    if not models:
        tell("note", _NO_SESSION)
        return
    lines = ["", click.style(f"Tensorbus: {_totals(models)}", bold=True)]
    idle = [model for model in models if not model.requests and not model.failure]
    shown = models if len(idle) == len(models) else [model for model in models if model not in idle]
    for model in shown:
        lines += ["", f"{click.style(printable(model.name), bold=True)}: {_requests(model)}"]
        rows = list(_rows(model, _MOST_REASONS, _MOST_NODES))
        width = max((len(label) for label, _ in rows), default=0)
        lines += [printable(f"  {label:{width}}  {text}") for label, text in rows]
    if len(shown) < len(models):
        lines += ["", printable(f"Loaded, but never run: {name_list(model.name for model in idle)}")]
    click.echo("\n".join(lines), err=True)


def page(
    command: Sequence[str],
    status: int,
    models: Sequence[ModelSummary],
    tolerance: float | None,
    failures: Sequence[str],
) -> str:
    findings = [*([f"The command ended with status {status}."] if status else []), *failures]
    verdict = "fail" if findings else "" if tolerance is None else "pass"
    if verdict == "pass":
        findings.append(f"Every request is within {tolerance:g} of float32 on the host.")
    if not failures and (judged := [model for model in models if model.error]):
        worst = max(judged, key=lambda model: model.error or 0)
        findings.append(
            f"The largest error against float32 on the host is {worst.error:.3g}, in {worst.name}."
        )
    for model in models:
        if model.failure:
            findings.append(f"{model.name} failed: {model.failure}")
        findings += [f"{model.name}: {name} at {_counted(model, name, 1)}." for name in model.counters]
    colours = device_colours(each.device for model in models for each in model.devices)
    overview = _overview(models, colours)
    legend = " ".join(f'<i style="background: {c}"></i> {html.escape(name)}' for name, c in colours.items())
    template = string.Template(resources.files(__package__).joinpath("exec_page.html").read_text("utf-8"))
    return template.substitute(
        style=page_style(),
        command=html.escape(shlex.join(command)),
        status=verdict,
        headline=html.escape(_totals(models) if models else "The command made no onnxruntime session"),
        findings=sentences("li", findings),
        overview="".join(f"<tr>{row}</tr>" for row in overview) if models else "",
        legend=legend,
        models="\n".join(map(_section, models)),
    )


def _totals(models: Sequence[ModelSummary]) -> str:
    return f"{count(sum(model.requests for model in models), 'request')} to {count(len(models), 'model')}"


def _requests(model: ModelSummary) -> str:
    text = count(model.requests, "request")
    if model.sessions > 1:
        text += f" in {model.sessions} sessions"
    if model.processes > 1:
        text += f" of {model.processes} processes"
    return text


def _is_simulated(model: ModelSummary) -> bool:
    return model.estimated_seconds is not None


def _time(seconds: float | None) -> str:
    return format_figure("time", seconds) if seconds else ""


def _rows(model: ModelSummary, most_reasons: int, most_nodes: int) -> Iterator[tuple[str, str]]:
    """The labelled lines that describe one model."""
    if model.failure:
        yield "failed", f"{count(model.failed, 'request') if model.failed else 'to load'}: {model.failure}"
    if not model.load_seconds and not model.requests:
        return
    for each in model.devices:
        share = "" if each.share is None else f", {each.share:.1%} of the arithmetic"
        yield each.device, count(each.nodes, "node") + share
    for group in model.refusals[:most_reasons]:
        yield "refused", f"{counts(group.ops, 3)}, such as {name_list(group.nodes[:1])} - {group.reason}"
    if rest := model.refusals[most_reasons:]:
        nodes = count(sum(len(group.nodes) for group in rest), "node")
        yield "refused", f"{nodes} for {count(len(rest), 'other reason')}, which --json lists"
    for name in model.counters:
        yield name, _counted(model, name, most_nodes)
    times = [f"{_time(model.load_seconds)} to load"]
    if model.seconds:
        times.append(f"{_time(model.seconds)} in requests" + _SIMULATING * _is_simulated(model))
    if model.estimated_seconds is not None:
        times.append(f"{_time(model.estimated_seconds)} estimated for their kernels")
    yield "time", ", ".join(times)
    if worst := model.worst:
        shapes = [f"{name} {format_shape(shape)}" for name, shape in worst["shapes"].items()]
        given = ", ".join(shapes[:most_nodes]) + ", ..." * (len(shapes) > most_nodes)
        process = f" of process {worst['process']}" if model.processes > 1 else ""
        yield "error", f"{worst['error']:.3g} at worst, {model.mean_error:.3g} on average"
        where = f"in {worst['output']!r}" if worst["output"] else f"on the host: {worst.get('host_failure')}"
        if worst["error"]:
            yield "worst", f"request {worst['request']:,}{process}{given and f' ({given})'}, {where}"
        if model.random:
            yield "note", "the model draws random numbers, which differ between the two runs"
    if model.recording:
        yield "recorded", f"{count(model.recorded, 'request')}, for {model.recording}"


def _counted(model: ModelSummary, counter: str, limit: int) -> str:
    """List the nodes at which a counter, such as "overflow", went up, the earliest first."""
    by_node = model.counters[counter]
    first = itertools.islice(by_node.items(), limit)
    rest = f" and {count(len(by_node) - limit, 'more node')}" if len(by_node) > limit else ""
    return ", ".join(f"{node!r} ({amount:,})" for node, amount in first) + rest


def _overview(models: Sequence[ModelSummary], colours: dict[str, str]) -> list[str]:
    """The cells of each row of the page's table, the headers first. Empty columns are left out."""
    spent = "time in requests" + _SIMULATING * any(map(_is_simulated, models))
    headers = ("requests", spent, "estimated", "worst error")
    figures = [_figures(model) for model in models]
    kept = filled_columns(figures)
    rows = [tags("th", ["model", "arithmetic by device", *(headers[index] for index in kept)])]
    for model, own in zip(models, figures, strict=True):
        cells = tags("td", (own[index] for index in kept))
        rows.append(
            f'{tags("td", [model.name])}<td><div class="bar">{_bar(model, colours)}</div></td>{cells}'
        )
    return rows


def _bar(model: ModelSummary, colours: dict[str, str]) -> str:
    return "".join(
        f'<span style="width: {each.share:.2%}; background: {colours[each.device]}">{each.share:.0%}</span>'
        for each in model.devices
        if each.share
    )


def _figures(model: ModelSummary) -> tuple[str, ...]:
    error = "" if model.error is None else f"{model.error:.3g}"
    return f"{model.requests:,}", _time(model.seconds), _time(model.estimated_seconds), error


def _section(model: ModelSummary) -> str:
    rows = _rows(model, _MOST_ON_A_PAGE, _MOST_ON_A_PAGE)
    details = "".join(tags("dt", [label]) + sentences("dd", [text]) for label, text in rows)
    heading = tags("h2", [f"{model.name}: {_requests(model)}"])
    return f'{heading}<p class="note">{html.escape(model.file or "")}</p><dl>{details}</dl>'
