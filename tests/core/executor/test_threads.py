"""Requests from several threads, and closing under them."""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorbus
from tests.core.executor.models import (
    ONES,
    TIE,
    X,
    accumulator,
    assert_layers,
    join_background_threads,
    layers,
)
from tests.helpers import normal

BOTH = ["npu", "cpu"]
PATIENCE = 30  # seconds, which only a failing test waits for


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(work, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def run_many_shapes(model, seed, **how):
    for step in range(30):
        inputs = {"x": normal(1 + (step * 7 + seed) % 13, 4, seed=seed)}
        assert_layers(model.run(inputs, **how), inputs)


@pytest.mark.parametrize("kind", [{}, {"static_shapes": True}, {"concurrency": None}, {"host_memory": True}])
def test_each_thread_gets_its_own_answer(mock_device, kind):
    mock_device("npu", "MatMul", workspace_bytes=64, **kind)
    model = tensorbus.load(layers(), BOTH)
    in_threads(lambda seed: run_many_shapes(model, seed))


@pytest.mark.parametrize("concurrency", [1, 2, 3])
def test_a_device_is_entered_no_more_than_it_allows(mock_device, tensorbus_runtime, mocker, concurrency):
    full = threading.Barrier(concurrency + 1, timeout=PATIENCE)
    entered_or_waiting, leave = threading.Event(), threading.Event()
    entries = []

    def launch(inputs):
        entries.append(None)
        if len(entries) <= concurrency:
            full.wait()
            leave.wait()
        else:
            entered_or_waiting.set()
        return {}

    # In host memory and with its plan cached, a request makes no call to the device but its launch.
    npu = mock_device("npu", concurrency=concurrency, host_memory=True, results=launch)
    models = [tensorbus_runtime.compile(layers(), "npu") for _ in range(concurrency + 1)]
    for model in models:
        npu.script(None)
        model.run(X)

    with ThreadPoolExecutor(len(models)) as pool:
        try:
            runs = [pool.submit(model.run, X) for model in models[:-1]]
            full.wait()  # passes only with `concurrency` launches inside at once
            # A thread checks its time limits each time that it has found all of the device's locks taken.
            mocker.patch("tensorbus._device.waiting._check_limits", lambda _: entered_or_waiting.set())
            runs.append(pool.submit(models[-1].run, X))
            assert entered_or_waiting.wait(PATIENCE)
            assert len(entries) == concurrency
        finally:
            leave.set()
    for run in runs:
        assert_layers(run.result())
    assert len(entries) == concurrency + 1


def test_requests_that_share_a_state_take_turns(mock_device):
    mock_device("npu")
    model = tensorbus.load(accumulator(), "npu", state=TIE)
    totals = in_threads(lambda _: [model.run(ONES)["y"][0] for _ in range(25)])
    assert sorted(-total for each in totals for total in each) == list(range(1, 101))


@pytest.mark.parametrize("timeout", [None, 60])
def test_losses_under_load(mock_device, timeout):
    npu = mock_device("npu", "MatMul", workspace_bytes=64, concurrency=None)
    model = tensorbus.load(layers(), BOTH, on_device_error="fallback")
    faults = [npu.fail(effect="lose", nth=nth) for nth in range(5, 100, 15)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tensorbus.FallbackWarning)
        in_threads(lambda seed: run_many_shapes(model, seed, timeout=timeout))
    join_background_threads()
    assert all(fault.fired for fault in faults)


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("closed", ["model", "runtime"])
def test_closing_under_load(mock_device, tensorbus_runtime, closed, timeout):
    npu = mock_device("npu", "MatMul", workspace_bytes=64)
    model = tensorbus_runtime.compile(layers(), BOTH, timeout=timeout)
    going = threading.Barrier(4)

    def work(index):
        model.run(X)
        going.wait()
        if index < 2:
            (model if closed == "model" else tensorbus_runtime).close()
            npu.assert_no_leak()
        with pytest.raises(tensorbus.InvalidParameterError, match="is closed"):
            while True:
                assert_layers(model.run(X))

    in_threads(work)
    assert len(npu.called("release")) == 1
    assert [record.node for record in model.placement] == ["first", "squash", "second"]


def test_a_model_that_is_dropped_is_closed(mock_device):
    npu = mock_device("npu")
    tensorbus.load(layers(), "npu").run(X)
    assert [call.kind for call in npu.calls[-2:]] == ["release", "close"]
    npu.assert_no_leak()


def test_an_interrupted_request_leaks_nothing(mock_device, mocker):
    npu = mock_device("npu")
    model = tensorbus.load(layers(), "npu")
    launch = mocker.patch.object(npu, "launch", side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.run(X)
    assert npu.used_bytes == 128
    mocker.stop(launch)
    assert_layers(model.run(X))
