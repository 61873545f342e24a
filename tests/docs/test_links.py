"""Every relative link, picture and anchor on every page leads somewhere."""

import functools
import itertools
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.docs.pages import PAGES
from tests.project.commands import ROOT


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def targets_in(page):
    for block in tokens_of(page):
        for token in [block, *(block.children or ())]:
            if token.type.startswith("html"):
                yield from re.findall(r'\b(?:href|src)="([^"]*)"', token.content)
            yield from (token.attrs[name] for name in ("href", "src") if name in token.attrs)


@functools.cache
def anchors_in(page):
    """The anchors that GitHub gives the headings. It numbers those that repeat."""
    tokens, seen, anchors = tokens_of(page), Counter(), set()
    for opening, inline in itertools.pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in inline.children)
            anchor = re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return anchors


def broken_links(page):
    broken = []
    for target in targets_in(page):
        link = urlsplit(target)
        if link.scheme:
            continue
        file = (page.parent / unquote(link.path)).resolve() if link.path else page
        has_anchor = link.fragment and file.suffix == ".md"
        if not file.exists() or (has_anchor and unquote(link.fragment) not in anchors_in(file)):
            broken.append(target)
    return broken


@pytest.mark.parametrize("page", PAGES)
def test_its_links_resolve(page):
    assert broken_links(ROOT / page) == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# It's `here`\n\n[1](#its-here) [2](a.md#gone) ![3](b.png) `[4](code.md)`\n\n"
        '| a |\n| - |\n| [5](c.md) |\n\n<img src="d.png">\n'
    )
    assert broken_links(page) == ["a.md#gone", "b.png", "c.md", "d.png"]
