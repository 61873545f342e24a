"""Formats figures, such as times, sizes and shares, for people."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from tensorbus._config import AT_LEAST, TIMES
from tensorbus._frontends.hub import parse_address


class TextTable(NamedTuple):
    """A table of strings, which the terminal and the HTML report can both show."""

    headers: list[str]
    cells: list[list[str]]
    legend: str = ""


def filled_columns(rows: Sequence[Sequence[object]]) -> list[int]:
    """The indices of the columns in which some cell is not empty."""
    return [index for index, cells in enumerate(zip(*rows, strict=True)) if any(map(str, cells))]


def model_title(location: str) -> str:
    """What to call a model in a heading. On the hub most files are `model.onnx`, so the repository counts."""
    if (address := parse_address(location)) is None:
        return PurePath(location).stem
    repository, stem = address.repository.partition("/")[2], PurePath(address.file).stem
    return repository if stem in ("model", repository) else f"{repository}/{stem}"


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
