"""The report's charts, as Plotly figures."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tensorbus._config import MEASURES
from tensorbus._contract import MemoryRegion
from tensorbus._model import Model
from tensorbus._placement import all_stages
from tensorbus._tools.compare import Comparison
from tensorbus._tools.evaluation import Grade, Row
from tensorbus._tools.figures import format_figure
from tensorbus._tools.profile import Timing

Figure = dict[str, Any]
Colours = Mapping[str, str]

_MOST_LANES = 12
_MOST_REGIONS = 200
GRID = {"gridcolor": "#e4e7eb", "zeroline": False, "automargin": True, "exponentformat": "none"}
_ERROR_AXIS = {"type": "log", "exponentformat": "e", "minorloglabels": "complete"}
_STATUS_COLOURS = {"pass": "#2f855a", "warning": "#d97706", "fail": "#c62828"}
_LEAST_ERROR, _MOST_ERROR = 1e-8, 1e3  # a log axis has no 0 or infinity
_WHOLLY = 0.99


def hover_text(*lines: object) -> str:
    """Plotly reads a subset of HTML in its labels."""
    return "<br>".join(html.escape(str(line), quote=False) for line in lines if line != "")


def plotly_figure(traces: list[Figure], height: int, **layout: Any) -> Figure:
    margin, legend = (
        {"l": 10, "r": 10, "t": 30, "b": 10},
        {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    )
    return {
        "data": traces,
        "layout": {"height": height, "margin": margin, "legend": legend, "showlegend": True, **layout},
    }


def quality_chart(rows: Sequence[Row], graded: Sequence[Grade]) -> Figure:
    """A scatter plot of each row's quality against its time. Estimated times get their own panel."""
    ran = [
        (number, *pair)
        for number, pair in enumerate(zip(rows, graded, strict=True), 1)
        if not pair[0].failure
    ]
    shared = (
        name for name in ("accuracy", *MEASURES, "agreement") if all(name in r.figures for _, r, _ in ran)
    )
    quality = next(shared, "error")
    titles = {"estimated_time": "estimated time on the simulated chip", "measured_time": "measured time"}
    traces: list[Figure] = []
    axes: Figure = {}
    panels = [figure for figure in titles if any(_time_figure(row) == figure for _, row, _ in ran)]
    heights = [_height(row.figures[quality], quality) for _, row, _ in ran]
    for panel, figure in enumerate(panels):
        here = [each for each in ran if _time_figure(each[1]) == figure]
        xs = [max(row.figures[figure], 1e-9) for _, row, _ in here]
        ys = [row.figures[quality] for _, row, _ in here]
        spots = [(math.log10(x), _height(y, quality)) for x, y in zip(xs, ys, strict=True)]
        low, high = min(x for x, _ in spots) - 0.25, max(x for x, _ in spots) + 0.25
        near = (high - low) / 20, (max(heights) - min(heights)) / 16
        suffix = str(panel + 1) * bool(panel)
        split = 0.72 if len(panels) > 1 else 1
        axes[f"xaxis{suffix}"] = {
            **GRID,
            "type": "log",
            "range": [low, high],
            **_time_ticks(low, high),
            "domain": [split + 0.04, 1] if panel else [0, split],
            "title": {"text": titles[figure]},
        }
        traces.append(
            {
                "x": xs,
                "y": [min(max(y, _LEAST_ERROR), _MOST_ERROR) if quality == "error" else y for y in ys],
                "xaxis": f"x{suffix}",
                "mode": "markers+text",
                "text": _spot_labels([number for number, _, _ in here], spots, near),
                "textposition": "top center",
                "cliponaxis": False,
                "hovertext": [
                    hover_text(
                        f"{n}. {row.name}", *(format_figure(f, row.figures[f]) for f in (quality, figure))
                    )
                    for n, row, _ in here
                ],
                "hoverinfo": "text",
                "marker": {
                    "size": 11,
                    "color": [_STATUS_COLOURS[grade.status] for _, _, grade in here],
                    "symbol": [
                        "circle-open" if row.estimated and row.figures["offloaded"] < _WHOLLY else "circle"
                        for _, row, _ in here
                    ],
                },
            }
        )
    margin = max((max(heights) - min(heights)) / 10, 0.5 if quality == "error" else 0.005)
    scale: Figure = {"range": [min(heights) - margin, max(heights) + margin]}
    if quality == "error":
        scale |= _ERROR_AXIS
    elif quality != "cosine":
        scale["tickformat"] = ".1%"
    return plotly_figure(
        traces, 320, showlegend=False, yaxis={**GRID, **scale, "title": {"text": quality}}, **axes
    )


def _time_ticks(low: float, high: float) -> Figure:
    """The ticks of a log axis from 10**low to 10**high seconds. Plotly's own lose the unit, as in "2m"."""
    digits = (1, 2, 3, 5) if high - low < 1.5 else (1, 3) if high - low < 3 else (1,)
    times = [digit * 10.0**power for power in range(math.floor(low), math.ceil(high)) for digit in digits]
    times = [time for time in times if low <= math.log10(time) <= high]
    return {"tickvals": times, "ticktext": [format_figure("time", time) for time in times]}


def _time_figure(row: Row) -> str:
    return "estimated_time" if row.estimated else "measured_time"


def _height(value: float, quality: str) -> float:
    return math.log10(min(max(value, _LEAST_ERROR), _MOST_ERROR)) if quality == "error" else value


def _spot_labels(
    numbers: Sequence[int], spots: Sequence[tuple[float, float]], near: tuple[float, float]
) -> list[str]:
    """The label of each point. Points that overlap share the label of the first."""
    labels: list[list[int]] = [[] for _ in spots]
    for index, (x, y) in enumerate(spots):
        close = (
            other
            for other, (u, v) in enumerate(spots[:index])
            if labels[other] and abs(x - u) <= near[0] and abs(y - v) <= near[1]
        )
        labels[next(close, index)].append(numbers[index])
    return [", ".join(map(str, label)) for label in labels]


def error_chart(comparison: Comparison) -> Figure:
    """Each layer's error alone and so far, in running order."""
    layers = comparison.layers
    notes = [
        hover_text(each.name, each.op, *(f"{name}: {n:,}" for name, n in each.counters.items()))
        for each in layers
    ]

    def series(name: str, values: Sequence[float], **style: Any) -> Figure:
        shown = [min(value, _MOST_ERROR) if value > 0 else None for value in values]
        hover = "%{hovertext}<br>%{y:.2e}"
        return {
            "name": name,
            "x": list(range(1, len(layers) + 1)),
            "y": shown,
            "hovertext": notes,
            "hovertemplate": hover,
            **style,
        }

    crosses = {"color": "#c62828", "symbol": "x", "size": 11}
    traces = [
        series(
            "added alone",
            [each.alone for each in layers],
            mode="markers",
            marker={"color": "#d97706", "size": 9 if len(layers) < 60 else 5},
        ),
        series("so far", [each.so_far for each in layers], mode="lines", line={"color": "#334e68"}),
    ]
    if any(each.counters for each in layers):
        counted = [each.alone * bool(each.counters) for each in layers]
        traces.append(series("out of range", counted, mode="markers", marker=crosses))
    xaxis = {**GRID, "title": {"text": "layer"}, "dtick": 1 if len(layers) < 20 else None}
    return plotly_figure(
        traces,
        280,
        xaxis=xaxis,
        yaxis={**GRID, **_ERROR_AXIS, "title": {"text": "relative error"}},
    )


def time_chart(timings: Sequence[Timing], colours: Colours) -> Figure:
    """The operators that take longest. `timings` are what each would take for real, the slowest first."""
    shown = timings[:_MOST_LANES]
    seconds = [each.seconds for each in shown]
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": [hover_text(f"{each.op} on {each.device} ") for each in shown],
        "x": seconds,
        "text": [
            format_figure("time", length) + (" measured" if each.estimated is None else " estimated")
            for each, length in zip(shown, seconds, strict=True)
        ],
        "hoverinfo": "skip",
        "marker": {"color": [colours[each.device] for each in shown]},
    }
    yaxis = {"autorange": "reversed", "automargin": True}
    return plotly_figure(
        [bars], 45 + 26 * len(shown), showlegend=False, xaxis={"visible": False}, yaxis=yaxis
    )


def memory_chart(model: Model) -> Figure:
    """A chart of each subgraph's memory map, or else of the device's weights and workspace."""
    lanes: dict[str, Sequence[MemoryRegion]] = {}
    maps, stages = model.memory_maps, list(all_stages(model.stages))
    for device, use in model.memory.items():
        names = [stage.name for stage in stages if stage.device == device and stage.name in maps]
        names.sort(key=lambda name: -sum(region.nbytes for region in maps[name]))
        lanes |= {f"{device} {name}": maps[name][:_MOST_REGIONS] for name in names[:_MOST_LANES]}
        if not names and use.weights + use.workspace:
            plain = (
                MemoryRegion("weights", 0, use.weights),
                MemoryRegion("workspace", use.weights, use.workspace),
            )
            lanes[device] = plain
    # Regions that are never alive together share bytes, so each gets its own line within the lane.
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "y": [lane] * len(regions),
            "base": [region.offset / 1024 for region in regions],
            "x": [region.nbytes / 1024 for region in regions],
            "width": 0.9 / len(regions),
            "offset": [0.45 - 0.9 * (index + 1) / len(regions) for index in range(len(regions))],
            "text": [hover_text(region.name) if len(regions) <= _MOST_LANES else "" for region in regions],
            "hovertext": [hover_text(r.name, f"{r.nbytes:,} bytes at {r.offset:,}") for r in regions],
            "hoverinfo": "text",
            "marker": {"color": "#829ab1"},
        }
        for lane, regions in lanes.items()
    ]
    tallest = min(max(map(len, lanes.values()), default=0) * 20, 480 // max(len(lanes), 2))
    xaxis = {**GRID, "title": {"text": "offset, KiB"}}
    return plotly_figure(
        traces, 90 + tallest * len(lanes), barmode="overlay", showlegend=False, xaxis=xaxis, yaxis=GRID
    )
