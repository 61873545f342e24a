"""The plugin as another project's test run sees it."""

import re
import subprocess
import sys


def run_pytest(folder, source, *arguments):
    (folder / "test_app.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "--strict-markers", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    outcomes = re.findall(r"^(PASSED|FAILED|ERROR) test_app.py::(\S+)", done.stdout, re.MULTILINE)
    return done, {name: outcome for outcome, name in outcomes}


def test_an_unrelated_run_imports_nothing_heavy(tmp_path):
    source = """
import sys

def test_modules():
    assert "tensorbus.testing._pytest_plugin" in sys.modules
    assert not {"numpy", "onnx", "onnx_ir", "llvmlite", "tensorbus._runtime"} & set(sys.modules)
"""
    done, outcomes = run_pytest(tmp_path, source)
    assert outcomes == {"test_modules": "PASSED"}, done.stdout


SUITE = """
import pytest, tensorbus
from tensorbus.plugin import NumpyDevice, SimulatedMemory

def test_leaks(mock_device):
    mock_device("npu").memory.allocate(64)

def test_leaks_on_its_own_device(tensorbus_runtime):
    class Own(NumpyDevice):
        name, memory = "own", SimulatedMemory()
    tensorbus_runtime.register(Own)
    Own.memory.allocate(8)

def test_after():
    assert "npu" not in tensorbus.Runtime().devices

@pytest.mark.each_device
def test_each(device, tensorbus_runtime):
    assert device in tensorbus_runtime.devices

@pytest.mark.each_device("other")
def test_other(device):
    assert device == "other"
"""


def test_leaks_fail_and_the_marker_covers_every_device(tmp_path):
    done, outcomes = run_pytest(tmp_path, SUITE)
    each = {f"test_each[{name}]": "PASSED" for name in ("cpu", "gna_sim", "ascend_sim", "npu_sim")}
    leaks = {"test_leaks": "ERROR", "test_leaks_on_its_own_device": "ERROR"}
    assert outcomes == {**leaks, "test_after": "PASSED", "test_other[other]": "PASSED", **each}
    assert done.returncode == 1 and "device npu leaked 64 bytes" in done.stdout


def test_the_option_chooses_the_devices(tmp_path):
    _, outcomes = run_pytest(tmp_path, SUITE, "-m", "each_device", "--tensorbus-device", "CPU")
    assert outcomes == {"test_each[cpu]": "PASSED"}
    done, _ = run_pytest(tmp_path, SUITE, "--tensorbus-device", "cpuu")
    assert done.returncode == 4 and "Did you mean 'cpu'" in done.stderr
