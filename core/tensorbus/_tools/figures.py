"""Formats figures, such as times, sizes and shares, for people."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorbus._config import AT_LEAST, TIMES


class TextTable(NamedTuple):
    """A table of strings, which the terminal and the HTML report can both show."""

    headers: list[str]
    cells: list[list[str]]
    legend: str = ""


def format_figure(figure: str, value: float) -> str:
    """Format a value in the unit that suits the figure of this name, such as "time" or "accuracy"."""
    figure = "time" if figure in TIMES else figure
    if figure == "cosine":
        return f"{value:.5f}"
    if figure in (*AT_LEAST, "false_accepts", "false_rejects"):
        return f"{value:.2%}"
    units = {"time": (1000, ("ns", "us", "ms", "s"), 1e9), "memory": (1024, ("B", "KiB", "MiB", "GiB"), 1)}
    if figure not in units:
        return f"{value:.3g}"
    base, names, scale = units[figure]
    power = min(int(math.log(max(value * scale, 1), base)), len(names) - 1)
    return f"{float(f'{value * scale / base**power:.3g}'):g} {names[power]}"
