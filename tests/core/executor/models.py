"""Small models for the tests of the executor, with their answers worked out in NumPy."""

import time

import numpy as np

from tensorbus._device.waiting import background_work
from tests.helpers import normal, text_model
from tests.project.commands import ROOT

DIGITS = ROOT / "examples" / "digits"
W1, W2 = normal(4, 4, seed=1), normal(4, 4, seed=2)
X = {"x": normal(3, 4)}


def layers(batch="N"):
    """With MatMul on one device and Tanh on another, this is three stages."""
    text = f"""layers (float[{batch}, 4] x) => (float[{batch}, 4] y) {{
        [first] a = MatMul(x, w1)
        [squash] b = Tanh(a)
        [second] y = MatMul(b, w2)
    }}"""
    return text_model(text, w1=W1, w2=W2)


def assert_layers(outputs, inputs=X):
    np.testing.assert_allclose(outputs["y"], np.tanh(inputs["x"] @ W1) @ W2, rtol=1e-4, atol=1e-5)


def accumulator():
    """With `state=TIE`, `y` is minus the sum of all inputs so far."""
    return text_model("""accumulator (float[2] x, float[2] total) => (float[2] y, float[2] next) {
        [add] next = Add(x, total)
        [negate] y = Neg(next)
    }""")


TIE = {"total": "next"}
ONES = {"x": np.ones(2, np.float32)}


def where(model):
    return {record.node: record.device for record in model.placement}


def join_background_threads(but=0):
    """Wait for the requests that were abandoned, and for the closes in the background."""
    end = time.monotonic() + 30
    while len(background_work) > but:
        assert time.monotonic() < end, background_work
        time.sleep(0.001)
