"""Native recurrent cells against ONNX Runtime."""

import numpy as np
import pytest

import tensorbus
from tensorbus_cpu._jit import plan
from tests.helpers import normal, onnxruntime_outputs
from tests.plugins.cpu.graphs import graph
from tests.plugins.cpu.test_kernels import check

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def cell(op, size, direction="forward", *, more="", bias=True, states=True, dtype="f4", tolerance=2e-5):
    """Sequences of several lengths and batches. Without `states`, none is given and none is returned."""
    directions, width = 2 if direction == "bidirectional" else 1, GATES[op] * size
    names = ["h", "c"][: 1 + (op == "LSTM")] if states else []
    shapes = {"w": (width, 7), "r": (width, size)} | ({"b": (2 * width,)} if bias else {})

    def noise(name, *shape):
        return normal(*shape, seed=ord(name)).astype(dtype)

    feeds = [
        {"x": noise("x", time, batch, 7), **{name: noise(name, directions, batch, size) for name in names}}
        for time, batch in [(5, 1), (1, 2), (9, 7)]
    ]
    inputs = ", ".join(["x, w, r", "b" if bias else '""', '""', *names])
    outputs = ["y", *(f"y_{name}" for name in names)]
    return graph(
        f'{", ".join(outputs)} = {op}<hidden_size = {size}, direction = "{direction}"{more}>({inputs})',
        *feeds,
        types=dict.fromkeys(outputs, dtype),
        tolerance=tolerance,
        **{name: noise(name, directions, *shape) / size**0.5 for name, shape in shapes.items()},
    )


GRAPHS = {
    "lstm": cell("LSTM", 64),
    "lstm both ways": cell("LSTM", 21, "bidirectional"),
    "bare lstm backwards": cell("LSTM", 1, "reverse", bias=False, states=False),
    "half lstm": cell("LSTM", 10, dtype="f2", tolerance=2e-3),
    "gru both ways": cell("GRU", 70, "bidirectional"),
    "pytorch's gru": cell("GRU", 13, "bidirectional", more=", linear_before_reset = 1"),
    "rnn": cell("RNN", 9, "reverse"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_one_thread_between_guard_pages(name, guarded):
    check(GRAPHS[name], threads=1)


def test_every_isa(isa, guarded):
    check(GRAPHS["lstm both ways"], isa=isa, threads=1)


@pytest.mark.parametrize("name", GRAPHS)
def test_two_threads(name, monkeypatch):
    monkeypatch.setattr(plan, "_CYCLES_PER_CHUNK", 1)
    monkeypatch.setattr(plan, "_CYCLES_TO_WAKE", 0)
    check(GRAPHS[name], threads=2)


def test_batch_first_and_with_only_the_last_state_wanted():
    """ONNX Runtime has no `layout`, so it runs the same sequences with time first."""
    usual = GRAPHS["lstm both ways"]
    feed = {name: array.swapaxes(0, 1).copy() for name, array in usual.feeds[-1].items()}
    expected = onnxruntime_outputs(usual.model(), usual.feeds[-1])
    body = usual.body.replace("LSTM<", "LSTM<layout = 1, ")
    with tensorbus.load(graph(body, feed, **usual.constants).model()) as model:
        outputs = model.run(feed)
        assert {record.kernel for record in model.placement} == {"jit"}
    np.testing.assert_allclose(outputs["y"], expected["y"].transpose(2, 0, 1, 3), atol=1e-5)
    np.testing.assert_allclose(outputs["y_c"], expected["y_c"].swapaxes(0, 1), atol=1e-5)
    with tensorbus.load(
        graph(body.replace("y, y_h, y_c", '"", y_h'), feed, **usual.constants).model()
    ) as model:
        np.testing.assert_allclose(model.run(feed)["y_h"], expected["y_h"].swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize("more", [", clip = 0.5", ', activations = ["Sigmoid", "Relu", "Tanh"]'])
def test_rare_attributes_are_not_ignored(more):
    rare = cell("LSTM", 5, more=more)
    with tensorbus.load(rare.model()) as model:
        actual = model.run(rare.feeds[0])["y"]
    np.testing.assert_allclose(actual, onnxruntime_outputs(rare.model(), rare.feeds[0])["y"], atol=1e-5)
