"""Draw the speed ratios of a saved run: ``python -m benchmarks.chart RUN.json docs/performance.png``."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import BEST

_BAR = 0.4


def main(source: str, target: str) -> None:
    tables = [
        table for table in json.loads(Path(source).read_text())["tables"] if "One run, " in table["title"]
    ]
    labels = [row["label"] for row in tables[0]["rows"]]
    figure = Figure(figsize=(7, 0.42 * len(labels) + 1), layout="constrained")
    axes = figure.subplots()
    for index, (table, colour) in enumerate(zip(tables, ("#334e68", "#e08a1e"), strict=False)):
        places = [place + _BAR * (index - (len(tables) - 1) / 2) for place in range(len(labels))]
        ratios = [row["ratios"][BEST] for row in table["rows"]]
        bars = axes.barh(places, ratios, _BAR, color=colour, label=table["title"].removeprefix("One run, "))
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="#9aa5b1", linewidth=1, zorder=0)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set_xlabel("the faster peer's time over ours")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
