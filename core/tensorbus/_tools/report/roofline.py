"""A simulated chip's roofline: how fast each step multiplies, against how much it does for each byte."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tensorbus._model.usage import StepRecord
from tensorbus._tools.figures import format_figure
from tensorbus._tools.report.charts import GRID, Figure, hover_text, plotly_figure

ROOFLINE_NOTE = (
    "Estimates, for the steps that multiply. Larger points take longer. Under the slope, memory traffic "
    "limits a step. Under the flat part, the gap is the share of the multipliers that stand idle."
)

_COLOURS = ("#c2506d", "#3a9d6e", "#9061c2", "#52606d")
_GIGA = 1e9


class _RooflinePoint(NamedTuple):
    intensity: float
    rate: float
    seconds: float
    bound: str
    label: str


def roofline_chart(steps: Iterable[StepRecord]) -> Figure | None:
    """The roofline chart, or None unless some device's estimates give its chip's peak rates."""
    points, roofs = [], {}
    for step in steps:
        found = step.estimate
        if found and found.roof and found.multiplications and found.seconds:
            roofs[step.device] = found.roof
            # A step with no traffic at all has no place on the axis, so it counts as moving one byte.
            intensity = found.multiplications / max(found.memory_bytes or 0, 1)
            label = hover_text(
                *step.nodes[:1],
                f"{step.label} on {step.device}",
                format_figure("time", found.seconds),
                f"{format_figure('memory', found.memory_bytes or 0)} of traffic",
                "" if found.utilization is None else f"{found.utilization:.0%} of the multipliers busy",
            )
            rate = found.multiplications / found.seconds / _GIGA
            points.append(_RooflinePoint(intensity, rate, found.seconds, found.bound, label))
    if not points:
        return None
    intensities = [point.intensity for point in points] + [peak / speed for peak, speed in roofs.values()]
    left, right = min(intensities) / 3, max(intensities) * 3
    traces = [_roof(device, *roof, left, right) for device, roof in roofs.items()]
    longest = max(point.seconds for point in points)
    for index, bound in enumerate(sorted({point.bound for point in points})):
        here = [point for point in points if point.bound == bound]
        sizes = [6 + 16 * math.sqrt(point.seconds / longest) for point in here]
        traces.append(
            {
                "name": hover_text(f"bound by {bound}"),
                "x": [point.intensity for point in here],
                "y": [point.rate for point in here],
                "mode": "markers",
                "marker": {"color": _colour(bound, index), "size": sizes, "opacity": 0.7},
                "hovertext": [point.label for point in here],
                "hoverinfo": "text",
            }
        )
    axis = {**GRID, "type": "log", "dtick": "D2", "minorloglabels": "complete"}
    return plotly_figure(
        traces,
        380,
        xaxis={**axis, "title": {"text": "multiply-adds for each byte of memory traffic"}},
        yaxis={**axis, "title": {"text": "billion multiply-adds a second"}},
    )


def _colour(bound: str, index: int) -> str:
    """Memory keeps its colour from one run's chart to the next."""
    return _COLOURS[0] if bound == "memory" else _COLOURS[1 + index % (len(_COLOURS) - 1)]


def _roof(device: str, peak: float, bandwidth: float, left: float, right: float) -> Figure:
    intensities = [left, peak / bandwidth, right]
    return {
        "name": hover_text(f"{device}: {peak / _GIGA:,.4g} billion a second, {bandwidth / _GIGA:,.4g} GB/s"),
        "x": intensities,
        "y": [min(peak, bandwidth * intensity) / _GIGA for intensity in intensities],
        "mode": "lines",
        "line": {"color": "#52606d", "width": 2},
        "hoverinfo": "skip",
    }
