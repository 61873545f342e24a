"""Each kind of node against ONNX Runtime: unquantised, which shows a lowering fault, and then in integers."""

import numpy as np
import pytest

from tests.helpers import normal, onnxruntime_outputs, relative_error
from tests.plugins.gna_sim.models import layers, model_of, on_gna

pytestmark = pytest.mark.filterwarnings("error::tensorbus.errors.TensorbusWarning")

F = np.float32
ROW, IMAGE, SIGNAL = {"x": (1, 64)}, {"x": (1, 3, 18, 20)}, {"x": (1, 6, 31)}
STATISTICS = {"s": (3,), "o": (3,), "m": (3,), "v": F([0.5, 1, 2])}


def recurrent(op, gates, attributes="", directions=1, extra="", outputs="y, n", batch_first=False):
    state = (2, directions, 12) if batch_first else (directions, 2, 12)
    inputs = {"x": (2, 5, 7) if batch_first else (5, 2, 7), "h": state} | ({"c": state} if extra else {})
    weights = {
        "w": (directions, gates * 12, 7),
        "r": (directions, gates * 12, 12),
        "b": (directions, gates * 24),
    }
    weights |= {"p": (directions, 36)} if "p" in extra else {}
    body = f'{outputs} = {op}<hidden_size=12 {attributes}>(x, w, r, b, "", h {extra})'
    return model_of(inputs, body, outputs, **weights)


CASES = {
    "gemm": model_of(
        {"x": (13, 5), "c": (5, 9)}, "y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, c)", w=(13, 9)
    ),
    "weights on the left": model_of({"x": (2, 7, 3)}, "y = MatMul(w, x)", w=(5, 7)),
    "vector": model_of({"x": (3, 4, 7)}, "y = MatMul(x, w)", w=(7,)),
    "arithmetic": model_of(
        {"x": (3, 5), "z": (3, 5)},
        "a = Sub(x, z)  b = Mul(a, x)  c = Div(b, k)  d = Sub(w, c)  e = Neg(z)  y = Sum(d, e, w, x)",
        w=(3, 1),
        k=F([1, 2, 3, 4, 5]),
    ),
    "residual": model_of(ROW, "a = MatMul(x, w)  b = Relu(a)  c = Add(b, a)  y = Add(c, c)", w=(64, 64)),
    "an inner value is an output": model_of(ROW, "a = MatMul(x, w)  y = Tanh(a)", "y, a", w=(64, 9)),
    "bias by row": model_of({"x": (4, 8)}, "a = MatMul(x, w)  y = Add(a, b)", w=(8, 4), b=(4, 1)),
    "prelu": model_of(IMAGE, "y = PRelu(x, w)", w=(3, 1, 1)),
    "moves": model_of(
        {"x": (4, 10)},
        """a = Relu(x)  b = Transpose(a)  c = Gather(b, i)  d = Pad(c, p, k)  e = Concat<axis=0>(d, w)
        f = Tanh(e)  y = Pad(f, p)""",
        i=np.array([9, 0, 0]),
        p=np.array([1, 0, 0, 2]),
        k=F(1.5),
        w=(2, 6),
    ),
    "conv and norm": model_of(
        IMAGE,
        "a = Conv<pads=[1,2,0,1], strides=[1,1]>(x, w)  b = BatchNormalization(a, s, o, m, v)  y = Elu(b)",
        w=(3, 3, 3, 2),
        **STATISTICS,
    ),
    "2d pools": model_of(
        {"x": (2, 3, 41, 40)},
        """a = Conv<pads=[1,1,1,1]>(x, w)  b = Abs(a)  c = MaxPool<kernel_shape=[3,3], strides=[2,2]>(b)
        y = AveragePool<kernel_shape=[2,2]>(c)""",
        w=(5, 3, 3, 3),
    ),
    "1d max pool": model_of(
        SIGNAL,
        "a = Conv<pads=[2,1], strides=[2]>(x, w, b)  c = Abs(a) "
        "y = MaxPool<kernel_shape=[3], strides=[2]>(c)",
        w=(5, 6, 3),
        b=(5,),
    ),
    "1d average pool": model_of(
        SIGNAL,
        "a = Conv(x, w)  b = AveragePool<kernel_shape=[4], strides=[4]>(a)  y = Sigmoid(b)",
        w=(5, 6, 4),
    ),
    "along height": model_of(
        IMAGE, "a = Conv(x, w)  y = MaxPool<kernel_shape=[2,1], strides=[2,1]>(a)", w=(4, 3, 3, 20)
    ),
    "along width": model_of(IMAGE, "y = Conv<strides=[1,2]>(x, w)", w=(4, 3, 18, 3)),
    "pointwise": model_of(IMAGE, "y = Conv(x, w)", w=(4, 3, 1, 1)),
    "global pool": model_of({"x": (1, 8, 5)}, "y = GlobalMaxPool(x)"),
    "depthwise": model_of(IMAGE, "y = Conv<group=3, pads=[1,1,1,1]>(x, w, b)", w=(6, 1, 3, 3), b=(6,)),
    "groups": model_of(SIGNAL, "a = Conv<group=2>(x, w)  y = Relu(a)", w=(4, 3, 5)),
    "mean over time": model_of(SIGNAL, "a = Relu(x)  y = ReduceMean<keepdims=0>(a, i)", i=np.array([-1])),
    "mean over two axes": model_of(IMAGE, "a = Abs(x)  y = ReduceMean(a, i)", i=np.array([3, 1])),
    "mean of all": model_of(SIGNAL, "a = Abs(x)  y = ReduceMean(a)"),
    "wide global average": model_of(IMAGE, "a = Relu(x)  y = GlobalAveragePool(a)"),
    "wide average": model_of(IMAGE, "a = Relu(x)  y = AveragePool<kernel_shape=[9,10], strides=[9,5]>(a)"),
    "rnn": recurrent("RNN", 1, ', direction="reverse"'),
    "gru": recurrent("GRU", 3, ', direction="bidirectional"', 2),
    "gru, linear before reset": recurrent("GRU", 3, ", linear_before_reset=1, clip=1.0"),
    "lstm": recurrent("LSTM", 4, ', direction="bidirectional"', 2, ", c, p", "y, n, m"),
    "lstm, coupled": recurrent(
        "LSTM",
        4,
        ', input_forget=1, activations=["HardSigmoid", "Tanh", "Relu"], '
        "activation_alpha=[0.3], activation_beta=[0.4]",
        1,
        ", c",
    ),
    "lstm without state": model_of(
        {"x": (9, 1, 8)}, "y = LSTM<hidden_size=32>(x, w, r)", w=(1, 128, 8), r=(1, 128, 32)
    ),
}
TWO_DIMENSIONAL = {"conv and norm", "2d pools", "depthwise"}
VARIANTS = [
    ("3.5", "float32", 1e-5),
    ("3.5", "int16", 4e-3),
    ("3.5", "int8", 3e-2),
    ("3.0", "float32", 1e-5),
    ("2.0", "int16", 4e-3),
]


@pytest.mark.parametrize(("generation", "precision", "allowed"), VARIANTS)
@pytest.mark.parametrize("name", CASES)
def test_results_are_near_onnx_runtimes(name, generation, precision, allowed):
    model, inputs = CASES[name]
    generation = "3.5" if name == "wide average" else generation
    generation = "3.0" if name in TWO_DIMENSIONAL and generation == "2.0" else generation
    loaded = on_gna(model, generation=generation, precision=precision, input_range=4)
    actual = loaded.run(inputs)
    for output, expected in onnxruntime_outputs(model, inputs).items():
        assert relative_error(actual[output], expected) <= allowed, output


def test_a_batch_first_lstm_is_the_time_first_one_transposed():
    model, inputs = recurrent("LSTM", 4, ", layout=1", extra=", c", batch_first=True)
    plain = recurrent("LSTM", 4, extra=", c")[0]
    expected = onnxruntime_outputs(plain, {name: array.swapaxes(0, 1) for name, array in inputs.items()})
    actual = on_gna(model, precision="float32").run(inputs)
    assert relative_error(actual["y"], expected["y"].transpose(2, 0, 1, 3)) < 1e-5
    assert relative_error(actual["n"], expected["n"].swapaxes(0, 1)) < 1e-5


@pytest.mark.parametrize("op", ["Exp", "Log", "Sqrt", "Reciprocal", "Gelu", "HardSwish", "Softsign"])
def test_calibrated_activations(op):
    model, _ = model_of(ROW, f"y = {op}(x)")
    x = np.linspace(0.5, 4, 64, dtype=F)[None]
    loaded = on_gna(model, calibration={"x": x}, activation_error=1e-3)
    expected = onnxruntime_outputs(model, {"x": x})["y"]
    assert np.abs(loaded.run({"x": x})["y"] - expected).max() <= 2.5e-3 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (
            model_of(
                ROW,
                "a = MatMul(x, w)  b = Add(a, c)  d = LeakyRelu(b)  y = Max(d, k)",
                w=(64, 8),
                c=(8,),
                k=F(-0.1),
            ),
            ["affine+pwl(LeakyRelu,Max)"],
        ),
        (CASES["conv and norm"], ["conv2d+pwl(Elu)"]),
        (model_of({"x": (20, 13)}, "y = MatMul(x, w)", w=(13, 3)), ["affine x3"]),
        (model_of({"x": (1, 70_000)}, "y = MatMul(x, w)", w=(70_000, 2)), ["affine x2"]),
        (model_of({"x": (1, 2)}, "y = MatMul(x, w)", w=(2, 70_000)), ["affine x2"]),
    ],
    ids=["activations", "norm", "batch", "inputs", "outputs"],
)
def test_what_is_fused_and_what_is_split(case, expected):
    model, inputs = case
    loaded = on_gna(model)
    assert layers(loaded) == expected
    assert relative_error(loaded.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < 1e-2


@pytest.mark.parametrize(("first", "copies"), [(32, 0), (24, 2)])
def test_split_and_concat_are_binds_on_the_64_byte_grid_and_copies_off_it(first, copies):
    model, inputs = model_of(
        ROW,
        """a = MatMul(x, w)  b, c = Split<axis=1>(a, sizes)  d = Tanh(b)  e = Relu(c)
        f = Concat<axis=1>(d, e)  g = Reshape(f, shape)  y = MatMul(g, v)""",
        w=(64, 64),
        v=(32, 3),
        sizes=np.array([first, 64 - first]),
        shape=np.array([2, 32]),
    )
    loaded = on_gna(model)
    assert layers(loaded).count("copy") == copies
    assert relative_error(loaded.run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]) < 5e-3


def test_the_models_own_quantisation_sets_the_scale_factors():
    """The inputs lie far beyond `input_range`, and some beyond the levels, where the model itself clamps."""
    model, inputs = model_of(
        {"x": (4, 32)},
        """q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  w = DequantizeLinear<axis=1>(i, t)
        b = MatMul(a, w)  r = QuantizeLinear(b, u, z)  y = DequantizeLinear(r, u, z)""",
        s=F(2),
        z=np.uint8(100),
        i=(normal(32, 16) * 30).astype(np.int8),
        t=np.linspace(0.002, 0.004, 16, dtype=F),
        u=F(1.5),
    )
    inputs["x"] *= 100
    actual, expected = on_gna(model).run(inputs)["y"], onnxruntime_outputs(model, inputs)["y"]
    assert np.abs(actual - expected).max() <= 1.5
    assert np.mean(actual == expected) > 0.95
