"""Small, untimed versions of `benchmarks.scaling`."""

import gc
import sys

import numpy as np
import pytest

import tensorbus
from benchmarks import scaling
from tests.helpers import normal, text_model

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("layout", scaling.LAYOUTS)
def test_nothing_recurses_along_a_graph(layout):
    scaling.live_through(layout, 2 * sys.getrecursionlimit() + 200)


def _calls(layout, nodes):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        scaling.live_through(layout, nodes)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("layout", scaling.LAYOUTS)
def test_calls_grow_no_faster_than_nodes(layout):
    scaling.live_through(layout, 100)  # imports, and generates code
    assert _calls(layout, 800) < 4.2 * _calls(layout, 200)


def _objects():
    return len(gc.get_objects())


@pytest.mark.parametrize("devices", [["cpu"], ["mock", "cpu"]], ids="+".join)
def test_new_shapes_leave_no_objects_behind(devices):
    few, many = (scaling.usage_by_round(devices, shapes, 1, _objects)[0] for shapes in (600, 1200))
    assert many - few < 100  # the bounded caches are full by 600


def test_weights_past_four_gibibytes_of_a_file(tmp_path):
    _, function = scaling.save_large(tmp_path, layers=2, side=160, start=2**32 - 4096)
    x = normal(3, 160)
    with tensorbus.load(tmp_path / "model.onnx") as model:
        np.testing.assert_array_equal(model.run({"x": x})["y"], function(x))


def test_a_load_leaves_the_collector_as_it_was():
    proto = text_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(tensorbus.TensorbusError):
        tensorbus.load(proto, ["no such device"])
    assert gc.isenabled()
    gc.disable()
    try:
        tensorbus.load(proto).close()
        assert not gc.isenabled()
    finally:
        gc.enable()
