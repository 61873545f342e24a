"""Weights of 4 and 8 bits, which stay packed."""

import ml_dtypes
import numpy as np
import pytest

import tensorbus
from tensorbus.errors import ExecutionError
from tensorbus_cpu._jit import target
from tests.core.ops.nn.harness import Fixed, node_model
from tests.helpers import normal, onnxruntime_outputs, relative_error, text_model


def load(model, isa="auto", **options):
    return tensorbus.load(model, options={"cpu": {"isa": isa, "threads": 1} | options})


def labels(model):
    return [step.label for step in model.steps]


def integers(low, high, *shape, dtype=np.uint8):
    return np.random.default_rng(high).integers(low, high, shape).astype(dtype)


def n_bits(bits, block, has_zeros, level, depth=128, columns=41):
    blocks = -(-depth // block)
    weights = integers(0, 256, columns, blocks, block * bits // 8)
    zeros = Fixed(integers(0, 255, columns, -(-blocks * bits // 8))) if has_zeros else None
    given = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    inputs = (normal(1, 2, depth), Fixed(weights), Fixed(normal(columns, blocks)), zeros)
    inputs += (None, Fixed(normal(columns)))
    return node_model("com.microsoft.MatMulNBits", *inputs, knowledge="dynamic", **given)[0]


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros", "level"),
    [(4, 32, False, 4), (4, 16, True, 4), (8, 64, True, 4), (4, 128, True, 0)],
)
def test_matmul_n_bits(isa, guarded, bits, block, has_zeros, level):
    model = load(n_bits(bits, block, has_zeros, level), isa)
    for shape in [(1, 1), (3, 21), (2, 0)]:
        feed = {"x0": normal(*shape, 128)}
        feed["x0"][:, :1, :32] = 0
        exact = onnxruntime_outputs(n_bits(bits, block, has_zeros, 0), feed)["y0"]
        error = relative_error(model.run(feed)["y0"], exact) if exact.size else 0
        # Rounding normal numbers to 127 steps of their peak costs 0.4 to 0.6%.
        assert error < (8e-3 if f"MatMul(int{bits} x int8)" in labels(model) else 1e-6)
    assert any(label.startswith(f"MatMul(int{bits} x ") for label in labels(model))
    assert level == 4 or f"MatMul(int{bits} x float32)" in labels(model)


def test_rounded_activations_are_as_exact_as_onnx_runtimes():
    feed = {"x0": normal(1, 50, 128)}
    exact, theirs = (onnxruntime_outputs(n_bits(4, 32, True, level), feed)["y0"] for level in (0, 4))
    ours = load(n_bits(4, 32, True, 4)).run(feed)["y0"]
    assert relative_error(ours, exact) <= 1.05 * relative_error(theirs, exact)


@pytest.mark.skipif("avx2" not in target.host_targets(), reason="needs AVX2")
def test_accuracy_level_4_multiplies_in_integers():
    model = load(n_bits(4, 32, False, 4), "avx2")
    model.run({"x0": normal(1, 2, 128)})
    assert labels(model) == ["MatMul(int4 x int8)"]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_spoils_only_its_own_row(poison):
    x = normal(1, 3, 128)
    x[0, 1, 70] = poison
    finite = np.isfinite(load(n_bits(4, 32, False, 4)).run({"x0": x})["y0"][0])
    assert finite[[0, 2]].all()
    assert not finite[1].any()


def test_a_ragged_last_block_is_dequantised():
    model, feed = n_bits(4, 32, True, 0, depth=72), {"x0": normal(1, 3, 72)}
    assert relative_error(load(model).run(feed)["y0"], onnxruntime_outputs(model, feed)["y0"]) < 1e-6


@pytest.mark.parametrize(
    ("dtype", "low", "high", "attributes", "scale_shape", "label"),
    [
        (ml_dtypes.int4, -8, 8, "axis = 1, block_size = 32", (37, 2), "int4"),
        (ml_dtypes.uint4, 0, 16, "axis = 1, block_size = 16", (37, 4), "int4"),
        (np.int8, -128, 128, "axis = 0", (37,), "int8"),
        (np.uint8, 0, 256, "axis = 1", (), "int8"),
        (np.int8, -128, 128, "axis = 1", (64,), None),
        (np.int8, -128, 128, "axis = 0, block_size = 32", (2, 64), None),
    ],
)
def test_dequantised_matrices_as_weights_and_as_embeddings(dtype, low, high, attributes, scale_shape, label):
    model = text_model(
        f"""g (int64[n] ids) => (float[n, 37] y, float[n, 37] z, float[n, 64] rows) {{
            w = DequantizeLinear<{attributes}>(q, scale, zero)
            rows = Gather(w, ids)
            y = Gemm<transB = 1, alpha = 0.5>(rows, w, bias)
            t = Transpose(w)
            z = MatMul(rows, t)
        }}""",
        21,
        q=integers(low, high, 37, 64, dtype=dtype),
        scale=np.asarray(normal(*scale_shape).astype(np.float16), np.float32),
        zero=integers(low, high - 1, *scale_shape, dtype=dtype),
        bias=normal(37),
    )
    loaded, feed = load(model), {"ids": np.array([0, 36, -3, 17, 32])}
    actual = loaded.run(feed)
    for name, expected in onnxruntime_outputs(model, feed, optimise=False).items():
        assert relative_error(actual[name], expected) < 1e-6
    packed = [f"Gather({label})", f"Gemm({label} x float32)", f"MatMul({label} x float32)"]
    assert labels(loaded) == (packed if label else ["Gather", "Gemm", "MatMul"])
    with pytest.raises(ExecutionError, match="index 37 is out of bounds"):
        loaded.run({"ids": np.array([1, 37])})


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_quantised_embeddings(bits, has_zeros):
    table, zeros = integers(0, 256, 50, 64 * bits // 8), integers(0, 255, 50, 2 * bits // 8)
    inputs = Fixed(table), np.array([[3, 49], [0, 33]]), Fixed(normal(50, 2)), *[Fixed(zeros)] * has_zeros
    model, feed = node_model("com.microsoft.GatherBlockQuantized", *inputs, bits=bits, block_size=32)
    loaded = load(model)
    np.testing.assert_array_equal(loaded.run(feed)["y0"], onnxruntime_outputs(model, feed)["y0"])
    assert labels(loaded) == [f"Gather(int{bits})"]


@pytest.mark.parametrize(
    ("kind", "shape", "zero_shape"),
    [
        ("u4", (160, 4, 32), (160, 4, 1)),
        ("i4", (160, 2, 64), None),
        ("u4", (160, 4, 32), ()),
        ("u8", (160, 128), (160, 1)),
    ],
)
def test_openvinos_compressed_weights(tmp_path, kind, shape, zero_shape):
    ov = pytest.importorskip("openvino")
    op, element = ov.opset13, getattr(ov.Type, kind)
    low, high = {"u4": (0, 16), "i4": (-8, 8), "u8": (0, 256)}[kind]

    def widened(*sizes):
        values = integers(low, high, *sizes, dtype=int).ravel().tolist()
        return op.convert(ov.op.Constant(element, ov.Shape(sizes), values), "f16")

    weights = widened(*shape) if zero_shape is None else op.subtract(widened(*shape), widened(*zero_shape))
    scales = 2.0 ** integers(-3, 3, *shape[:-1], 1, dtype=np.float16)  # so that float16 rounds nothing
    weights = op.multiply(weights, op.constant(scales))
    weights = op.convert(op.reshape(weights, [160, 128], False) if len(shape) == 3 else weights, "f32")
    ids = op.parameter([1, -1], np.int64, name="ids")
    logits = op.matmul(op.gather(weights, ids, 0), weights, False, True)
    ov.save_model(ov.Model([logits], [ids]), path := tmp_path / "model.xml")

    feed, loaded = {"ids": np.array([[5, 159, 0]])}, load(path)
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    expected = ov.Core().compile_model(path, "CPU", exact)(feed)[0]
    assert relative_error(*loaded.run(feed).values(), expected) < 1e-6
    assert labels(loaded) == [f"Gather(int{kind[1]})", f"MatMul(int{kind[1]} x float32)"]
