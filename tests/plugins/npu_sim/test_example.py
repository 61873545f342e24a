import json
import re

import pytest
from click.testing import CliRunner

from tensorbus._cli.app import main
from tests.project.commands import ROOT


def test_the_example_sweeps_formats_and_its_report_has_rooflines(tmp_path):
    report = tmp_path / "report.html"
    config = ROOT / "examples" / "npu" / "digits.yaml"
    flags = ["--option", "npu_sim.weights=int8", "--option", "cpu.jit=false", "--report", report]
    result = CliRunner().invoke(main, ["run", *map(str, [config, *flags])], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    text = report.read_text("utf-8")
    assert "npu_sim (32 x 32 weight_stationary, 2048 KiB, int8 weights, int8 activations)" in text
    charts = json.loads(re.search(r'id="data">(.*?)</script>', text, re.S)[1])
    ((roof, *groups),) = (chart["data"] for name, chart in charts.items() if name.endswith("roofline"))
    assert (roof["x"][1], roof["y"][1]) == pytest.approx((128, 1024))
    points = [point for group in groups for point in zip(group["x"], group["y"], strict=True)]
    assert len(points) == 3
    assert all(0 < rate <= min(1024, 8 * intensity) * 1.001 for intensity, rate in points)
