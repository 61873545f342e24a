"""`new-plugin` and `check-plugin`, as a plugin's author meets them."""

import json
import os
import shutil
import sys
import tomllib
import venv

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.models import CASES
from tensorbus._cli import main
from tests.helpers import onnxruntime_outputs, relative_error
from tests.project.commands import ROOT, TENSORBUS, run


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_if_installed(folder):
    """An environment in which the package's entry point is found, without the time that pip takes."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["tensorbus"].items()
    metadata = folder / "src" / f"{module}-0.1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0.1.0\n")
    (metadata / "entry_points.txt").write_text(f"[tensorbus]\n{name} = {module}\n")
    return os.environ | {"PYTHONPATH": str(folder / "src")}


@pytest.mark.parametrize("name", ["x", "my-npu", "Big_NPU2", "numpy", "class", "n" * 64])
def test_the_package_is_tidy_under_any_name(name, tmp_path):
    cli("new-plugin", name)
    folder = tmp_path / f"tensorbus-{name}"
    run(sys.executable, "-m", "ruff", "check", cwd=folder)
    run(sys.executable, "-m", "ruff", "format", "--check", cwd=folder)
    assert tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"] == ["numpy"]


@pytest.mark.thorough
def test_the_package_passes_its_own_tests(tmp_path):
    cli("new-plugin", "my-npu", "--in", "a b")
    folder = tmp_path / "a b" / "tensorbus-my-npu"
    assert "12 passed" in run(sys.executable, "-m", "pytest", cwd=folder, env=as_if_installed(folder)).stdout


@pytest.mark.thorough
def test_an_edit_that_breaks_the_device_is_reported(tmp_path):
    cli("new-plugin", "npu")
    source = tmp_path / "tensorbus-npu" / "src" / "tensorbus_npu" / "__init__.py"
    source.write_text(source.read_text().replace("alpha * x", "0.01 * x"))
    command = (TENSORBUS, "check-plugin", "npu", "--depth", "quick", "--operator", "LeakyRelu")
    printed = run(*command, status=1, env=as_if_installed(tmp_path / "tensorbus-npu")).stdout
    assert "ignored attribute: the result is what it would be without 'alpha'" in printed
    assert "tolerance: 1e-07 + 0.0001 of each value" in printed
    (saved,) = (tmp_path / "conformance-failures").glob("*.onnx")
    cli("run", str(saved), "--input", str(saved.with_suffix(".npz")))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("CPU", "is taken by tensorbus"),
        *((bad, "cannot name a device") for bad in ("", "9x", "../x", "a b", "x-")),
    ],
)
def test_a_bad_name_writes_nothing(name, words, tmp_path):
    assert words in cli("new-plugin", name, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_an_existing_folder_is_left_alone(tmp_path):
    (tmp_path / "tensorbus-npu").mkdir()
    assert "exists already" in cli("new-plugin", "npu", status=2).stderr
    assert not list((tmp_path / "tensorbus-npu").iterdir())


def test_options_reach_the_device_and_the_report_is_json():
    arguments = ("check-plugin", "cpu", "--depth", "quick", "--operator", "Det", "--json")
    report = json.loads(cli(*arguments, "--option", "jit=false", "--option", "cpu.threads=1").stdout)
    assert (report["passed"], list(report["operators"])) == (True, ["Det"])
    assert "Did you mean 'threads'" in cli(*arguments, "--option", "thread=1", status=2).stderr
    assert "Did you mean 'cpu'" in cli("check-plugin", "cpuu", status=2).stderr


@pytest.mark.models
def test_from_a_fresh_venv_to_minilm_on_the_new_device(tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    install = (sys.executable, "-m", "pip", "--python", environment, "install", "--no-compile")
    tensorbus = environment / "bin" / "tensorbus"
    run(*install, ROOT)
    run(tensorbus, "new-plugin", "my-npu")
    run(*install, "./tensorbus-my-npu")
    assert "my-npu passes" in run(tensorbus, "check-plugin", "my-npu").stdout

    case = CASES["minilm-16"]
    np.savez("inputs.npz", **case.inputs())
    arguments = (case.path(), "--device", "my-npu", "--device", "cpu")
    placement = json.loads(run(tensorbus, "explain", *arguments, "--json").stdout)["placement"]
    assert [record["op"] for record in placement if record["device"] != "cpu"] == ["MatMul"] * 48
    run(tensorbus, "run", *arguments, "--input", "inputs.npz", "--output", "outputs.npz")
    with np.load("outputs.npz") as outputs:
        for name, expected in onnxruntime_outputs(case.path(), case.inputs()).items():
            assert relative_error(outputs[name], expected) < 1e-4
    shutil.rmtree(environment)  # pytest would keep its 400 MB
