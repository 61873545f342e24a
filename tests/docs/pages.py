"""Finds the project's Markdown pages, and the fenced blocks in them."""

import re
from typing import NamedTuple

from tests.project.commands import ROOT

_FENCED = re.compile(
    r'^```(?P<language>\w*)(?P<models> models)?(?: title="(?P<title>.+)")?\n(?P<code>(?:(?!```).*\n)*)```\n'
    r"(?:\n```text\n(?P<printed>(?:(?!```).*\n)*)```)?",
    re.MULTILINE,
)

_FOLDERS = ("benchmarks", "core", "docs", "examples", "plugins", "tests")
_PLACES = ["*.md", *(f"{folder}/**/*.md" for folder in _FOLDERS)]
_FOUND = (page.relative_to(ROOT).as_posix() for place in _PLACES for page in ROOT.glob(place))
PAGES = sorted(page for page in _FOUND if "/." not in page)  # pytest's cache folder has a README


class Block(NamedTuple):
    """A fenced block. `line` is that of its opening fence. `printed` is the `text` block after it."""

    page: str
    line: int
    code: str
    title: str | None
    needs_models: bool
    printed: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks_in(language):
    """The blocks of that language on every page."""
    return [
        Block(
            page,
            text.count("\n", 0, found.start("code")),
            found["code"],
            found["title"],
            bool(found["models"]),
            found["printed"] or "",
        )
        for page, text in zip(PAGES, map(text_of, PAGES), strict=True)
        for found in _FENCED.finditer(text)
        if found["language"] == language
    ]
