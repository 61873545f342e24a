"""The files that a release wrote still open, and today's files still suit a program that read those."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus._config import Config
from tensorbus._schema import parse
from tensorbus._tools.evaluation.fingerprint import fingerprint
from tensorbus_ascend_sim import read_om
from tests.releases.pin import LABELS, RELEASES, B, W, X

Y = np.maximum(X @ W + B, 0)


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def in_a_copy_of_the_release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


def run(*arguments):
    result = CliRunner().invoke(main, ["run", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize(("name", "batches"), [("dense", [3]), ("gears", [1, 3]), ("range", [1, 2, 3])])
def test_an_offline_model_runs(name, batches):
    Path("dense.onnx").unlink()
    description = read_om(f"{name}.om").description
    assert (description.soc, description.inputs[0].name) == ("Ascend310P3", "x")
    with tensorbus.load(f"{name}.om", devices=["ascend_sim"]) as model:
        for batch in batches:
            np.testing.assert_array_equal(model.run({"x": X[:batch]})["y"], Y[:batch], strict=True)


def test_a_config_gives_the_outputs_that_it_gave():
    stored = Path("output.npz").rename("stored.npz")
    run("run.yaml")
    for path in (stored, "output.npz"):
        with np.load(path) as outputs:
            assert list(outputs) == ["y"]
            np.testing.assert_allclose(outputs["y"], Y, atol=2e-3, strict=True)  # GNA computes in int16


def test_a_dump_is_kept_and_the_next_one_reads_alike():
    run("observe.yaml")
    stored, new = (json_lines(f"dump/dense/{number}/index.jsonl") for number in (0, 1))
    for before, now in zip(stored, new, strict=True):
        assert before.items() <= now.items()
    for number in (0, 1):
        tensors = {entry["tensor"]: np.load(f"dump/dense/{number}/{entry['file']}") for entry in stored[1:]}
        np.testing.assert_equal(tensors, {"p": X @ W, "y": Y})


def test_a_trace_reads_like_a_new_one():
    stored = json.loads(Path("trace.json").read_text(encoding="utf-8"))
    Path("trace.json").unlink()
    run("observe.yaml")
    new = json.loads(Path("trace.json").read_text(encoding="utf-8"))
    assert stored["otherData"].items() <= new["otherData"].items()
    assert {event["cat"] for event in stored["traceEvents"]} == {"model", "runtime", "kernel"}
    for before in stored["traceEvents"]:
        now = next(event for event in new["traceEvents"] if event.get("cat") == before["cat"])
        assert before.keys() <= now.keys()
        assert before["ph"] == now["ph"]
        assert before["args"].items() <= now["args"].items()


def test_results_are_read_whole():
    (folder,) = Path("results").iterdir()
    results = list(tensorbus.read_results(folder))
    assert [(result.index, result.label, result.prediction) for result in results] == list(
        zip(range(len(X)), LABELS, Y.argmax(1), strict=True)
    )
    assert [result.correct for result in results] == [True, True, False]
    np.testing.assert_array_equal(np.vstack([result.outputs["y"] for result in results]), Y, strict=True)


def test_a_config_keeps_the_key_that_its_results_are_under():
    assert fingerprint(Config(model="/no/such.onnx"), None) == "b68710a7175c"
    keys = {"model": "/no/such.onnx", "dataset": "/no/such.csv", "score": {"threshold": 0.5}}
    assert fingerprint(parse(Config, keys), None) == "ed609f7b8911"


@pytest.mark.parametrize("kept", [2, 3])
def test_a_run_resumes_from_stored_results(kept):
    (stored,) = Path("results").iterdir()
    (fresh,) = json.loads(run("dataset.yaml", "--results", "new", "--json"))["rows"]
    folder = Path(fresh["results"])
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    lines = json_lines(folder / "results.jsonl")[: kept + 1]
    lines[1]["agrees"] = False  # which only the stored file says
    (folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (row,) = json.loads(run("dataset.yaml", "--results", "new", "--json"))["rows"]
    assert [row["figures"]["accuracy"], row["figures"]["agreement"]] == pytest.approx([2 / 3, 2 / 3])
    assert (row["chips"], row["baseline"]) == (fresh["chips"], fresh["baseline"])
    assert len(list(tensorbus.read_results(folder))) == 3


def test_a_config_with_a_data_set_gives_the_accuracy_that_it_gave():
    (row,) = json.loads(run("dataset.yaml", "--json"))["rows"]
    assert (row["samples"], row["figures"]["accuracy"]) == (3, pytest.approx(2 / 3))
