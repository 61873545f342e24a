"""Pieces of the page. Users' text is escaped here."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from html import escape

from tensorbus._tools.figures import TextTable, filled_columns

_LONG_CELL = 50
# Messages put the user's names in quotes, and a setting or a command in backticks.
_NAME_OR_SETTING = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?<![^\s(])`(?P<setting>[\w.:= -]+)`(?![^\s.,;:)])"""
)


def tags(tag: str, texts: Iterable[str]) -> str:
    """Each text, escaped, in an element of its own."""
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def sentence(text: str) -> str:
    """A message, escaped, with the settings that it puts in backticks shown as code."""
    pieces, done = [], 0
    for found in _NAME_OR_SETTING.finditer(text):
        if found["setting"]:
            pieces += [escape(text[done : found.start()]), tags("code", [found["setting"]])]
            done = found.end()
    return "".join(pieces) + escape(text[done:])


def sentences(tag: str, texts: Iterable[str]) -> str:
    """Each message in an element of its own."""
    return "".join(f"<{tag}>{sentence(text)}</{tag}>" for text in texts)


def heading(title: str, remark: str = "", level: int = 3) -> str:
    return tags(f"h{level}", [title]) + f'<p class="note">{escape(remark)}</p>' * bool(remark)


def note(text: str) -> str:
    return f'<p class="note">{sentence(text)}</p>' * bool(text)


def panels(*contents: str) -> str:
    """Markup side by side, as far as there is room."""
    return '<div class="panels">' + "".join(f"<div>{content}</div>" for content in contents) + "</div>"


def chart_place(name: str) -> str:
    return f'<div class="chart" id="{escape(name)}"></div>'


def table(content: TextTable, messages: Collection[str] = ()) -> str:
    """An HTML table with its legend, less its empty columns. The columns in `messages` hold sentences."""
    if not content.cells:
        return ""
    kept = filled_columns(content.cells)

    def cell(index: int, text: str) -> str:
        kind = (
            text if content.headers[index] == "verdict" else "long" * (len(text) > _LONG_CELL and " " in text)
        )
        shown = sentence(text) if content.headers[index] in messages else escape(text)
        return f'<td class="{escape(kind)}">{shown}</td>'

    head = tags("th", (content.headers[index] for index in kept))
    body = "".join(
        f"<tr>{''.join(cell(index, line[index]) for index in kept)}</tr>" for line in content.cells
    )
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>{note(content.legend)}'
