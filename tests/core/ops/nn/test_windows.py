import numpy as np
import pytest

from tensorbus._graph import attributes, info
from tensorbus._ops.nn import convolution
from tensorbus.plugin import Symbol, Window
from tests.core.ops.nn.harness import Fixed, Random, check, interpret, node_model, simplified


def window(random, rank, dilated=True):
    kernel = random.ints(1, 3, rank)
    given = {"kernel_shape": kernel, "strides": random.ints(1, 3, rank)}
    auto_pad = random.choice(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    if auto_pad:  # ONNX Runtime ignores dilations when it pads, and lets the padding go negative
        return given | {"auto_pad": auto_pad, "strides": list(map(min, kernel, given["strides"]))}
    given["pads"] = [random.ints(0, size - 1) for size in kernel * 2]
    return given | ({"dilations": random.ints(1, 2, rank)} if dilated else {})


@pytest.mark.parametrize("seed", range(30))
def test_conv(seed):
    random = Random(seed)
    rank, group, channels, filters = random.ints(1, 3, 4)
    given = window(random, rank)
    x, w = (
        random(2, group * channels, *random.ints(5, 8, rank)),
        random(group * filters, channels, *given["kernel_shape"]),
    )
    if seed % 2:
        del given["kernel_shape"]
    check(
        "Conv",
        x,
        w,
        random.choice(None, random(len(w))),
        group=group,
        opset=random.choice(7, 11, 22),
        **given,
    )


@pytest.mark.parametrize("budget", [1, 700, 5000])
def test_conv_in_pieces(budget, monkeypatch):
    monkeypatch.setattr(convolution, "_PATCH_ELEMENTS", budget)
    random = Random()
    check("Conv", random(5, 4, 9, 7), random(6, 2, 3, 3), group=2, pads=[1, 1, 1, 1])


@pytest.mark.parametrize("seed", range(30))
def test_conv_transpose(seed):
    random = Random(seed)
    rank, group, channels, filters = random.ints(1, 3, 4)
    given = window(random, rank)
    if "pads" in given:
        given["output_padding"] = [random.ints(0, stride - 1) for stride in given["strides"]]
    x, w = (
        random(2, group * channels, *random.ints(4, 6, rank)),
        random(group * channels, filters, *given["kernel_shape"]),
    )
    check("ConvTranspose", x, w, random(group * filters), group=group, opset=11, **given)


@pytest.mark.parametrize("output_shape", [[10, 8], [8, 7], [6, 4]])
@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER"])
def test_conv_transpose_to_a_stated_shape(output_shape, auto_pad):
    random = Random()
    x, w = random(1, 2, 3, 3), random(2, 3, 3, 3)
    check("ConvTranspose", x, w, random(3), strides=[3, 2], output_shape=output_shape, auto_pad=auto_pad)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pooling(op, seed):
    random = Random(seed)
    rank = random.ints(1, 3)
    own = {
        "MaxPool": {"outputs": random.ints(1, 2), "storage_order": random.ints(0, 1)},
        "AveragePool": {"count_include_pad": random.ints(0, 1)},
        "LpPool": {"p": random.ints(1, 3)},
    }
    check(op, random(2, 3, *random.ints(5, 8, rank)), ceil_mode=seed % 2, **window(random, rank), **own[op])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_pooling_window_may_overshoot_by_less_than_a_stride(op):
    check(op, Random()(1, 2, 2, 5), kernel_shape=[3, 3], strides=[2, 2], opset=7)


def test_max_pool_never_picks_the_padding():
    check("MaxPool", np.full((1, 1, 4), -128, np.int8), kernel_shape=[3], pads=[1, 1])
    x = np.full((1, 1, 3), -np.inf)
    results = interpret(*node_model("MaxPool", x, kernel_shape=[2], pads=[1, 0], outputs=2))
    assert [array.ravel().tolist() for array in results.values()] == [[-np.inf] * 3, [0, 0, 1]]


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 2, 3, 4, 5)])
def test_global_pooling(op, shape):
    check(op, Random()(*shape), opset=13)


def test_max_unpool():
    x, indices = Random()(1, 2, 2, 2), np.array([0, 3, 9, 14, 17, 18, 28, 31]).reshape(1, 2, 2, 2)
    check("MaxUnpool", x, indices, kernel_shape=[2, 2], strides=[2, 2], opset=11)


def test_plugins_see_the_window_spelt_out():
    random = Random()
    model, _ = node_model(
        "Conv", random(1, 2, 8, 8), Fixed(random(4, 2, 3, 2)), auto_pad="SAME_LOWER", knowledge="dynamic"
    )
    (node,) = simplified(model)
    assert attributes(node) == {
        "auto_pad": "NOTSET",
        "group": 1,
        "kernel_shape": (3, 2),
        "strides": (1, 1),
        "dilations": (1, 1),
        "pads": (1, 1, 1, 0),
    }
    batch, _, height, width = info(node.inputs[0]).shape
    assert info(node.outputs[0]).shape == (batch, 4, height, width)


def test_window_geometry():
    given = {"kernel_shape": (3,), "strides": (2,), "dilations": (2,), "auto_pad": "SAME_UPPER"}
    found = Window.of(given, (1, 1, 8))
    assert (found.begin, found.end, found.output, found.extents) == ((1,), (2,), (4,), (5,))
    assert isinstance(Window.of(given, (1, 1, Symbol())).begin[0], Symbol)
    rounded_up = Window.of({"kernel_shape": (3,), "strides": (2,), "ceil_mode": 1}, (1, 1, 6))
    assert (rounded_up.end, rounded_up.overhang, rounded_up.output) == ((0,), (1,), (3,))
