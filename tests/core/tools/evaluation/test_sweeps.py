import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import tensorbus
from tests.helpers import normal, onnxruntime_outputs, text_model
from tests.project.commands import ROOT

pytestmark = pytest.mark.thorough

DIGITS = ROOT / "examples" / "digits"
DEMO = {
    "model": str(DIGITS / "digits.onnx"),
    "dataset": {"path": str(DIGITS / "samples.npy"), "labels": str(DIGITS / "labels.npy")},
}
SWEEP = {
    **DEMO,
    "matrix": {
        "devices": ["cpu", ["gna_sim", "cpu"]],
        "options": {"gna_sim": {"precision": ["int16", "int8"]}},
    },
    "options": {"gna_sim": {"calibration": str(DIGITS / "calibration.npy")}},
}


def test_a_matrix_gives_a_row_for_each_combination(project):
    scores = onnxruntime_outputs(DEMO["model"], {"pixels": np.load(DIGITS / "samples.npy")})["probabilities"]
    host, wide, narrow = rows = project.rows(**SWEEP)
    assert [row["name"] for row in rows] == [
        "cpu",
        "gna_sim+cpu precision=int16",
        "gna_sim+cpu precision=int8",
    ]
    assert host["figures"]["accuracy"] == np.mean(scores.argmax(1) == np.load(DIGITS / "labels.npy"))
    assert [row["estimated"] for row in rows] == [False, True, True]
    assert host["figures"]["offloaded"] == 0 < 0.99 < wide["figures"]["offloaded"] < 1
    assert 0 < wide["figures"]["error"] < narrow["figures"]["error"] < 0.05
    assert narrow["figures"]["memory"] < wide["figures"]["memory"]


def test_expectations_give_the_exit_status_and_junit(project):
    expect = [{"accuracy": "90%"}, {"only": "int8", "error": "< 1e-9", "memory": "1 MiB"}]
    result = project.invoke(**SWEEP, expect=expect, junit="out/junit.xml")
    assert result.exit_code == 1
    assert "FAIL gna_sim+cpu precision=int8: expected error < 1e-09" in result.stdout
    cases = list(ElementTree.parse(project.folder / "out/junit.xml").iter("testcase"))
    assert [len(case) for case in cases] == [0, 0, 0, 1, 0]
    assert project.invoke(**DEMO, expect={"accuracy": {"min": 0.9, "max": 1}}).exit_code == 0
    assert project.invoke(**DEMO, expect={"false_accepts": 0.1}).exit_code == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"expect": {"acuracy": 0.9}}, "Did you mean 'accuracy'"),
        ({"expect": {"accuracy": 95}}, "a percentage with %"),
        ({"expect": {"only": "npu", "accuracy": 0.5}}, "no row has these words"),
        ({"matrix": {"options": {"gna_sim": {"precision": ["int8"]}}}}, "no row lists this device"),
        ({"matrix": {"devices": ["gna"]}}, "unknown device 'gna'"),
    ],
)
def test_mistakes_are_named_with_their_line(project, config, message):
    error = project.error(**DEMO, **config)
    assert message in error
    assert "run.yaml:" in error


def test_a_row_that_cannot_run_says_why_and_the_others_go_on(project):
    refused, host = project.rows(**DEMO, matrix={"devices": ["gna_sim", "cpu"]})
    assert "Softmax" in refused["failure"]
    assert host["samples"] == 360


KILLER = """import os, signal
def die_once(sample):
    if sample[0] == 700 and not os.path.exists(__file__ + ".died"):
        open(__file__ + ".died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return sample
"""


def killable(project, stateful):
    """A config whose process kills itself at sample 700, once."""
    project.model(
        """g (float[N, 2] x, float[1, 2] total) => (float[N, 2] y, float[1, 2] next) {
            y = Add(x, total)
            next = ReduceMax(y, axes)
        }""",
        axes=np.array([0]),
    )
    rows = normal(1000, 2)
    rows[:, 0] = np.arange(1000)
    for index, part in enumerate(np.split(rows, 4)):
        np.save(project.folder / f"{index}.npy", part)
    (project.folder / "mine.py").write_text(KILLER)
    feed = {"state": {"total": "next"}} if stateful else {"inputs": {"total": [[1, 2]]}}
    return {"dataset": [f"{index}.npy" for index in range(4)], "preprocess": "mine.py:die_once", **feed}


def stored(folder):
    return [next(folder.glob(f"*/{name}")).read_bytes() for name in ("results.jsonl", "outputs.npys")]


@pytest.mark.parametrize("stateful", [False, True])
def test_a_killed_run_resumes_to_the_results_of_an_unbroken_one(project, stateful):
    config = killable(project, stateful)
    killed = subprocess.run(
        [sys.executable, "-m", "tensorbus", "run", project.write(**config, results="broken")]
    )
    assert killed.returncode == -signal.SIGKILL
    (folder,) = (project.folder / "broken").iterdir()
    assert 600 < len(list(tensorbus.read_results(folder))) <= 700
    for name, torn in (("results.jsonl", b'{"index": 7'), ("outputs.npys", b"\x93NUM")):
        with (folder / name).open("ab") as file:
            file.write(torn)
    resumed = project.invoke(**config, results="broken")
    assert "results are already in" in resumed.stderr
    assert project.rows(**config, results="unbroken")[0]["samples"] == 1000
    assert stored(project.folder / "broken") == stored(project.folder / "unbroken")


def test_changed_data_gets_results_of_its_own(project):
    project.echo("N, 2")
    for value in (1, 2):
        np.save(project.folder / "a.npy", np.full((3, 2), value))
        os.utime(project.folder / "a.npy", (value, value))
        assert project.results(dataset="a.npy")[0].outputs["y"].tolist() == [value, value]
    assert len(list((project.folder / "out").iterdir())) == 2


def test_a_model_file_cannot_bring_code_to_run(project):
    graph = tensorbus.Runtime().read_model(DEMO["model"])
    graph.options = {"gna_sim": {"calibration": {"path": "a.npy", "Preprocess": "evil.py:run"}}}
    with pytest.raises(tensorbus.ModelError, match="never runs code"):
        tensorbus.load(graph)


def test_an_option_flag_overrides_the_matrix(project):
    flags = ("-d", "gna_sim,cpu", "--option", "gna_sim.precision=int8")
    (fixed,) = project.json("run", *flags, **SWEEP)["rows"]
    assert fixed["figures"]["error"] == project.rows(**SWEEP)[2]["figures"]["error"]


def test_pins_faults_and_options_hold_in_the_rows_of_their_device(project, mock_device):
    mock_device("npu")
    config = {
        **DEMO,
        "matrix": {"devices": ["cpu", "npu"], "options": {"cpu": {"threads": [1, 2]}}},
        "pin": {"npu": {"ops": "Softmax"}},
        "faults": [{"device": "npu", "times": "always"}],
    }
    rows = project.rows(**config)
    assert [(row["name"], row["samples"]) for row in rows] == [
        ("cpu threads=1", 360),
        ("cpu threads=2", 360),
        ("npu", 0),
    ]
    assert len(project.json("run", "-d", "cpu", **config)["rows"]) == 2


@pytest.mark.parametrize("width", ["2", "T"])
def test_an_output_whose_first_axis_is_as_long_as_the_batch_by_chance_is_not_split(project, width):
    project.model(f"g (float[N, {width}] x) => (float[{width}, N] y) {{ y = Transpose(x) }}")
    np.save(project.folder / "a.npy", np.array([[1, 2], [3, 4]]))
    assert [r.outputs["y"].ravel().tolist() for r in project.results(dataset="a.npy")] == [[1, 2], [3, 4]]


def test_a_given_input_is_repeated_along_the_batch_that_it_shares(project):
    project.model(
        """g (float[N, 1] x, float[N, 1] mask) => (float[N, 1] y) {
            twice = Add(x, x)
            both = Concat<axis=1>(twice, mask)
            y = MatMul(both, w)
        }""",
        w=np.ones((2, 1), np.float32),
    )
    np.save(project.folder / "a.npy", np.arange(4).reshape(4, 1))
    results = project.results(dataset="a.npy", inputs={"mask": [[10]]}, dump="dump")
    assert [result.outputs["y"].item() for result in results] == [10, 12, 14, 16]
    assert len(list((project.folder / "dump" / "model").iterdir())) == 1


def test_a_lone_score_gives_no_empty_agreement_and_no_accuracy_of_zero(project):
    project.echo("N, 1")
    np.save(project.folder / "a.npy", np.array([[0.1], [0.9]]))
    np.save(project.folder / "labels.npy", np.array([0, 1]))
    assert "agreement" not in project.figures(dataset="a.npy", devices="ascend_sim")
    assert "score.threshold" in project.error(dataset={"path": "a.npy", "labels": "labels.npy"})


def test_a_sample_that_was_skipped_stops_a_run_that_may_not_skip(project):
    project.echo("N, 2")
    (project.folder / "a.csv").write_text("1,2\n3,x\n5,6\n")
    assert project.figures(dataset={"path": "a.csv", "on_error": "skip"}, results="out")["skipped"] == 1
    assert "a.csv:2" in project.error(dataset="a.csv", results="out")


@pytest.mark.parametrize("changed", ["weights.pb", "calibration/0.npy", "mine.py"])
def test_changed_weights_or_calibration_get_results_of_their_own(project, changed):
    folder = project.folder
    model = text_model("g (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    onnx.save(
        model, folder / "model.onnx", save_as_external_data=True, location="weights.pb", size_threshold=0
    )
    (folder / "calibration").mkdir()
    np.save(folder / "calibration" / "0.npy", normal(8))
    np.save(folder / "a.npy", normal(2, 8))
    (folder / "mine.py").write_text("def same(sample):\n    return sample\n")
    options = {"gna_sim": {"calibration": {"path": "calibration", "preprocess": "mine.py:same"}}}
    config = {"dataset": "a.npy", "devices": "gna_sim", "options": options, "results": "out"}
    first, again = (project.rows(**config)[0]["results"] for _ in range(2))
    os.utime(folder / changed, (1, 1))
    assert first == again != project.rows(**config)[0]["results"]


def test_labels_that_count_from_one_are_pointed_out(project):
    project.echo("N, 3")
    np.save(project.folder / "a.npy", np.eye(3))
    np.save(project.folder / "labels.npy", np.array([1, 2, 3]))
    dataset = {"path": "a.npy", "labels": "labels.npy"}
    assert "Classes count from 0" in project.error(dataset=dataset)
    assert project.figures(dataset={**dataset, "classes": [1, 2, 3]})["accuracy"] == 1
    assert "none is left to feed" in project.error(dataset="a.npy", inputs={"x": [1, 2, 3]})
