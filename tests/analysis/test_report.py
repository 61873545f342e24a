import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.analysis.test_commands import BOTH, LAYERS, WEIGHTS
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


def test_the_verdict_comes_first_and_names_stay_text(page):
    text = page.read_text()
    assert text.index("it could not be run") < text.index("The graph, by device") < text.index("<table>")
    assert HOSTILE not in text
    runs = json.loads(re.search(r'id="data">(.*?)</script>', text, re.S)[1])
    assert [run["name"] for run in runs] == ["cpu", "npu+cpu"]
    nodes = {trace["name"]: len(trace["x"]) for trace in runs[1]["charts"]["graph"]["data"][1:]}
    assert nodes == {"npu": 3, "cpu": 1}


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium")
def test_chromium_draws_every_chart_and_runs_no_name(page):
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags = [*quiet.split(), "--disable-component-update", f"--user-data-dir={page.parent / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", "--headless", *flags, "--dump-dom", page.as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    assert "<title>Tensorbus: model</title>" in drawn
    for chart in ("graph", "error", "timeline", "memory"):
        assert re.search(rf'<div id="{chart}"[^>]*js-plotly-plot', drawn)
    assert '<button aria-pressed="true">npu+cpu</button>' in drawn
