"""Small graphs that together reach every kernel and lowering."""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from tests.helpers import normal, text_model


@dataclass
class Graph:
    """Nodes in ONNX's text syntax. Names that start with `y` are outputs, with the types in `types`."""

    body: str
    feeds: list
    constants: dict
    types: dict
    tolerance: float = 2e-5

    def model(self):
        """An input's dimension is static where all feeds agree on it."""
        model = text_model(f"g () => () {{ {self.body} }}", 21, **self.constants)
        for name, array in self.feeds[0].items():
            sizes = zip(*(feed[name].shape for feed in self.feeds), strict=True)
            dims = [each[0] if len(set(each)) == 1 else None for each in sizes]
            model.graph.input.append(helper.make_tensor_value_info(name, _code(array.dtype), dims))
        for name in (name for node in model.graph.node for name in node.output if name.startswith("y")):
            model.graph.output.append(
                helper.make_tensor_value_info(name, _code(self.types.get(name, "f4")), None)
            )
        return model


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def graph(body, *feeds, types=None, tolerance=2e-5, **constants):
    """A tuple stands for seeded noise of that shape, a list for int64s, and a float for a float32."""

    def arrays(given, seed):
        return {name: _array(value, seed + index) for index, (name, value) in enumerate(given.items())}

    return Graph(body, [arrays(feed, 0) for feed in feeds], arrays(constants, 100), types or {}, tolerance)


def _array(value, seed):
    if isinstance(value, tuple):
        return np.asarray(normal(*value, seed=seed))
    return np.asarray(value, {list: np.int64, float: np.float32}.get(type(value)))


def x(*shapes):
    return [{"x": shape} for shape in shapes]


def _integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, shape, dtype, endpoint=True)


GRAPHS = {
    "linear": graph(
        "p = MatMul(x, w) q = Add(p, b) r = Add(q, z) y = Relu(r)",
        *({"x": (n, m, 37), "z": (k, m, 45)} for n, m, k in [(2, 13, 2), (1, 1, 3), (3, 170, 1), (2, 0, 2)]),
        w=(37, 45),
        b=(45,),
    ),
    "deep product": graph("y = MatMul(x, w)", *x((1, 1601), (151, 1601)), w=(1601, 70)),
    "vectors": graph(
        "y = MatMul(x, v) y2 = MatMul(v, w) y3 = MatMul(v, v) y4 = MatMul(x, w) y5 = MatMul(v, s)",
        {"x": (2, 3, 9), "v": (9,)},
        w=(9, 5),
        s=(2, 9, 5),
    ),
    "no depth": graph("y = MatMul(x, z)", {"x": (3, 0), "z": (0, 5)}, {"x": (3, 2), "z": (2, 5)}),
    "gemm": graph(
        "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, c) y2 = Gemm<transA=1>(x, x, s)",
        *x((11, 7), (11, 20)),
        w=(8, 11),
        c=(8,),
        s=(),
    ),
    "attention": graph(
        """a = Reshape(x, heads) q = Transpose<perm=[0,2,1,3]>(a) k = Transpose<perm=[0,2,3,1]>(a)
        s = MatMul(q, k) t = Div(s, scale) u = Add(t, mask) p = Softmax(u) c = MatMul(p, q)
        d = Transpose<perm=[0,2,1,3]>(c) e = Reshape(d, flat) y = LayerNormalization(e, g, b)""",
        *({"x": (n, m, 30), "mask": (n, 1, 1, k)} for n, m, k in [(2, 19, 19), (1, 1, 1), (1, 70, 1)]),
        heads=[0, 0, 3, 10],
        flat=[0, 0, 30],
        scale=3.0,
        g=(30,),
        b=(30,),
    ),
    "residual block": graph(
        """a = Conv<pads=[3,3,3,3], strides=[2,2]>(x, w, b) c = Relu(a)
        d = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(c) e = Conv<pads=[1,1,1,1]>(d, v)
        f = BatchNormalization(e, b, b, b, variance) y = Add(f, d) y2 = GlobalAveragePool(y)""",
        *x((1, 3, 61, 75), (2, 3, 1, 2), (0, 3, 8, 8)),
        w=(20, 3, 7, 7),
        b=(20,),
        v=(20, 20, 3, 3),
        variance=np.linspace(0.5, 2, 20, dtype=np.float32),
    ),
    "grouped": graph(
        """y = Conv<group=3, dilations=[2,3], pads=[1,0,2,4], strides=[1,2]>(x, w, b)
        y2 = Conv<group=12, auto_pad="SAME_LOWER", strides=[2,2]>(x, v)""",
        *x((2, 12, 9, 14), (1, 12, 4, 5)),
        w=(15, 4, 3, 2),
        b=(15,),
        v=(24, 1, 2, 3),
    ),
    "one and three dimensions": graph(
        "y = Conv<dilations=[3], pads=[6,6]>(x, w) y2 = Conv<pads=[1,0,1,1,0,1]>(z, v)",
        {"x": (2, 130, 33), "z": (1, 2, 4, 5, 6)},
        w=(9, 130, 5),
        v=(4, 2, 3, 2, 3),
    ),
    "transposed": graph(
        """a = ConvTranspose<strides=[2,3], pads=[1,0,0,2], output_padding=[1,0], group=2>(x, w, b)
        y = Relu(a) y2 = ConvTranspose<strides=[4,2], dilations=[1,2]>(x, w)""",
        *x((2, 6, 5, 7), (1, 6, 1, 1)),
        w=(6, 5, 3, 4),
        b=(10,),
    ),
    "few filters": graph(
        """a = Conv<pads=[1,2,1,0], group=2>(x, w, b) y = Sigmoid(a) c = Conv(x, v) y2 = Add(c, z)
        d = ConvTranspose<strides=[2,3]>(x, u) y3 = Cast<to=10>(d) e = Conv(x, v) y4 = Greater(e, zero)""",
        *({"x": (n, 38, h, w), "z": (k, 1, h, w)} for n, h, w, k in [(2, 9, 23, 2), (1, 1, 1, 3)]),
        types={"y3": "f2", "y4": "?"},
        tolerance=1e-3,
        w=(6, 19, 3, 3),
        b=(6,),
        v=(1, 38, 1, 1),
        u=(38, 1, 2, 2),
        zero=0.0,
    ),
    "large padded images": graph(
        """a = Conv<pads=[2,1,0,7], strides=[2,3]>(x, w) y = Conv<pads=[4,1,1,1], dilations=[2,1]>(a, v)
        t = Transpose<perm=[0,2,1]>(z) c = Conv<pads=[9,9], dilations=[3]>(t, u) y2 = Add(c, t)""",
        {"x": (2, 3, 131, 171), "z": (1, 7001, 10)},
        {"x": (1, 3, 2, 20001), "z": (700, 10, 10)},
        w=(11, 3, 3, 3),
        v=(5, 11, 3, 2),
        u=(10, 10, 7),
    ),
    "depthwise": graph(
        """a = Conv<group=19, pads=[2,2,2,2]>(x, w, b) y = HardSwish(a)
        y2 = Conv<group=19, strides=[2,2], dilations=[1,2], pads=[0,9,1,9]>(x, v)""",
        *x((2, 19, 7, 37), (1, 19, 1, 1)),
        w=(19, 1, 5, 5),
        v=(19, 1, 2, 9),
        b=(19,),
    ),
    "pooling": graph(
        """y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], ceil_mode=1>(x)
        y2 = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)
        y3 = MaxPool<kernel_shape=[2], dilations=[2], ceil_mode=1, strides=[3]>(z) y4 = GlobalMaxPool(x)""",
        {"x": (2, 5, 8, 21), "z": (1, 16, 40)},
        {"x": (1, 5, 3, 2), "z": (1, 16, 3)},
    ),
    "broadcasts": graph(
        "a = Mul(x, z) t = Transpose(w) c = Greater(a, t) d = Max(a, t, x) y = Where(c, d, z) y2 = Neg(s)",
        *(
            {"x": a, "z": b, "w": c, "s": ()}
            for a, b, c in [
                ((3, 5, 21), (5, 21), (21, 5)),
                ((3, 1, 1), (5, 21), (1, 5)),
                ((1, 5, 9000), (1, 1), (9000, 1)),
                ((2, 0, 1), (1, 1), (1, 1)),
            ]
        ),
    ),
    "integers": graph(
        """a = Div(x, d) b = Mod(x, d) e = Sub(a, b) y = BitwiseXor(e, x)
        f = Cast<to=1>(u) g = Clip(f, low, high) y2 = Cast<to=3>(g) h = Cast<to=9>(u) y3 = Not(h)
        y4 = Cast<to=11>(x)""",
        {"x": _integers(np.int32, 3, 7), "u": _integers(np.uint8, 300)},
        types={"y": "i4", "y2": "i1", "y3": "?", "y4": "f8"},
        tolerance=0,
        d=np.array([1, -1, 2, -3, 7, 100, -1000], np.int32),
        low=3.0,
        high=120.0,
    ),
    "half": graph(
        "a = MatMul(x, w) b = Tanh(a) y = Softmax(b)",
        {"x": normal(5, 9).astype(np.float16)},
        types={"y": "f2"},
        tolerance=2e-3,
        w=normal(9, 11).astype(np.float16),
    ),
    "reductions": graph(
        """y = ReduceMean(x, last) y2 = ReduceSum<keepdims=0>(x, apart) y3 = ReduceMax(x, first)
        y4 = ReduceL2<keepdims=0>(x) y5 = LogSoftmax<axis=1>(x)""",
        *x((3, 5, 131), (1100, 1, 1), (2, 2, 17000)),
        last=[-1],
        apart=[0, 2],
        first=[0],
    ),
    "empty reduction": graph("y = ReduceSum(x, axes)", *x((3, 0, 2), (3, 4, 2)), axes=[1]),
    "movement": graph(
        """t = Transpose<perm=[0,2,1]>(x) c = Concat<axis=2>(t, t) y, y2 = Split<axis=1, num_outputs=2>(c)
        y3 = Slice(t, starts, ends, axes, steps) y4 = Pad(t, pads, fill) y5 = Tile(t, repeats)
        r = ReduceMax(t, one) y6 = Expand(r, wide) y7 = Flatten(t) y8 = Pad<mode="reflect">(t, mirror)""",
        *x((2, 5, 19), (1, 3, 4)),
        starts=[-1, 1],
        ends=[-100, 100],
        axes=[2, 1],
        steps=[-2, 3],
        pads=[1, -1, 2, 0, 3, 1],
        mirror=[0, 2, 1, 0, 3, 2],
        fill=1.5,
        repeats=[2, 3, 2],
        one=[1],
        wide=[2, 1, 11, 1],
    ),
    "gather": graph(
        "y = Gather(table, i) t = Transpose(x) y2 = Gather<axis=1>(t, i) y3 = Gather<axis=2>(x, s)",
        {"x": (4, 6, 3), "i": np.array([[0, -1, 5], [2, -6, 1]]), "s": np.array(-2, np.int32)},
        table=(6, 21),
    ),
    "generators": graph(
        """s = Shape(x) n = Gather(s, one) y = ConstantOfShape(s)
        y2 = ConstantOfShape<value=int64[1] {-7}>(s) y3 = Range(n, low, down)
        m = Cast<to=6>(n) y4 = Range(first, m, first)""",
        *x((2, 19), (1, 1), (3, 0), (5, 40)),
        types={"y2": "i8", "y3": "i8", "y4": "i4"},
        one=np.int64(1),
        low=np.int64(-4),
        down=np.int64(-3),
        first=np.int32(2),
    ),
    "resize": graph(
        """a = Conv(x, w) y = Resize<mode="nearest", nearest_mode="floor">(a, , scales)
        y2 = Resize<mode="linear">(a, , scales) y3 = Resize<mode="cubic">(x, , scales)""",
        *x((1, 3, 6, 7), (2, 3, 9, 4)),
        w=(10, 3, 1, 1),
        scales=np.array([1, 1, 2, 1.5], np.float32),
    ),
}
