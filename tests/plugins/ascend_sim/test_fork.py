"""A child that is forked while another thread is in the middle of a load or a request."""

import multiprocessing
import threading

import numpy as np
import pytest

import tensorbus
from tensorbus_ascend_sim import _device
from tensorbus_ascend_sim._davinci import kernels, plan
from tests.plugins.ascend_sim.support import graph

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*overflow")


@pytest.fixture
def runtime():
    with tensorbus.Runtime() as runtime:
        yield runtime


def overflowing(runtime):
    return runtime.compile(graph("g (float[1] x) => (float[1] y) { y = Mul(x, x) }"), "ascend_sim")


def use(model):
    assert model.run({"x": np.float32([300])})["y"].tolist() == [65504]
    assert all(step.estimate.seconds > 0 for step in model.steps)


@pytest.mark.parametrize(
    ("module", "name"),
    [(_device, "SimulatedMemory"), (kernels, "_Function"), (plan, "work_of")],
    ids=["finding the memory", "compiling for an overflow", "estimating"],
)
def test_it_runs_loads_and_closes(runtime, monkeypatch, module, name):
    model, original = overflowing(runtime), getattr(module, name)
    has_paused, may_go_on = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: use(overflowing(runtime) if module is _device else model))

    def pause(*args, **keywords):
        if threading.current_thread() is thread:
            has_paused.set()
            may_go_on.wait()
        return original(*args, **keywords)

    def child():
        for each in (model, overflowing(runtime)):
            use(each)
            each.close()

    monkeypatch.setattr(module, name, pause)
    process = multiprocessing.get_context("fork").Process(target=child)
    thread.start()
    try:
        assert has_paused.wait(30)
        process.start()
        process.join(30)
        process.kill()
        process.join()
    finally:
        may_go_on.set()
        thread.join()
    assert process.exitcode == 0
