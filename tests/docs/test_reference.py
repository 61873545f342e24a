"""The references say all that the code has."""

import re

import pytest

import tensorbus.plugin
from tests.docs import references
from tests.project.commands import ROOT


@pytest.mark.parametrize("page", references.PAGES, ids=lambda page: page.stem)
def test_a_generated_page_is_current(page):
    assert page.read_text(encoding="utf-8") == references.render(page), "run: python -m tests.docs.references"


def test_the_names_are_sorted_into_twenty_and_the_rest():
    text = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    section = text.partition("## The names")[2].partition("\n## ")[0]
    needed, rest = (re.findall(r"`(\w+)`", part) for part in section.split("The rest"))
    assert len(needed) == 20 and sorted(needed + rest) == sorted(tensorbus.plugin.__all__)
