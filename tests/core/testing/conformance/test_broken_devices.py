"""The kit catches each broken device, and names the fault."""

import numpy as np
import onnx
import pytest

from tensorbus.testing import check_device
from tensorbus.testing.conformance import _kit
from tests.core.testing.conformance import devices
from tests.helpers import onnxruntime_outputs

pytestmark = pytest.mark.thorough

BROKEN = [
    (devices.IgnoresAlpha, "ignored attribute", "without 'alpha'"),
    (devices.IgnoresFusedClipBound, "wrong result", "Clip("),
    (devices.LosesNan, "NaN or infinity lost", "not nan"),
    (devices.DropsTheTail, "wrong result", "is 0.0, not"),
    (devices.RoundsHalfUp, "wrong result", "Round("),
    (devices.Imprecise, "wrong result", "within"),
    (devices.WritesInput, "input written to", "changed its input"),
    (devices.WritesDeviceInput, "input written to", "changed its input"),
    (devices.ReusesOutput, "output buffer reused", "overwrote"),
    (devices.Leaks, "leak", "stay behind each time"),
    (devices.LeaksOnError, "leak", "when allocation"),
    (devices.LeaksOnTheHost, "leak", "host memory"),
    (devices.NeverFrees, "leak", "cannot be allocated again"),
    (devices.FreesTwice, "double free", "freed twice"),
    (devices.OverstatesCapacity, "wrong capacity", "no such block"),
    (devices.Races, "race", "threads"),
    (devices.CachesWeightsByName, "depends on earlier work", "other weights"),
    (devices.ShutsDownWithAnyModel, "broken life cycle", "the chip is off"),
    (devices.KeepsWeightsThroughReset, "no recovery from a loss", "two models loaded"),
    (devices.ResetsNothing, "leak", "after each loss"),
    (devices.ReturnsEarly, "unfinished work", "inputs are overwritten"),
    (devices.SharesItsStaging, "unfinished work", "between two other launches"),
    (devices.WorksOutOfOrder, "unfinished work", "not done in order"),
    (devices.FailsToCompile, "accepted but not run", "NotImplementedError: axis 0"),
    (devices.AlwaysRefusesLate, "accepted but not run", "no adder after all"),
    (devices.Crashes, "crash", "Segmentation fault"),
    (devices.AcceptsNothing, "accepts nothing", "none of"),
    (devices.GivesZeros, "meaningless tolerance", "all zeros"),
]


@pytest.fixture(autouse=True)
def few_patterns(monkeypatch):
    """Relu and Add are in dozens of patterns, which tell no more about a device of one operator."""
    monkeypatch.setattr(_kit, "PATTERNS", [("Conv", "Clip")])


def check(device, **settings):
    """Asking about the operators that these devices refuse would take most of the time."""
    return check_device(device, depth="quick", operators=list(device().kernels) or ["Relu"], **settings)


@pytest.mark.parametrize(("device", "fault", "words"), BROKEN, ids=[row[0].__name__ for row in BROKEN])
def test_the_fault_is_named(device, fault, words, monkeypatch):
    monkeypatch.setattr(_kit, "_MOST_FAILURES", 1)
    report = check(device, failures=None)
    assert not report.passed
    assert report.failures[0].fault == fault, report
    assert words in str(report.failures[0])


def test_a_hang_is_named_with_its_place_and_the_kit_goes_on():
    report = check(devices.Hangs, timeout=2, failures=None)
    assert report.failures[0].fault == "hang"
    assert "waits_for_ever" in report.failures[0].message
    assert report.complete


def test_a_failure_is_shrunk_and_saved_so_that_it_can_be_replayed(tmp_path):
    report = check(devices.WrongBroadcast, failures=tmp_path)
    (failure,) = report.failures
    assert failure.fault == "wrong broadcast"
    assert report.operators["Add"].failed

    model = onnx.load(failure.file)
    onnx.checker.check_model(model, full_check=True)
    feed = dict(np.load(failure.file.with_suffix(".npz")))
    values = feed | {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    (node,) = model.graph.node
    (right,) = onnxruntime_outputs(model, feed).values()
    wrong = devices.WrongBroadcast().kernels["Add"](*(values[name] for name in node.input))
    assert right.size == 4  # no broadcast of fewer elements tells tiling from repeating
    assert not np.allclose(wrong, right)
