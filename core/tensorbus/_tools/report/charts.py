"""The report's charts, as Plotly figures."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._contract import MemoryRegion
from tensorbus._graph import reads
from tensorbus._model import Model
from tensorbus._placement import PlacementRecord, all_stages
from tensorbus._tools.compare import Comparison

Figure = dict[str, Any]
Colours = Mapping[str, str]

_COLUMNS = 48
_MOST_LANES = 12
_MOST_REGIONS = 200
_GRID = {"gridcolor": "#e4e7eb", "zeroline": False, "automargin": True}
_HIDDEN = {"visible": False}


def _text(*lines: object) -> str:
    """Plotly reads a subset of HTML in its labels."""
    return "<br>".join(html.escape(str(line), quote=False) for line in lines if line != "")


def _figure(traces: list[Figure], height: int, **layout: Any) -> Figure:
    margin, legend = (
        {"l": 10, "r": 10, "t": 30, "b": 10},
        {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    )
    return {
        "data": traces,
        "layout": {"height": height, "margin": margin, "legend": legend, "showlegend": True, **layout},
    }


def graph_chart(
    graph: ir.Graph, placement: Sequence[PlacementRecord], work: Mapping[str, int], colours: Colours
) -> Figure:
    """Nodes by depth from left to right, wrapped like lines of text. Area grows with arithmetic."""
    records = {record.node: record for record in placement}
    depths: dict[ir.Node, int] = {}
    lanes: Counter[int] = Counter()
    places: dict[ir.Node, tuple[int, int]] = {}
    edges = []
    for node in (node for node in graph.all_nodes() if node.name in records):
        sources = [source for value in reads(node) if (source := value.producer()) in depths and source]
        depths[node] = depth = max((depths[source] + 1 for source in sources), default=0)
        places[node] = (depth, lanes[depth] % _MOST_LANES)
        lanes[depth] += 1
        edges += [(source, node) for source in sources]
    line_height = min(max(lanes.values(), default=1), _MOST_LANES) + 1
    points = {
        node: (d % _COLUMNS, -(d // _COLUMNS * line_height + lane)) for node, (d, lane) in places.items()
    }
    xs: list[float | None] = []
    ys: list[float | None] = []
    for source, target in edges:
        if depths[source] // _COLUMNS == depths[target] // _COLUMNS:
            (x0, y0), (x1, y1) = points[source], points[target]
            xs += [x0, (x0 + x1) / 2, x1, None]
            ys += [y0, (y0 + y1) / 2 + 0.45 * (x1 - x0 > 1), y1, None]  # a skip bows over what it skips
    line = {"color": "#c4ccd4", "width": 1, "shape": "spline"}
    traces: list[Figure] = [
        {"x": xs, "y": ys, "mode": "lines", "line": line, "hoverinfo": "skip", "showlegend": False}
    ]
    most, small = max(work.values(), default=0) or 1, len(lanes) <= 16
    for device, colour in colours.items():
        here = [
            (points[node], records[node.name or ""])
            for node in points
            if records[node.name or ""].device == device
        ]
        traces.append(
            {
                "name": device,
                "x": [x for (x, _), _ in here],
                "y": [y for (_, y), _ in here],
                "mode": "markers+text" if small else "markers",
                "text": [_text(record.part_of or record.op) for _, record in here],
                "textposition": "bottom center",
                "marker": {
                    "color": colour,
                    "opacity": 1,
                    "size": [
                        7 + (25 if small else 11) * math.sqrt(work.get(r.node, 0) / most) for _, r in here
                    ],
                },
                "hovertext": [_text(r.node, f"{r.part_of or r.op} on {r.device}", r.reason) for _, r in here],
                "hoverinfo": "text",
            }
        )
    rows = -min((y for _, y in points.values()), default=0) + 1
    return _figure(
        traces, min(110 + rows * 20, 1400), xaxis=_HIDDEN, yaxis={**_HIDDEN, "range": [-rows - 0.2, 1.2]}
    )


def error_chart(comparison: Comparison) -> Figure:
    layers = comparison.layers
    notes = [
        _text(each.name, each.op, *(f"{name}: {n:,}" for name, n in each.counters.items())) for each in layers
    ]

    def series(name: str, values: Sequence[float], **style: Any) -> Figure:
        shown = [
            min(value, 1e3) if value > 0 else None for value in values
        ]  # a log axis has no 0 or infinity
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
            marker={"color": "#d97706", "size": 9},
        ),
        series("so far", [each.so_far for each in layers], mode="lines", line={"color": "#334e68"}),
    ]
    if any(each.counters for each in layers):
        counted = [each.alone * bool(each.counters) for each in layers]
        traces.append(series("overflowed or saturated", counted, mode="markers", marker=crosses))
    xaxis = {**_GRID, "title": {"text": "layer"}, "dtick": 1 if len(layers) < 20 else None}
    return _figure(
        traces,
        280,
        xaxis=xaxis,
        yaxis={**_GRID, "type": "log", "exponentformat": "e", "title": {"text": "relative error"}},
    )


def timeline_chart(events: Sequence[Mapping[str, Any]], colours: Colours) -> Figure:
    """Steps end to end, a simulator's at their estimated length."""
    lanes: dict[tuple[str, bool], list[tuple[float, float, str]]] = {}
    now = 0.0
    simulated = {event["args"]["device"] for event in events if "estimated_seconds" in event["args"]}
    for event in events:
        # A simulator's step without an estimate is its own bookkeeping, which the chip would not do.
        if event["cat"] == "kernel" and (
            "estimated_seconds" in event["args"] or event["args"]["device"] not in simulated
        ):
            details = event["args"]
            estimate = details.get("estimated_seconds")
            length = event["dur"] if estimate is None else estimate * 1e6
            label = _text(event["name"], *details.get("nodes", ())[:3], f"{length:.3g} µs")
            lanes.setdefault((details["device"], estimate is not None), []).append((now, length, label))
            now += length
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "y": [f"{device} ({'estimated' if estimated else 'measured'})"] * len(steps),
            "base": [start for start, _, _ in steps],
            "x": [length for _, length, _ in steps],
            "hovertext": [label for _, _, label in steps],
            "hoverinfo": "text",
            "marker": {
                "color": colours[device],
                "line": {"color": "#fff", "width": 1 if len(steps) < 150 else 0},
            },
        }
        for (device, estimated), steps in lanes.items()
    ]
    xaxis = {**_GRID, "title": {"text": "µs, without copies"}}
    return _figure(
        traces, 100 + 40 * len(lanes), barmode="overlay", showlegend=False, xaxis=xaxis, yaxis=_GRID
    )


def memory_chart(model: Model) -> Figure:
    """Each subgraph's own map where its device gives one, and else the device's weights and workspace."""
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
            "text": [_text(region.name) if len(regions) <= _MOST_LANES else "" for region in regions],
            "hovertext": [_text(r.name, f"{r.nbytes:,} bytes at {r.offset:,}") for r in regions],
            "hoverinfo": "text",
            "marker": {"color": "#829ab1"},
        }
        for lane, regions in lanes.items()
    ]
    tallest = min(max(map(len, lanes.values()), default=0) * 20, 480 // max(len(lanes), 2))
    xaxis = {**_GRID, "title": {"text": "offset, KiB"}}
    return _figure(
        traces, 90 + tallest * len(lanes), barmode="overlay", showlegend=False, xaxis=xaxis, yaxis=_GRID
    )
