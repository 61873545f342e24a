import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorbus
from tests.core.ops.nn import harness
from tests.core.ops.nn.harness import Fixed, Random
from tests.helpers import assert_outputs_match, onnxruntime_outputs


def check(op, *inputs, **keywords):
    harness.check(f"com.microsoft.{op}", *inputs, **keywords)


def test_gelus():
    x, bias = 3 * Random()(2, 3, 8), Random(1)(8)
    check("Gelu", x)
    check("BiasGelu", x, bias)
    check("FastGelu", x)
    check("FastGelu", x, bias)
    check("QuickGelu", x)
    check("QuickGelu", x, alpha=1.0)


def test_normalizations():
    random, outputs = Random(), ["y", "", "", "sum"]
    x, skip, scale, shift, bias = random(2, 3, 8), random(2, 3, 8), random(8), random(8), random(8)
    check("SkipLayerNormalization", x, skip[0], scale)
    check("SkipLayerNormalization", x, skip, scale, shift, bias, epsilon=0.1, outputs=outputs)
    check("SkipSimplifiedLayerNormalization", x, skip, scale, bias, epsilon=0.1, outputs=outputs)
    harness.check("SimplifiedLayerNormalization", x, scale, epsilon=0.1, opset=14)


@pytest.mark.parametrize("full", [False, True])
def test_embeddings(full):
    random, ids = Random(), np.int32([[1, 5, 2], [0, 3, 3]])
    words, positions, segments = (Fixed(random(rows, 8)) for rows in (6, 7, 2))
    scale, bias = random(8), random(8)
    if full:
        inputs = (
            ids,
            ids % 2,
            words,
            positions,
            segments,
            scale,
            bias,
            np.int32([[1, 1, 0], [1, 0, 0]]),
            ids + 1,
        )
    else:
        inputs = (ids, None, words, positions, None, scale, bias)
    check("EmbedLayerNormalization", *inputs, outputs=3)


def test_quantized_embeddings():
    random, ids = Random(), np.int32([[1, 5, 2], [0, 3, 3]])
    tables = [Fixed(random.bytes(np.uint8, *shape)) for shape in ((6, 8), (7, 8), (2, 8), (8,), (8,))]
    scales, zeros = [random.positive() / 50 for _ in tables], [random.bytes(np.uint8) for _ in tables]
    check("QEmbedLayerNormalization", ids, ids % 2, *tables, np.ones_like(ids), *scales, *zeros, outputs=2)


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.uint8, 4), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)]
)
@pytest.mark.parametrize("with_zero_points", [False, True])
def test_gather_of_quantized_blocks(dtype, bits, with_zero_points):
    random, per_element = Random(), 8 // bits if dtype is np.uint8 else 1
    table, zeros = (Fixed(random.bytes(np.uint8, 5, n // per_element).astype(dtype)) for n in (64, 4))
    inputs = (table, np.array([[4, 0, 2]]), Fixed(random(5, 4)), zeros if with_zero_points else None)
    check("GatherBlockQuantized", *inputs, bits=bits, block_size=16)


@pytest.mark.parametrize("flags", [(), ("transA",), ("transB",), ("transBatchA", "transBatchB", "transB")])
def test_fused_matmul(flags):
    levels = ["static", "dynamic"] + ["unranked"] * (len(flags) < 2)
    x, y = Random()(3, 3, 3, 3), Random(1)(3, 3, 3, 3)
    check("FusedMatMul", x, y, alpha=0.5, levels=levels, **dict.fromkeys(flags, 1))


def test_fused_activations():
    random = Random()
    check(
        "FusedGemm",
        random(3, 4),
        random(5, 4),
        random(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    )
    inputs = (random(1, 2, 5, 5), random(3, 2, 3, 3), random(3), random(1, 3, 5, 5))
    for activation, parameters in [("Relu", None), ("Clip", [0.0, 6.0]), ("HardSigmoid", [0.3, 0.4])]:
        check(
            "FusedConv", *inputs, auto_pad="SAME_UPPER", activation=activation, activation_params=parameters
        )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zero_points", [False, True])
def test_matmul_n_bits(bits, with_zero_points):
    random = Random()
    weights = (Fixed(random.bytes(np.uint8, 5, 3, 2 * bits)), Fixed(random.positive(15) / 2**bits))
    zeros = Fixed(random.bytes(np.uint8, 5, -(-3 * bits // 8))) if with_zero_points else None
    check(
        "MatMulNBits", random(2, 3, 40), *weights, zeros, None, random(5), K=40, N=5, bits=bits, block_size=16
    )


def test_integer_products():
    random = Random()
    a, b = random.bytes(np.uint8, 3, 8), random.bytes(np.uint8, 8, 5)
    scale, zero, bias = random.positive(5) / 100, random.bytes(np.uint8, 5), random(5)
    check("DynamicQuantizeMatMul", random(2, 3, 8), b, scale, zero, bias)
    check("MatMulIntegerToFloat", a, b, np.float32(0.02), scale, np.uint8(7), zero, bias)
    inputs = (a, np.float32(0.02), np.uint8(100), b.T, scale, zero, np.arange(5, dtype=np.int32) * 99)
    check("QGemm", *inputs, transB=1, alpha=0.5)
    check("QGemm", *inputs, np.float32(0.1), np.uint8(128), transB=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_operators(dtype):
    random = Random()
    x, y = ((random.bytes(dtype, 2, 3, 4, 5), random.positive() / 50, dtype(zero)) for zero in (100, 90))
    result, ranked = (np.float32(0.031), dtype(20)), ("static", "dynamic")
    check("QuantizeLinear", random(2, 3), *result)
    check("DequantizeLinear", *x)
    check("QLinearAdd", *x, *y, *result)
    check("QLinearMul", *x, *y, *result)
    check("QLinearSigmoid", *x, *result)
    check("QLinearLeakyRelu", *x, *result, alpha=0.1)
    check("QLinearConcat", *result, *x, *y, axis=1)
    check("QLinearAveragePool", *x, *result, kernel_shape=[2, 2])
    for channels_last in (0, 1):
        check("QLinearGlobalAveragePool", *x, *result, channels_last=channels_last, levels=ranked)
    lowest = Fixed(np.iinfo(dtype).min, dtype)
    for opset in (11, 13):
        model, feed = harness.node_model(
            "com.microsoft.QLinearSoftmax", *x, Fixed(1 / 256, np.float32), lowest, axis=1
        )
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
        assert_outputs_match(harness.interpret(model, feed), onnxruntime_outputs(model, feed))


@pytest.mark.parametrize("form", ["float zero points", "groups"])
def test_matmul_n_bits_as_hqq_and_gptq_write_it(form):
    random = Random()
    weights = (Fixed(random.bytes(np.uint8, 5, 3, 8)), Fixed(random.positive(15) / 16))
    rest = [Fixed(8 + random(15))]
    if form == "groups":
        rest = [None, Fixed(random.ints(0, 2, 48), np.int32)]
    check("MatMulNBits", random(2, 48), *weights, *rest, K=48, N=5, bits=4, block_size=16)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "block_size"), [(128, 64), (37, 16)])
def test_matmul_bnb4(quant_type, depth, block_size):
    random, count = Random(), depth * 5
    weights = Fixed(random.bytes(np.uint8, -(-count // 2))), Fixed(random.positive(-(-count // block_size)))
    given = {"K": depth, "N": 5, "block_size": block_size, "quant_type": quant_type}
    check("MatMulBnb4", random(2, 3, depth), *weights, **given)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("weight_type", ["QInt8", "QUInt8"])
def test_a_dynamically_quantized_lstm_runs_natively(tmp_path, per_channel, direction, weight_type):
    from onnxruntime import quantization

    random, count = Random(), 1 + (direction != "forward")
    weights = [Fixed(random(count, *shape) * 0.3) for shape in ((64, 12), (64, 16), (128,))]
    inputs = (random(9, 2, 12), *weights, None, random(count, 2, 16) / 2, random(count, 2, 16))
    plain, feed = harness.node_model(
        "LSTM", *inputs, outputs=3, opset=17, hidden_size=16, direction=direction
    )
    path, kind = tmp_path / "small.onnx", getattr(quantization.QuantType, weight_type)
    quantization.quantize_dynamic(plain, path, per_channel=per_channel, reduce_range=True, weight_type=kind)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load(path).graph.node}
    with tensorbus.load(path) as model:
        assert {record.kernel for record in model.placement} == {"jit"}
        # ONNX Runtime also rounds the inputs and the state to 8 bits.
        assert_outputs_match(model.run(feed), onnxruntime_outputs(path, feed), atol=3e-2)


def test_quantized_operators_of_saved_optimised_models():
    random, ranked = Random(), ("static", "dynamic")
    x, y = (
        (random.bytes(np.uint8, 2, 5, 5, 4), random.positive() / 50, np.uint8(zero)) for zero in (100, 90)
    )
    result = (np.float32(0.31), np.uint8(120))
    check("QLinearWhere", random(2, 5, 5, 4) > 0, *x, *y, *result)
    check("NhwcMaxPool", x[0], kernel_shape=[2, 3], pads=[1, 0, 0, 1], levels=ranked)
    weights = (Fixed(random.bytes(np.uint8, 3, 4, 2, 2)), np.float32(0.01), np.uint8(128))
    check("QLinearConv", *x, *weights, *result, channels_last=1, auto_pad="SAME_UPPER", levels=ranked)
    check("MatMulInteger16", random.bytes(np.int16, 2, 3) // 9, random.bytes(np.int16, 3, 4))


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1), (9, 40), (1, 12, 5)])
def test_dynamic_time_warping(shape):
    costs = Random()(*shape)
    check("DynamicTimeWarping", costs)
    check("DynamicTimeWarping", costs.round())  # with ties


def test_plain_operators():
    random, ranked = Random(), ("static", "dynamic")
    x = random(2, 3, 4, 4)
    check("Inverse", x + 4 * np.eye(4, dtype=np.float32))
    check("Trilu", x, np.array(1), upper=0)
    check("GatherND", x, np.array([[1, 2], [0, 0]]))
    check("GridSample", x, random(2, 3, 3, 2), padding_mode="border")
    check("ExpandDims", x, np.int32(-2))
    check("Range", np.float32(1), np.float32(4.5))
    check("Unique", np.float32([2, 1, 1, 3, 2]), outputs=3)
    check("UnfoldTensor", x, dim=2, size=2, step=2, levels=ranked)
    check("TransposeMatMul", x, x, transA=1, alpha=0.5)
    check("Pad", x, np.array([0, 0, 1, 0, 0, 1, 0, 2]), np.float32([3]))
    for pads in (np.array([1, 0, 1, 2]), Fixed([1, 0, 1, 2])):
        check("ConvTransposeWithDynamicPads", x, Fixed(random(3, 2, 3, 3)), pads, strides=[2, 2])
