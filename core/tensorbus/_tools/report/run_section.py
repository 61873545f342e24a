"""One run's part of the page: what fits, how wrong it gets and where, and what takes the time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorbus._config import Reporter, Settings, Workload
from tensorbus._observers import Meter
from tensorbus._runtime import Runtime
from tensorbus._tools.compare import Comparison, compare, layers_table
from tensorbus._tools.estimates import spread_notes
from tensorbus._tools.evaluation import Grade, Row, outputs_table, samples_table
from tensorbus._tools.explain import Explanation
from tensorbus._tools.figures import TextTable, format_figure
from tensorbus._tools.profile import Timing, profile, slowest_first
from tensorbus._tools.remedies import find_remedies
from tensorbus._tools.report import charts
from tensorbus._tools.report.blocks import graph_blocks
from tensorbus._tools.report.markup import chart_place, heading, note, panels, table, tags
from tensorbus._tools.report.roofline import ROOFLINE_NOTE, roofline_chart
from tensorbus._tools.report.style import device_colours

_MOST_ROWS = 8
_PROFILED_RUNS = 3
_LAYERS = (
    '"Alone" is the error that a layer adds, "so far" is all that has built up, and "gain" is the factor by '
    "which it grows the error that it is given."
)
_STEPS = "For the first sample, in a run of its own."
_GRAPH = (
    "Blocks of nodes in the model's order. An arrow means that a block reads the one before it, and a "
    "red frame that it holds one of the worst layers. Click a block for its nodes."
)


def run_section(
    key: str, row: Row, grade: Grade, settings: Settings, reporter: Reporter, is_alone: bool
) -> tuple[str, dict[str, charts.Figure]]:
    """The markup, and its charts by the ids of their places, which start with `key`.

    Other options are tried as remedies only if the run `is_alone`, since a sweep tries its own.
    """
    worst = row.worst_samples[0]
    comparison = compare(settings, reporter, worst.index, worst.frame)
    with Runtime() as runtime:
        runtime.register(meter := Meter())
        workload = Workload(runtime, settings, reporter)
        times = profile(workload, meter.node_work, _PROFILED_RUNS)
        model = workload.model
        explanation, colours = Explanation(model, meter, settings.config.model), device_colours(model.memory)
        explanation.remedies = find_remedies(workload, explanation, reporter, is_alone)
        drawn = {
            f"{key}-error": charts.error_chart(comparison),
            f"{key}-time": charts.time_chart(_for_real(times.by("op")), colours),
            f"{key}-memory": charts.memory_chart(model),
        }
        if roofline := roofline_chart(model.steps):
            drawn[f"{key}-roofline"] = roofline
        parts = [
            tags("p", [explanation.answer]),
            *(note(f"Warning: {warning}") for warning in row.warnings if warning not in grade.reasons),
            table(_refusals_table(explanation), messages=("reason", "remedy")),
            panels(
                *_errors(row, comparison),
                heading("The slowest steps", " ".join([_STEPS, *spread_notes(model.steps)]))
                + table(_steps_table(_for_real(slowest_first(times.steps)))),
            ),
            (heading("Roofline", ROOFLINE_NOTE) + chart_place(f"{key}-roofline")) * bool(roofline),
            heading("The graph", _GRAPH),
            graph_blocks(explanation, comparison, colours),
            (heading("Error along the layers") + chart_place(f"{key}-error")) * bool(comparison.layers),
            heading("Time by operator") + chart_place(f"{key}-time"),
            heading("Memory map") + chart_place(f"{key}-memory"),
        ]
    return "".join(parts), drawn


def _errors(row: Row, comparison: Comparison) -> Iterator[str]:
    if comparison.layers:
        where = f"On {row.worst_samples[0].name}, against the same model on the host. "
        layers = comparison.notable(_MOST_ROWS)
        yield heading("The worst layers", where + _LAYERS) + table(layers_table(layers))
    if row.baseline and row.samples > 1:
        yield heading(f"The worst samples, of {row.samples:,}") + table(samples_table(row, _MOST_ROWS))
    if amplifiers := comparison.amplifiers[: _MOST_ROWS // 2]:
        yield heading("The layers that amplify most") + table(layers_table(amplifiers))
    if row.baseline:
        yield heading("The outputs", f"Against {row.baseline}.") + table(outputs_table(row))
    for border in comparison.borders:
        if border.is_hidden:
            span = f"{border.subgraph} on {border.device} ({border.nodes[0]} to {border.nodes[-1]})"
            yield note(f"{span} adds {border.error:.2e} as a whole, more than its layers explain.")


def _refusals_table(explanation: Explanation) -> TextTable:
    causes = explanation.causes()
    cells = [
        [
            ", ".join(f"{count} {kind}" for kind, count in explanation.kinds(group).items()),
            f"{group.share:.1%}",
            group.key,
            explanation.remedies.get(group.key, ""),
        ]
        for group in causes[:_MOST_ROWS]
    ]
    rest = f"`tensorbus explain --all` shows {len(causes) - _MOST_ROWS} more." * (len(causes) > _MOST_ROWS)
    return TextTable(["refused", "arithmetic", "reason", "remedy"], cells, rest)


def _for_real(timings: Sequence[Timing]) -> list[Timing]:
    """Drop a simulator's steps that have no estimate, since they are only its own bookkeeping."""
    simulated = {each.device for each in timings if each.estimated is not None}
    return [each for each in timings if each.estimated is not None or each.device not in simulated]


def _steps_table(steps: Sequence[Timing]) -> TextTable:
    seconds = [each.seconds for each in steps]
    cells = []
    for step, length in list(zip(steps, seconds, strict=True))[:_MOST_ROWS]:
        shown = format_figure("time", length)
        times = ["", shown] if step.estimated is None else [shown, ""]
        cells.append(
            [step.name, step.op, step.device, *times, f"{length / (sum(seconds) or 1):.1%}", step.bound]
        )
    return TextTable(["node", "operator", "device", "estimated", "measured", "share", "bound by"], cells)
