import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tensorbus import ExecutionError
from tensorbus._ops.erf import erf
from tests.core.ops.nn.harness import Fixed, Random, check, run

EXTREMES = np.array(
    [0, -0.0, 1e-30, 0.3, -0.5, 1.5, 2.5, -7, 30, -100, 1e4, np.inf, -np.inf, np.nan], np.float32
)
UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor HardSigmoid IsInf IsNaN "
    "LeakyRelu Log Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)


@pytest.mark.parametrize("op", UNARY.split())
def test_unary_operators_keep_extremes(op):
    check(op, EXTREMES, opset=21)


@pytest.mark.parametrize(
    "op", [*UNARY.split(), "Celu", "Gelu", "HardSwish", "Mish", "Shrink", "ThresholdedRelu"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_unary_operators_take_any_shape(op, shape):
    check(op, Random()(*shape), opset=21)


@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 2), (np.float64, 2)])
def test_erf_is_accurate(dtype, ulps):
    x = np.concatenate([np.linspace(-7, 7, 50_001), np.geomspace(1e-30, 1, 5000)]).astype(dtype)
    np.testing.assert_array_max_ulp(erf(x), np.array([math.erf(item) for item in x], dtype), ulps)


@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "GreaterOrEqual", "Pow"]
)
@pytest.mark.parametrize("shapes", [((), ()), ((3, 1), (4,)), ((0, 2), (1, 2)), ((2, 1, 3), ())])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.int64])
def test_binary_operators_broadcast(op, shapes, dtype):
    random = Random()
    a, b = np.asarray(random(*shapes[0]) * 9, dtype), np.asarray(random.positive(*shapes[1]) * 2, dtype)
    check(op, a, b, rtol=1e-3)


@pytest.mark.parametrize("fmod", [0, 1])
def test_integer_signs(fmod):
    a, b = np.array([7, -7, 7, -7, 0, 2**40 + 1]), np.array([2, 2, -2, -2, 5, 2])
    check("Mod", a, b, fmod=fmod)
    check("Div", a, b)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op):
    with pytest.raises(ExecutionError, match="division by zero"):
        run(op, np.array([1, 2]), np.array([1, 0]))


def test_integer_powers_are_exact():
    result = run("Pow", np.array([3, -3, 2, 1, -1, -1]), np.array([39, 3, -1, -5, -3, -2]))
    assert result.tolist() == [3**39, -27, 0, 1, -1, 1]


def test_narrow_floats_are_summed_in_float32():
    x = np.ones((5000, 2), ml_dtypes.bfloat16)
    assert run("ReduceMean", x, Fixed([0])).astype(float).tolist() == [[1, 1]]
    assert run("CumSum", x.astype(np.float16), Fixed(0))[-1].tolist() == [5000, 5000]


def test_long_float32_sums_do_not_drift():
    total = run("ReduceSum", np.full((1_000_000, 2), 0.1, np.float32), Fixed([0]))
    np.testing.assert_allclose(total, [[1e5, 1e5]], rtol=1e-6)


def test_clip_lets_max_win():
    check("Clip", Random()(5), np.float32(1), np.float32(-1))


def test_casts_to_float8_saturate_unless_told_not_to():
    x = np.array([1e6, -np.inf, np.nan, 0.3], np.float32)
    saturated = run("Cast", x, to=TensorProto.FLOAT8E4M3FN).astype(np.float32)
    np.testing.assert_array_equal(saturated, [448, -448, np.nan, 0.3125])
    overflowed = run("Cast", x, to=TensorProto.FLOAT8E5M2, saturate=0).astype(np.float32)
    np.testing.assert_array_equal(overflowed, [np.inf, -np.inf, np.nan, 0.3125])


def test_every_pair_of_numeric_types_converts():
    others = ("UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128")
    codes = [code for name, code in TensorProto.DataType.items() if name not in others]
    for source in codes:
        one = run("Cast", np.ones((), np.float32), to=source, opset=28)
        assert [float(run("Cast", one, to=code, opset=28)) for code in codes] == [1] * len(codes)


def test_casts_from_and_to_strings():
    texts = np.array(["1E8", "-INF", "NaN", "3.25"], object)
    check("Cast", texts, to=TensorProto.FLOAT)
    assert run("Cast", np.array([str(2**62 + 1), "-3"], object), to=TensorProto.INT64).tolist() == [
        2**62 + 1,
        -3,
    ]
    numbers = np.array([0.1, 2, -np.inf, np.nan], np.float32)
    assert run("Cast", numbers, to=TensorProto.STRING).tolist() == ["0.1", "2", "-INF", "NaN"]
    with pytest.raises(ExecutionError, match="Hello"):
        run("Cast", np.array(["Hello"], object), to=TensorProto.FLOAT)


def test_random_operators_follow_their_distributions():
    zeros = np.zeros(20_000, np.float32)
    drawn = run("RandomNormalLike", zeros, mean=3.0, scale=2.0, seed=1.5)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 2], atol=0.05)
    drawn = run("RandomUniform", shape=[20_000], low=-1.0, high=5.0, seed=2.0)
    np.testing.assert_allclose([drawn.min(), drawn.mean(), drawn.max()], [-1, 2, 5], atol=0.05)
    assert run("Bernoulli", zeros + 0.2, seed=3.0).mean() == pytest.approx(0.2, abs=0.01)
    drawn = run("Multinomial", np.log(np.array([[1, 3, 6]], np.float32)), sample_size=20_000, seed=4.0)
    np.testing.assert_allclose(np.bincount(drawn[0]) / 20_000, [0.1, 0.3, 0.6], atol=0.015)
    assert (run("RandomUniformLike", zeros) != run("RandomUniformLike", zeros)).any()
