import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs

DENSE = "g (float[batch, 3] x) => (float[batch, 2] y) { p = MatMul(x, w)  y = Relu(p) }"
RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"


def outputs(result):
    return {name: output["data"] for name, output in json.loads(result.stdout)["outputs"].items()}


def test_a_config_runs_from_another_folder(cli, save, monkeypatch, tmp_path):
    model, x = save(DENSE, w=normal(3, 2)), normal(5, 3, seed=1)
    np.save("x.npy", x)
    Path("c.yaml").write_text("model: m.onnx\ndevices: CPU\ninputs: {x: x.npy}\noutput: out.npz")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert "float32  [5, 2]" in cli("run", "../c.yaml").stdout
    with np.load(tmp_path / "out.npz") as saved:
        assert_outputs_match(dict(saved), onnxruntime_outputs(model, {"x": x}))


def test_flags_override_the_config(cli, save):
    save("g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    np.savez("in.npz", a=np.float32([10, 20]), b=np.float32([1, 2]))
    Path("c.yaml").write_text("model: m.onnx\ndevices: absent\noptions: {absent: {a: 1}}\ninputs: in.npz")
    for flags in (["-i", "b=3,4"], ["--constant", "b=[3, 4]", "--shape", "a=2"]):
        assert outputs(cli("run", "c.yaml", "--device", "cpu", "--json", *flags)) == {"y": [7, 16]}


def test_a_devices_paths_are_relative_to_the_config_and_warnings_are_one_line(cli, save, toy):
    save(RELU)
    Path("sub").mkdir()
    Path("sub/gain.txt").write_text("3")
    Path("sub/c.yaml").write_text("model: ../m.onnx\ndevices: toy\noptions: {toy: {gain: gain.txt}}")
    result = cli("run", "sub/c.yaml", "--input", "x=[-1, 2]", "--json")
    assert outputs(result) == {"y": [0, 6]}
    (line,) = result.stderr.splitlines()
    assert line.startswith("warning: ") and line.endswith("the gain is set")


def test_without_inputs_it_says_so_and_repeats_itself(cli, save):
    save("g (int64[b, t] ids) => (float[b, t, 4] y) { y = Gather(table, ids) }", table=normal(2, 4))
    first, second = (cli("run", "m.onnx", "--json") for _ in range(2))
    assert "no inputs were given" in first.stderr
    assert np.shape(outputs(first)["y"]) == (1, 16, 4)
    assert first.stdout == second.stdout


def test_other_sizes_are_tried_when_the_first_guess_does_not_fit(cli, save):
    save("g (float[b, t] x) => (float[b, u] y) { y = Reshape(x, s) }", s=np.int64([-1, 128]))
    assert "x float32 [1, 256]" in cli("run", "m.onnx").stderr


def test_what_is_not_finite_is_counted_and_is_valid_json(cli, save):
    save("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    flags = ("run", "m.onnx", "--input", "x=[nan, inf, 1, 2, 3, 4, 5, 6, 7, 8, 9]")
    assert "(min -9, mean -5, max -1, 1 NaN, 1 infinite)" in cli(*flags).stdout
    assert outputs(cli(*flags, "--json"))["y"][:3] == ["NaN", "-Infinity", -1]


def test_strings_and_sequences(cli, save):
    save(
        """g (string[2] s, float[2] x) => (string[2] t, seq(float[2]) q) {
        t = Identity(s)  q = SequenceConstruct(x) }"""
    )
    flags = ("run", "m.onnx", "-i", "s=[no, 010]", "-i", "x=1,2")
    assert "'no' '010'" in cli(*flags).stdout
    assert json.loads(cli(*flags, "--json").stdout)["outputs"]["q"][0]["data"] == [1, 2]


@pytest.mark.parametrize("command", [["run"], ["explain", "--details"]])
def test_names_stay_text(cli, save, command):
    model = save(RELU)
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = (
        "[/b]:cat:\x1b[2J\n"
    )
    onnx.save(model, "m.onnx")
    output = cli(*command, "m.onnx").output
    assert "[/b]:cat:\\x1b[2J\\n" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("devices:\n  - cpu\n  - cpuu", ["c.yaml:4: ", "Did you mean 'cpu'?"]),
        ("options:\n  cpu:\n    thread: 1", ["c.yaml:4: ", "Did you mean 'threads'?"]),
        ("options:\n  cpu:\n    threads: yes", ["c.yaml:4: ", "expected a whole number"]),
        ("options:\n  cpuu:\n    threads: 1", ["c.yaml:3: ", "Did you mean 'cpu'?"]),
        ("shapes:\n  xx: [1, 3]", ["c.yaml:3: ", "'x'"]),
        ("shapes:\n  x: [1, 4]", ["c.yaml:3: ", "4"]),
        ("constants:\n  xx: 1", ["c.yaml:3: ", "Did you mean 'x'?"]),
        ("inputs:\n  x: absent.npy", ["c.yaml:3: ", "no file absent.npy"]),
        ("inputs:\n  x: [[1, 2]]", ["'x'", "[1, 2]", "3]"]),
    ],
)
def test_a_fault_in_a_config_is_one_message(cli, save, config, words):
    save(DENSE, w=normal(3, 2))
    Path("c.yaml").write_text(f"model: m.onnx\n{config}")
    result = cli("run", "c.yaml", status=2)
    (line,) = result.stderr.splitlines()
    assert [word for word in words if word not in line] == []
    assert not result.stdout


@pytest.mark.parametrize("name", ["absent.onnx", "absent.yaml", "page.onnx"])
def test_a_missing_or_foreign_file(cli, name):
    Path("page.onnx").write_text("<html></html>")
    assert name in cli("run", name, status=2).stderr
