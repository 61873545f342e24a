"""Elementwise functions keep their accuracy, NaN and infinity."""

import math

import numpy as np
import pytest

import tensorbus
from tests.plugins.cpu.graphs import graph

_erfc = np.vectorize(math.erfc)
_SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 2001), np.linspace(0, 12, 4001), [88.7, 88.8, np.inf]])
POINTS = np.concatenate([_SIZES, -_SIZES, [np.nan]]).astype(np.float32)

# The function in float64, and the absolute error that is allowed beside four units in the last place.
FUNCTIONS = {
    "Exp": (np.exp, 2e-38),
    "Log": (np.log, 0),
    "Tanh": (np.tanh, 0),
    "Erf": (np.vectorize(math.erf), 0),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 2e-38),
    "Softplus": (lambda x: np.logaddexp(x, 0), 2e-38),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 0),
    "Gelu": (lambda x: x * _erfc(-x / math.sqrt(2)) / 2, 2e-7),
    "Relu": (lambda x: np.maximum(x, 0), 0),
    "HardSigmoid": (lambda x: np.clip(x / 5 + 0.5, 0, 1), 1e-7),
    "Sin": (np.sin, 0),
    "Sqrt": (np.sqrt, 0),
    "Round": (np.rint, 0),
    "Floor": (np.floor, 0),
    "Sign": (np.sign, 0),
}


def run(body, array, isa, result="f4"):
    with tensorbus.load(
        graph(body, {"x": array}, types={"y": result}).model(), options={"cpu": {"isa": isa}}
    ) as model:
        assert {record.kernel for record in model.placement} == {"jit"}
        return model.run({"x": array})["y"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate_everywhere(name, isa):
    function, slack = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        expected = function(POINTS.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(f"y = {name}(x)", POINTS, isa), expected, rtol=4 * 2.0**-23, atol=slack)


def test_every_float16_widens_exactly(isa):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(run("y = Cast<to=1>(x)", halves, isa), halves.astype(np.float32))


def test_float16_rounds_to_nearest_even(isa):
    finite = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    edges = np.float32([65519.99, 65520])
    points = np.concatenate([POINTS, edges, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    with np.errstate(over="ignore"):
        expected = points.astype(np.float16)
    np.testing.assert_array_equal(run("y = Cast<to=10>(x)", points, isa, "f2"), expected)
    np.testing.assert_array_equal(run("h = Cast<to=10>(x) y = Cast<to=1>(h)", points, isa), expected)


@pytest.mark.parametrize("body", ["y = ReduceMax(x)", "y = ReduceMin(x)", "y = Softmax(x)"])
@pytest.mark.parametrize("position", [0, 40, 76])
def test_nan_survives_a_reduction(body, position):
    row = np.ones(77, np.float32)
    row[position] = np.nan
    assert np.isnan(run(body, row, "auto")).all()


def test_long_sum_does_not_drift():
    tenths = np.full(1 << 22, 0.1, np.float32)
    np.testing.assert_allclose(run("y = ReduceMean(x)", tenths, "auto"), [0.1], rtol=1e-5)
