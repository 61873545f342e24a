"""`tensorbus exec` on small programs."""

import json
import os
import shutil
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from tensorbus._applications import recording
from tensorbus._applications.handover import Handover
from tensorbus._applications.settings import ApplicationSettings
from tensorbus._cli import main
from tests.helpers import text_model
from tests.project.commands import ROOT, TENSORBUS, run

pytestmark = pytest.mark.thorough

ASCEND = ("-d", "ascend_sim", "-d", "cpu")

DIGITS_APP = """
import numpy as np
import onnxruntime as ort

session = ort.InferenceSession("digits.onnx", providers=["CPUExecutionProvider"])
pixels = np.ones((1, 64), np.float32)
session.run(None, {"pixels": pixels})
"""

SQUARES_APP = """
import numpy as np
import onnxruntime as ort

digits, square = (ort.InferenceSession(name) for name in ("digits.onnx", "<b>square.onnx"))
digits.run(None, {"pixels": np.ones((1, 64), np.float32)})
for value in (1, 2, 1000, 3):
    square.run(None, {"x": np.full((value % 3 + 1, 4), value, np.float32)})
"""


def nodes(model):
    return {each["device"]: each["nodes"] for each in model["devices"]}


def invoke(*arguments):
    return CliRunner().invoke(main, ["exec", *map(str, arguments)])


@pytest.fixture
def squares(folder):
    model = text_model("g (float[N,4] x) => (float[N,4] y) { [squared] s = Mul(x, x) [root] y = Sqrt(s) }")
    onnx.save(model, folder / "<b>square.onnx")
    return SQUARES_APP


def test_children_are_reached_and_counted_however_they_end(execute):
    app = """
    import multiprocessing, os, signal, sys
    import numpy as np
    import onnxruntime as ort

    def work(session=None):
        session = session or ort.InferenceSession(open("digits.onnx", "rb").read())
        session.run(None, {"pixels": np.ones((1, 64), np.float32)})
        os.kill(os.getpid(), signal.SIGKILL)

    if __name__ == "__main__":
        session = ort.InferenceSession("digits.onnx", providers=["CPUExecutionProvider"])
        session.run(None, {"pixels": np.ones((1, 64), np.float32)})
        for method, arguments in (("fork", [session]), ("spawn", [])):
            child = multiprocessing.get_context(method).Process(target=work, args=arguments)
            child.start()
            child.join()
        print(session.get_providers())
        sys.exit(7)
    """
    done = execute(app, *ASCEND, status=7)
    assert done.stdout == "['CPUExecutionProvider']\n"
    from_file, from_bytes = done.models.values()
    assert (from_file["requests"], from_file["processes"], from_bytes["requests"]) == (2, 2, 1)
    for model in (from_file, from_bytes):
        assert nodes(model)["ascend_sim"] > 0 == nodes(model)["cpu"]
        assert 0 < model["estimated_seconds"] != model["seconds"]
    assert "digits.onnx: 2 requests in 2 sessions of 2 processes" in done.stderr
    assert (done.summary["version"], done.summary["status"]) == (1, 7)


def test_comparing_finds_the_overflow_and_a_config_mends_it(execute, squares, folder):
    flags = (*ASCEND, "--tolerance", "0.01", "--report", "out/report.html")
    done = execute(squares, *flags, "--record", "kept", status=1)
    square = done.models["<b>square.onnx"]
    assert list(square["counters"]["overflow"]) == ["squared"]
    assert (square["worst"]["request"], square["worst"]["shapes"]) == (3, {"x": [2, 4]})
    assert square["worst"]["error"] == pytest.approx(1 - 65504**0.5 / 1000, abs=1e-3)
    assert "error: <b>square.onnx is off by 0.744, more than 0.01." in done.stderr
    assert "digits.onnx is off" not in done.stderr
    page = (folder / "out" / "report.html").read_text("utf-8")
    assert "&lt;b&gt;square.onnx: overflow at &#x27;squared&#x27;" in page
    assert "<b>" not in page
    assert "<th>time in requests with the simulating</th><th>estimated</th>" in page

    # The recording starts with the worst request, and serves the other commands from anywhere.
    shutil.move(folder / "kept", folder / "moved")
    config = folder / "moved" / Path(square["recording"]).name
    samples = sorted(config.with_suffix("").iterdir())
    assert [np.load(file)["x"][0, 0] for file in samples] == [1000, 1, 2, 3]
    assert (
        json.loads(CliRunner().invoke(main, ["compare", str(config), "--json"]).stdout)["worst"][0]
        == "squared"
    )
    assert CliRunner().invoke(main, ["run", str(config)]).exit_code == 0

    (folder / "mend.yaml").write_text("models:\n  '*square': {devices: cpu}\n  digit: {}\n")
    done = execute(squares, *flags, "--config", "mend.yaml")
    assert nodes(done.models["<b>square.onnx"]) == {"cpu": 2}
    assert nodes(done.models["digits.onnx"])["ascend_sim"] > 0
    assert "no model fits 'digit'. Did you mean 'digits.onnx'?" in done.stderr


def test_pins_and_faults_reach_their_model(execute, folder):
    (folder / "c.yaml").write_text(
        """
        devices: [ascend_sim, cpu]
        models:
          digits.onnx:
            pin: {cpu: {ops: Softmax}}
            faults: [{device: ascend_sim, nth: 2}]
        """
    )
    app = DIGITS_APP + (
        "from onnxruntime.capi.onnxruntime_pybind11_state import Fail\n"
        "try:\n    session.run(None, {'pixels': pixels})\nexcept Fail as error:\n    print(error)\n"
    )
    done = execute(app, "--config", "c.yaml", "--tolerance", "0.1", status=1)
    assert done.summary["failures"] == [
        "digits.onnx failed on its devices, so not all its answers were compared."
    ]
    assert "FAIL : device ascend_sim failed" in done.stdout
    digits = done.models["digits.onnx"]
    assert (digits["requests"], digits["failed"]) == (2, 1)
    assert [(each["ops"], each["reason"]) for each in digits["refusals"]] == [
        ({"Softmax": 1}, "ascend_sim: pinned to cpu")
    ]


def test_the_real_packages_tools_work_beside_the_stand_in(execute):
    app = """
    import onnxruntime as ort
    from onnxruntime.capi._pybind_state import quantize_matmul_4bits
    from onnxruntime.quantization import quantize_dynamic

    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession("digits.onnx", options)
    quantize_dynamic("optimised.onnx", "small.onnx")

    import onnxruntime as again
    again.InferenceSession("small.onnx")
    """
    assert "MatMulInteger" in execute(app).models["small.onnx"]["devices"][0]["ops"]


def test_it_needs_neither_the_real_package_nor_tensorbus_in_the_programs_environment(execute, folder):
    venv.create(folder / "bare", symlinks=True)
    hide = """
import importlib.machinery as m, os, sys
find = m.PathFinder.find_spec
m.PathFinder.find_spec = lambda name, path=None, target=None: (
    None if (spec := find(name, path, target)) and name == "onnxruntime" and spec.submodule_search_locations
    else spec
)
"""
    app = (
        hide
        + "import onnxruntime  # which brings NumPy within reach too"
        + DIGITS_APP
        + "print(hasattr(ort, 'quantization'), ort.__version__.count('.'))"
    )
    done = execute(app, python=folder / "bare" / "bin" / "python")
    assert (done.stdout, done.models["digits.onnx"]["requests"]) == ("False 2\n", 1)


def test_a_device_that_rests_on_the_real_package_gets_that(folder, monkeypatch):
    site = folder / "site"
    (site / "bridge-1.dist-info").mkdir(parents=True)
    (site / "bridge-1.dist-info" / "METADATA").write_text("Name: bridge\nVersion: 1\n")
    (site / "bridge-1.dist-info" / "entry_points.txt").write_text(
        "[tensorbus]\nonnxruntime = tensorbus_onnxruntime\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [site, ROOT / "examples/plugins/onnxruntime"])))
    flags = ("-d", "onnxruntime", "--tolerance", "1e-5", "--json", "summary.json")
    run(TENSORBUS, "exec", *flags, sys.executable, "-c", DIGITS_APP, cwd=folder)
    (digits,) = json.loads((folder / "summary.json").read_text("utf-8"))["models"]
    assert (digits["sessions"], list(nodes(digits))) == (1, ["onnxruntime"])


def test_a_tolerance_does_not_pass_without_a_session():
    done = invoke("--tolerance", "1", "true")
    assert done.exit_code == 1
    assert "made no onnxruntime session" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["sh", "-c", "kill -TERM $$"], 143, "no onnxruntime session"),
        (["no-such-program"], 127, "cannot run 'no-such-program': not found"),
        ([__file__], 126, "Did you mean 'python "),
        (["-d", "asend_sim", "true"], 2, "Did you mean 'ascend_sim'?"),
        (["--isolate", "asend_sim", "true"], 2, "Did you mean 'ascend_sim'?"),
        (["--option", "cpu.thread=1", "true"], 2, "Did you mean 'threads'?"),
        (["--config", "nowhere.yaml", "true"], 2, "cannot read the config"),
    ],
)
def test_how_it_ends(arguments, status, message):
    done = invoke(*arguments)
    assert (done.exit_code, message in done.stderr) == (status, True), done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "models:\n  a:\n    device: cpu",
            "c.yaml:3: models.a: unknown key 'device'. Did you mean 'devices'?",
        ),
        ("devices: cpu\nmodels:\n  a: {devices: gpu}", "c.yaml:3: unknown device 'gpu'"),
        (
            "models:\n  a:\n    options: {cpu: {threads: 0}}",
            "c.yaml:3: options.cpu.threads: expected at least",
        ),
        ("state: {a: b}", "c.yaml:1: state: an application feeds"),
        ("profile: trace.json", "c.yaml:1: profile: a trace holds one model"),
        ("models:\n  *_det_*: {devices: cpu}", "Put a pattern that starts with * in quotes."),
        ("models:\n  *det: {devices: cpu}", "in quotes"),
        ("version: 2", "c.yaml:1: version"),
    ],
)
def test_a_mistake_in_the_config_stops_it_before_the_command(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    done = invoke("--config", tmp_path / "c.yaml", "touch", tmp_path / "ran")
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "ran").exists()


def test_patterns_lie_over_flags_and_flags_over_the_top(tmp_path):
    (tmp_path / "c.yaml").write_text(
        """
        devices: [gna_sim, cpu]
        options: {cpu: {threads: 1, jit: false}}
        timeout: 5
        faults: [{device: gna_sim}, {device: cpu}]
        models:
          "*.onnx": {options: {CPU: {Threads: 3}}}
          encoder/model: {devices: cpu, timeout: null}
          "mod?l": {parts: false}
        """
    )
    flags = {"devices": ["ascend_sim", "cpu"], "options": {"cpu": {"threads": "2"}}}
    settings = ApplicationSettings(Handover(config=str(tmp_path / "c.yaml"), flags=flags))

    def of(file):
        found = settings.for_patterns(settings.patterns_for(file))
        return (
            found.devices,
            found.options["cpu"],
            found.timeout,
            found.parts,
            [f.device for f in found.faults],
        )

    both = ("ascend_sim", "cpu")
    assert of("/a.onnx/b.om") == (both, {"threads": "2", "jit": "false"}, 5, True, ["cpu"])
    assert of("/x/my_encoder/model.onnx") == (both, {"threads": "3", "jit": "false"}, 5, False, ["cpu"])
    assert of("/x/encoder/model.onnx") == (("cpu",), {"threads": "3", "jit": "false"}, None, False, ["cpu"])


@pytest.mark.parametrize(("most_bytes", "kept"), [(1 << 20, recording.MOST_SAMPLES), (3500, 2), (1, 1)])
def test_a_sample_is_bounded_and_drawn_from_the_whole_run(tmp_path, monkeypatch, most_bytes, kept):
    monkeypatch.setattr(recording, "MOST_BYTES", most_bytes)
    sampler = recording.Sampler(tmp_path)
    for request in range(500):
        sampler.offer(request, {"x": np.full(128, request)})
    requests = sorted(np.load(file)["x"][0] for file in tmp_path.iterdir())
    assert len(requests) == kept
    assert kept < 10 or (requests[0] < 100 and requests[-1] > 400)


def test_a_recording_calibrates_a_device_and_replaces_nothing(execute, folder):
    (folder / "kept").mkdir()
    (folder / "kept" / "digits.yaml").write_text("mine")
    assert execute(DIGITS_APP, "--record", "kept").models["digits.onnx"]["recording"] == "kept/digits-2.yaml"
    assert (folder / "kept" / "digits.yaml").read_text() == "mine"
    app = "import os; os.chdir('kept')\n" + DIGITS_APP.replace("digits.onnx", "../digits.onnx")
    flags = ("-d", "gna_sim", "-d", "cpu", "--option", "gna_sim.calibration=kept/digits-2")
    assert nodes(execute(app, *flags, "--tolerance", "0.05").models["digits.onnx"])["gna_sim"] > 0
