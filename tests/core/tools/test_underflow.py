"""The simulators warn of values that are too small for them, but only where a result is spoilt."""

import numpy as np
import pytest

import tensorbus
from tests.helpers import text_model

pytestmark = pytest.mark.filterwarnings("error::tensorbus.TensorbusWarning")

NORM = "s = Mul(x, x)  t = Add(s, k)  r = Sqrt(t)  y = Div(x, r)"


def run(device, body, k, x, **options):
    source = text_model(f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}", k=np.float32(k))
    model = tensorbus.load(source, [device, "cpu"], {device: options})
    return model, model.run({"x": np.float32([[1, -2, 3, 0.5]]) * np.float32(x)})["y"]


@pytest.mark.parametrize(
    ("device", "body", "k", "x", "words"),
    [
        ("ascend_sim", NORM, 1e-12, 0, r"\(Div\): it is given a zero, and constants such as 'k'"),
        ("ascend_sim", "s = Mul(x, x)  y = Mul(s, k)", 6e4, 1e-5, r"\(Mul\): its whole result"),
        ("ascend_sim", "y = Mul(x, k)", 6e4, 1e-9, "its whole result"),
        ("gna_sim", "y = Mul(x, k)", 1e4, 1e-4, "input x .* far too wide"),
    ],
)
def test_underflow_is_warned_of_and_counted(device, body, k, x, words):
    with pytest.warns(tensorbus.TensorbusWarning, match=f"underflow.*{words}"):
        model, _ = run(device, body, k, x)
    assert list(model.counters) == ["underflow"]


def test_a_lost_factor_is_named():
    with pytest.warns(tensorbus.TensorbusWarning, match="underflow: constant 'k' holds at most 1e-09"):
        run("ascend_sim", "y = Mul(x, k)", 1e-9, 1e4)


@pytest.mark.parametrize(
    ("device", "body", "k", "x"),
    [
        ("ascend_sim", NORM, 1e-12, 1),
        ("ascend_sim", "y = Mul(x, k)", 2, 0),
        ("ascend_sim", "s = Add(x, k)  y = Sigmoid(s)", -18, 1),
        ("gna_sim", "y = Mul(x, k)", 2, 0),
        ("gna_sim", "s = Add(x, k)  y = Sigmoid(s)", -12, 1),
    ],
)
def test_what_is_rightly_small_is_not(device, body, k, x):
    assert not run(device, body, k, x)[0].counters


def test_the_advice_cures_a_wide_range():
    _, y = run("gna_sim", "y = Mul(x, k)", 1e4, 1e-4, input_range=1e-3)
    np.testing.assert_allclose(y, [[1, -2, 3, 0.5]], atol=1e-2)
