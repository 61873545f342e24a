"""Each injected fault gives a typed error, leaks nothing, and leaves a model that works."""

import itertools
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus import DeviceError, DeviceLostError, FallbackWarning, OutOfMemoryError
from tensorbus._cli import main
from tensorbus.testing import inject_fault
from tests.core.executor.models import DIGITS, ONES, TIE, X, accumulator, assert_layers, layers, where
from tests.helpers import normal

SITES = ["allocate", "copy", "compile", "launch"]
KINDS = {
    "own memory": {"workspace_bytes": 256},
    "static shapes": {"workspace_bytes": 256, "static_shapes": True},
    "host memory": {"host_memory": True},
}
BOTH = ["npu", "cpu"]


def error_of(at, effect):
    return DeviceLostError if effect == "lose" else OutOfMemoryError if at == "allocate" else DeviceError


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("effect", ["fail", "lose"])
@pytest.mark.parametrize("at", SITES)
def test_every_call_of_a_load_and_a_run_may_fail(mock_device, tensorbus_runtime, at, effect, kind):
    npu = mock_device("npu", "MatMul", **KINDS[kind])
    with tensorbus_runtime.compile(layers(), BOTH) as model:
        model.run(X)
        settled = npu.used_bytes
    for nth in itertools.count(1):
        model = None
        with npu.fail(at, effect, nth=nth) as fault:
            try:
                model = tensorbus_runtime.compile(layers(), BOTH)
                model.run(X)
            except error_of(at, effect) as error:
                assert error.device == "npu" and error.nodes in [("first",), ("second",)]
                assert f"device npu failed at {error.nodes[0]!r}" in str(error)
            else:
                assert not fault.fired
        if model is not None:
            assert_layers(model.run(X))
            assert npu.used_bytes == settled
            model.close()
        npu.assert_no_leak()
        if not fault.fired:
            break
    assert nth > 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("effect", ["fail", "lose"])
@pytest.mark.parametrize("at", SITES)
def test_with_fallback_no_failed_call_costs_an_answer(mock_device, tensorbus_runtime, at, effect, kind):
    npu = mock_device("npu", "MatMul", **KINDS[kind])
    for nth in itertools.count(1):
        with npu.fail(at, effect, nth=nth) as fault, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = tensorbus_runtime.compile(layers(), BOTH, on_device_error="fallback")
            assert_layers(model.run(X))
        assert [each.category for each in caught] == [FallbackWarning] * fault.fired
        assert all("device npu failed at" in str(each.message) for each in caught)
        assert_layers(model.run(X))
        model.close()
        npu.assert_no_leak()
        if not fault.fired:
            break
    assert nth > 2


@pytest.mark.each_device
@pytest.mark.filterwarnings("ignore::tensorbus.TensorbusWarning")
@pytest.mark.parametrize("effect", ["fail", "lose"])
@pytest.mark.parametrize("at", ["allocate", "copy", "launch"])
@pytest.mark.thorough
def test_any_installed_device_recovers(device, at, effect):
    inputs = {"pixels": np.load(DIGITS / "samples.npy")[:1]}
    with tensorbus.load(DIGITS / "digits.onnx", list(dict.fromkeys([device, "cpu"]))) as model:
        before = model.run(inputs)
        in_use = model.memory[device].in_use
        if device not in where(model).values():
            pytest.skip(f"{device} takes no node of the demo")
        inject_fault(model, device, at, effect)
        with pytest.raises(error_of(at, effect), match=f"device {device} failed at '"):
            model.run(inputs)
        np.testing.assert_array_equal(model.run(inputs)["probabilities"], before["probabilities"])
        assert model.memory[device].in_use == in_use


def test_a_fault_counts_and_repeats(mock_device):
    mock_device("npu")
    model = tensorbus.load(layers(), "npu", faults=[{"device": "npu", "nth": 2, "times": 2}])
    failed = []
    for _ in range(5):
        try:
            assert_layers(model.run(X))
            failed.append(False)
        except DeviceError:
            failed.append(True)
    assert failed == [False, True, True, False, False]


def test_a_fault_may_name_its_node_and_last(mock_device):
    npu = mock_device("npu", "MatMul")
    model = tensorbus.load(layers(), BOTH)
    with inject_fault(model, "npu", node="second", times="always"):
        for _ in range(3):
            with pytest.raises(DeviceError, match="at 'second'"):
                model.run(X)
    assert {call.nodes for call in npu.called("launch")} == {("first",)}
    assert_layers(model.run(X))


def test_a_models_fault_spares_the_others_and_a_runtimes_does_not(tensorbus_runtime):
    faulty = tensorbus_runtime.compile(layers(), faults={"device": "cpu"})
    healthy = tensorbus_runtime.compile(layers())
    assert_layers(healthy.run(X))
    with pytest.raises(DeviceError):
        faulty.run(X)
    inject_fault(tensorbus_runtime, "cpu", times=2)
    for model in (faulty, healthy):
        with pytest.raises(DeviceError):
            model.run(X)


@pytest.mark.parametrize("device", BOTH)
def test_a_corrupt_result_is_wrong_once(mock_device, device):
    mock_device("npu")
    model = tensorbus.load(layers(), device)
    right = model.run(X)["y"]
    inject_fault(model, device, effect="corrupt")
    assert (np.abs(model.run(X)["y"] - right) > 0.99).all()
    np.testing.assert_array_equal(model.run(X)["y"], right)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"device": "npu"}, r"faults\[0\].device: the model has no device 'npu'"),
        ({"device": "cpu", "at": "lunch"}, "Did you mean 'launch'"),
        ({"device": "cpu", "nth": 0}, "at least 1"),
        ({"device": "cpu", "times": 0}, "at least 1"),
        ({"device": "cpu", "node": "frist"}, "Did you mean 'first'"),
        ({"device": "cpu", "at": "copy", "effect": "corrupt"}, "only a launch"),
        ({"device": "cpu", "seconds": 1}, "only a hang"),
    ],
)
def test_a_fault_that_could_never_fire_is_refused(fault, message):
    with pytest.raises(tensorbus.ConfigError, match=message):
        tensorbus.load(layers(), faults=[fault])


@pytest.mark.filterwarnings("default::tensorbus.TensorbusWarning")
def test_a_config_injects_faults(mock_device, tmp_path):
    mock_device("npu")
    config = tmp_path / "faulty.yaml"
    text = (
        f"model: {DIGITS / 'digits.onnx'}\ndevices: [npu, cpu]\nfaults:\n  - {{device: npu, effect: lose}}\n"
    )
    config.write_text(text)
    result = CliRunner().invoke(main, ["run", str(config)], catch_exceptions=False)
    assert result.exit_code == 2 and "device npu failed at" in result.stderr
    config.write_text(text + "on_device_error: fallback\ntimeout: 60\n")
    result = CliRunner().invoke(main, ["run", str(config)], catch_exceptions=False)
    assert result.exit_code == 0 and "redone without it" in result.stderr


def test_a_loss_rebuilds_every_model_on_the_device(mock_device, tensorbus_runtime):
    npu = mock_device("npu", "MatMul", workspace_bytes=64)
    first, second = (tensorbus_runtime.compile(layers(), BOTH) for _ in range(2))
    second.run(X)
    old = set(npu.memory._blocks)
    npu.fail(effect="lose")
    with pytest.raises(DeviceLostError):
        first.run(X)
    npu.calls.clear()
    for model in (second, first):
        assert_layers(model.run(X))
    assert old.isdisjoint(npu.memory._blocks)
    assert [call.kind for call in npu.calls if call.kind in ("release", "open")] == ["release"] * 2 + [
        "open"
    ] * 2


def test_a_device_that_stays_away_fails_each_request_until_it_is_back(mock_device, mocker):
    npu = mock_device("npu")
    model = tensorbus.load(layers(), "npu")
    npu.script(DeviceLostError("unplugged"))
    opening = mocker.patch.object(npu, "open", side_effect=DeviceLostError("unplugged"))
    for _ in range(3):
        with pytest.raises(DeviceLostError, match="unplugged"):
            model.run(X)
    opening.side_effect = None
    assert_layers(model.run(X))


@pytest.mark.parametrize("policy", ["raise", "fallback"])
def test_state_on_a_lost_device_is_reported_lost(mock_device, policy):
    npu = mock_device("npu")
    model = tensorbus.load(accumulator(), BOTH, state=TIE, on_device_error=policy)
    model.run(ONES)
    npu.fail(effect="lose")
    with pytest.raises(DeviceLostError, match="injected"):
        model.run(ONES)
    for use in (lambda: model.run(ONES), lambda: model.state["total"]):
        with pytest.raises(DeviceLostError, match=r"npu.*state 'total' was lost"):
            use()
    assert model.run(ONES, state=model.new_state())["y"].tolist() == [-1, -1]
    model.state["total"] = [5, 6]
    assert model.run(ONES)["y"].tolist() == [-6, -7]


@pytest.mark.parametrize("at", ["allocate", "copy", "launch"])
def test_a_failed_request_commits_no_state(mock_device, at):
    npu = mock_device("npu", "Add")
    model = tensorbus.load(accumulator(), BOTH, state=TIE)
    model.run(ONES)
    inject_fault(model, "cpu", at)
    with pytest.raises(DeviceError, match="'negate'"):
        model.run(ONES)
    assert npu.used_bytes == 8
    assert model.run(ONES)["y"].tolist() == [-2, -2]


def test_fallback_carries_state_there_and_back(mock_device):
    npu = mock_device("npu")
    model = tensorbus.load(accumulator(), BOTH, state=TIE, on_device_error="fallback")
    npu.fail(nth=2)
    with pytest.warns(FallbackWarning, match="redone"):
        assert [model.run(ONES)["y"][0] for _ in range(3)] == [-1, -2, -3]
    assert len(npu.called("launch")) == 2


def test_fallback_goes_down_the_list(mock_device):
    devices = [mock_device(name) for name in ("a", "b", "c")]
    model = tensorbus.load(layers(), ["a", "b", "c", "cpu"], on_device_error="fallback")
    for device in devices[:2]:
        device.fail(times="always")
    with pytest.warns(FallbackWarning) as caught:
        for _ in range(2):
            assert_layers(model.run(X))
    assert len(caught) == 4
    assert (len(devices[2].called("compile")), len(devices[2].called("launch"))) == (1, 2)


@pytest.mark.parametrize("others", [[], ["tanh_only"]])
def test_fallback_uses_only_listed_devices(mock_device, others):
    mock_device("tanh_only", "Tanh")
    mock_device("npu").fail()
    model = tensorbus.load(layers(), ["npu", *others], on_device_error="fallback")
    with pytest.raises(DeviceError, match="device npu failed"):
        model.run(X)


def test_bad_input_is_no_reason_to_fall_back(mock_device):
    mock_device("npu").script(tensorbus.ExecutionError("index out of range"))
    with pytest.raises(tensorbus.ExecutionError):
        tensorbus.load(layers(), BOTH, on_device_error="fallback").run(X)


def test_a_device_that_does_not_open(mock_device, mocker):
    mocker.patch.object(mock_device("npu"), "open", side_effect=OSError("no driver"))
    with pytest.raises(DeviceError, match="npu failed: OSError: no driver"):
        tensorbus.load(layers(), BOTH)
    with pytest.warns(FallbackWarning, match="no driver.*loaded without it"):
        model = tensorbus.load(layers(), BOTH, on_device_error="fallback")
    assert all("no driver" in record.reason for record in model.placement)
    assert_layers(model.run(X))


def test_a_request_too_large_for_the_device(mock_device):
    npu = mock_device("npu", capacity=1024)
    model = tensorbus.load(layers(), "npu")
    with pytest.raises(OutOfMemoryError, match="1,600 bytes wanted, with 128 of 1,024 in use"):
        model.run({"x": normal(100, 4)})
    assert npu.used_bytes == 128
    assert_layers(model.run(X))


def test_weights_compiled_for_other_shapes_make_room(mock_device):
    mock_device("npu", capacity=2 * 128 + 2 * 80, static_shapes=True)
    model = tensorbus.load(layers(), "npu")
    for rows in [1, 2, 3, 4, 5] * 2:
        inputs = {"x": normal(rows, 4)}
        assert_layers(model.run(inputs), inputs)
