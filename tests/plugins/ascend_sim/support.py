"""Small models and short cuts that the simulator's tests share."""

import numpy as np

import tensorbus
from tests.helpers import normal, text_model


def load(model, devices="ascend_sim", **options):
    return tensorbus.load(model, devices, {"ascend_sim": options})


def half(array):
    """Rounded to float16, and held as float32."""
    return np.asarray(array).astype(np.float16).astype(np.float32)


def named(model):
    """Name each node after its first output."""
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def graph(text, **constants):
    return named(text_model(text, **constants))


def dense(batch="2", width=32):
    return graph(
        f"g (float[{batch}, 16] x) => (float[{batch}, {width}] y) "
        "{ product = MatMul(x, w) biased = Add(product, b) y = Relu(biased) }",
        w=normal(16, width, seed=1),
        b=normal(width, seed=2),
    )


def residual(shape="1, 8, 12, 12"):
    return graph(
        f"""g (float[{shape}] x) => (float[?, 10] y) {{
            first = Conv<pads=[1,1,1,1]>(x, w1)
            skip = Relu(first)
            second = Conv<pads=[1,1,1,1]>(skip, w2)
            third = Conv(second, w3)
            sum = Add(third, skip)
            pooled = GlobalAveragePool(sum)
            flat = Flatten(pooled)
            y = Gemm<transB=1>(flat, w4)
        }}""",
        w1=normal(16, 8, 3, 3, seed=1) / 8,
        w2=normal(16, 16, 3, 3, seed=2) / 12,
        w3=normal(16, 16, 1, 1, seed=3) / 4,
        w4=normal(10, 16, seed=4),
    )


def data_dependent():
    return graph(
        """g (float[6, 16] x) => (float[?, 4] y) {
            hidden = MatMul(x, w)
            score = ReduceSum<keepdims=0>(x, one)
            wanted = Greater(score, zero)
            found = NonZero(wanted)
            rows = Squeeze(found, first)
            chosen = Gather(hidden, rows)
            y = MatMul(chosen, v)
        }""",
        w=normal(16, 8, seed=1),
        v=normal(8, 4, seed=2),
        one=[1],
        first=[0],
        zero=np.float32(0),
    )
