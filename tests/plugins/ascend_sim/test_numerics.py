"""Rounding, overflow and the precision modes, against arithmetic."""

import json

import numpy as np
import pytest

import tensorbus
from tests.helpers import normal, onnxruntime_outputs, relative_error
from tests.plugins.ascend_sim.support import dense, graph, half, load, residual

pytestmark = pytest.mark.filterwarnings("error::tensorbus.TensorbusWarning")


def overflows(node):
    return pytest.warns(tensorbus.TensorbusWarning, match=f"overflow, first at node '{node}'")


def test_every_node_is_rounded_to_float16():
    x, k = normal(5, 7), normal(7, seed=1)
    model = load(graph("g (float[5, 7] x) => (float[5, 7] y) { a = Mul(x, k) y = Add(a, x) }", k=k))
    y = model.run({"x": x})["y"]
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, half(half(half(x) * half(k)) + half(x)))


def test_the_cube_accumulates_in_float32():
    model = graph("g (float[1, 4096] x) => (float[1, 1] y) { y = MatMul(x, w) }", w=np.ones((4096, 1), "f"))
    # A float16 accumulator would stop at 2048.
    assert load(model).run({"x": np.ones((1, 4096), "f")})["y"].item() == 4096


@pytest.mark.parametrize(
    ("options", "kernels", "product", "scaled"),
    [
        ({}, ["cube", "cube"], half, half),
        ({"precision_mode": "allow_fp32_to_fp16"}, ["cube", "vector"], half, np.asarray),
        ({"precision_mode": "must_keep_origin_dtype"}, ["aicpu", "vector"], np.asarray, np.asarray),
        ({"keep_dtype": ["y"]}, ["cube", "vector"], half, np.asarray),
        ({"keep_dtype": ["product"]}, ["aicpu", "vector"], np.asarray, half),
    ],
)
def test_precision_modes(options, kernels, product, scaled):
    x, w, k = normal(9, 1), normal(1, 5, seed=1), normal(5, seed=2)
    source = graph(
        "g (float[9, 1] x) => (float[9, 5] y) { product = MatMul(x, w) y = Mul(product, k) }", w=w, k=k
    )
    model = load(source, **options)
    assert [record.kernel for record in model.placement] == kernels
    expected = scaled(scaled(product(product(x) * product(w))) * scaled(k))
    np.testing.assert_array_equal(model.run({"x": x})["y"], expected)


def squares():
    return graph(
        "g (float[3] x) => (float[3] y) { twice = Add(x, x) square = Mul(twice, twice) y = Mul(square, k) }",
        k=np.float32(0.25),
    )


@pytest.mark.parametrize(("soc", "result"), [("Ascend310P3", 65504 / 4), ("Ascend910B4", np.inf)])
def test_overflow_saturates_or_gives_infinity_and_names_its_node(soc, result):
    model = load(squares(), soc=soc)
    with overflows("square"):
        y = model.run({"x": np.array([1, 200, -300], "f")})["y"]
    np.testing.assert_array_equal(y, [1, result, result])
    assert model.counters == {"overflow": {"square": 2}}
    assert [step.counters for step in model.steps if step.counters] == [{"overflow": 2}]


def test_keep_dtype_cures_overflow():
    y = load(squares(), keep_dtype=["square", "y"]).run({"x": np.array([1, 200, -128], "f")})["y"]
    np.testing.assert_array_equal(y, [1, 40000, 16384])


@pytest.mark.parametrize(
    ("activation", "sign", "result"), [("Relu", -1, 0), ("Sigmoid", 1, 1), ("Tanh", -1, -1)]
)
@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B4"])
def test_overflow_that_a_fused_node_hides_is_found(activation, sign, result, soc):
    source = graph(
        f"g (float[1, 2] x) => (float[1, 1] y) "
        f"{{ big = MatMul(x, w) more = Add(big, k) y = {activation}(more) }}",
        w=np.full((2, 1), 300 * sign, "f"),
        k=np.float32(1),
    )
    with overflows("big"):
        assert load(source, soc=soc).run({"x": np.full((1, 2), 300, "f")})["y"].item() == result


def test_an_input_beyond_the_range_is_blamed_on_its_reader():
    model = load(graph("g (float[2] x) => (float[2] y) { y = Abs(x) }"))
    with overflows("y"):
        np.testing.assert_array_equal(model.run({"x": np.array([-1e6, 2], "f")})["y"], [65504, 2])


def test_the_largest_value_and_given_infinities_are_no_overflow():
    model = load(graph("g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    y = model.run({"x": np.array([65519, np.inf, np.nan, 1], "f")})["y"]
    np.testing.assert_array_equal(y, [-65504, -np.inf, np.nan, -1])
    assert model.counters == {}


@pytest.mark.parametrize("size", [2, 5000])
@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910B4"])
def test_a_constant_beyond_the_range_is_clamped(size, soc):
    mask = np.resize(np.array([-3e38, 1], "f"), size)
    source = graph(f"g (float[{size}] x) => (float[{size}] y) {{ y = Mul(x, mask) }}", mask=mask)
    with pytest.warns(tensorbus.TensorbusWarning, match="constant 'mask' .* clamped to -65504"):
        model = load(source, soc=soc)
    np.testing.assert_array_equal(model.run({"x": np.ones(size, "f")})["y"], np.maximum(mask, -65504))


def test_the_maximum_of_nothing_is_no_overflow():
    model = load(graph("g (float[0] x) => (float[1] y) { y = ReduceLogSumExp(x) }"))
    assert model.run({"x": []})["y"].item() == -np.inf


def test_an_integer_products_sums_are_scaled_before_they_are_rounded():
    source = graph(
        """g (float[1, 64] x) => (float[1, 1] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero)
            real = Cast<to=1>(sums)
            scales = Mul(scale, step)
            y = Mul(real, scales)
        }""",
        w=np.full((64, 1), 100, np.int8),
        step=np.float32(1e-5),
    )
    assert load(source).run({"x": np.ones((1, 64), "f")})["y"].item() == pytest.approx(0.064, rel=1e-3)


def test_a_misspelt_kept_node_is_reported():
    with pytest.warns(tensorbus.TensorbusWarning, match="Did you mean 'product'"):
        load(dense(), keep_dtype=["prodcut"])


def test_dumped_intermediates_are_float16_values(tmp_path):
    tensorbus.load(residual(), "ascend_sim", dump=tmp_path).run({"x": normal(1, 8, 12, 12)})
    (index,) = tmp_path.rglob("index.jsonl")
    arrays = [np.load(path) for path in index.parent.glob("*.npy")]
    assert len(arrays) == sum("file" in json.loads(line) for line in index.read_text().splitlines()) >= 8
    for array in arrays:
        assert array.any()
        np.testing.assert_array_equal(array, half(array))


@pytest.mark.parametrize("mode", ["force_fp16", "allow_fp32_to_fp16", "must_keep_origin_dtype"])
def test_quantised_products_run_on_the_int8_cube(mode):
    rng = np.random.default_rng(0)
    source = graph(
        """g (float[1, 8, 6, 6] x) => (float[1, 4, 4, 4] y) {
            q = QuantizeLinear(x, scale, zero)
            real = DequantizeLinear(q, scale, zero)
            filters = DequantizeLinear<axis=0>(w, scales)
            conv = Conv(real, filters, b)
            y = Relu(conv)
        }""",
        scale=np.float32(1 / 32),
        zero=np.uint8(128),
        w=rng.integers(-127, 128, (4, 8, 3, 3), np.int8),
        scales=rng.uniform(0.001, 0.01, 4).astype("f"),
        b=normal(4),
    )
    inputs, model = {"x": half(normal(1, 8, 6, 6))}, load(source, precision_mode=mode)
    assert {record.node: record.kernel for record in model.placement}["conv"] == "cube int8"
    expected = onnxruntime_outputs(source, inputs, optimise=False)["y"]
    assert relative_error(model.run(inputs)["y"], expected) < 5e-4
