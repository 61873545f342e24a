import json
import shutil
import sys
import textwrap
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tensorbus._cli import main
from tests.project.commands import DIGITS


@pytest.fixture
def folder(tmp_path):
    shutil.copy(DIGITS / "digits.onnx", tmp_path)
    return tmp_path


@pytest.fixture
def execute(folder, monkeypatch, capfd):
    """Run Python source under `tensorbus exec`. The result has the JSON summary's `models`, by name."""
    monkeypatch.chdir(folder)

    def execute(source, *flags, status=0, python=sys.executable):
        (folder / "app.py").write_text(textwrap.dedent(source), "utf-8")
        command = ["exec", "--json", "summary.json", *flags, "--", str(python), "app.py"]
        launcher = CliRunner().invoke(main, command, catch_exceptions=False)
        app = capfd.readouterr()
        done = SimpleNamespace(stdout=app.out + launcher.stdout, stderr=app.err + launcher.stderr)
        assert launcher.exit_code == status, done.stderr
        done.summary = json.loads((folder / "summary.json").read_text("utf-8"))
        done.models = {model["name"]: model for model in done.summary["models"]}
        return done

    return execute
