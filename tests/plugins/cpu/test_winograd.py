"""3 x 3 convolutions by Winograd's method."""

import numpy as np
import pytest

import tensorbus
from tensorbus_cpu._jit.lowerings import winograd
from tests.helpers import normal, onnxruntime_outputs
from tests.plugins.cpu.graphs import graph, x
from tests.plugins.cpu.test_kernels import check

BLOCK = graph(
    "a = Conv<pads=[1,1,1,1]>(x, w, b) c = Relu(a) d = Conv<pads=[0,2,2,0]>(c, v) y = Add(d, x)",
    *x((1, 19, 61, 75), (3, 19, 5, 2), (1, 19, 1, 1), (0, 19, 8, 8)),
    w=(32, 19, 3, 3),
    b=(32,),
    v=(19, 32, 3, 3),
)


@pytest.fixture(params=[2, 4])
def size(request, monkeypatch):
    monkeypatch.setattr(winograd, "_MOST_WEIGHTS", {request.param: 1 << 20})


def test_one_thread_between_guard_pages(size, isa, guarded):
    check(BLOCK, isa=isa, threads=1)


def test_two_threads(size, isa, shared_calls):
    check(BLOCK, isa=isa, threads=2)


def test_nan_and_infinity_reach_only_their_own_outputs(size, isa):
    image = normal(1, 16, 60, 64)
    for n in range(54):  # every position in a tile, for each kind
        image[0, n % 16, n // 8 * 9, n % 8 * 9] = (np.nan, np.inf, -np.inf)[n % 3]
    proto = graph("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": image}, w=(19, 16, 3, 3)).model()
    with tensorbus.load(proto, options={"cpu": {"isa": isa}}) as model:
        actual = model.run({"x": image})["y"]
        assert "WinogradConv" in [step.label for step in model.steps]
    np.testing.assert_allclose(actual, onnxruntime_outputs(proto, {"x": image})["y"], atol=5e-4)


def test_without_it_small_integers_are_exact():
    image, weights = np.rint(normal(1, 16, 24, 24) * 20), np.rint(normal(16, 16, 3, 3) * 20)
    proto = graph("y = Conv(x, w)", {"x": image}, w=weights).model()
    with tensorbus.load(proto, options={"cpu": {"winograd": False}}) as model:
        actual = model.run({"x": image})["y"]
    np.testing.assert_array_equal(actual, onnxruntime_outputs(proto, {"x": image})["y"])
