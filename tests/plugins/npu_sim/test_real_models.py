import statistics

import pytest

from benchmarks.models import CASES, answer_error
from benchmarks.npu import NVDLA_FRAMES_PER_SECOND, nvdla_frames_per_second, simulated
from tensorbus.testing import check_device
from tests.helpers import onnxruntime_outputs
from tests.plugins.npu_sim.chips import EXACT


@pytest.mark.models
@pytest.mark.parametrize(("name", "int8_error"), [("resnet50", 0.06), ("minilm-16", 0.3)])
def test_whole_models_run_on_it_alone(name, int8_error):
    case = CASES[name]
    wanted = onnxruntime_outputs(case.path(), case.inputs())
    with simulated(case, **EXACT) as exact, simulated(case) as int8:
        assert answer_error(exact.run(case.inputs()), wanted) < 1e-5
        assert 0.01 < answer_error(int8.run(case.inputs()), wanted) < int8_error


@pytest.mark.more_models
def test_nvdlas_table_is_met_within_30_percent():
    rows = NVDLA_FRAMES_PER_SECOND.items()
    assert statistics.mean(abs(nvdla_frames_per_second(size) / rate - 1) for size, rate in rows) < 0.3


@pytest.mark.more_models
@pytest.mark.parametrize("options", [{}, EXACT], ids=["int8", "float32"])
def test_it_passes_the_whole_kit(options, tmp_path):
    report = check_device("npu_sim", options, failures=tmp_path)
    assert report.passed, report.failures
