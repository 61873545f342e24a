"""A result may be far off where its input is within the tolerance of a step or a pole, and only there."""

import numpy as np
import onnx
import pytest

from tensorbus.plugin import Tolerance
from tensorbus.testing.conformance._comparison import ExpectedOutputs
from tensorbus.testing.conformance._oracle import Oracle

HALF = Tolerance(relative=2e-3, of_peak=2e-3)


def accepted(step, element, x, found, tolerance=HALF):
    """Whether `found` may be the result of the step on `t`, which is `x + 1`."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => ({element}[2] y) '
        "<float one = {1}, float two = {2}, float minus = {-1}>"
        f"{{ t = Add(x, one)  y = {step} }}"
    )
    oracle, feed = Oracle(model), {"x": np.float32(x)}
    (exact,) = oracle.exact(feed).outputs
    comparison = ExpectedOutputs(["y"], [exact], tolerance)
    for outputs in oracle.disturbed(feed, tolerance):
        comparison.allow(outputs)
    return not comparison.mismatch([np.array(found, exact.dtype)])


@pytest.mark.parametrize(
    ("step", "element", "x", "near_flipped", "far_flipped"),
    [
        ("Equal(t, two)", "bool", [1.0004, 1.1], [True, False], [False, True]),
        ("Greater(t, two)", "bool", [1.007, 1.1], [False, True], [True, False]),
        ("QuantizeLinear(t, one)", "uint8", [1.491, 1.4], [3, 2], [2, 3]),
    ],
)
def test_only_an_element_near_the_step_may_flip(step, element, x, near_flipped, far_flipped):
    assert accepted(step, element, x, near_flipped)
    assert not accepted(step, element, x, far_flipped)
    assert not accepted(step, element, x, near_flipped, Tolerance(relative=1e-5))


@pytest.mark.parametrize(
    ("pole", "function"),
    [
        ("Reciprocal(t)", np.reciprocal),
        ("Div(two, t)", lambda t: 2 / t),
        ("Log(t)", np.log),
        ("Pow(t, minus)", np.reciprocal),
    ],
)
def test_only_an_element_near_the_pole_may_be_huge(pole, function):
    x = [-0.997, 1]
    assert accepted(pole, "float", x, function(np.array([1e-9, 2])))
    assert not accepted(pole, "float", x, function(np.array([0.003, 1e-9])))
    assert not accepted(pole, "float", x, function(np.array([1e-9, 2])), Tolerance(relative=1e-5))
