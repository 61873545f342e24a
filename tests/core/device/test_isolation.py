"""A device in a process of its own gives the same answers, and its crash or hang is only an error."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus import DeviceError, DeviceLostError, DeviceTimeoutError, FallbackWarning
from tensorbus._cli import main
from tensorbus._device.isolation import mirror
from tensorbus._device.isolation.channel import Codec
from tensorbus.plugin import NumpyDevice, NumpyTask, Operator, TensorInfo, hookimpl
from tensorbus.testing import inject_fault
from tests.core.executor.drivers import (
    CRASH,
    EXIT,
    HANG,
    PID,
    RAISE,
    ChipError,
    Fragile,
    answer,
    runtime_with,
    times,
)
from tests.core.executor.models import DIGITS, ONES, TIE, accumulator, join_background_threads
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model
from tests.plugins.cpu.test_decoding import CACHE, check_step, decoder, step
from tests.project.commands import ROOT

pytestmark = pytest.mark.thorough

APART = {"devices": "fragile", "isolate": ["fragile"]}
C_LIBRARY = "msvcrt" if sys.platform == "win32" else None
SAMPLES = np.load(DIGITS / "samples.npy")


@pytest.fixture(scope="module")
def runtime():
    with runtime_with(Fragile()) as runtime:
        yield runtime


def has_ended(pid, seconds=30):
    end = time.monotonic() + seconds
    while psutil.pid_exists(pid) and time.monotonic() < end:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            break
        time.sleep(0.01)
    return not psutil.pid_exists(pid)


def test_a_runtimes_models_share_one_process_which_ends_with_it():
    with runtime_with(Fragile()) as own:
        first, second = (own.compile(times(factor), **APART) for factor in (2, 3))
        pid = int(answer(first, PID))
        assert answer(second, PID) == pid != os.getpid() == answer(own.compile(times(4), "fragile"), PID)
        first.close()
        assert answer(second) == 3
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    ("order", "message"),
    [(CRASH, "died of (Segmentation|Windows exception 0xC0000005)"), (EXIT, "ended with status 7")],
)
def test_a_crash_is_a_loss_and_the_next_request_restarts_it(runtime, order, message):
    two, three = (runtime.compile(times(factor), **APART) for factor in (2, 3))
    counting = runtime.compile(accumulator(), state=TIE, **APART)
    counting.run(ONES)
    with pytest.raises(DeviceLostError, match=f"device fragile failed at .*its process {message}"):
        answer(two, order)
    assert (answer(three), answer(two)) == (3, 2)
    assert counting.run(ONES)["y"].tolist() == [-2, -2]


def test_a_hang_is_killed_and_the_restart_is_not_held_to_the_timeout(runtime):
    two, three = (runtime.compile(times(factor), timeout=0.9, **APART) for factor in (2, 3))
    pid = int(answer(two, PID))
    with pytest.raises(DeviceTimeoutError, match="fragile"):
        answer(two, HANG)
    assert has_ended(pid)
    assert (answer(three), answer(two)) == (3, 2)
    join_background_threads()


def test_ctrl_c_ends_a_hang(runtime):
    model = runtime.compile(times(2), **APART)
    pid = int(answer(model, PID))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            answer(model, HANG)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert has_ended(pid) and answer(model) == 2


def test_ctrl_c_while_a_graph_is_being_sent_leaves_a_model_that_runs(runtime, mocker):
    model = runtime.compile(times(2), **APART)
    with pytest.raises(DeviceLostError):
        answer(model, EXIT)
    interrupting = mocker.patch.object(mirror, "_description", side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        answer(model)
    mocker.stop(interrupting)
    assert answer(model) == 2


def test_fused_operators_and_a_growing_cache_cross_over():
    source = decoder()
    with tensorbus.load(source, state=CACHE, isolate=["cpu"]) as model:
        assert "tensorbus.CausalAttention" in {record.op for record in model.placement}
        for count, total in [(70, 70), (1, 71), (2, 73)]:
            check_step(model, source, step(count, total), model.state)


def test_the_hosts_options_cross_over():
    class Borrowing(NumpyDevice):
        name, kernels = "borrowing", {"DeformConv": None}

        def compile(self, subgraph, session):
            session.host.compile(subgraph)
            return super().compile(subgraph, session)

    source = text_model(
        "g (float[1, 1, 1, 1] x, float[1, 2, 1, 1] at) => (float[1, 1, 1, 1] y) { y = DeformConv(x, x, at) }"
    )
    source.opset_import[0].version = 19
    with (
        runtime_with(Borrowing()) as own,
        pytest.raises(tensorbus.TensorbusError, match="`reference` is off"),
    ):
        own.compile(source, "borrowing", {"cpu": {"reference": False}}, isolate=["borrowing"])


def test_a_crash_can_fall_back(runtime):
    model = runtime.compile(times(2), ["fragile", "cpu"], isolate="fragile", on_device_error="fallback")
    with pytest.warns(FallbackWarning, match="status 7"):
        assert answer(model, EXIT) == 2 * EXIT


def test_options_errors_faults_and_memory_cross_over(runtime):
    model = runtime.compile(times(2), options={"fragile": {"gain": 10}}, **APART)
    assert answer(model) == 20
    use = model.memory["fragile"]
    assert (use.weights, use.in_use, use.copied_in, use.copied_out, use.capacity) == (4, 4, 8, 4, 1 << 26)
    with pytest.raises(ChipError, match=r"fragile failed at .*register 3 is stuck") as caught:
        answer(model, RAISE)
    assert caught.value.code == 507 and "in multiply" in str(caught.value.__cause__)
    with pytest.raises(tensorbus.OutOfMemoryError):
        model.run({"x": np.ones((1 << 24, 1), np.float32)})
    with inject_fault(runtime, "fragile"), pytest.raises(DeviceError, match="injected"):
        answer(model)
    large = normal(300_000, 1) ** 2
    np.testing.assert_array_equal(model.run({"x": large})["y"], large * 2 * np.float32(10))


def test_neither_process_keeps_what_a_closed_model_had(runtime):
    worker = psutil.Process(int(answer(runtime.compile(times(1), **APART), PID)))
    source = text_model(
        "g (float[1, 2000] x) => (float[1, 2000] y) { y = MatMul(x, w) }", w=normal(2000, 2000)
    )
    sizes = []
    for _ in range(12):
        runtime.compile(source, **APART).close()
        sizes.append(worker.memory_info().rss)
    assert sizes[-1] - sizes[2] < 3 * 16e6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_large_tensors_are_not_pickled(dtype):
    array = np.ones((400, 600), dtype)[:, ::2]
    message = Codec().encode({"x": [array, array]})
    assert len(message.pickle) < 200 and message.arrays == [array]


@pytest.mark.filterwarnings("ignore::tensorbus.TensorbusWarning")
@pytest.mark.parametrize("device", ["gna_sim", "ascend_sim"])
def test_an_installed_simulator_is_the_same_apart(device, tmp_path):
    inputs = {"pixels": SAMPLES[:4] * 3e4}  # which saturates and overflows
    options = {"gna_sim": {"calibration": {"pixels": SAMPLES[:50]}}}
    seen = []
    for isolate in ([], [device]):
        folder = tmp_path / str(len(isolate))
        how = {"isolate": isolate, "dump": folder, "profile": folder / "trace.json"}
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            tensorbus.load(DIGITS / "digits.onnx", [device, "cpu"], options, **how) as model,
        ):
            outputs = [
                model.run(each)["probabilities"].tobytes() for each in (inputs, {"pixels": SAMPLES[:1]})
            ]
            dumped = {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.npy")}
            events = [each["name"] for each in json.loads((folder / "trace.json").read_text())["traceEvents"]]
            said = [str(each.message) for each in caught]
            reports = (
                model.placement,
                model.steps,
                model.counters,
                model.memory_maps,
                model.memory[device].weights,
            )
            seen.append((outputs, dumped, events, said, *reports))
    assert seen[0] == seen[1] and all(seen[0])


def test_parts_bodies_custom_operators_and_task_loaders_cross_over():
    class Small(NumpyDevice):
        name = "small"
        kernels = dict.fromkeys(
            ["Exp", "Sub", "Div", "ReduceMax", "ReduceSum", "Add", "NonZero", "acme.Where"]
        )

        def compile(self, subgraph, session):
            raise AssertionError("the plugin loads its tasks")

    class Plugin:
        @hookimpl
        def tensorbus_devices(self):
            return [Small()]

        @hookimpl
        def tensorbus_operators(self):
            return [
                Operator("acme.Where", lambda x: TensorInfo(x.dtype, x.shape), lambda x: x * 0 + os.getpid())
            ]

        @hookimpl
        def tensorbus_load_task(self, subgraph, device, session):
            return NumpyTask(subgraph, session) if device.name == "small" else None

    source = text_model(
        """g (float[N, 4] x) => (float[N, 4] y, int64[2, K] found) {
            y = Loop(trips, "", x) <body = body (int64 i, bool c, float[N, 4] v) => (bool d, float[N, 4] w) {
                d = Identity(c)  s = Softmax(v)  w = Add(s, x)
            }>
            found = NonZero(y)
        }""",
        trips=3,
    )
    custom = text_model("g (float[1, 1] x) => (float[1, 1] y) { y = acme.Where(x) }")
    custom.opset_import.add(domain="acme", version=1)
    with runtime_with(Plugin()) as own:
        model = own.compile(source, ["small", "cpu"], isolate=["small"])
        assert {record.device for record in model.placement if record.part_of == "Softmax"} == {"small"}
        for rows in (3, 5):
            inputs = {"x": normal(rows, 4)}
            assert_outputs_match(model.run(inputs), onnxruntime_outputs(source, inputs))
        assert answer(own.compile(custom, "small", isolate=["small"])) != os.getpid()


def test_a_device_that_no_pickle_holds_is_made_again():
    class Native(NumpyDevice):
        name = "native"

        def __init__(self, factor):
            self.pointer, library = ctypes.pointer(ctypes.c_float(factor)), ctypes.CDLL(C_LIBRARY)
            self.kernels = {"MatMul": lambda x, w: x * np.float32(self.pointer[0] * library.abs(-1))}

    with runtime_with(Native(factor=7)) as own:
        assert answer(own.compile(times(2), "native", isolate=["native"])) == 7


def test_what_cannot_be_isolated_says_why():
    class Holding(Fragile):
        def __init__(self, stream):
            super().__init__()
            self.stream = stream

    with pytest.raises(tensorbus.InvalidParameterError, match="fragile cannot be sent to another process"):
        runtime_with(Holding(each for each in ())).compile(times(2), **APART)
    with pytest.raises(tensorbus.ConfigError, match="Did you mean 'gna_sim'"):
        tensorbus.load(times(2), isolate=["gna_sin"])


@pytest.mark.filterwarnings("default::tensorbus.TensorbusWarning")
def test_a_flag_and_a_config_key_isolate(mock_device, tmp_path):
    npu = mock_device("npu", results=lambda inputs: os._exit(7))
    config = tmp_path / "apart.yaml"
    config.write_text(f"model: {DIGITS / 'digits.onnx'}\ndevices: [npu]\nisolate: [npu]\n")
    for arguments in ([config], [DIGITS / "digits.onnx", "-d", "npu", "--isolate", "npu"]):
        result = CliRunner().invoke(main, ["run", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 2 and "its process ended with status 7" in result.stderr
    assert not npu.called("launch")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_gets_its_own_process_and_none_outlives_its_parent():
    script = """
import os, signal, threading
from tests.core.executor.drivers import *
model = runtime_with(Fragile()).compile(times(2), "fragile", isolate=["fragile"])
pid = answer(model, PID)
if not os.fork():
    is_apart = answer(model, PID) != pid and answer(model) == 2
    model.close()
    os._exit(not is_apart)
assert os.wait()[1] == 0 and answer(model, PID) == pid
print(int(pid), flush=True)
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGKILL]).start()
answer(model, HANG)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE, timeout=120)
    assert done.returncode == -signal.SIGKILL and has_ended(int(done.stdout))


AT_IMPORT = """
import numpy as np
import tensorbus
from tensorbus.plugin import NumpyDevice
from tests.core.executor.drivers import times

class Plain(NumpyDevice):
    name = "plain"
    kernels = {"MatMul": np.matmul, "Mul": np.multiply}

runtime = tensorbus.Runtime()
runtime.register(Plain())
model = runtime.compile(times(3), "plain", isolate=["plain"])
"""


def test_a_module_that_isolates_while_it_is_imported_starts_no_chain_of_processes(tmp_path):
    (tmp_path / "application.py").write_text(AT_IMPORT)
    program = """
import application, tensorbus
from tests.core.executor.drivers import answer, runtime_with, times
print(answer(application.model), flush=True)
runtime_with(application.Plain()).compile(times(2), "plain", isolate=["plain"])
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT), *sys.path])}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=120
    )
    assert float(done.stdout) == 3
    assert "imports application, whose top-level code isolates a device in turn" in done.stderr
