"""Submissions, limits and faults."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus_webgpu._gpu import _runtime_folder
from tests.helpers import normal, text_model
from tests.project.commands import run

CHAIN = text_model("""g (float[n, 4] x) => (float[n, 4] y) {
    [first] a = Softmax(x)  [second] b = Softmax(a)  [third] c = Softmax(b)  [fourth] y = Softmax(c)
}""")
ZEROS = {"x": np.zeros((2, 4), np.float32)}
TOO_LARGE_FOR_SPARES = {"x": np.zeros((20_000, 4), np.float32)}


def assert_works(model):
    np.testing.assert_allclose(model.run(ZEROS)["y"], 0.25)


def listed():
    listing = json.loads(CliRunner().invoke(main, ["devices", "--json"], catch_exceptions=False).stdout)
    return next(device for device in listing["devices"] if device["name"] == "webgpu")


def test_without_the_package_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    device = listed()
    assert device["status"] == "fails" and "pip install wgpu" in device["detail"]


def test_without_an_adapter_it_says_what_to_install(runtime, mocker):
    mocker.patch("wgpu.gpu.enumerate_adapters_sync", return_value=[])
    assert "mesa-vulkan-drivers" in listed()["detail"]


def test_mesa_prints_no_error_on_a_machine_without_a_desktop(runtime, monkeypatch, capfd):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    with tensorbus.Runtime() as fresh:
        fresh.compile(CHAIN, ["webgpu"], {"webgpu": {"adapter": ""}})
    assert "XDG_RUNTIME_DIR" not in capfd.readouterr().err and "XDG_RUNTIME_DIR" not in os.environ


@pytest.mark.parametrize("given", [None, "", "/no/such/folder", os.devnull])
def test_mesa_can_write_to_its_runtime_folder_while_it_starts(runtime, monkeypatch, mocker, given):
    """Built without memfd, as conda-forge's is, it crashes otherwise."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", given or "")
    if given is None:
        monkeypatch.delenv("XDG_RUNTIME_DIR")

    def start():
        folder = os.environ["XDG_RUNTIME_DIR"]
        assert os.path.isdir(folder) and os.access(folder, os.W_OK)
        return []

    mocker.patch("wgpu.gpu.enumerate_adapters_sync", start)
    assert "found no adapter" in listed()["detail"]
    assert os.environ.get("XDG_RUNTIME_DIR") == given


def test_a_thread_that_finishes_first_takes_no_runtime_folder_from_another(monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)

    def start(seconds):
        time.sleep(seconds / 4)
        with _runtime_folder():
            time.sleep(seconds)
            return os.path.isdir(os.environ["XDG_RUNTIME_DIR"])

    with ThreadPoolExecutor() as pool:
        assert all(pool.map(start, [0.05, 0.1]))
    assert "XDG_RUNTIME_DIR" not in os.environ


def test_a_runtime_that_does_not_use_it_loads_neither_wgpu_nor_the_kernels():
    script = "import sys, tensorbus; tensorbus.Runtime().device('webgpu'); print(*sys.modules)"
    loaded = run(sys.executable, "-c", script).stdout.split()
    assert "tensorbus_webgpu" in loaded and not {"wgpu", "tensorbus_webgpu._kernels"} & set(loaded)


def test_a_gpu_is_preferred_and_software_is_named_as_such(runtime, mocker):
    import wgpu

    real = wgpu.gpu.enumerate_adapters_sync()[0]

    def adapter(name, kind):
        info = {"device": name, "adapter_type": kind, "backend_type": "Vulkan"}
        return mocker.Mock(info=info, features=real.features, request_device_sync=real.request_device_sync)

    adapters = [adapter("Slow", "CPU"), adapter("Small", "IntegratedGPU"), adapter("Big", "DiscreteGPU")]
    mocker.patch("wgpu.gpu.enumerate_adapters_sync", return_value=adapters)
    with tensorbus.Runtime() as fresh:
        for options, name in [({}, "Big, discrete"), ({"adapter": "Integrated"}, "Small")]:
            fresh.compile(CHAIN, ["webgpu"], {"webgpu": options})
            assert name in fresh.device("webgpu").description
        with pytest.raises(tensorbus.ConfigError, match=r"no adapter is named like 'acme'.*Slow, software"):
            fresh.compile(CHAIN, ["webgpu"], {"webgpu": {"adapter": "acme"}})
    del adapters[1:]
    assert "Slow, software" in listed()["description"]
    with tensorbus.Runtime() as fresh, pytest.warns(tensorbus.TensorbusWarning, match="there is no GPU"):
        fresh.compile(CHAIN, ["webgpu"])


def test_a_repeated_request_is_one_submission_that_keeps_its_bind_groups(load, calls):
    model = load(CHAIN)
    assert_works(model)
    assert_works(model)
    submits, groups = calls("GPUQueue", "submit"), calls("GPUDevice", "create_bind_group")
    assert_works(model)
    assert (submits.call_count, groups.call_count) == (2, 0)  # the second submission reads the result


def test_state_stays_on_the_device(load, calls):
    source = text_model("g (float[4] x, float[4] s) => (float[4] y, float[4] t) { t = Add(s, x) y = Neg(t) }")
    model, x = load(source, state={"s": "t"}), np.float32([1, 2, 3, 4])
    model.run({"x": x})
    writes, reads = calls("GPUQueue", "write_buffer"), calls("GPUQueue", "read_buffer")
    np.testing.assert_array_equal(model.run({"x": x})["y"], -2 * x)
    assert (writes.call_count, reads.call_count) == (1, 1)


def test_a_profile_has_the_devices_own_times(load, tmp_path):
    model = load(CHAIN)
    model.set_profile(tmp_path / "trace.json")
    assert_works(model)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    [launch] = (event for event in events if event.get("cat") == "runtime")
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert [event["args"]["nodes"] for event in kernels] == [["first"], ["second"], ["third"], ["fourth"]]
    assert 0 < sum(event["dur"] for event in kernels) <= launch["dur"]


@pytest.mark.parametrize("index", [3, -4, 1 << 32])
def test_an_index_out_of_range_is_an_error(load, index):
    table = normal(3, 2)
    model = load(text_model("g (int64[n] i) => (float[n, 2] y) { [look] y = Gather(t, i) }", t=table))
    with pytest.raises(tensorbus.ExecutionError, match=r"look.*out of range for an axis of size 3"):
        model.run({"i": [0, index]})
    np.testing.assert_array_equal(model.run({"i": [-3, 2]})["y"], table[[0, 2]])


def test_a_product_too_deep_for_one_thread_goes_to_the_next_device(load):
    source = text_model("g (float[1, k] a, float[k, 1] b) => (float[1, 1] y) { y = MatMul(a, b) }")
    ones = np.ones((1, 70_000), np.float32)
    with pytest.warns(tensorbus.TensorbusWarning, match="may loop 60,000 times"):
        assert load(source, "cpu").run({"a": ones, "b": ones.T})["y"] == 70_000


@pytest.mark.parametrize("rows", ["n", "6000"])
def test_a_tensor_too_large_to_bind_is_refused_with_the_limit(load, rows):
    source = text_model(
        f"""g (float[{rows}, 1] a, float[6000] b) => (float[?, 1] y) {{
        all = Add(a, b)  y = ReduceMax <axes = [1]> (all)
    }}""",
        opset=17,
    )
    with pytest.raises(tensorbus.PlacementError, match=r"at most 134,217,728 bytes.*144,000,000"):
        load(source).run({"a": normal(6000, 1), "b": normal(6000)})


def test_it_works_on_after_memory_has_run_out(load, mocker):
    import wgpu.backends.wgpu_native as native

    model = load(CHAIN, memory_mb=1)
    with pytest.raises(tensorbus.OutOfMemoryError):
        model.run({"x": normal(40_000, 4)})
    assert_works(model)
    failure = native.GPUOutOfMemoryError("Not enough memory left.")
    mocker.patch.object(native.GPUDevice, "create_buffer", side_effect=failure)
    with pytest.raises(tensorbus.OutOfMemoryError):
        model.run(TOO_LARGE_FOR_SPARES)
    mocker.stopall()
    assert_works(model)


@pytest.mark.parametrize(
    ("owner", "call"),
    [
        ("GPUDevice", "create_buffer"),
        ("GPUDevice", "create_bind_group"),
        ("GPUDevice", "create_command_encoder"),
        ("GPUQueue", "write_buffer"),
        ("GPUQueue", "read_buffer"),
    ],
)
def test_it_recovers_when_the_driver_loses_the_device(load, monkeypatch, owner, call):
    import wgpu.backends.wgpu_native as native

    models = [load(CHAIN), load(CHAIN)]
    assert_works(models[0])

    def lose(self, *arguments, **named):
        monkeypatch.undo()
        (self if owner == "GPUDevice" else self._device).destroy()
        return getattr(self, call)(*arguments, **named)

    monkeypatch.setattr(getattr(native, owner), call, lose)
    with pytest.raises(tensorbus.DeviceLostError):
        models[0].run(TOO_LARGE_FOR_SPARES)
    for model in models:
        assert_works(model)


def test_it_runs_in_a_process_of_its_own(runtime):
    with runtime.compile(CHAIN, ["webgpu"], {"webgpu": {"adapter": ""}}, isolate=["webgpu"]) as model:
        assert_works(model)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_no_hang(load):
    model = load(CHAIN)
    assert_works(model)
    if not (child := os.fork()):
        try:
            model.run(ZEROS)
        except tensorbus.DeviceError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_works(model)
