import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus.plugin import hookimpl
from tests.core.manager.samples import WEIGHT, X, card, expected, layers_model


def dumped(folder):
    head, *entries = map(json.loads, (folder / "index.jsonl").read_text().splitlines())
    assert head["version"] == 1
    return {entry["nodes"][-1]: np.load(folder / entry["file"]) for entry in entries}


def categories(models):
    return {event["cat"] for event in models.trace()["traceEvents"]}


@pytest.mark.parametrize("device", ["cpu", "card"])
def test_a_loaded_model_dumps_from_the_next_run_on(models, runtime, tmp_path, device):
    memory = card(runtime).memory
    model = models[models.load(layers_model(), [device], name="net")]
    plain, used = model.run({"x": X})["y"], memory.used
    models.command("dump", ["status", "on", "model_name", "net", "path", tmp_path, "layer", "product"])
    np.testing.assert_array_equal(model.run({"x": X})["y"], plain)
    models.command("dump", ["status", "off", "model_name", "net"])
    model.run({"x": X})
    assert [folder.name for folder in (tmp_path / "net").iterdir()] == ["0"]
    layers = dumped(tmp_path / "net" / "0")
    assert list(layers) == ["product"]
    np.testing.assert_allclose(layers["product"], X @ WEIGHT, rtol=1e-5)
    assert memory.used == used


def test_a_dump_waits_for_its_model(models, tmp_path):
    models.command("dump", ["status", "on", "model_name", "net", "path", tmp_path])
    for name in ("other", "net"):
        models[models.load(layers_model(), name=name)].run({"x": X})
    assert [folder.name for folder in tmp_path.iterdir()] == ["net"]
    assert list(dumped(tmp_path / "net" / "0")) == ["product", "relu", "negate"]


def test_node_names_stay_inside_the_dump_folder_and_nothing_is_overwritten(tmp_path):
    source = layers_model()
    for node, name in zip(source.graph.node, ["../x", "..\\x", "é" * 300], strict=True):
        node.name = name
    for _ in range(2):
        tensorbus.load(source, dump=tmp_path / "dump").run({"x": X})
    assert {file.parent.name for file in tmp_path.rglob("*.npy")} == {"0", "1"}
    layers = dumped(tmp_path / "dump" / "model" / "1")
    np.testing.assert_allclose(layers["../x"], X @ WEIGHT, rtol=1e-5)
    np.testing.assert_allclose(layers["é" * 300], expected(X), rtol=1e-5)


def test_a_misspelt_layer_is_named(tmp_path):
    with pytest.raises(tensorbus.ConfigError, match="Did you mean 'product'"):
        tensorbus.load(layers_model(), dump={"path": tmp_path, "layers": ["prodcut"]})


@pytest.mark.parametrize(
    "key", ["ome", "cce", "runtime", "profiler_jobctx", "profiler_target_path", "RTS_PATH"]
)
def test_a_profile_property_reads_back(models, key, tmp_path):
    value = "on" if key in ("ome", "cce", "runtime") else str(tmp_path)
    models.command("profile", [key, value])
    assert models.properties == {key: value}


@pytest.mark.parametrize(
    ("switch", "category"), [("ome", "model"), ("cce", "kernel"), ("runtime", "runtime")]
)
def test_each_switch_records_its_own_events(models, switch, category):
    model = models[models.load(layers_model())]
    models.command("profile", [switch, "on"])
    model.run({"x": X})
    assert categories(models) == {category}


def test_profiling_is_switched_and_its_file_is_always_whole(models, runtime, tmp_path):
    card(runtime)
    model = models[models.load(layers_model(), ["card"])]
    models.command("profile", ["profiler_target_path", tmp_path])
    counts = []
    for status in ("off", "on", "on", "off"):
        models.command("profiling", ["config", status])
        model.run({"x": X})
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        counts.append(len(events))
    assert counts == [0, 5, 10, 10]
    steps, request = [event for event in events[:5] if event["cat"] == "kernel"], events[4]
    assert [step["args"]["nodes"] for step in steps] == [["product"], ["relu"], ["negate"]]
    assert all(request["ts"] <= step["ts"] <= request["ts"] + request["dur"] for step in steps)


def test_a_subscription_is_for_one_model_and_may_come_first(models):
    models.command("prof_model_cancel_subscribe", ["modelId", "9"])
    models.command("prof_model_subscribe", ["modelId", "2"])
    loaded = [models[models.load(layers_model(), name=name)] for name in ("first", "second")]
    for model in loaded:
        model.run({"x": X})
    events = models.trace()["traceEvents"]
    assert {event["args"]["model"] for event in events} == {"second"}
    models.command("prof_model_cancel_subscribe", ["modelId", "2"])
    loaded[1].run({"x": X})
    assert models.trace()["traceEvents"] == events


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("INFERENCE", []),
        ("dump", ["status"]),
        ("dump", ["status", "maybe"]),
        ("profile", ["omee", "on"]),
        ("profiling", []),
        ("prof_model_subscribe", ["modelId", "one"]),
    ],
)
def test_a_bad_command_is_an_invalid_parameter(models, command, words):
    with pytest.raises(tensorbus.InvalidParameterError):
        models.command(command, words)


def test_a_plugin_answers_its_own_command(models, runtime):
    class Echo:
        @hookimpl
        def tensorbus_handle_command(self, command, arguments):
            return arguments["text"] if command == "echo" else None

    runtime.register(Echo())
    assert models.command("echo", ["text", "hello"]) == "hello"


@pytest.mark.parametrize("by", ["config", "flag"])
def test_dump_and_profile_by_config_and_by_flag(tmp_path, by):
    onnx.save(layers_model(), tmp_path / "net.onnx")
    config = tmp_path / "run.yaml"
    config.write_text("model: net.onnx\n")
    flags = ["--dump", tmp_path / "out", "--dump-layer", "re*", "--profile", tmp_path / "trace.json"]
    if by == "config":
        config.write_text("model: net.onnx\ndump: {path: out, layers: re*}\nprofile: trace.json\n")
        flags = []
    result = CliRunner().invoke(main, ["run", *map(str, [config, *flags])])
    assert result.exit_code == 0, result.output
    assert list(dumped(tmp_path / "out" / "net" / "0")) == ["relu"]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["cat"] for event in events} == {"model", "kernel", "runtime"}


def test_models_that_share_a_trace_file_keep_it_whole(runtime, tmp_path):
    path = tmp_path / "trace.json"
    old = runtime.compile(layers_model(), profile=path)
    old.run({"x": X})
    new = runtime.compile(layers_model(), profile=path)
    for model in (old, new, old):
        model.run({"x": X})
    assert sum(event["cat"] == "model" for event in json.loads(path.read_text())["traceEvents"]) == 3
