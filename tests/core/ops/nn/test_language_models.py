"""What ONNX Runtime's builders of language models write, against its kernels."""

import numpy as np
import pytest

from tests.core.ops.nn import harness
from tests.core.ops.nn.harness import Fixed, Random
from tests.helpers import assert_outputs_match, onnxruntime_outputs

RANKED = ("static", "dynamic")


def check(op, *inputs, **keywords):
    harness.check(f"com.microsoft.{op}", *inputs, **{"levels": RANKED} | keywords)


def grouped(new, past, room=None, batch=1, dtype=np.float32, width=16, knowledge="dynamic", **named):
    """A GroupQueryAttention and its feed. A keyword is an attribute, or a later input if it is an array."""
    random, later = (
        Random(),
        ("cos", "sin", "ids", "bias", "sink", "k_scale", "v_scale", "q_norm", "k_norm", "valid"),
    )
    shape = (batch, 2, past if room is None else room, width)
    caches = [random(*shape) if dtype == np.float32 else random.bytes(dtype, *shape) for _ in "kv"]
    if named.get("do_rotary"):
        named |= {"cos": Fixed(random(40, 8)), "sin": Fixed(random(40, 8))}
    lengths = past + named.get("valid", np.full(batch, new, np.int32))
    inputs = [*(random(batch, new, n) for n in (64, 32, 32)), *caches, lengths - 1, np.int32(past + new)]
    inputs += [named.pop(name, None) for name in later]
    given = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "knowledge": knowledge} | named
    return harness.node_model("com.microsoft.GroupQueryAttention", *inputs, **given)


def check_grouped(*arguments, rows=None, atol=2e-5, **keywords):
    """Only the first `rows` of the caches are specified."""
    for knowledge in RANKED:
        case = grouped(*arguments, knowledge=knowledge, **keywords)
        results = harness.interpret(*case), onnxruntime_outputs(*case)
        for outputs in results:
            outputs.update({name: outputs[name][:, :, :rows] for name in ("y1", "y2")})
        assert_outputs_match(*results, atol=atol)


@pytest.mark.parametrize(
    ("new", "past", "given"),
    [
        (4, 0, {"do_rotary": 1, "ids": np.array([[0, 0, 1, 2]])}),
        (3, 0, {"do_rotary": 1, "ids": np.array([[2, 0, 1], [5, 6, 7]]), "batch": 2}),
        (2, 3, {"do_rotary": 1, "ids": np.array([[9, 4]])}),
        (3, 2, {"qk_norm_epsilon": 1e-6, "kv_cache_bit_width": 0}),
        (3, 2, {"causal": 0}),
        (3, 2, {"qk_output": 2, "outputs": 4}),
    ],
)
def test_forms_of_grouped_attention(new, past, given):
    check_grouped(new, past, **given)


@pytest.mark.parametrize("room", [4, 6])
@pytest.mark.parametrize(("new", "past"), [(2, 0), (9, 0), (1, 4), (1, 6), (2, 3), (3, 11), (8, 7), (1, 20)])
def test_a_sliding_cache(new, past, room):
    slack, total = room - 3, past + new
    rows = total + slack * (min(room - total, 0) // slack)
    check_grouped(new, past, room, rows=rows, local_window_size=4, sliding_window_cache=1, do_rotary=1)


@pytest.mark.parametrize(("dtype", "bits"), [(np.int8, 8), (np.uint8, 4)])
@pytest.mark.parametrize(("kind", "shape"), [("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 2, 1, 16))])
@pytest.mark.parametrize(("new", "past"), [(1, 3), (3, 0)])
def test_a_quantized_cache(new, past, dtype, bits, kind, shape):
    scales = {f"{name}_scale": Random(n).positive(*shape) * 4 / 2**bits for n, name in enumerate("kv")}
    given = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    check_grouped(new, past, dtype=dtype, width=2 * bits, **scales, **given)


def test_padded_chunks_of_queries():
    valid = np.int32([3, 1])
    case = grouped(3, 2, 8, batch=2, valid=valid, do_rotary=1)
    actual, expected = (
        run(*case)["y0"][np.arange(3) < valid[:, None]] for run in (harness.interpret, onnxruntime_outputs)
    )
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_norms_of_queries_and_keys_are_those_of_the_unfused_graph():
    """ONNX Runtime has this form only on a GPU."""
    weights = Random(5)(2, 16)
    actual = harness.interpret(*grouped(3, 2, q_norm=weights[0], k_norm=weights[1], k_norm_epsilon=0.5))
    model, feed = grouped(3, 2)
    for name, weight, epsilon in zip(("x0", "x1"), weights, (1e-6, 0.5), strict=True):
        heads = feed[name].reshape(1, 3, -1, 16)
        feed[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(
            1, 3, -1
        )
    assert_outputs_match(actual, onnxruntime_outputs(model, feed))


def test_a_layer_that_shares_the_cache_of_another():
    model, feed = grouped(2, 3, 5, do_rotary=1)
    feed |= {name: feed[name][:, :0] for name in ("x1", "x2")}
    assert_outputs_match(harness.interpret(model, feed), onnxruntime_outputs(model, feed))


@pytest.mark.parametrize(("queries", "keys"), [(3, 5), (1, 5), (5, 3), (3, 3)])
def test_unidirectional_attention_with_another_number_of_keys(queries, keys):
    random = Random()
    inputs = (random(2, queries, 16), random(2, keys, 16), random(2, keys, 16))
    check("MultiHeadAttention", *inputs, num_heads=2, unidirectional=1)


def test_the_scores_of_cross_attention():
    random = Random()
    inputs = (random(2, 3, 16), random(2, 2, 5, 8), random(2, 2, 5, 8), None, None, random(1, 2, 3, 5))
    model, feed = harness.node_model(
        "com.microsoft.MultiHeadAttention", *inputs, num_heads=2, outputs=["y", "", "", "scores"]
    )
    model.graph.output[1].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    assert_outputs_match(harness.interpret(model, feed), onnxruntime_outputs(model, feed))


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "given"),
    [
        ((2, 3, 32), {"num_heads": 2}),
        ((2, 2, 3, 24), {"rotary_embedding_dim": 16, "num_heads": 2, "interleaved": 1, "scale": 0.5}),
    ],
)
def test_multimodal_rotary_embedding(shape, given, layout):
    random = Random()
    inputs = (
        random(*shape),
        np.array(random.ints(0, 9, (3, 2, 3))),
        Fixed(random(10, 8)),
        Fixed(random(10, 8)),
    )
    check("MRotaryEmbedding", *inputs, mrope_section=[4, 3, 1], mrope_layout=layout, **given)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(
    ("queries", "keys", "values", "decays", "rates"), [(4, 2, 2, 2, 2), (2, 2, 4, 16, 1)]
)
def test_linear_attention(rule, queries, keys, values, decays, rates):
    random = Random()
    inputs = [
        random(2, 5, 4 * queries),
        random(2, 5, 4 * keys) / 2,
        random(2, 5, 3 * values),
        random(2, values, 4, 3),
    ]
    inputs += [-random.positive(2, 5, decays) if "gated" in rule else None]
    inputs += [random.positive(2, 5, rates) / 2] * ("delta" in rule)
    check("LinearAttention", *inputs, q_num_heads=queries, kv_num_heads=values, update_rule=rule, outputs=2)


def test_the_layers_around_linear_attention():
    random = Random()
    x, weights = random(2, 6, 5), Fixed(random(6, 1, 3))
    check("CausalConvWithState", x, weights, outputs=2)
    check(
        "CausalConvWithState", x[..., :1], weights, random(6), random(2, 6, 2), activation="silu", outputs=2
    )
    check(
        "CausalConvWithState",
        random(2, 5, 6),
        weights,
        None,
        random(2, 4, 6),
        dilation=2,
        channels_last=1,
        outputs=2,
    )
    check("LinearAttentionGate", x, random(5), random(5), 2 * x, outputs=2)
    check("GatedRMSNorm", random(2, 3, 8), random(4), random(2, 3, 8))
    check("GatedRMSNorm", x, random(5), -x, activation="sigmoid", epsilon=0.1)
    check("GatedAdd", x, x * x, random(2, 6, 1))


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
    "swiglu_limit": 0.7,
    "normalize_routing_weights": 1,
}


@pytest.mark.parametrize(
    "given", [SWIGLU, CLAMPED, *({"activation_type": name} for name in ("relu", "gelu", "silu"))]
)
def test_experts(given):
    random, width = Random(), 32 if "swiglu_fusion" in given else 16
    layers = (random(4, width, 8) / 3, random(4, width), random(4, 8, 16) / 4, random(4, 8))
    check("MoE", random(2, 3, 8), random(6, 4), *map(Fixed, layers), k=2, **given)


@pytest.mark.parametrize("given", [SWIGLU, CLAMPED])
@pytest.mark.parametrize(
    ("bits", "block", "with_zeros"), [(4, 0, False), (8, 0, False), (4, 32, False), (4, 32, True)]
)
def test_quantized_experts(bits, block, with_zeros, given):
    random, layers, zeros = Random(), [], []
    for width in (128, 64):
        scales = random.positive(4, width, *([64 // block] if block else [])) / 2**bits / 2
        layers += [Fixed(random.bytes(np.uint8, 4, width, 8 * bits)), Fixed(scales), Fixed(random(4, width))]
        zeros += [Fixed(random.bytes(np.uint8, 4, width, 1))] * with_zeros
    given = given | {"k": 2, "expert_weight_bits": bits, "block_size": block or None}
    check("QMoE", random(5, 64), random(5, 4), *layers, None, None, None, *zeros, atol=1e-4, **given)
