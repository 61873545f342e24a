import csv
import json
import time

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import tensorbus
from benchmarks.models import CASES
from tensorbus._cli import main
from tensorbus._config import config_text
from tensorbus._ops import builtin_operators
from tensorbus.plugin import TaskWrapper, hookimpl
from tests.helpers import normal
from tests.project.commands import ROOT

LAYERS = """g (float[2, 8] x) => (float[2, 4] y) {
    a = MatMul(x, w1)
    b = Relu(a)
    c = MatMul(b, w2)
    y = Tanh(c)
}"""
NAMES = ["wide", "relu", "narrow", "tanh"]
WEIGHTS = {"w1": normal(8, 16), "w2": normal(16, 4, seed=1) / 16}
BOTH = ["npu", "cpu"]


@pytest.fixture
def layers(project):
    project.model(LAYERS, NAMES, **WEIGHTS)
    return project


def test_explain_weighs_refusals_by_arithmetic_and_counts_the_copies(layers, mock_device):
    mock_device("npu", ops=["Relu", "Tanh"])
    report = layers.json("explain", devices=BOTH, pin={"cpu": {"ops": "Tanh"}})
    products, total = 2 * 16 * 8 + 2 * 4 * 16, 2 * 16 * 8 + 2 * 4 * 16 + 32 + 8
    assert [(each["nodes"], each["share"]) for each in report["refusals"]] == [
        (["wide", "narrow"], products / total),
        (["tanh"], 8 / total),
    ]
    assert report["refusals"][1]["reason"] == "npu: pinned to cpu"
    copies = [(each["source"], each["target"], each["nbytes"]) for each in report["copies"]]
    assert copies == [("host", "npu", 128), ("npu", "host", 128)]


def test_compare_says_once_that_it_made_up_the_inputs(layers, mock_device):
    mock_device("npu")
    done = CliRunner().invoke(main, ["compare", str(layers.folder / "model.onnx"), "-d", "npu"])
    assert (done.exit_code, done.stderr.count("no inputs were given")) == (0, 1)


def test_pins_by_name_override_pins_by_operator(layers, mock_device):
    mock_device("npu")
    path = layers.folder / "model.onnx"
    model = tensorbus.load(path, BOTH, pin={"cpu": {"ops": ["MatMul"]}, "npu": {"nodes": ["nar*"]}})
    assert [record.node for record in model.placement if record.device == "cpu"] == ["wide"]
    for pin, message in (
        ({"cpu": {"nodes": "wid"}}, "Did you mean 'wide'"),
        ({"gpu": {}}, "not among the listed"),
    ):
        with pytest.raises(tensorbus.ConfigError, match=message):
            tensorbus.load(path, BOTH, pin=pin)


def test_compare_tells_the_error_that_a_layer_adds_from_the_error_so_far(layers, mock_device):
    mock_device("npu", kernels={"Relu": lambda x: np.maximum(x, 0) * np.float32(1.01)})
    report = layers.json("compare", devices=BOTH)
    by_name = {layer["name"]: layer for layer in report["layers"]}
    assert (list(by_name), report["worst"][0]) == (NAMES, "relu")
    assert by_name["relu"]["alone"] == pytest.approx(0.01, rel=1e-3)
    assert by_name["narrow"]["alone"] < 1e-6
    assert by_name["narrow"]["so_far"] == pytest.approx(0.01, rel=1e-3)
    assert not any(border["hidden"] for border in report["borders"])
    statuses = [
        layers.invoke("--tolerance", t, command="compare", devices=BOTH).exit_code for t in (1e-3, 0.1)
    ]
    assert statuses == [1, 0]


def test_a_fault_that_exposing_the_layers_hides_is_found_at_the_border(layers, mock_device, monkeypatch):
    """Wrappers see only the real task, so this one stands for a faulty fusion."""

    class Doubling(TaskWrapper):
        def launch(self, plan, inputs, launch):
            return [tensor * 2 for tensor in plan.launch(inputs, launch)]

    class FaultyFusion:
        @hookimpl(trylast=True)
        def tensorbus_wrap_task(self, task, session):
            return Doubling(task) if session.device_name == "npu" else None

    mock_device("npu", host_memory=True)
    register = tensorbus.Runtime.register
    monkeypatch.setattr(
        tensorbus.Runtime,
        "register",
        lambda self, plugin: [register(self, each) for each in (plugin, FaultyFusion())],
    )
    report = layers.json("compare", devices=BOTH)
    (border,) = report["borders"]
    assert (border["hidden"], border["error"]) == (True, pytest.approx(1))
    assert max(layer["alone"] for layer in report["layers"]) < 1e-6


def test_fix_moves_the_few_nodes_around_an_overflow_and_its_config_passes(project, tmp_path_factory):
    project.model(
        """g (float[4, 16] x) => (float[4, 16] y) {
            a = MatMul(x, w)
            b = Relu(a)
            c = MatMul(b, huge)
            d = Mul(c, tiny)
            e = MatMul(d, w)
            y = Tanh(e)
        }""",
        ["first", "relu", "overflowing", "shrink", "last", "tanh"],
        w=normal(16, 16) / 4,
        huge=normal(16, 16, seed=1) * 2e4,
        tiny=np.float32(1e-5),
    )
    np.save(project.folder / "x.npy", normal(4, 16) * 4)
    config = {"devices": "ascend_sim", "inputs": {"x": "x.npy"}}
    report = project.json("compare", **config)
    assert report["worst"][0] == "overflowing"
    assert report["layers"][2]["counters"]["overflow"] > 0
    printed = project.invoke("--fix", 0.02, command="compare", **config).stdout
    moved = yaml.safe_load(printed)["pin"]["cpu"]["nodes"]
    assert "overflowing" in moved and len(moved) <= 3
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "fixed.yaml"
    elsewhere.write_text(printed)
    assert CliRunner().invoke(main, ["compare", str(elsewhere), "--tolerance", "0.02"]).exit_code == 0


@pytest.mark.models
def test_a_faulty_layer_planted_in_resnet50_is_named_first(project, mock_device):
    path, convolve = CASES["resnet50"].path(), builtin_operators()["Conv"].kernel
    victim = [node for node in tensorbus.Runtime().read_model(path).model.graph if node.op_type == "Conv"][20]
    weights = victim.inputs[1].const_value.numpy()

    def faulty(x, w, *bias, **attributes):
        return convolve(x, w, *bias, **attributes) + np.float32(0.01 * np.array_equal(w, weights))

    mock_device("npu", kernels={"Conv": faulty})
    assert project.json("compare", model=str(path), devices=BOTH)["worst"][0] == victim.name


def test_profile_keeps_measured_and_estimated_apart(layers):
    trace = layers.folder / "trace.json"
    config = {"devices": ["ascend_sim", "cpu"], "pin": {"cpu": {"nodes": "tanh"}}}
    report = layers.json("profile", "--runs", 2, "--trace", trace, **config)
    devices = {each["name"]: each for each in report["devices"]}
    assert devices["cpu"]["estimated"] is None and devices["cpu"]["measured"] > 0
    steps = tensorbus.load(layers.folder / "model.onnx", **config).steps
    assert devices["ascend_sim"]["estimated"] == pytest.approx(
        sum(s.estimate.seconds for s in steps if s.estimate)
    )
    assert {"wide", "narrow", "tanh"} <= {each["name"] for each in report["nodes"]}
    assert json.loads(trace.read_text())["traceEvents"]


def test_profile_does_not_call_simulating_measured(layers):
    config = {"devices": ["ascend_sim", "cpu"], "pin": {"cpu": {"nodes": "tanh"}}}
    header, *rows = layers.invoke("--runs", 1, command="profile", **config).stdout.splitlines()[2:5]
    columns = header.split()[1:]
    filled = {row.split()[0]: [c for c in columns if row[header.index(c) :][:1].strip()] for row in rows}
    assert filled == {"ascend_sim": ["estimated", "simulating"], "cpu": ["measured"]}


def test_a_real_device_beside_a_simulator_is_measured_and_not_estimated(layers, mock_device):
    def slow_tanh(x):
        time.sleep(0.02)
        return np.tanh(x)

    mock_device("npu", kernels={"Tanh": slow_tanh})
    config = {"devices": ["ascend_sim", "npu"], "pin": {"npu": {"nodes": "tanh"}}}
    np.save(layers.folder / "x.npy", normal(2, 8))
    figures = layers.figures(dataset="x.npy", **config)
    steps = tensorbus.load(layers.folder / "model.onnx", **config).steps
    assert figures["estimated_time"] * 2 == pytest.approx(
        sum(s.estimate.seconds for s in steps if s.estimate)
    )
    assert figures["measured_time"] * 2 >= 0.02


@pytest.mark.parametrize(("value", "is_counted"), [(1, False), (1e6, True)])
def test_a_column_is_printed_only_if_it_holds_something(layers, value, is_counted):
    config = {"devices": "ascend_sim", "inputs": {"x": [[value] * 8] * 2}}
    shown = layers.invoke(command="compare", **config).stdout
    header = next(line for line in shown.splitlines() if "so far" in line)
    assert ("counted" in header) == is_counted


def test_bench_times_the_installed_peers_and_checks_their_answers(layers):
    engines = layers.json("bench", "--seconds", 0.01, "--threads", 1, "--callers", 2)["engines"]
    assert [each["engine"] for each in engines] == ["tensorbus", "onnxruntime", "openvino"]
    assert all(0 < each["p50"] <= each["p90"] <= each["p99"] for each in engines)
    assert all(each["error"] < 1e-5 for each in engines[1:])


@pytest.mark.parametrize("command", ["compare", "profile"])
def test_names_stay_text_in_the_terminal_and_in_csv(project, mock_device, command):
    project.model(LAYERS, ["=1+1", "[bold]", "\x1b[2Jx", "<script>"], **WEIGHTS)
    mock_device("npu")
    table = project.folder / "table.csv"
    shown = project.invoke("--csv", table, command=command, devices=BOTH).stdout
    assert all(name in shown for name in ("=1+1", "[bold]", "\\x1b[2Jx", "<script>"))
    assert [row[0] for row in csv.reader(table.open())][1:3] == ["'=1+1", "[bold]"]


def test_the_schema_takes_our_configs_and_refuses_mistakes():
    import jsonschema

    validator = jsonschema.Draft202012Validator(json.loads(CliRunner().invoke(main, ["schema"]).stdout))
    configs = sorted((ROOT / "configs").glob("*.yaml"))
    assert configs
    for config in configs:
        validator.validate(yaml.safe_load(config.read_text()))
    for mistake in (
        {"devics": "cpu"},
        {"options": {"gna_sim": {"precision": "int4"}}},
        {"dataset": {"pth": "a"}},
    ):
        assert not validator.is_valid({"model": "a.onnx", **mistake})


def test_the_printed_config_means_the_same_from_another_folder(project, tmp_path_factory):
    project.model("g (float[N, 2] x, float[2] input) => (float[N, 2] y) { y = Add(x, input) }")
    (project.folder / "samples").mkdir()
    np.save(project.folder / "samples" / "0.npy", normal(2))
    np.save(project.folder / "input.npy", normal(2))
    config = {
        "matrix": {"models": ["model.onnx"]},
        "dataset": {"path": "samples", "format": "samples"},
        "inputs": {"input": "input.npy"},
        "results": "out",
    }
    (path := project.folder / "run.yaml").write_text(yaml.safe_dump(config))
    printed = CliRunner().invoke(main, ["compare", str(path), "--fix", "0.1"]).stdout
    (moved := tmp_path_factory.mktemp("elsewhere") / "fixed.yaml").write_text(printed)
    result = CliRunner().invoke(main, ["run", str(moved)])
    assert result.exit_code == 0, result.output
    assert (project.folder / "out").is_dir()


def test_a_printed_config_takes_no_device_for_a_folder_of_its_name(tmp_path):
    (tmp_path / "gna_sim").mkdir()
    (path := tmp_path / "run.yaml").write_text("model: m.onnx\ndevices: [gna_sim]\nisolate: [gna_sim]")
    assert yaml.safe_load(config_text(str(path), {}, {}))["isolate"] == ["gna_sim"]


def test_compare_judges_the_guessed_inputs_that_ran_and_not_those_that_failed(
    project, mock_device, monkeypatch
):
    project.model(
        "g (float[N] x) => (float[2, 3] y) { a = Relu(x) \n y = Reshape(a, shape) }",
        ["relu"],
        shape=np.array([2, 3]),
    )
    mock_device("npu", ops=["Relu"])
    monkeypatch.setattr("tensorbus._config.workload.guess_shapes", lambda *_: [{"x": (5,)}, {"x": (6,)}])
    (layer,) = project.json("compare", devices=BOTH)["layers"]
    assert layer["so_far"] == 0


@pytest.mark.thorough
def test_compare_and_fix_reach_into_loops_and_branches_on_several_devices(project):
    project.model(
        """g (float[N, 16] x, bool c) => (float[N, 16] y) {
            l = Loop(n, t, x) <body = b (int64 i, bool ci, float[N, 16] v) => (bool co, float[N, 16] vo) {
                co = Identity(ci)
                [overflowing] m = MatMul(v, huge)
                s = Mul(m, tiny)
                vo = Tanh(s)
            }>
            y = If(c) <
                then_branch = yes () => (float[N, 16] r) { r = MatMul(l, w) },
                else_branch = no () => (float[N, 16] q) { q = Relu(l) }
            >
        }""",
        w=normal(16, 16),
        huge=normal(16, 16, seed=1) * 1.5e4,
        tiny=np.float32(1e-5),
        n=np.int64(3),
        t=np.array(True),
    )
    np.save(project.folder / "x.npy", normal(4, 16))
    config = {"devices": ["ascend_sim:1", "ascend_sim", "cpu"], "inputs": {"x": "x.npy", "c": True}}
    assert project.json("compare", **config)["worst"][0] == "overflowing"
    fix = project.json("compare", "--fix", 0.02, **config)
    assert "overflowing" in fix["moved"]
    assert fix["error"] < 0.02 < fix["error_before"]


def test_fix_moves_a_node_that_a_pattern_pins(layers, mock_device):
    mock_device("npu", kernels={"Relu": lambda x: x})
    fix = layers.json("compare", "--fix", 1e-3, devices=BOTH, pin={"npu": {"nodes": "*"}})
    assert fix["moved"] == ["relu"]


def test_compare_says_when_the_host_has_nothing_finite_to_compare(project):
    project.model("g (float[2] x) => (float[2] y) { y = Log(x) }")
    result = project.invoke(command="compare", inputs={"x": [-1, -2]})
    assert "2 of 2 values are not finite" in result.stderr


def test_bench_gives_a_peer_the_state_that_the_config_ties(project):
    project.model(
        "g (float[N, 2] total, float[N, 2] x) => (float[N, 2] next, float[N, 2] y) "
        "{ next = Add(x, total) \n y = Neg(next) }"
    )
    result = project.invoke("--json", "--seconds", 0.01, command="bench", state={"total": "next"})
    assert "cannot run this" not in result.stderr
    (speeds,) = (each for each in json.loads(result.stdout).values() if isinstance(each, list))
    assert {each["engine"]: each["error"] for each in speeds}["onnxruntime"] == 0
