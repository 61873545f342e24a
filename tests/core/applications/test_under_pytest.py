"""The pytest option and fixture, on an application that knows only `onnxruntime`."""

import sys
import textwrap

import pytest

from tests.project.commands import run

pytestmark = pytest.mark.thorough

APP = """
import numpy as np
import onnxruntime

def classify():
    session = onnxruntime.InferenceSession("digits.onnx", providers=["CPUExecutionProvider"])
    return session.run(None, {"pixels": np.ones((1, 64), np.float32)})[0]
"""


@pytest.fixture
def run_pytest(folder):
    def run_pytest(tests, *flags, status=0):
        (folder / "app.py").write_text(APP)
        (folder / "test_app.py").write_text("import sys, pytest\n" + textwrap.dedent(tests))
        done = run(sys.executable, "-m", "pytest", "-q", *flags, cwd=folder, status=status)
        return done.stdout + done.stderr

    return run_pytest


def test_mocks_and_faults_reach_the_application(run_pytest, folder):
    (folder / "conftest.py").write_text("import app")
    tests = """
    import subprocess, app, tensorbus
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail

    def test_out_of_memory(mock_device):
        mock_device("npu", capacity=1024)
        pytest.raises(tensorbus.OutOfMemoryError, app.classify)

    def test_a_scripted_answer(mock_device):
        mock_device("npu", ops=["Softmax"]).script({"probabilities": [[0] * 9 + [1]]})
        assert app.classify().argmax() == 9

    def test_a_fault(onnxruntime_on, inject_fault):
        onnxruntime_on("ascend_sim", "cpu")
        inject_fault("ascend_sim", "launch", "lose")
        pytest.raises(Fail, app.classify).match("ascend_sim")

    def test_falling_back(onnxruntime_on, inject_fault):
        onnxruntime_on("ascend_sim", "cpu", on_device_error="fallback")
        inject_fault("ascend_sim", "launch")
        with pytest.warns(tensorbus.FallbackWarning):
            assert app.classify().sum() == pytest.approx(1)

    def test_a_child(onnxruntime_on):
        onnxruntime_on("cpu", faults=[{"device": "cpu"}])
        done = subprocess.run([sys.executable, "-c", "import app; app.classify()"], capture_output=True)
        assert b"device cpu failed" in done.stderr

    def test_nothing_is_left():
        assert app.classify().sum() == pytest.approx(1)
    """
    assert "6 passed" in run_pytest(tests, "--tensorbus-onnxruntime")


def test_without_the_option_the_fixture_serves_late_imports_and_fails_for_early_ones(run_pytest):
    tests = """
    import app, onnxruntime as real

    def test_late(onnxruntime_on, mock_device):
        import onnxruntime
        npu = mock_device("npu")
        onnxruntime.InferenceSession("digits.onnx")
        assert npu.called("compile")

    def test_early(onnxruntime_on):
        app.classify()

    def test_the_real_one_is_back():
        import onnxruntime
        assert onnxruntime is real
    """
    printed = run_pytest(tests, status=1)
    assert "3 passed, 1 error" in printed
    assert "ERROR test_app.py::test_early - Failed: no session reached the stand-in" in printed


def test_a_config(run_pytest, folder):
    tests = "import app\ndef test_it(): pytest.raises(Exception, app.classify).match('device cpu failed')"
    (folder / "c.yaml").write_text("models: {digits: {faults: [{device: cpu}]}}")
    run_pytest(tests, "--tensorbus-onnxruntime-config=c.yaml")
    (folder / "c.yaml").write_text("model: digits")
    assert "Did you mean 'models'?" in run_pytest(tests, "--tensorbus-onnxruntime-config=c.yaml", status=4)


def test_an_unrelated_run_pays_nothing(run_pytest):
    tests = """
    def test_it():
        assert not {"numpy", "onnxruntime", "tensorbus._launcher"} & sys.modules.keys()
    """
    run_pytest(tests)
