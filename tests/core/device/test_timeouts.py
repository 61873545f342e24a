"""A launch that really blocks stands for a hung device: nothing here depends on how long anything takes."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus
from tensorbus import DeviceTimeoutError, FallbackWarning
from tensorbus._device import closing, timeouts
from tensorbus.testing import inject_fault
from tests.core.executor.models import (
    DIGITS,
    ONES,
    TIE,
    X,
    accumulator,
    assert_layers,
    join_background_threads,
    layers,
)
from tests.helpers import text_model

BOTH = ["npu", "cpu"]
AMPLE = 60


class Block:
    """A scripted launch that returns when it is told to. A request's time is up once it has entered."""

    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def __call__(self, inputs):
        self.entered.set()
        assert self.released.wait(AMPLE)
        return {}

    def release(self):
        self.released.set()
        join_background_threads()


@pytest.fixture
def block(monkeypatch, tensorbus_sandbox):
    block, start = Block(), timeouts._start

    def start_and_let_it_enter(work, name):
        running = start(work, name)
        while running.locked() and name == "tensorbus-request" and not block.entered.wait(0.001):
            pass
        return running

    monkeypatch.setattr(timeouts, "_start", start_and_let_it_enter)
    monkeypatch.setattr(closing, "GRACE_SECONDS", 0.0)
    yield block
    block.release()


def test_a_timeout_names_the_place_and_leaks_nothing(mock_device, block):
    npu = mock_device("npu", "MatMul")
    model = tensorbus.load(layers(), BOTH)
    weights = npu.used_bytes
    npu.script(block)
    with pytest.raises(DeviceTimeoutError, match=r"device npu failed at 'first': .* within 0.01 s") as caught:
        model.run(X, timeout=0.01)
    assert isinstance(caught.value, TimeoutError)
    assert npu.used_bytes > weights  # the launch still has its input
    block.release()
    assert npu.used_bytes == weights
    assert len(npu.called("launch")) == 1
    assert_layers(model.run(X, timeout=AMPLE))


def test_a_late_result_commits_no_state(mock_device, block):
    npu = mock_device("npu")
    model = tensorbus.load(accumulator(), "npu", state=TIE, timeout=0.01)
    model.run(ONES, timeout=AMPLE)
    npu.script(block)
    with pytest.raises(DeviceTimeoutError):
        model.run(ONES)
    block.release()
    assert npu.used_bytes == 8
    assert model.run(ONES, timeout=AMPLE)["y"].tolist() == [-2, -2]


def test_closing_does_not_wait_for_a_hung_device(mock_device, tensorbus_runtime, block):
    npu = mock_device("npu")
    hung, bystander, dropped = (tensorbus_runtime.compile(layers(), BOTH) for _ in range(3))
    npu.script(block)
    with pytest.raises(DeviceTimeoutError):
        hung.run(X, timeout=0.01)
    del dropped
    hung.close()
    bystander.close()
    tensorbus_runtime.close()
    assert not npu.called("free")  # nothing is taken from under the launch
    block.release()
    npu.assert_no_leak()
    assert [call.kind for call in npu.calls if call.kind in ("release", "close")] == [
        *["release"] * 3,
        "close",
    ]


def test_requests_do_not_pile_up_behind_a_hung_device(mock_device, block):
    npu = mock_device("npu")
    model = tensorbus.load(layers(), "npu", timeout=0.01)
    npu.script(block)
    with pytest.raises(DeviceTimeoutError):
        model.run(X)
    with pytest.raises(DeviceTimeoutError, match="npu"):
        model.run(X)
    join_background_threads(but=1)


def test_fallback_answers_while_the_device_hangs(mock_device, block):
    npu, _ = mock_device("npu"), mock_device("spare")
    model = tensorbus.load(layers(), ["npu", "spare"], on_device_error="fallback")
    npu.script(block)
    with pytest.warns(FallbackWarning, match="did not finish"):
        assert_layers(model.run(X, timeout=1))


@pytest.mark.parametrize("device", BOTH)
@pytest.mark.parametrize("at", ["allocate", "copy", "launch"])
def test_an_injected_hang_lasts_until_the_timeout(mock_device, device, at):
    mock_device("npu")
    model = tensorbus.load(layers(), device)
    model.run(X)
    with inject_fault(model, device, at, "hang"), pytest.raises(DeviceTimeoutError, match=f"device {device}"):
        model.run(X, timeout=0.05)
    assert_layers(model.run(X))


def test_a_hang_of_some_seconds_only_delays():
    model = tensorbus.load(layers(), faults=[{"device": "cpu", "effect": "hang", "seconds": 0.01}])
    assert_layers(model.run(X, timeout=AMPLE))


@pytest.mark.parametrize("ending", ["disarm", "model", "runtime"])
def test_an_injected_hang_without_a_timeout_can_be_ended(tensorbus_runtime, ending):
    model = tensorbus_runtime.compile(layers())
    fault = inject_fault(model, "cpu", effect="hang")
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(model.run, X)
        while not fault.fired:
            assert not request.done()
            threading.Event().wait(0.001)
        {"disarm": fault.disarm, "model": model.close, "runtime": tensorbus_runtime.close}[ending]()
        assert_layers(request.result(AMPLE))


def test_an_endless_loop_stops():
    model = tensorbus.load(
        text_model("""endless (float[2] x, bool go) => (float[2] y) {
            y = Loop("", go, x) <body = body (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
                d = Identity(c)
                w = Identity(v)
            }>
        }""")
    )
    with pytest.raises(DeviceTimeoutError):
        model.run({**ONES, "go": np.array(True)}, timeout=0.05)
    join_background_threads()


def test_the_process_ends_though_a_launch_never_does():
    script = """
import threading, tensorbus
from tensorbus.testing import Sandbox
import numpy as np
sandbox = Sandbox().__enter__()
sandbox.mock_device("npu").script(lambda inputs: threading.Event().wait())
with tensorbus.load("digits.onnx", ["npu", "cpu"]) as model:
    try:
        model.run({"pixels": np.load("samples.npy")}, timeout=0.2)
    except TimeoutError as error:
        print(error.device)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=DIGITS, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "npu\n", "")


def test_only_a_request_with_a_timeout_leaves_the_callers_thread(mock_device):
    threads = []
    mock_device("npu", results=lambda inputs: threads.append(threading.current_thread()) or {})
    model = tensorbus.load(layers(), "npu", on_device_error="fallback")
    model.run(X)
    model.run(X, timeout=float("inf"))
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


def test_errors_pass_through_a_timeout(mock_device):
    mock_device("npu").script(tensorbus.ExecutionError("out of range"))
    with pytest.raises(tensorbus.ExecutionError, match="out of range"):
        tensorbus.load(layers(), "npu").run(X, timeout=AMPLE)


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1", True])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(tensorbus.InvalidParameterError, match="timeout"):
        tensorbus.load(layers()).run(X, timeout=timeout)
