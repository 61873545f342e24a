from dataclasses import dataclass

import numpy as np
import pytest

import tensorbus
from tensorbus.plugin import Calibration, ClippedCalibration, NumberFormat
from tests.core.manager.samples import WEIGHT, Card, counter_model, layers_model
from tests.helpers import normal


class Quantiser(Card):
    @dataclass
    class Options:
        calibration: Calibration | None = None

    def open(self, session):
        self.ranges = session.host.ranges(session.options.calibration)


def ranges(runtime, source, calibration, **settings):
    device = Quantiser()
    runtime.register(device)
    runtime.compile(source, ["card"], {"card": {"calibration": calibration}}, **settings)
    return device.ranges


def test_every_float_tensor_gets_its_range_over_all_samples(runtime, tmp_path):
    x = normal(20, 4)
    np.savez(tmp_path / "samples.npz", x=x.astype(np.float64))
    found = ranges(runtime, layers_model("N"), tmp_path / "samples.npz")
    product = x @ WEIGHT
    wanted = {"x": x, "p": product, "r": np.maximum(product, 0), "y": -np.maximum(product, 0)}
    assert found == {
        name: pytest.approx((array.min(), array.max()), rel=1e-5) for name, array in wanted.items()
    }


def test_state_is_carried_from_sample_to_sample(runtime):
    found = ranges(runtime, counter_model(), {"x": np.ones((5, 2))}, state={"total": "next"})
    assert (found["total"], found["next"]) == ((0, 4), (1, 5))


def test_samples_of_the_wrong_shape_are_named(runtime):
    with pytest.raises(tensorbus.InputError, match=r"'x' is \[\?, 4\], but the sample is \[5\]"):
        ranges(runtime, layers_model("N"), {"x": normal(3, 5)})


def clipped_range(runtime, x, **rule):
    return ranges(runtime, layers_model("N"), ClippedCalibration(Calibration({"x": x}), **rule))["x"]


@pytest.mark.parametrize("percent", [90, 99.9, 100])
def test_a_percentile_is_that_of_all_samples_whatever_the_outliers(runtime, percent):
    x = np.random.default_rng(0).laplace(size=(10, 2000, 4)).astype(np.float32)
    x[3, 0, :2] = 1e20, np.nan
    wanted = np.nanpercentile(x, [100 - percent, percent])
    assert clipped_range(runtime, x, percentile=percent) == pytest.approx(tuple(wanted), rel=0.01)


@pytest.mark.parametrize("name", ["int4", "uint4", "int8"])
def test_the_least_error_range_is_as_good_as_any(runtime, name):
    x = (np.random.default_rng(0).laplace(size=(5, 1000, 4)) + 1).astype(np.float32)
    number_format = NumberFormat.named(name)

    def error(covering):
        return np.square(number_format.round(x, covering=covering)[0] - x).sum()

    shares = np.linspace(0.2, 1, 17)
    best = min(error((x.min() * low, x.max() * high)) for low in shares for high in shares)
    assert error(clipped_range(runtime, x, least_error=number_format)) < 1.05 * best
