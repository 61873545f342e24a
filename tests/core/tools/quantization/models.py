"""Small float models, each with a trait that makes quantising hard."""

import numpy as np

from tests.helpers import normal, text_model

f4 = np.float32


def convolutional(opset=13):
    """Channels that differ a hundredfold, a depthwise layer, a residual sum, and an old ReduceMean."""
    spread = np.geomspace(0.03, 3, 8).astype(f4)
    model = text_model(
        """net (float[batch, 3, height, width] x) => (float[batch, 5] y) {
            [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1)
            b = BatchNormalization(a, gain, shift, mean, variance)
            c = Relu(b)
            [depthwise] d = Conv<group = 8, pads = [1, 1, 1, 1]>(c, w2, b2)
            e = Tanh(d)
            [pointwise] f = Conv(e, w3)
            g = Add(f, e)
            h = Relu(g)
            [last] i = Conv(h, w4)
            j = ReduceMean<axes = [2, 3], keepdims = 0>(i)
            [head] y = Gemm<transB = 1>(j, w5, b5)
        }""",
        opset,
        w1=normal(8, 3, 3, 3) / 5,
        gain=spread,
        shift=spread / 4,
        mean=normal(8) / 9,
        variance=np.full(8, 1.3, f4),
        w2=normal(8, 1, 3, 3, seed=1) / 4 / spread[:, None, None, None],
        b2=normal(8, seed=2) / 3,
        w3=normal(8, 8, 1, 1, seed=3) / 3,
        w4=normal(32, 8, 1, 1, seed=4) / 3,
        w5=normal(5, 32, seed=5),
        b5=normal(5, seed=6),
    )
    model.metadata_props.add(key="classes", value="a,b,c,d,e")
    model.doc_string = "A small network."
    return model


def touchy():
    """The small layer `gate` feeds a steep function, and the large one does not."""
    return text_model(
        """net (float[n, 64] x) => (float[n, 64] y) {
            [large] a = MatMul(x, w1)
            b = Add(a, b1)
            [gate] c = MatMul(x, w2)
            d = Sin(c)
            y = Mul(b, d)
        }""",
        w1=normal(64, 64) / 8,
        b1=normal(64, seed=1),
        w2=normal(64, 1, seed=2) * 3,
    )


def textual():
    return text_model(
        """net (int64[n, length] ids) => (float[n, length, 40] y) {
            a = Gather(table, ids)
            b = LayerNormalization(a, gain, shift)
            c = MatMul(b, w1)
            d = Add(b1, c)
            [odd] y = MatMul(d, w2)
        }""",
        17,
        table=normal(512, 64),
        gain=np.geomspace(0.1, 5, 64).astype(f4),
        shift=normal(64, seed=1) / 9,
        w1=normal(64, 40, seed=2) / 8,
        b1=normal(40, seed=3),
        w2=normal(40, 40, seed=4) / 6,
    )


def branching():
    return text_model(
        """net (float[n, 32] x, bool first) => (float[n, 32] y) {
            y = If(first) <
                then_branch = one () => (float[n, 32] a) { [taken] a = MatMul(x, w1) },
                else_branch = other () => (float[n, 32] b) { [idle] b = MatMul(x, w2) }
            >
        }""",
        w1=normal(32, 32),
        w2=normal(32, 32, seed=1),
    )


def recurrent():
    return text_model(
        """net (float[1, 16] x, float[1, 16] past) => (float[1, 16] y, float[1, 16] present) {
            a = MatMul(x, w1)
            b = MatMul(past, w2)
            c = Add(a, b)
            present = Tanh(c)
            y = Neg(present)
        }""",
        w1=normal(16, 16) / 4,
        w2=normal(16, 16, seed=1) / 6,
    )
