"""Native kernels trust the shape rules, so these must refuse whatever does not fit."""

import numpy as np
import pytest

from tensorbus.errors import TensorbusError
from tests.core.ops.nn.harness import Fixed, run


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


@pytest.mark.parametrize("knowledge", ["static", "dynamic"])
@pytest.mark.parametrize(
    ("op", "inputs", "given", "words"),
    [
        ("MatMul", [f(2, 3), f(4, 5)], {}, "inner dimensions"),
        ("MatMul", [f(2, 3), np.ones((3, 5))], {}, "must be the same"),
        ("Gemm", [f(2, 3), f(3, 5), f(2)], {}, "does not broadcast"),
        ("Einsum", [f(2, 3)], {"equation": "ij->k"}, "each index"),
        ("Softmax", [f(2, 3)], {"axis": 2}, "out of range"),
        ("Conv", [f(1, 3, 5), f(2, 4, 3)], {}, "channels"),
        ("Conv", [f(1, 4, 5), f(3, 2, 3)], {"group": 2}, "groups"),
        ("Conv", [f(1, 3, 5), f(2, 3, 3), f(3)], {}, "bias"),
        ("Conv", [f(1, 3, 2), f(2, 3, 3)], {}, "larger than the padded input"),
        ("Conv", [f(1, 3, 5), f(2, 3, 3)], {"kernel_shape": [2]}, "kernel_shape"),
        ("Conv", [f(1, 3, 5), f(2, 3, 3)], {"strides": [0]}, "strides"),
        ("Conv", [f(1, 3, 5), f(2, 3, 3)], {"pads": [-1, 0]}, "pads"),
        ("ConvTranspose", [f(1, 3, 1), f(3, 1, 1)], {"pads": [2, 2]}, "padding"),
        ("MaxPool", [f(1, 3, 5)], {"kernel_shape": [2, 2]}, "rank"),
        ("MaxUnpool", [f(1, 1, 1), np.array([[[9]]])], {"kernel_shape": [2]}, "outside"),
        ("BatchNormalization", [f(1, 3, 5), f(3), f(3), f(2), f(3)], {}, "parameter"),
        ("LayerNormalization", [f(2, 3), f(2)], {}, "does not broadcast"),
        ("GroupNormalization", [f(1, 3, 5), f(3), f(3)], {"num_groups": 2}, "groups"),
        ("Resize", [f(2, 3), None, Fixed([1, -1], np.float32)], {}, "positive"),
        ("Resize", [f(2, 3), None, f(2), np.array([2, 2])], {}, "exactly one"),
        ("Resize", [f(2, 0), None, None, np.array([2, 2])], {}, "no way"),
        ("Resize", [f(2, 3), None, f(2)], {"mode": "lanczos"}, "mode"),
        ("GRU", [f(2, 1, 3), f(1, 6, 4), f(1, 6, 2)], {}, "shape of W"),
        ("RNN", [f(2, 1, 3), f(1, 2, 3), f(1, 2, 2), None, np.int32([3])], {}, "sequence_lens"),
        ("QuantizeLinear", [f(2, 3), f(2)], {}, "scale"),
        ("DequantizeLinear", [u(2, 3), f(3), u(2)], {}, "zero point"),
        ("MatMulInteger", [u(2, 3), u(3, 4), None, u(3)], {}, "zero point"),
        ("RoiAlign", [f(1, 1, 2, 2), f(1, 4), np.array([1])], {}, "batch_indices"),
        ("DepthToSpace", [f(1, 6, 2, 2)], {"blocksize": 2}, "does not divide"),
        ("STFT", [f(1, 8, 1), np.array(0), f(4)], {}, "frame_step"),
        ("NegativeLogLikelihoodLoss", [f(1, 3), np.array([3])], {}, "label"),
        ("com.microsoft.Attention", [f(1, 2, 4), f(4, 12)], {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("com.microsoft.Attention", [f(1, 2, 4), f(4, 12)], {}, "num_heads"),
        ("com.microsoft.FusedConv", [f(1, 1, 2), f(1, 1, 1)], {"activation": "Cube"}, "activation"),
        (
            "com.microsoft.MatMulNBits",
            [f(1, 16), Fixed(u(2, 1, 4)), f(2)],
            {"K": 16, "N": 2, "block_size": 16},
            "rows",
        ),
    ],
)
def test_refused(op, inputs, given, words, knowledge):
    with pytest.raises(TensorbusError, match=words):
        run(op, *inputs, knowledge=knowledge, **given)
