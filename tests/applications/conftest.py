import json
import shutil
import sys
import textwrap

import pytest

from tests.project.commands import DIGITS, TENSORBUS, run


@pytest.fixture
def folder(tmp_path):
    shutil.copy(DIGITS / "digits.onnx", tmp_path)
    return tmp_path


@pytest.fixture
def execute(folder):
    """Run Python source under `tensorbus exec`. The result has the JSON summary's `models`, by name."""

    def execute(source, *flags, status=0, python=sys.executable):
        (folder / "app.py").write_text(textwrap.dedent(source), "utf-8")
        command = (TENSORBUS, "exec", "--json", "summary.json", *flags, "--", python, "app.py")
        done = run(*command, cwd=folder, status=status)
        done.summary = json.loads((folder / "summary.json").read_text("utf-8"))
        done.models = {model["name"]: model for model in done.summary["models"]}
        return done

    return execute
