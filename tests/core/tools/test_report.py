import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from tensorbus._tools.evaluation import Grade, Row
from tensorbus._tools.report.charts import quality_chart
from tensorbus._tools.report.markup import sentence
from tests.core.tools.test_commands import BOTH, LAYERS, WEIGHTS
from tests.helpers import normal

HOSTILE = "</script><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"


@pytest.fixture
def page(project, mock_device):
    project.model(LAYERS, [HOSTILE, "relu", "narrow", "tanh"], **WEIGHTS)
    mock_device("npu", ops=["MatMul", "Relu"])
    np.save(project.folder / "x.npy", normal(4, 8))
    config = {"dataset": "x.npy", "matrix": {"devices": ["cpu", BOTH, "npu"]}, "expect": {"agreement": 1}}
    assert project.invoke("--report", project.folder / "report.html", **config).exit_code == 1
    return project.folder / "report.html"


def charts(text):
    return json.loads(re.search(r'id="data">(.*?)</script>', text, re.S)[1])


def test_the_verdict_comes_first_and_names_stay_text(page):
    text = page.read_text()
    parts = [
        "Fail: of 3 runs, 1 failed, 2 passed",
        "2 of 3 expectations met",
        "<h2>All runs",
        "<h3>The worst layers",
    ]
    parts += ["<h3>The worst samples", "<h3>The slowest steps", "<h3>The graph<"]
    assert re.search(".*".join(parts), text[: text.index("<script>")], re.S)
    assert HOSTILE not in text and html.escape(HOSTILE) in text
    assert "These could not be run: 3." in text


def test_no_row_of_a_long_sweep_is_left_out(project, mock_device):
    project.echo("n, 8")
    mock_device("npu")
    matrix = {"devices": [BOTH], "options": {"cpu": {"threads": [1] * 13}}}
    project.invoke("--report", project.folder / "r.html", matrix=matrix, inputs={"x": [[1] * 8]})
    text = (project.folder / "r.html").read_text()
    assert text.count("<h3>The graph<") == 13
    labels = ", ".join(label for trace in charts(text)["quality"]["data"] for label in trace["text"])
    assert sorted(map(int, re.findall(r"\d+", labels))) == list(range(1, 14))


def test_a_long_graph_is_grouped_by_scope_and_a_wrong_one_fails_on_its_chip(project):
    steps = " ".join(f"v{i + 1} = {'Abs' if i else 'Mul'}(v{i}{', v0' * (not i)})" for i in range(80))
    names = [f"/block{i // 8}/step{i}" for i in range(80)]
    project.model(f"g (float[4] v0) => (float[4] v80) {{ {steps} }}", names)
    config = {"devices": "ascend_sim", "options": {"ascend_sim": {"soc": "Ascend310B4"}}}
    project.invoke(
        "--report", project.folder / "r.html", command="explain", inputs={"v0": [400] * 4}, **config
    )
    text = (project.folder / "r.html").read_text()
    assert "<strong>Fail on ascend_sim (soc Ascend310B4" in text
    assert re.findall(r"<b>\d+\. (.*?)</b>", text[: text.index("<script>")]) == [
        f"block{i}" for i in range(10)
    ]
    assert re.search(r'class="block blamed">.*?<b>1\. ', text)


@pytest.mark.parametrize(
    ("times", "ticks"),
    [
        ([2e-3, 2e-3], {"2 ms": 2e-3, "3 ms": 3e-3}),
        ([8e-4, 1.4e-3], {"500 us": 5e-4, "1 ms": 1e-3, "2 ms": 2e-3}),
        ([1e-3, 1], {"1 ms": 1e-3, "10 ms": 0.01, "100 ms": 0.1, "1 s": 1}),
    ],
)
def test_every_tick_of_the_time_axis_has_its_unit(times, ticks):
    rows = [Row("run", figures={"error": 0.1, "measured_time": time}) for time in times]
    axis = quality_chart(rows, [Grade("run", "pass", [])] * 2)["layout"]["xaxis"]
    assert dict(zip(axis["ticktext"], axis["tickvals"], strict=True)) == pytest.approx(ticks)


def test_settings_are_shown_as_code_and_a_name_keeps_its_backticks(project, mock_device):
    name = "a `task` <b>"
    project.model(LAYERS, ["wide", "relu", "narrow", name], **WEIGHTS)
    mock_device("npu")
    project.invoke("--report", project.folder / "r.html", devices=BOTH, pin={"cpu": {"ops": "Tanh"}})
    text = (project.folder / "r.html").read_text().partition("<script>")[0]
    assert "take it out of <code>pin</code>" in text and html.escape(name) in text
    assert "`" not in text.replace(html.escape(name), "")


@pytest.mark.parametrize("name", ["a `task` b", "it's `task` <i>", '"it\'s" `task` b', "` <img> `"])
def test_a_name_in_a_message_stays_text(name):
    shown = sentence(f"the device's node {name!r} overflows, so set `keep_dtype`.")
    assert shown == html.escape(f"the device's node {name!r} overflows, so set ") + "<code>keep_dtype</code>."


@pytest.mark.parametrize(
    ("file", "title"), [("onnx/model.onnx", "tiny-bert"), ("model_int8.onnx@v1.2", "tiny-bert/model_int8")]
)
def test_a_model_from_the_hub_is_named_after_its_repository(project, mocker, file, title):
    project.echo("2")
    mocker.patch("huggingface_hub.try_to_load_from_cache", return_value=str(project.folder / "model.onnx"))
    page = project.folder / "r.html"
    result = project.invoke("--report", page, command="explain", model=f"hf://owner/tiny-bert/{file}")
    assert result.stdout.startswith(f"{title} runs on cpu")
    assert f"<h1>Tensorbus: {title}</h1>" in page.read_text()


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium")
@pytest.mark.thorough
def test_chromium_draws_every_chart_and_runs_no_name(page):
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags = [*quiet.split(), "--disable-component-update", f"--user-data-dir={page.parent / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", "--headless", *flags, "--dump-dom", page.as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    assert "<title>Tensorbus: model</title>" in drawn
    for chart in ("quality", "run2-error", "run2-time", "run2-memory"):
        assert re.search(rf'js-plotly-plot[^>]*id="{chart}"', drawn)
    assert 'aria-pressed="true">2. npu+cpu</button>' in drawn
