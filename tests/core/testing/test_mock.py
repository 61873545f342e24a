"""The mock device, with pytest-mock and without pytest."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorbus
from tensorbus.testing import MockCall, MockDevice, Sandbox
from tests.core.executor.models import DIGITS, W1, W2, X, assert_layers, layers, where

BOTH = ["npu", "cpu"]


def test_the_accelerator_ran_out_of_memory(mock_device):
    mock_device("npu", capacity=1024)
    with pytest.raises(tensorbus.OutOfMemoryError):
        tensorbus.load(DIGITS / "digits.onnx", devices=["npu", "cpu"])


def test_calls_are_recorded(mock_device):
    npu = mock_device("npu", "Tanh")
    with tensorbus.load(layers(), BOTH) as model:
        assert_layers(model.run(X))
    assert " ".join(call.kind for call in npu.calls) == (
        "open compile bind allocate write launch allocate free read free release close"
    )
    assert npu.called("launch") == [MockCall("launch", ("squash",), ("Tanh",), {"a": (3, 4)})]
    with pytest.raises(tensorbus.InvalidParameterError, match="'lunch'"):
        npu.called("lunch")


def test_a_script_is_used_up_launch_by_launch(mock_device):
    npu = mock_device("npu")
    model = tensorbus.load(layers(), "npu")
    npu.script({"y": 7}, None, lambda inputs: {"y": inputs["x"]}, tensorbus.DeviceError("too hot"))
    np.testing.assert_array_equal(model.run(X)["y"], np.full((3, 4), 7, np.float32), strict=True)
    assert_layers(model.run(X))
    np.testing.assert_array_equal(model.run(X)["y"], X["x"])
    with pytest.raises(tensorbus.DeviceError, match=r"npu failed at .*too hot"):
        model.run(X)
    assert_layers(model.run(X))


def test_standing_results_serve_whichever_subgraph_has_them(mock_device):
    mock_device("npu", "MatMul", results={"a": 1})
    y = tensorbus.load(layers(), BOTH).run(X)["y"]
    np.testing.assert_allclose(y, np.tanh(np.ones((3, 4))) @ W2, rtol=1e-5)


def test_a_kernel_can_be_replaced(mock_device):
    mock_device("npu", kernels={"Tanh": np.sign})
    np.testing.assert_allclose(
        tensorbus.load(layers(), "npu").run(X)["y"], np.sign(X["x"] @ W1) @ W2, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"yy": 0}, "no tensor 'yy'. Did you mean 'y'"),
        ({"b": 0}, r"'b' stays inside.*\['y'\]"),
        ({"y": [1, 2]}, r"is not float32 \[3, 4\]"),
        ([0], "a dict"),
    ],
)
def test_a_script_that_cannot_be_followed(mock_device, results, message):
    mock_device("npu", results=results)
    with pytest.raises(tensorbus.InvalidParameterError, match=message):
        tensorbus.load(layers(), "npu").run(X)


def test_a_misspelt_operator_is_warned_of(mock_device):
    mock_device("npu", ["Matmul", "Tanh"])
    with pytest.warns(tensorbus.TensorbusWarning, match="Did you mean 'MatMul'"):
        tensorbus.load(layers(), BOTH)


def test_spies_and_patches_work_on_a_loaded_model(mock_device, mocker):
    npu = mock_device("npu")
    model = tensorbus.load(layers(), "npu")
    launch, allocate = mocker.spy(npu, "launch"), mocker.spy(npu.memory, "allocate")
    model.run(X)
    np.testing.assert_array_equal(launch.call_args.args[1]["x"], X["x"])
    assert_layers(launch.spy_return)
    assert allocate.call_args_list == [mocker.call(48)] * 2
    mocker.stopall()
    patched = mocker.patch.object(npu, "launch", autospec=True, return_value={"y": 0})
    assert not model.run(X)["y"].any()
    patched.assert_called_once()
    mocker.patch.object(npu.memory, "allocate", side_effect=MemoryError)
    with pytest.raises(tensorbus.OutOfMemoryError, match="npu"):
        model.run(X)


def test_the_class_can_be_patched_with_autospec(mock_device, mocker):
    mocker.patch.object(
        MockDevice, "supports", autospec=True, side_effect=lambda self, node, session: node.name == "first"
    )
    mock_device("npu")
    assert where(tensorbus.load(layers(), BOTH)) == {"first": "npu", "squash": "cpu", "second": "cpu"}


def test_a_device_made_wholly_by_autospec(tensorbus_runtime, mocker):
    device = mocker.create_autospec(tensorbus.plugin.Device, instance=True)
    device.configure_mock(name="npu", index=0, memory=None, concurrency=1, Options=MockDevice.Options)
    device.open.side_effect = tensorbus.DeviceError("no card")
    tensorbus_runtime.register(device)
    with pytest.raises(tensorbus.DeviceError, match="npu failed: no card"):
        tensorbus_runtime.compile(layers(), BOTH)


def test_a_mock_stands_in_for_an_installed_device_in_any_thread():
    with Sandbox() as sandbox, ThreadPoolExecutor(1) as pool:
        cpu = sandbox.mock_device("cpu")
        assert_layers(pool.submit(lambda: tensorbus.load(layers()).run(X)).result())
    assert len(cpu.called("launch")) == 1
    assert not isinstance(tensorbus.Runtime().device("cpu"), MockDevice)


def test_a_sandbox_leaves_nothing_behind():
    with Sandbox() as sandbox:
        early = tensorbus.Runtime()
        sandbox.mock_device("npu")
        sandbox.inject_fault("cpu", times="always")
        on_mock, on_cpu = tensorbus.load(layers(), "npu"), early.compile(layers())
        assert "npu" in early.devices
        with pytest.raises(tensorbus.DeviceError):
            on_cpu.run(X)
    assert on_mock.closed
    assert "npu" not in early.devices and "npu" not in tensorbus.Runtime().devices
    assert_layers(on_cpu.run(X))


def test_a_sandbox_reports_a_leak():
    with pytest.raises(AssertionError, match="npu leaked 100 bytes in 1 allocation"), Sandbox() as sandbox:
        sandbox.mock_device("npu").memory.allocate(100)


def test_a_mock_needs_no_sandbox():
    npu = MockDevice("npu")
    with tensorbus.Runtime() as runtime:
        runtime.register(npu)
        model = runtime.compile(layers(), "npu")
        npu.fail("copy")
        with pytest.raises(tensorbus.DeviceError):
            model.run(X)
        assert npu.used_bytes == W1.nbytes + W2.nbytes
    npu.assert_no_leak()
