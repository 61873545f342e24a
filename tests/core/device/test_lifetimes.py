"""Finalizers, signal handlers, Ctrl-C and forks, at the worst moments."""

import functools
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus
from tensorbus import InvalidParameterError
from tensorbus._device import finish_closing
from tensorbus.plugin import TaskWrapper, fork_safe_lock, hookimpl
from tests.core.executor.drivers import Chip, answer, runtime_with, times
from tests.core.executor.models import X, assert_layers, join_background_threads, layers
from tests.helpers import text_model
from tests.project.commands import ROOT

AMPLE = 60
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and interval timers")
real_speed = pytest.mark.skipif("QEMU_CPU" in os.environ, reason="an emulator takes a minute for each kernel")


def chip_that(does):
    """Calls `does` in each launch on a 5, and notes in its log where that launch ends."""
    chip = Chip()

    def multiply(x, w):
        if x[0, 0] == 5:
            does()
            chip.log.append("launched")
        return x @ w

    chip.kernels = {"MatMul": multiply}
    return chip


def test_a_model_that_is_collected_during_a_launch_is_released_after_it():
    chip = chip_that(lambda: (cycle.clear(), gc.collect()))
    runtime = runtime_with(chip)
    kept, cycle = runtime.compile(times(2), "chip"), [[runtime.compile(times(3), "chip")]]
    cycle[0].append(cycle[0])
    assert answer(kept, 5) == 10
    join_background_threads()
    assert chip.log == ["open", "open", "launched", "release"]


def test_a_dropped_model_makes_room_for_the_next(mock_device, tensorbus_runtime):
    mock_device("npu", capacity=128)
    for _ in range(20):
        assert tensorbus_runtime.compile(layers(), "npu").memory["npu"].in_use == 128


def test_a_dropped_runtime_takes_its_managed_models_with_it():
    chip = Chip()
    runtime = runtime_with(chip)
    model = weakref.ref(runtime.models[runtime.models.load(times(2), "chip")])
    del runtime
    gc.collect()
    finish_closing()
    assert model() is None and chip.log == ["open", "release"]


@pytest.mark.parametrize("closed", ["itself", "another", "runtime"])
def test_a_close_from_inside_a_launch_finishes_after_it(closed):
    chip = chip_that(lambda: {"itself": model, "another": another, "runtime": runtime}[closed].close())
    runtime = runtime_with(chip)
    model, another = (runtime.compile(times(factor), "chip") for factor in (2, 3))
    runtime.models.start(runtime.models.load(times(4), "cpu"))
    assert answer(model, 5) == 10
    assert (model.closed, another.closed) == (closed != "another", closed != "itself")
    join_background_threads()
    assert chip.log[2:] == ["launched", *["release"] * (1 + (closed == "runtime"))]


def test_a_run_from_inside_a_launch_is_refused_by_a_device_that_takes_one_call():
    model = runtime_with(chip_that(lambda: answer(model))).compile(times(2), "chip")
    with pytest.raises(InvalidParameterError, match="takes one call at a time"):
        answer(model, 5)
    assert answer(model) == 2


def test_an_injected_hang_keeps_no_other_model_from_closing(mock_device):
    npu = mock_device("npu")
    hung, other = (tensorbus.load(layers(), "npu") for _ in range(2))
    with ThreadPoolExecutor(1) as pool, npu.fail(effect="hang") as fault:
        request = pool.submit(hung.run, X)
        while not fault.fired:
            assert not request.done()
        other.close()
        assert not request.done()
    assert_layers(request.result())


def test_the_collector_is_paused_only_while_graphs_are_built(mock_device, mocker):
    npu, enabled = mock_device("npu"), []
    for name in ("open", "claim", "compile", "bind"):
        call = getattr(npu, name)
        mocker.patch.object(
            npu, name, lambda *given, call=call: enabled.append(gc.isenabled()) or call(*given)
        )
    tensorbus.load(layers(3), "npu")
    assert enabled == [True] * 4


def interrupted(work, nth):
    """Raise KeyboardInterrupt at the nth of the places where Python would, and say whether there was one."""
    left = nth

    def profile(frame, event, argument):
        nonlocal left
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            left -= 1
            if left < 0:
                raise KeyboardInterrupt  # which also ends the profiling

    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return left < 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("concurrency", [1, 2, None])
@pytest.mark.parametrize("step", ["run", "recover", "close"])
@pytest.mark.thorough
def test_ctrl_c_at_any_moment_leaves_a_model_that_runs_and_closes(mock_device, step, concurrency):
    npu = mock_device("npu", workspace_bytes=64, concurrency=concurrency)
    runtime, pool = tensorbus.Runtime(), ThreadPoolExecutor(1)  # another thread would meet a stranded lock
    for nth in range(0, 100_000, 1 if step == "close" or (step, concurrency) == ("run", 1) else 7):
        model = runtime.compile(times(2), "npu")
        answer(model)
        if step == "recover":
            with npu.fail(effect="lose"), pytest.raises(tensorbus.DeviceLostError):
                answer(model)
        if not interrupted(model.close if step == "close" else functools.partial(answer, model), nth):
            break
        if step != "close":
            assert pool.submit(answer, model).result(AMPLE) == 2
            assert npu.used_bytes == 4 + 64, nth
        pool.submit(model.close).result(AMPLE)
        npu.assert_no_leak()
    assert nth > 30


@posix
@pytest.mark.parametrize("already_held", [False, True])
def test_ctrl_c_never_leaves_a_lock_held(already_held):
    def enter(lock):
        with lock:
            pass

    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(300):
            lock = fork_safe_lock()
            if already_held:
                lock.acquire()
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + attempt * 1e-7)
                while True:
                    enter(lock)
            except KeyboardInterrupt:
                pass
            if already_held:
                lock.release()
            with pytest.raises(RuntimeError, match="un-acquired"):
                lock.release()
    finally:
        signal.signal(signal.SIGALRM, earlier)


@posix
@real_speed
def test_a_signal_is_handled_within_about_one_kernel():
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, v0)" for i in range(30))
    source = text_model(f"g (float[1024, 1024] v0) => (float[1024, 1024] v30) {{ {nodes} }}")
    model, handled = tensorbus.load(source, options={"cpu": {"threads": 1}}), []
    earlier = signal.signal(signal.SIGPROF, lambda *_: handled.append(None))
    signal.setitimer(signal.ITIMER_PROF, 1e-3, 1e-3)
    try:
        model.run({"v0": np.eye(1024, dtype=np.float32)})
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
    assert len(handled) >= 25  # signals that come during one native call are handled as one


@real_speed
def test_native_code_stops_after_a_timeout():
    ended = []

    class Noting(TaskWrapper):
        def launch(self, plan, inputs, launch):
            outputs = plan.launch(inputs, launch)
            ended.append(None)
            return outputs

    class Plugin:
        @hookimpl
        def tensorbus_wrap_task(self, task):
            return Noting(task)

    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, v0)" for i in range(300))
    source = text_model(f"g (float[1024, 1024] v0) => (float[1024, 1024] v300) {{ {nodes} }}")
    model = runtime_with(Plugin()).compile(source)
    with pytest.raises(tensorbus.DeviceTimeoutError):
        model.run({"v0": np.eye(1024, dtype=np.float32)}, timeout=0.1)
    join_background_threads()
    assert not ended


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("launch_ends", [True, False])
def test_a_child_that_is_forked_during_a_launch_runs_and_closes(monkeypatch, launch_ends):
    monkeypatch.setattr("tensorbus._device.shared_device._FORK_SECONDS", AMPLE if launch_ends else 0.01)
    inside, leave = threading.Event(), threading.Event()
    chip = chip_that(lambda: (inside.set(), leave.wait(0.1 if launch_ends else AMPLE)))
    model = runtime_with(chip).compile(times(2), "chip")
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(answer, model, 5)
        assert inside.wait(AMPLE)
        if not (child := os.fork()):
            status = 1
            try:
                signal.alarm(AMPLE)
                result = answer(model)
                model.close()
                # The child gets the device between two calls, or else as a lost one.
                between = ["launched"] if launch_ends else ["release", "open"]
                status = (result, chip.log, chip.memory.cells) != (2, ["open", *between, "release"], {})
            finally:
                os._exit(status)
        leave.set()
        assert (os.waitpid(child, 0)[1], request.result(AMPLE)) == (0, 10)


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_releases_a_model_that_only_another_thread_held_at_its_next_load():
    chip, own = Chip(), threading.local()
    runtime = runtime_with(chip)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: setattr(own, "model", runtime.compile(times(2), "chip"))).result(AMPLE)
        if not (child := os.fork()):
            status = 1
            try:
                time.sleep(0.1)
                before = list(chip.log)
                runtime.compile(times(3), "chip").close()
                status = (before, chip.log) != (["open"], ["open", "release", "open", "release"])
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0


@posix
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.thorough
def test_under_stress_nothing_hangs_leaks_or_answers_wrongly(seed):
    command = [sys.executable, "-m", "tests.core.device.stress", str(seed), "1500"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=10 * AMPLE)
    assert done.returncode == 0, done.stderr[-5000:]
    met = json.loads(done.stdout)
    assert all(met[event] for event in ("answer", "close", "interrupt", "handler", "fork", "loss", "timeout"))
