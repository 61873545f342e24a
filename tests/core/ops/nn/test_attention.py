import numpy as np
import pytest

from tests.core.ops.nn.harness import Fixed, Random, check, run

RANKED = ("static", "dynamic")
MASKS = {
    "none": lambda keys: None,
    "ends": lambda keys: np.int32([keys, 2]),
    "ends and starts": lambda keys: np.int32([keys, 3, 0, 0]),
    "by key": lambda keys: np.int32(np.arange(keys) < [[keys], [2]]),
    "by query": lambda keys: np.int32(np.arange(2 * 3 * keys).reshape(2, 3, keys) % keys != 1),
}


@pytest.mark.parametrize("groups", [4, 2, 1])
@pytest.mark.parametrize("given", [{}, {"is_causal": 1}, {"scale": 0.3, "softcap": 1.5}])
def test_attention(groups, given):
    random, heads = Random(), {"q_num_heads": 4, "kv_num_heads": groups}
    past = (random(2, groups, 2, 6), random(2, groups, 2, 5))
    packed = (random(2, 3, 24), random(2, 3, groups * 6), random(2, 3, groups * 5))
    check("Attention", *packed, random(3, 5), *past, outputs=3, opset=23, **heads, **given)
    check("Attention", random(2, 4, 2, 6), *past, opset=23, **given)


def test_a_query_that_sees_no_key_gives_zeros():
    x = np.ones((1, 1, 2, 2), np.float32)
    result = run("Attention", x, x, x, np.array([[True, False], [False, False]]), opset=23)
    assert result.tolist() == [[[[1, 1], [0, 0]]]]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [0, 4])
@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)])
def test_rotary_embedding(interleaved, width, shape):
    random, positions = Random(), np.array([[0, 1, 2], [5, 3, 4]])
    x, caches = random(*shape), [random(9, (width or 8) // 2) for _ in range(2)]
    given = {"interleaved": interleaved, "rotary_embedding_dim": width, "levels": RANKED}
    check("RotaryEmbedding", x, *caches, positions, num_heads=2, opset=23, **given)
    for ids in (positions, np.array([4])):
        check("com.microsoft.RotaryEmbedding", x, ids, *caches, num_heads=2 if width else 0, **given)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_microsoft_attention(mask, unidirectional):
    random, given = Random(), {"num_heads": 2, "unidirectional": unidirectional, "levels": RANKED}
    x, w, bias = random(2, 3, 6), Fixed(random(6, 24)), Fixed(random(24))
    check("com.microsoft.Attention", x, w, bias, MASKS[mask](5), random(2, 2, 2, 2, 4), outputs=2, **given)
    uneven = {"qkv_hidden_sizes": [6, 6, 12], "scale": 0.2}
    check("com.microsoft.Attention", x, w, bias, MASKS[mask](3), None, random(1, 2, 3, 3), **uneven, **given)


def test_quantized_attention():
    random = Random()
    x, w = random.bytes(np.uint8, 2, 3, 8), Fixed(random.bytes(np.uint8, 8, 24))
    rest = (
        np.float32(0.01),
        random.positive(24) / 200,
        np.int32([3, 2]),
        np.uint8(120),
        random.bytes(np.uint8, 24),
    )
    check("com.microsoft.QAttention", x, w, random(24), *rest, num_heads=2, levels=RANKED)


@pytest.mark.parametrize("mask", ["none", "ends", "by key", "by query"])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention(mask, unidirectional):
    random, given = Random(), {"num_heads": 2, "unidirectional": unidirectional, "levels": RANKED}
    inputs = [
        random(2, 3, 8),
        random(2, 3, 8),
        random(2, 3, 8),
        random(24),
        MASKS[mask](5),
        random(1, 2, 3, 5),
    ]
    check(
        "com.microsoft.MultiHeadAttention",
        *inputs,
        random(2, 2, 2, 4),
        random(2, 2, 2, 4),
        outputs=3,
        **given,
    )


def test_packed_inputs_mean_the_same_as_separate_ones():
    packed = Random()(2, 3, 2, 3, 4)
    separate = [packed[:, :, :, index].reshape(2, 3, 8) for index in range(3)]
    expected = run("com.microsoft.MultiHeadAttention", *separate, num_heads=2)
    for inputs in ([packed], [separate[0], packed[:, :, :, 1:]]):
        np.testing.assert_array_equal(run("com.microsoft.MultiHeadAttention", *inputs, num_heads=2), expected)


def test_a_huge_mask_value_stays_finite_in_float16():
    x, mask = np.ones((1, 2, 4), np.float16), np.zeros((1, 2), np.int32)
    result = run(
        "com.microsoft.MultiHeadAttention", x, x, x, None, mask, num_heads=1, mask_filter_value=-3e38
    )
    np.testing.assert_array_equal(result, x)


def test_cross_attention_on_a_ready_cache():
    random = Random()
    inputs = (random(2, 3, 8), random(2, 2, 7, 4), random(2, 2, 7, 4), random(24))
    check("com.microsoft.MultiHeadAttention", *inputs, num_heads=2, levels=RANKED)


@pytest.mark.parametrize(("queries", "past", "room"), [(4, 0, 0), (1, 5, 5), (3, 2, 2), (1, 3, 8)])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 2, "softcap": 2.0},
        {"smooth_softmax": 1},
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(queries, past, room, given, packed):
    random, total = Random(), past + queries
    new = [random(1, queries, 128), None, None] if packed else [random(1, queries, n) for n in (64, 32, 32)]
    caches = [random(1, 2, room, 16) * (np.arange(room) < past)[:, None] for _ in range(2)]
    tables = [Fixed(random(10, 8)) for _ in range(2)] if "do_rotary" in given else []
    inputs = (*new, *caches, np.int32([total - 1]), np.int32(total), *tables)
    given = given | {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "levels": RANKED}
    check("com.microsoft.GroupQueryAttention", *inputs, **given)


def test_group_query_attention_with_sequences_of_different_lengths_and_sinks():
    random, lengths = Random(), np.int32([4, 2])
    caches = [random(2, 1, 4, 8) * (np.arange(4) < lengths[:, None])[:, None, :, None] for _ in range(2)]
    inputs = (random(2, 1, 16), random(2, 1, 8), random(2, 1, 8), *caches, lengths, np.int32(5))
    extras = (None, None, None, random(2, 1, 1, 5), random(2))
    check("com.microsoft.GroupQueryAttention", *inputs, *extras, num_heads=2, kv_num_heads=1, outputs=3)
