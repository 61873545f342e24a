"""Sound devices pass, on real cases of what they take."""

import pytest

from tensorbus import ConfigError, DeviceError, InvalidParameterError
from tensorbus.plugin import NumpyDevice
from tensorbus.testing import DeviceConformance, check_device
from tests.core.executor.drivers import Queued
from tests.core.testing.conformance import devices

pytestmark = pytest.mark.thorough


class TestCpu(DeviceConformance):
    device = "cpu"
    depth = "quick"
    failures = None

    def test_every_kind_of_operator_ran(self):
        assert {"Conv", "LSTM", "NonZero", "SequenceAt", "StringConcat"} <= set(self.report().operators)


def passing(device, options=None, operators=()):
    report = check_device(device, options, depth="quick", operators=operators, failures=None)
    assert report.passed, report
    assert all(tally.passed for check, tally in report.checks.items() if check != "node cases"), report.checks
    return report


def test_a_device_that_takes_only_one_pattern_is_tested_on_it():
    report = passing(devices.FusedOnly, operators=["Conv"])
    assert list(report.operators) == ["Conv+Relu"]
    assert report.operators["Conv+Relu"].passed >= 20


@pytest.mark.parametrize("device", [devices.Resets, devices.Asynchronous])
def test_a_device_that_resets_or_returns_early_passes(device):
    passing(device, operators=list(device().kernels))


def test_a_driver_with_a_queue_views_and_a_workspace_passes():
    passing(lambda: Queued(["MatMul", "Relu", "Reshape"], alignment=256), operators=["MatMul"])


def test_half_precision_passes_with_a_tolerance_to_match():
    operators = set(devices.Half().kernels)
    assert set(passing(devices.Half, operators=operators).operators) == operators


@pytest.mark.parametrize(("bits", "of_peak"), [(8, 0.03), (16, 5e-4)])
def test_a_quantised_device_is_calibrated_and_gets_constant_weights(bits, of_peak):
    report = passing(devices.Quantised, {"bits": bits}, ["MatMul"])
    assert report.tolerance.of_peak == of_peak
    assert report.checks["node cases"].passed


def test_a_local_class_that_prints_and_has_an_installed_name_works():
    class Local(NumpyDevice):
        name = "cpu"

        def __init__(self, kernels):
            print("made")
            self.kernels = kernels

    assert list(passing(lambda: Local({"Neg": lambda x: -x}), operators=["Neg"]).operators) == ["Neg"]


def test_a_device_that_cannot_open_gives_its_own_error():
    class Unplugged(devices.Sound):
        def open(self, session):
            raise OSError("no card in slot 0")

    with pytest.raises(DeviceError, match="no card in slot 0"):
        check_device(Unplugged)


def test_bad_arguments_are_named():
    with pytest.raises(ConfigError, match="Did you mean 'bits'"):
        check_device(devices.Quantised, {"bitz": 8})
    with pytest.raises(InvalidParameterError, match="its class"):
        check_device(devices.Sound())
    with pytest.raises(InvalidParameterError, match="Did you mean 'quick'"):
        check_device("cpu", depth="quik")
