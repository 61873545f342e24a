import itertools

import numpy as np
import pytest

from tests.core.ops.nn.harness import Fixed, Random, check, run

BYTES = [np.uint8, np.int8]
EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("dtype", [*BYTES, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "given"), [((), {}), ((1,), {}), ((5,), {"axis": -2}), ((2, 3, 4), {"block_size": 2})]
)
def test_quantize_and_back(dtype, shape, given):
    random = Random()
    scale, zero = random.positive(*shape) / 80, random.bytes(dtype, *shape)
    check("QuantizeLinear", random(2, 5, 4), scale, zero, opset=21, **given, **EXACT)
    check("DequantizeLinear", random.bytes(dtype, 2, 5, 4), scale, zero, opset=21, **given, **EXACT)


def test_quantize_rounds_to_even_and_saturates():
    x = np.float32([0.5, 1.5, 2.5, 1e30, np.inf, -np.inf])
    assert run("QuantizeLinear", x, np.float32(1), np.uint8(1), opset=10).tolist() == [1, 3, 3, 255, 255, 0]


@pytest.mark.parametrize(
    "x", [Random()(7, 9), Random().positive(5), -Random().positive(5), np.zeros(3, np.float32)]
)
def test_dynamic_quantization(x):
    check("DynamicQuantizeLinear", x, outputs=3, **EXACT)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
def test_integer_matmul_is_exact(left, right):
    random = Random()
    a, b = random.bytes(left, 2, 3, 700), random.bytes(right, 700, 4)
    a_zero, b_zero = random.bytes(left, 3), random.bytes(right, 4)
    expected = (a.astype(int) - a_zero[:, None]) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(run("MatMulInteger", a, b, a_zero, b_zero), expected)


def test_sums_beyond_float32_are_exact():
    ones = np.full(3001, 255, np.uint8)
    assert run("MatMulInteger", ones, ones) == 3001 * 255 * 255
    assert run("ConvInteger", ones.reshape(1, -1, 1), ones.reshape(1, -1, 1)) == 3001 * 255 * 255


def test_qlinear_matmul():
    random = Random()
    a = (random.bytes(np.uint8, 2, 3, 40), np.float32(0.02), np.uint8(120))
    b = (random.bytes(np.uint8, 40, 5), random.positive(5) / 50, random.bytes(np.uint8, 5))
    check("QLinearMatMul", *a, *b, np.float32(0.3), np.uint8(101), opset=10, **EXACT)


def test_integer_convolutions():
    random, given = Random(), {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    x, w = random.bytes(np.uint8, 2, 4, 6, 7), random.bytes(np.uint8, 6, 2, 3, 2)
    check("ConvInteger", x, w, np.uint8(9), np.uint8(200), **given, **EXACT)
    weights = (Fixed(w), random.positive(6) / 50, np.uint8(130))
    bias = random.bytes(np.int16, 6).astype(np.int32)
    check(
        "QLinearConv",
        x,
        np.float32(0.02),
        np.uint8(99),
        *weights,
        np.float32(0.2),
        np.uint8(101),
        bias,
        **given,
        **EXACT,
    )
