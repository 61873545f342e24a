"""Real models, wholly on the simulator and through `.om`, against ONNX Runtime's float32."""

import numpy as np
import pytest
from click.testing import CliRunner

import tensorbus
from benchmarks.models import CASES, answer_error
from tensorbus._cli import main
from tensorbus_ascend_sim import build_om
from tests.helpers import onnxruntime_outputs
from tests.project.commands import ROOT

CONFIGS = ROOT / "configs"


@pytest.mark.models
def test_resnet50(tmp_path):
    case = CASES["resnet50"]
    with tensorbus.load(build_om(case.path(), tmp_path / "resnet50")) as model:
        assert answer_error(model.run(case.inputs()), onnxruntime_outputs(case.path(), case.inputs())) < 1e-2


@pytest.mark.models
@pytest.mark.filterwarnings("ignore:.*overflow, first at node .*/self/Add")  # a low score plus the mask
@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B4"])
def test_minilm_at_any_length_and_padded(soc):
    case = CASES["minilm-128"]
    with pytest.warns(tensorbus.TensorbusWarning, match="clamped"):
        model = tensorbus.load(case.path(), "ascend_sim", {"ascend_sim": {"soc": soc}})
    for length in (1, 37, 200):
        inputs = case.inputs(batch=2, length=length)
        inputs["attention_mask"][1, length // 2 + 1 :] = 0
        assert answer_error(model.run(inputs), onnxruntime_outputs(case.path(), inputs)) < 1e-2


def test_the_demo_config_agrees_with_the_cpu(tmp_path):
    results = []
    for devices in ([], ["--device", "cpu"]):
        arguments = ["run", str(CONFIGS / "ascend.yaml"), "--output", str(tmp_path / "out.npz"), *devices]
        assert CliRunner().invoke(main, arguments).exit_code == 0
        results.append(dict(np.load(tmp_path / "out.npz")))
    assert 0 < answer_error(*results) < 1e-2
