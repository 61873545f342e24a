"""Formats plain output: messages on stderr, JSON on stdout, counts and sizes."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, Literal

import click

JSON_VERSION = 1

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def printable(text: object) -> str:
    """Spell out control characters, so that a name cannot move the cursor or start a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def tell(kind: Literal["error", "warning", "note"], message: str) -> None:
    """Write to stderr. Further lines are indented, so none can pass for a message of its own."""
    text = "\n  ".join(map(printable, message.split("\n")))
    click.echo(f"{click.style(f'{kind}:', fg=_COLOURS[kind], bold=True)} {text}", err=True)


def print_json(report: Mapping[str, Any]) -> None:
    click.echo(json_text(report))


def json_text(report: Mapping[str, Any]) -> str:
    """One line of strict JSON, in which NaN and the infinities are strings."""
    return json.dumps(_strict({"version": JSON_VERSION, **report}), allow_nan=False, default=str)


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    return [_strict(item) for item in value] if isinstance(value, list | tuple) else value


def count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 node" or "1,200 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def counts(tally: Mapping[str, int], limit: int = 4) -> str:
    """List the first few counts, as in "Conv 53, Relu 49 and 3 more"."""
    shown = ", ".join(f"{name} {number:,}" for name, number in list(tally.items())[:limit])
    return f"{shown} and {len(tally) - limit} more" if len(tally) > limit else shown


def byte_size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
