"""The caller's arrays: any layout goes in, and what comes out is the caller's alone."""

import itertools

import numpy as np
import pytest

import tensorbus
from tests.core.executor.models import ONES, TIE, X, accumulator, assert_layers, layers
from tests.helpers import normal, text_model


@pytest.fixture(params=["cpu", "npu", "on_host"])
def load(request, mock_device):
    mock_device("npu")
    mock_device("on_host", host_memory=True)
    return lambda model, **settings: tensorbus.load(model, request.param, **settings)


def unaligned(array):
    block = np.zeros(array.nbytes + 1, np.uint8)
    block[1:] = array.reshape(-1).view(np.uint8)
    return block[1:].view(array.dtype).reshape(array.shape)


def test_any_layout_and_any_kind_of_float(load):
    model, x = load(layers()), normal(6, 4)
    layouts = [
        x.T.copy().T,
        x[::2],
        x[::-1, ::-1],
        np.broadcast_to(x[0], (5, 4)),
        unaligned(x),
        x.astype(">f4"),
        np.frombuffer(x.tobytes(), np.float32).reshape(x.shape),
        x.astype(np.float64),
        x.astype(np.float16),
        x.tolist(),
        [[1, 2, 3, 4]],
        x[:0],
        np.ma.masked_array(x),
    ]
    for given in layouts:
        before = np.array(given)
        outputs = model.run({"x": given})
        assert type(outputs["y"]) is np.ndarray
        assert_layers(outputs, {"x": before.astype(np.float32)})
        np.testing.assert_array_equal(given, before)


def test_outputs_share_memory_with_nothing(load):
    text = """g (float[3, 4] x) => (float[3, 4] x, float[3, 4] same, float[12] flat, float[4] w, float[4] w2,
            float[3, 4] y, float[3, 4] y2, float[12] y3, int64[2] shape, float[3, 4] wide) {
        same = Identity(x)  flat = Reshape(x, all)  w2 = Identity(w)  y = Neg(x)  y2 = Identity(y)
        y3 = Reshape(y, all)  shape = Shape(x)  wide = Expand(w, shape)
    }"""
    model = load(text_model(text, w=normal(4), all=[-1]))
    inputs = {"x": normal(3, 4)}
    first, second = model.run(inputs), model.run(inputs)
    for a, b in itertools.combinations([inputs["x"], *first.values(), *second.values()], 2):
        assert not np.shares_memory(a, b)
    for array in first.values():
        array[...] = 0
    for name, array in model.run(inputs).items():
        np.testing.assert_array_equal(array, second[name])


def test_state_shares_memory_with_nothing(load):
    text = """delay (float[2] x, float[2] total) => (float[2] y, float[2] next) {
        next = Identity(x)  y = Identity(total)
    }"""
    model = load(text_model(text), state=TIE)
    x = np.ones(2, np.float32)
    model.run({"x": x})["y"][:] = 9
    x[:] = 2
    model.state["total"][:] = 9
    assert model.run({"x": x})["y"].tolist() == [1, 1]
    model.state.reset()
    assert model.run({"x": x})["y"].tolist() == [0, 0]


def test_state_stays_on_its_device_and_goes_with_its_stream(mock_device):
    npu = mock_device("npu")
    model = tensorbus.load(accumulator(), "npu", state=TIE)
    stream, outliving = model.new_state(), model.new_state()
    model.run(ONES, state=stream)
    npu.calls.clear()
    assert model.run(ONES, state=stream)["y"].tolist() == [-2, -2]
    assert (len(npu.called("write")), len(npu.called("read"))) == (1, 1)
    del stream
    model.run(ONES, state=outliving)
    assert npu.used_bytes == 8
    model.close()
    with pytest.raises(tensorbus.InvalidParameterError, match="freed with its model"):
        outliving["total"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"missing input 'x': the model takes 'x' \(float32 \[N, 4\]\), but got none"),
        ({"X": X["x"]}, "unknown input 'X'. Did you mean 'x'"),
        ({**X, 0: 1}, "unknown input 0"),
        ([X["x"]], "expected a dict of inputs by name, but got list"),
        ({"x": normal(3, 5)}, r"expected float32 \[N, 4\], but got shape \[3, 5\]"),
        ({"x": normal(4)}, r"but got shape \[4\]"),
        ({"x": np.ones((3, 4), np.int32)}, "but got int32"),
        ({"x": np.ones((3, 4), np.complex64)}, "but got complex64"),
        ({"x": np.full((3, 4), 1e60)}, "1e.60, which does not fit"),
        ({"x": None}, "but got NoneType"),
        ({"x": "text"}, "but got str"),
        ({"x": [[1.0], [1.0, 2.0]]}, "no regular array"),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    with pytest.raises(tensorbus.InputError, match=message):
        tensorbus.load(layers()).run(inputs)


def test_integers_are_converted_only_if_they_fit():
    model = tensorbus.load(text_model("g (uint8[1] x) => (uint8[1] y) { y = Identity(x) }"))
    assert model.run({"x": [255]})["y"].tolist() == [255]
    for bad in ([256], [-1], [1.5], [2**70]):
        with pytest.raises(tensorbus.InputError):
            model.run({"x": bad})


def test_inputs_that_do_not_fit_each_other(load):
    model = load(text_model("g (float[N] a, float[M] b) => (float[N] y) { [sum] y = Add(a, b) }"))
    with pytest.raises(tensorbus.ShapeError, match=r"'sum' \(Add\) cannot take float32 \[2\], float32 \[3\]"):
        model.run({"a": normal(2), "b": normal(3)})
    assert model.run({"a": [1.0], "b": [2.0]})["y"].tolist() == [3]


def test_an_index_out_of_range_is_an_error_that_passes(load):
    model = load(text_model("g (int64[1] i) => (float[1] y) { [pick] y = Gather(w, i) }", w=normal(4)))
    with pytest.raises(tensorbus.ExecutionError, match="pick"):
        model.run({"i": [4]})
    assert model.run({"i": [3]})["y"] == normal(4)[3]
