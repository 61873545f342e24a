"""The references say all that the code has."""

import re

import tensorbus.plugin
from tests.docs import hook_reference
from tests.project.commands import ROOT


def test_the_hook_reference_is_current():
    written = hook_reference.PAGE.read_text(encoding="utf-8")
    assert written == hook_reference.render(), "run: python tests/docs/hook_reference.py"


def test_every_name_that_plugins_may_use_is_documented():
    text = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert [name for name in tensorbus.plugin.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_the_names_are_sorted_into_twenty_and_the_rest():
    text = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    section = text.partition("## The names")[2].partition("\n## ")[0]
    needed, rest = (re.findall(r"`(\w+)`", part) for part in section.split("The rest"))
    assert len(needed) == 20 and sorted(needed + rest) == sorted(tensorbus.plugin.__all__)
