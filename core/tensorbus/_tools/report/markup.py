"""Pieces of the page. Users' text is escaped here."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from tensorbus._tools.figures import TextTable

_LONG_CELL = 50


def tags(tag: str, texts: Iterable[str]) -> str:
    """Each text, escaped, in an element of its own."""
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def heading(title: str, remark: str = "", level: int = 3) -> str:
    return tags(f"h{level}", [title]) + note(remark)


def note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>' * bool(text)


def panels(*contents: str) -> str:
    """Markup side by side, as far as there is room."""
    return '<div class="panels">' + "".join(f"<div>{content}</div>" for content in contents) + "</div>"


def chart_place(name: str) -> str:
    return f'<div class="chart" id="{escape(name)}"></div>'


def table(content: TextTable) -> str:
    """An HTML table with its legend. Empty columns are left out."""
    if not content.cells:
        return ""
    kept = [index for index in range(len(content.headers)) if any(line[index] for line in content.cells)]

    def cell(index: int, text: str) -> str:
        kind = (
            text if content.headers[index] == "verdict" else "long" * (len(text) > _LONG_CELL and " " in text)
        )
        return f'<td class="{escape(kind)}">{escape(text)}</td>'

    head = tags("th", (content.headers[index] for index in kept))
    body = "".join(
        f"<tr>{''.join(cell(index, line[index]) for index in kept)}</tr>" for line in content.cells
    )
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>{note(content.legend)}'
