"""The README's examples run in a clone, and print what it shows."""

import sys

import pytest

from tests.docs.transcripts import BLOCK, first_missing, replay
from tests.project.commands import ROOT, TENSORBUS, run

README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(language):
    return [block["code"] for block in BLOCK.finditer(README) if block["language"] == language]


@pytest.fixture
def clone(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def test_the_table_of_the_demo():
    assert (
        first_missing(blocks("text")[0], run(TENSORBUS, "run", ROOT / "configs" / "demo.yaml").stdout) is None
    )


def test_the_commands(clone):
    assert blocks("console")
    replay(README, clone)


def test_the_python(clone):
    (clone / "test_it.py").write_text("\n".join(blocks("python")), encoding="utf-8")
    printed = run(sys.executable, "-m", "pytest", "-q", "--capture=no", "test_it.py", cwd=clone).stdout
    assert blocks("text")[1] in printed and "1 passed" in printed
