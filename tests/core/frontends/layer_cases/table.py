"""The table of cases, and shorthands for filling it."""

import itertools

import numpy as np

from tests.core.frontends.ir_files import ov
from tests.helpers import normal

op, op1, op5, op8 = ov.opset16, ov.opset1, ov.opset5, ov.opset8
CASES = {}


def case(name, build, *arrays):
    assert name not in CASES
    CASES[name] = (build, arrays)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def f32(value):
    return np.array(value, np.float32)


def i64(value):
    return np.array(value, np.int64)


def randint(low, high, *shape):
    return np.random.default_rng(1).integers(low, high, shape).astype(np.int32)


def made(kind, opset, *inputs, **attributes):
    """A layer that has no function of its own in OpenVINO's Python interface."""
    nodes = [op.constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
    return ov.utils.node_factory.NodeFactory(f"opset{opset}").create(kind, nodes, attributes)


def each(name, build, *arrays, **choices):
    """A case for every combination of the choices, which `build` takes by keyword."""
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        label = "-".join([name, *map(str, values)]).replace(" ", "")
        case(label, lambda *inputs, chosen=chosen: build(*inputs, **chosen), *arrays)


X, Y, IMAGE = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(2, 4, 7, 6)
WHOLE, DIVISOR = randint(-20, 20, 2, 3, 4), np.array([3, -3, 7, -2], np.int32)
SPECIAL = floats(0, -1, np.inf, -np.inf, np.nan)
