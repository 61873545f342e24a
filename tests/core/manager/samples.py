import threading

import numpy as np

from tensorbus.plugin import NumpyDevice, SimulatedMemory
from tests.helpers import normal, text_model

WEIGHT = normal(4, 3, seed=1)
X = normal(2, 4)


def layers_model(batch="2"):
    model = text_model(
        f"layers (float[{batch}, 4] x) => (float[{batch}, 3] y){{ p = MatMul(x, w) r = Relu(p) y = Neg(r) }}",
        w=WEIGHT,
    )
    for node, name in zip(model.graph.node, ["product", "relu", "negate"], strict=True):
        node.name = name
    return model


def expected(x):
    return -np.maximum(x @ WEIGHT, 0)


def counter_model():
    """Tied by state={"total": "next"}, it returns the sum of the inputs before this one."""
    return text_model(
        """counter (float[N, 2] x, float[N, 2] total) => (float[N, 2] before, float[N, 2] next) {
            before = Abs(total)
            next = Add(total, x)
        }"""
    )


class Card(NumpyDevice):
    """A device with its own memory, whose Neg waits for `gate`."""

    name = "card"
    concurrency = None

    def __init__(self):
        self.memory = SimulatedMemory()
        self.gate = threading.Event()
        self.gate.set()
        self.entered = threading.Event()
        self.kernels = {"MatMul": None, "Relu": None, "Add": None, "Abs": None, "Neg": self._negate}

    def _negate(self, x):
        self.entered.set()
        assert self.gate.wait(30)
        return -x

    def buffer_size(self, nbytes):
        return -(-nbytes // 32) * 32 + 32


def card(runtime):
    device = Card()
    runtime.register(device)
    return device
