"""Tables and spinners. Every string goes in as text, never as markup."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Sequence

import click
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tensorbus._cli.messages import printable
from tensorbus._tools.figures import filled_columns

_UNLIMITED = 100_000


def text(content: object, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(content), style)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0, keeps_empty: bool = False
) -> RenderableType:
    """Columns without borders. A column of ints is aligned to the right, and an empty one is left out."""
    rows = list(rows)
    if rows and not keeps_empty:
        kept = filled_columns(rows)
        headers, rows = [headers[index] for index in kept], [[row[index] for index in kept] for row in rows]
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for index, header in enumerate(headers):
        numeric = all(isinstance(row[index], int) or row[index] == "" for row in rows)
        grid.add_column(header, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(text(f"{cell:,}" if isinstance(cell, int) else cell) for cell in row))
    return Padding(grid, (0, 0, 0, indent), expand=False)


def show(*parts: RenderableType) -> None:
    """Print to stdout. Lines wrap on a terminal, and stay whole in a pipe or a file."""
    console = Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _UNLIMITED
    )
    with console.capture() as capture:
        for part in parts:
            console.print(text(part) if isinstance(part, str) else part)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()), color=True)


def spinner(activity: str) -> contextlib.AbstractContextManager[object]:
    if not sys.stderr.isatty():
        return contextlib.nullcontext()
    return Console(stderr=True).status(text(activity))
