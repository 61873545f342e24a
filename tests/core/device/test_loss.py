"""A reopened device never sees a handle from before its loss, and a launch that timed out is aborted."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus
from tensorbus import DeviceError, DeviceLostError, DeviceTimeoutError, FallbackWarning, TensorbusWarning
from tensorbus.plugin import NumpyTask, TaskWrapper, hookimpl
from tensorbus.testing import MockDevice, Sandbox, inject_fault
from tests.core.executor.drivers import Chip, Queued, ResettableChip, answer, runtime_with, times
from tests.core.executor.models import X, assert_layers, join_background_threads, layers
from tests.helpers import text_model

AMPLE = 60


def crash(chip, model):
    chip.memory.dead = True
    with pytest.raises(DeviceLostError, match="crashed"):
        answer(model)
    chip.log.clear()


@pytest.mark.parametrize("apart", [False, True], ids=["one runtime", "two runtimes"])
@pytest.mark.parametrize("kind", [Chip, ResettableChip])
def test_no_old_handle_reaches_the_reopened_device(kind, apart):
    chip = kind()
    first = runtime_with(chip)
    two, three = (
        first.compile(times(2), "chip"),
        (runtime_with(chip) if apart else first).compile(times(3), "chip"),
    )
    crash(chip, three)
    assert [answer(model) for model in (three, two, three, two)] == [3, 2, 3, 2]
    assert chip.log == ["release", "release", *["reset"] * (kind is ResettableChip), "open", "open"]
    two.close()
    assert answer(three) == 3
    three.close()
    assert (chip.memory.wrong, chip.memory.cells) == ([], {})


@pytest.mark.parametrize(("kind", "frees"), [(Chip, 2), (ResettableChip, 0)])
@pytest.mark.parametrize("then", ["load", "close"])
def test_old_handles_are_freed_once_or_else_the_device_is_reset(kind, frees, then):
    chip = kind()
    runtime = runtime_with(chip)
    models = [runtime.compile(times(factor), "chip") for factor in (2, 3)]
    crash(chip, models[0])
    if then == "load":
        models.append(runtime.compile(times(4), "chip"))
    else:
        runtime.close()
    assert chip.memory.freed == frees and not chip.memory.wrong
    assert chip.log.count("reset") == (kind is ResettableChip)


def test_a_reset_that_fails_is_tried_again(mocker):
    chip = ResettableChip()
    model = runtime_with(chip).compile(times(2), "chip")
    crash(chip, model)
    failing = mocker.patch.object(chip, "reset", side_effect=OSError("still unplugged"))
    with pytest.raises(DeviceError, match="still unplugged"):
        answer(model)
    assert "open" not in chip.log
    mocker.stop(failing)
    assert answer(model) == 2


def test_a_recovery_waits_for_the_launches_under_way_and_they_start_again():
    chip, inside, leave = Chip(concurrency=None), threading.Event(), threading.Event()

    def slow(x, w):
        if x[0, 0] == 5 and not inside.is_set():
            inside.set()
            assert leave.wait(AMPLE)
        return x @ w

    chip.kernels = {"MatMul": slow}
    runtime = runtime_with(chip)
    two, three = (runtime.compile(times(factor), "chip") for factor in (2, 3))
    with ThreadPoolExecutor(2) as pool:
        bystander = pool.submit(answer, two, 5)
        assert inside.wait(AMPLE)
        crash(chip, three)
        recovering = pool.submit(answer, three)
        time.sleep(0.05)
        assert not chip.log
        leave.set()
        assert (bystander.result(AMPLE), recovering.result(AMPLE)) == (10, 3)
    assert not chip.memory.wrong


def test_a_mock_is_lost_to_every_runtime(mock_device):
    npu = mock_device("npu")
    first, second = (tensorbus.load(layers(), "npu") for _ in range(2))
    npu.fail(effect="lose")
    with pytest.raises(DeviceLostError):
        first.run(X)
    npu.calls.clear()
    assert_layers(second.run(X))
    assert [len(npu.called(kind)) for kind in ("release", "open")] == [2, 1]


def test_a_device_outlives_one_of_its_runtimes(mock_device):
    npu = mock_device("npu")
    first, second = (tensorbus.load(layers(), "npu") for _ in range(2))
    first.close()
    assert not npu.called("close")
    second.close()
    assert len(npu.called("close")) == 1


def test_a_loss_of_the_host_reaches_the_devices_that_use_it(tensorbus_runtime):
    model, plain = (tensorbus_runtime.compile(layers(), device) for device in ("ascend_sim", "cpu"))
    before = model.run(X)["y"]
    with inject_fault(plain, "cpu", effect="lose"), pytest.raises(DeviceLostError):
        plain.run(X)
    assert_layers(plain.run(X))
    np.testing.assert_array_equal(model.run(X)["y"], before)


@pytest.mark.parametrize("effect", ["fail", "lose"])
def test_a_fault_strikes_open(mock_device, effect):
    npu = mock_device("npu")
    faults = [{"device": "npu", "at": "open", "effect": effect}]
    with pytest.raises(DeviceError, match="injected at open call 1"):
        tensorbus.load(layers(), "npu", faults=faults)
    with pytest.warns(FallbackWarning, match="loaded without it"):
        assert_layers(
            tensorbus.load(layers(), ["npu", "cpu"], faults=faults, on_device_error="fallback").run(X)
        )
    model = tensorbus.load(layers(), "npu")
    with npu.fail(effect="lose"), npu.fail("open", effect):
        for call in ("launch", "open"):
            with pytest.raises(DeviceError, match=f"injected at {call}"):
                model.run(X)
    assert_layers(model.run(X))


def test_a_fault_reaches_an_older_runtime_only_on_request():
    model = runtime_with(Chip()).compile(times(2), "chip")
    plain = tensorbus.load(times(2))
    gc.collect()  # nothing refers to either `Runtime` any more
    with Sandbox() as sandbox:
        sandbox.inject_fault("cpu", times="always")
        assert answer(plain) == 2
        for device, older in (("cpu", plain), ("chip", model)):
            sandbox.inject_fault(device, times="always", everywhere=True)
            with pytest.raises(DeviceError, match="injected"):
                answer(older)
        with pytest.raises(tensorbus.ConfigError, match="unknown device"):
            sandbox.inject_fault("chap", everywhere=True)
    assert (answer(plain), answer(model)) == (2, 2)


class Abortable(Chip):
    def __init__(self, on_abort=None):
        super().__init__()
        self.stop, self.on_abort, self.seen = threading.Event(), on_abort, []

    def compile(self, subgraph, session):
        chip = self

        class Hanging(TaskWrapper):
            def launch(self, plan, inputs, launch):
                if launch.read(inputs[0])[0, 0] < 0:
                    assert chip.stop.wait(AMPLE)
                chip.seen.append(launch.aborted)
                return plan.launch(inputs, launch)

        return Hanging(NumpyTask(subgraph, session))

    def abort(self):
        self.log.append("abort")
        self.stop.set()
        if self.on_abort:
            raise self.on_abort


@pytest.mark.parametrize("loses", [False, True])
def test_a_launch_that_timed_out_is_aborted(loses):
    class Passive:
        @hookimpl
        def tensorbus_wrap_task(self, task):
            return TaskWrapper(task)

    chip = Abortable(DeviceLostError("the engine was reset") if loses else None)
    model = runtime_with(chip, Passive()).compile(times(2), "chip")
    assert answer(model, timeout=AMPLE) == 2
    with pytest.raises(DeviceTimeoutError):
        answer(model, -1, timeout=0.3)
    assert chip.log[:2] == ["open", "abort"]
    assert answer(model) == 2
    assert chip.seen == [False, True, False]
    assert chip.log[2:] == (["release", "open"] if loses else [])


def test_queued_work_is_aborted_when_the_request_times_out_on_another_device():
    aborted, device = threading.Event(), Queued(["Neg"])
    device.abort = aborted.set
    slow = MockDevice("slow", host_memory=True)
    source = text_model("g (float[2] x) => (float[2] a, float[2] b) { a = Neg(x)  b = Exp(x) }")
    model = runtime_with(device, slow).compile(source, ["queued", "slow"])
    slow.script(lambda inputs: [aborted.wait(5), {}][1])
    with pytest.raises(DeviceTimeoutError, match="slow"):
        model.run({"x": [1.0, 2.0]}, timeout=0.5)
    assert aborted.is_set()
    join_background_threads()
    assert model.run({"x": [1.0, 2.0]})["a"].tolist() == [-1, -2]


def test_an_abort_that_fails_is_a_warning():
    model = runtime_with(Abortable(OSError("no such ioctl"))).compile(times(2), "chip")
    answer(model)
    with pytest.warns(TensorbusWarning, match="could not abort.*ioctl"), pytest.raises(DeviceTimeoutError):
        answer(model, -1, timeout=0.3)
    join_background_threads()


def test_a_mock_records_an_abort(mock_device):
    npu, stop = mock_device("npu"), threading.Event()
    model = tensorbus.load(layers(), "npu")
    model.run(X)
    npu.script(lambda inputs: stop.wait(AMPLE) and {})
    with pytest.raises(DeviceTimeoutError):
        model.run(X, timeout=0.3)
    assert len(npu.called("abort")) == 1
    stop.set()
    join_background_threads()
