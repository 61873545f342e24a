"""Recipes beyond the conformance kit's: the groups that `cpu` has kernels for, and shape arithmetic."""

import numpy as np
from onnx import TensorProto, helper

from tensorbus.testing.conformance.cases._builder import Tensor, Unfit
from tensorbus.testing.conformance.cases._recipes import _window

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _batch(b):
    return "n" if b.style.dynamic else 0 if b.style.empty else b.pick([1, 1, 2])


def _normal(b, shape, scale=1.0):
    return b.constant(b.rng.standard_normal(shape) * scale)


def winograd(b):
    channels, filters = (b.pick([16, 17, 24, 33]) for _ in range(2))
    x = b.input((_batch(b), channels, *(b.pick([2, 5, 11, 18, 21, 26]) for _ in range(2))))
    weights = _normal(b, (filters, channels, 3, 3), (9 * channels) ** -0.5)
    pads = [1] * 4 if x.size(2) < 3 or x.size(3) < 3 else [b.pick([0, 1, 1, 2]) for _ in range(4)]
    return b.op("Conv", x, weights, _normal(b, filters) if b.chance(0.6) else None, pads=pads)


def attention(b):
    lead = b.pick([(), (_batch(b),), (_batch(b), 3)])
    shared = tuple(1 if b.chance(0.2) else size for size in lead)
    queries, keys, depth, width = (b.pick([1, 2, 7, 16, 19, 35, 70]) for _ in range(4))
    flip = [*range(len(lead)), len(lead) + 1, len(lead)]
    k = b.op("Transpose", b.input((*shared, keys, depth)), perm=flip)
    scores = b.op("MatMul", b.input((*lead, queries, depth)), k)
    scores = b.op("Div", scores, b.constant(depth**0.5)) if b.chance(0.7) else scores
    mask = b.pick([(keys,), (queries, keys), (queries, 1)])
    if b.chance(0.4):
        lowest = b.constant(b.pick([-np.inf, -1e4, np.finfo(np.float32).min]))
        scores = b.op("Where", b.constant(b.rng.random(mask) < 0.8, bool), scores, lowest)
    if b.chance(0.4):
        scores = b.op("Add", scores, b.operand(mask))
    return b.op("MatMul", b.op("Softmax", scores), b.input((*shared, keys, width)))


def recurrent(b):
    op, direction = b.pick(list(_GATES)), b.pick(["forward", "reverse", "bidirectional"])
    ways, size, depth = 1 + (direction == "bidirectional"), b.pick([1, 5, 16, 21]), b.pick([1, 7, 16])
    time, batch = b.pick([1, 2, 6]), _batch(b) or 1  # ONNX Runtime aborts on an empty batch
    if batch == "n" and b.chance(0.5):
        time, batch = batch, time
    rows, states = _GATES[op] * size, 1 + (op == "LSTM")
    inputs = [b.input((time, batch, depth)), *(b.weight((ways, rows, n), n**-0.5) for n in (depth, size))]
    inputs += [b.weight((ways, 2 * rows), 0.5) if b.chance(0.7) else None, None]
    inputs += [b.operand((ways, batch, size)) if b.chance(0.6) else None for _ in range(states)]
    more = {"linear_before_reset": b.pick([0, 1])} if op == "GRU" else {}
    return b.pick(b.ops(op, 1 + states, *inputs, hidden_size=size, direction=direction, **more))


def _quantised(b, shape):
    if b.style.non_finite:  # ONNX does not say what NaN becomes
        raise Unfit
    x = b.input(shape)
    if 0 not in shape and b.chance(0.3):
        return b.ops("DynamicQuantizeLinear", 3, x)
    grid = b.constant(1 / 32), b.constant(b.pick([0, 100, 128, 255]), np.uint8)
    return b.op("QuantizeLinear", x, *grid), *grid


def _codes(b, shape):
    """Signed weights stay small, because ONNX Runtime's sums of larger ones saturate on some processors."""
    if b.chance(0.5):
        return b.constant(b.rng.integers(-63, 64, shape), np.int8), b.constant(0, np.int8)
    return b.constant(b.rng.integers(0, 256, shape), np.uint8), b.constant(b.pick([128, 117]), np.uint8)


def _integer_product(b, op, x_shape, weight_shape, **attributes):
    (x, scale, zero), (w, w_zero) = _quantised(b, x_shape), _codes(b, weight_shape)
    w_scale, grid = b.constant(1 / 256), (b.constant(1 / 16), b.constant(120, np.uint8))
    form = b.pick(["integer", "qlinear", "qdq"])
    if form == "integer":
        sums = b.op(f"{op}Integer", x, w, zero, w_zero, **attributes)
        return b.op("Mul", b.op("Cast", sums, to=TensorProto.FLOAT), b.op("Mul", scale, w_scale))
    if form == "qlinear":
        y = b.op(f"QLinear{op}", x, scale, zero, w, w_scale, w_zero, *grid, **attributes)
        return b.op("DequantizeLinear", y, *grid)
    floats = b.op("DequantizeLinear", x, scale, zero), b.op("DequantizeLinear", w, w_scale, w_zero)
    return b.op(op, *floats, **attributes)


def integer_matmul(b):
    rows, depth, width = (b.pick([1, 2, 3, 7, 16, 33, 70]) for _ in range(3))
    return _integer_product(b, "MatMul", (_batch(b), rows, depth)[b.pick([0, 1]) :], (depth, width))


def integer_convolution(b):
    channels = b.pick([1, 3, 4, 10, 17])
    shape = (_batch(b), channels, *(b.pick([1, 4, 7, 11]) for _ in range(b.pick([1, 2, 2]))))
    window = _window(b, Tensor("", TensorProto.FLOAT, shape), dilate=True)
    group = b.pick([1, 1, channels, 1 if channels % 2 else 2])
    filters = group * b.pick([1, 1, 2] if group > 2 else [1, 5, 8, 17])
    weight_shape = (filters, channels // group, *window["kernel_shape"])
    return _integer_product(b, "Conv", shape, weight_shape, group=group, **window)


def large_product(b):
    """Past the kernels' blocks along each axis in turn."""
    rows, depth, width = b.rng.permutation(
        [b.pick([1, 5, 13]), b.pick([3, 31, 49]), b.pick([257, 771])]
    ).tolist()
    return b.op("MatMul", b.input((rows, depth)), b.weight((depth, width), depth**-0.5))


def computed_shape(b):
    """A Reshape or an Expand to the shape of another input."""
    shape = (_batch(b), b.pick([1, 3, 4]), b.pick([1, 5]))
    target = b.op("Shape", b.input(shape))
    op = b.pick(["Reshape", "Expand"])
    own = shape[::-1] if op == "Reshape" else tuple(1 if b.chance(0.4) else size for size in shape)
    x = b.input(own)
    b.nodes.append(node := helper.make_node(op, [x.name, target.name], [f"t{len(b.nodes)}"]))
    b.tensors.append(Tensor(node.output[0], x.element, shape))  # inference of one node cannot tell
    return b.tensors[-1]


HEADS = (winograd, attention, recurrent, integer_matmul, integer_convolution, large_product, computed_shape)
"""Each starts a graph from inputs of its own, and gives a float32 tensor."""
