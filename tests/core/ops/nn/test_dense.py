"""Products, softmax, normalisation and recurrent operators."""

import ml_dtypes
import numpy as np
import pytest

from tests.core.ops.nn.harness import Fixed, Random, check, node_model, run, simplified


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 5, 3), (3,)),
        ((2, 1, 5, 3), (4, 3, 2)),
        ((2, 0, 3), (3, 4)),
        ((2, 0), (0, 4)),
    ],
)
def test_matmul(a, b):
    check("MatMul", Random()(*a), Random(1)(*b))


@pytest.mark.parametrize("bias", [(), (4,), (3, 1), (3, 4)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(bias, transposed):
    random = Random()
    a, b = (x.T if transposed else x for x in (random(3, 5), random(5, 4)))
    check("Gemm", a, b, random(*bias), alpha=0.5, beta=2.0, transA=transposed, transB=transposed, opset=9)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = np.ones((1, 4096, 1), dtype)
    assert run("MatMul", ones.ravel(), ones.ravel()) == 4096
    assert run("Conv", ones, ones) == 4096
    assert run("GlobalAveragePool", ones.reshape(1, 1, -1)) == 1
    assert (run("Softmax", ones, axis=1) == 1 / 4096).all()


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij, bjk -> bik", [(2, 3, 4), (2, 4, 5)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ji", [(2, 3)]),
        ("i,i", [(3,), (3,)]),
        ("...ij,...jk", [(1, 2, 3), (4, 3, 5)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    random = Random()
    check("Einsum", *(random(*shape) for shape in shapes), equation=equation)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("axis", [None, 0, 2])
def test_softmax(op, opset, axis):
    check(op, 50 * Random()(2, 3, 4), opset=opset, axis=axis)


def test_log_softmax_keeps_small_probabilities():
    result = run("LogSoftmax", np.float32([[0, -20], [3, 3]]))
    np.testing.assert_allclose(result, [[-np.exp(-20), -20], [-np.log(2)] * 2], rtol=1e-6)


@pytest.mark.parametrize(("shape", "axis"), [((2, 3), 1), ((2, 3, 4), -1), ((2, 3, 1, 1), 1)])
def test_the_usual_old_softmax_stays_one_node(shape, axis):
    assert len(simplified(node_model("Softmax", Random()(*shape), axis=axis, opset=11)[0])) == 1


@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 4, 5)])
def test_batch_normalization(opset, shape):
    random = Random()
    check(
        "BatchNormalization", random(*shape), random(3), random(3), random(3), random.positive(3), opset=opset
    )


def test_batch_normalization_of_each_element():
    random = Random()
    parameters = [random.positive(3, 4) for _ in range(4)]
    check("BatchNormalization", random(2, 3, 4), *parameters, spatial=0, opset=7)


@pytest.mark.parametrize("axis", [-1, 1, 0])
def test_layer_normalization(axis):
    random = Random()
    x = random(2, 3, 4)
    check("LayerNormalization", x, random(*x.shape[axis:]), random(*x.shape[axis:]), axis=axis, outputs=3)
    check("RMSNormalization", x, random(*x.shape[axis:]), axis=axis, epsilon=0.1, opset=23)


def test_a_large_mean_does_not_swamp_the_variance():
    result = run("LayerNormalization", np.float32([[9999, 10001]]), np.ones(2, np.float32), epsilon=0.0)
    assert result.tolist() == [[-1, 1]]


def test_group_normalization_in_both_meanings():
    random = Random()
    x, scale, bias = random(2, 6, 4, 3), random(2), random(2)
    by_channel = [scale.repeat(3), bias.repeat(3)]
    check("GroupNormalization", x, *by_channel, num_groups=2, opset=21)
    expected = run("GroupNormalization", x, *by_channel, num_groups=2, opset=21)
    for knowledge in ("static", "unranked"):
        actual = run("GroupNormalization", x, scale, bias, num_groups=2, opset=18, knowledge=knowledge)
        np.testing.assert_array_equal(actual, expected)


def test_other_normalizations():
    random = Random()
    x = random(2, 6, 4, 3)
    check("InstanceNormalization", x, random(6), random(6), epsilon=0.01, opset=7)
    check("MeanVarianceNormalization", x, opset=13)
    check("LRN", x, size=5, alpha=0.5, beta=0.6, bias=2.0)
    for p in (1, 2):
        check("LpNormalization", x * (np.arange(3) > 0), axis=1, p=p, opset=13)


def recurrent_inputs(op, directions):
    random, width = Random(), {"RNN": 4, "GRU": 12, "LSTM": 16}[op]
    weights = [Fixed(random(directions, *shape) / 2) for shape in ((width, 5), (width, 4), (2 * width,))]
    inputs = [random(6, 3, 5), *weights, np.int32([6, 2, 0]), random(directions, 3, 4)]
    return inputs + [random(directions, 3, 4), random(directions, 12)] * (op == "LSTM")


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "given"),
    [
        ("RNN", {}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_recurrent(op, given, direction):
    inputs = recurrent_inputs(op, 2 if direction == "bidirectional" else 1)
    given = given | {"direction": direction, "hidden_size": 4, "outputs": 3 if op == "LSTM" else 2}
    check(op, *inputs, opset=14, **given)
    check(op, *inputs[:3], opset=7, **given)


def test_recurrent_activations_take_their_parameters_in_turn():
    given = {
        "activations": ["HardSigmoid", "Softsign", "LeakyRelu"],
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4],
    }
    check("LSTM", *recurrent_inputs("LSTM", 1), hidden_size=4, outputs=["", "y"], **given)
