"""Runs the Python in the docs.

A page's blocks become one module, which pytest imports: they share a namespace, and the tests that they
define are run. A block fenced as `python models` needs the hub. A `text` block right after a Python block
is what that one prints. The digits model is in the working folder.
"""

import re
import shutil
import sys

import pytest

from tests.project.commands import DIGITS, ROOT, run

PAGES = [
    "guides/write-a-plugin",
    "plugins",
    "patterns",
    "parts",
    "number-formats",
    "testing",
    "conformance",
    "isolation",
]

BLOCK = re.compile(
    r'^```python(?P<models> models)?(?: title=".+")?\n'
    r"(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text\n(?P<printed>(?:(?!```).*\n)*)```)?",
    re.MULTILINE,
)


def text_of(page):
    return (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")


def variants():
    for page in PAGES:
        yield pytest.param(page, False, id=page)
        if any(block["models"] for block in BLOCK.finditer(text_of(page))):
            yield pytest.param(page, True, id=f"{page}-models", marks=pytest.mark.models)


@pytest.mark.parametrize(("page", "models"), list(variants()))
def test_its_code_runs_and_prints_what_it_says(page, models, tmp_path):
    text = text_of(page)
    blocks = [block for block in BLOCK.finditer(text) if models or not block["models"]]
    assert blocks
    source = ""
    for block in blocks:  # each on its own line of the page, so that a traceback points there
        source += "\n" * (text.count("\n", 0, block.start("code")) - source.count("\n")) + block["code"]
    source += "\ndef test_the_page_was_imported(): pass\n"  # pytest fails a run without tests
    (tmp_path / "test_page.py").write_text(source, encoding="utf-8")
    shutil.copy(DIGITS / "digits.onnx", tmp_path)

    printed = run(sys.executable, "-m", "pytest", "-q", "--capture=no", "--tb=short", cwd=tmp_path).stdout
    for block in blocks:
        assert (block["printed"] or "") in printed
