"""Recipes that apply each operator to a float32 tensor, with random attributes and operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from tensorbus.testing.conformance.cases._builder import Dims, GraphBuilder, Tensor, Unfit

Recipe = Callable[[GraphBuilder, Tensor], Tensor]

RECIPES: dict[str, Recipe] = {}
"""By the name of the operator, or in lower case for a group of nodes."""

_Named = Callable[[GraphBuilder, Tensor, str], Tensor]
_SLOPES = {"LeakyRelu": 0.2, "Elu": 0.5, "HardSigmoid": 1 / 6, "Celu": 2.0, "ThresholdedRelu": 0.5}


def _recipe(names: str) -> Callable[[_Named], _Named]:
    def register(make: _Named) -> _Named:
        RECIPES.update({name: functools.partial(_with_name, make, name) for name in names.split()})
        return make

    return register


def _with_name(make: _Named, name: str, b: GraphBuilder, x: Tensor) -> Tensor:
    return make(b, x, name)


@_recipe(
    "Relu Sigmoid Tanh Abs Neg Exp Erf Sin Cos Sign Floor Ceil Round Softplus Softsign HardSwish Mish Selu "
    "Identity LeakyRelu Elu HardSigmoid Celu ThresholdedRelu"
)
def _unary(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    return b.op(op, x, alpha=_SLOPES.get(op) if b.chance(0.7) else None)


@_recipe("Sqrt Log Reciprocal Pow")
def _on_positives(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    if op == "Pow":
        exponent = b.pick([2, 3, 0.5, -1, 1.5])
        return b.op(op, x if exponent >= 2 else _positive(b, x), b.constant(exponent))
    return b.op(op, _positive(b, x))


def _positive(b: GraphBuilder, x: Tensor) -> Tensor:
    return x if b.keep_positive(x) or b.style.non_finite else b.op("Abs", x)


@_recipe("Gelu")
def _gelu(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    return b.op(op, x, approximate=b.pick([None, "tanh"]))


@_recipe("Clip")
def _clip(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    bounds = b.pick([(0, 6), (-0.5, 0.75), (None, 0.25), (-0.25, None)][: 2 if b.style.usual else 4])
    return b.op(op, x, *(None if bound is None else b.constant(bound) for bound in bounds))


def _broadcastable(b: GraphBuilder, x: Tensor, *, widen: bool = True) -> Dims:
    shape = [1 if b.chance(0.35) else size for size in x.shape]
    if widen and b.chance(0.3):
        shape = [b.pick([2, 3]) if own == 1 else size for own, size in zip(x.shape, shape, strict=True)]
    return tuple(shape[b.pick(range(x.rank + 1)) if b.chance(0.4) else 0 :])


def _by_channel(b: GraphBuilder, x: Tensor, *, positive: bool = False) -> Tensor:
    shape = (x.size(1), 1, 1) if x.rank == 4 else (x.size(-1),)
    return b.constant(b.rng.uniform(0.5 if positive else -1, 1.5 if positive else 1, shape))


@_recipe("Add Sub Mul Div Max Min Sum Mean PRelu")
def _binary(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    if b.style.usual:
        return b.op(op, x, _by_channel(b, x, positive=op in ("Mul", "Div")))
    pair = [x, b.operand(_broadcastable(b, x, widen=op != "PRelu"))]
    if op != "PRelu" and b.chance(0.3):
        pair.reverse()
    if op == "Div":
        b.keep_positive(pair[1])
    return b.op(op, *pair)


@_recipe("Greater Less GreaterOrEqual LessOrEqual Equal")
def _comparison(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    return b.op(op, x, b.operand(_broadcastable(b, x)))


@_recipe("Where")
def _where(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    masks = [t for t in b.tensors if t.element == onnx.TensorProto.BOOL and t.shape == x.shape]
    sizes = [1 if isinstance(size, str) else size for size in _broadcastable(b, x)]
    mask = b.pick(masks) if masks else b.constant(b.rng.random(sizes) < 0.5, bool)
    return b.op(op, mask, x, b.operand(_broadcastable(b, x, widen=False)))


@_recipe("Cast")
def _cast(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    through = b.pick([onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.BOOL])
    return b.op(op, b.op(op, x, to=through), to=onnx.TensorProto.FLOAT)


def _width(b: GraphBuilder) -> int:
    return b.pick([4, 8, 16, 24, 32] if b.style.usual else [1, 2, 3, 5, 8, 15, 17, 33, 70])


@_recipe("MatMul")
def _matmul(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    if x.rank > 1 and b.unusual(0.15):
        return b.op(op, b.weight((_width(b), x.size(-2)), x.size(-2) ** -0.5), x)
    depth = 0 if x.shape[-1:] == (0,) else x.size(-1)
    if b.unusual(0.4):
        batch = tuple(1 if b.chance(0.3) else size for size in x.shape[:-2])
        return b.op(op, x, b.operand((depth,) if b.chance(0.2) else (*batch, depth, _width(b))))
    return b.op(op, x, b.weight((depth, _width(b)), max(depth, 1) ** -0.5))


@_recipe("Gemm")
def _gemm(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    flip_a, flip_b, width = b.unusual(0.25), b.chance(0.5), _width(b)
    depth = x.size(0 if flip_a else 1)
    weight = b.weight((width, depth) if flip_b else (depth, width), depth**-0.5)
    bias = b.weight(b.pick([(), (1, width), (1,)]) if b.unusual(0.3) else (width,), 0.5)
    scales = {"alpha": 0.5, "beta": -1.5} if b.unusual(0.4) else {}
    return b.op(
        op, x, weight, bias if b.chance(0.8) else None, transA=int(flip_a), transB=int(flip_b), **scales
    )


def _window(b: GraphBuilder, x: Tensor, *, dilate: bool) -> dict[str, Any]:
    """A window that fits the padded input, and never lies in the padding alone."""
    sizes = [x.size(axis) for axis in range(2, x.rank)]
    if not 1 <= len(sizes) <= 3:
        raise Unfit
    side, stride, padded = b.pick([1, 2, 3, 3, 5]), b.pick([1, 1, 2]), b.chance(0.5)
    kernel = [b.pick([1, 2, 3]) if b.unusual(0.3) else min(side, size) for size in sizes]
    dilations = [2 if dilate and size > 2 and b.unusual(0.2) else 1 for size in sizes]
    pads = [b.pick(range(k)) if b.unusual(0.3) else (k - 1) // 2 * padded for k in kernel * 2]
    for axis, size in enumerate(sizes):
        if size + pads[axis] + pads[axis + len(sizes)] <= (kernel[axis] - 1) * dilations[axis]:
            raise Unfit
    strides = [b.pick([1, 2, 3]) if b.unusual(0.3) else stride for _ in sizes]
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if max(dilations) > 1:
        return window | {"pads": pads, "dilations": dilations}
    if b.unusual(0.15) and max(strides) <= min(kernel):
        return window | {"auto_pad": b.pick(["SAME_UPPER", "SAME_LOWER"])}
    return window | {"pads": pads}


@_recipe("Conv ConvTranspose")
def _convolution(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    channels, window = x.size(1), _window(b, x, dilate=True)
    divisors = [count for count in range(2, channels + 1) if channels % count == 0]
    group = b.pick(divisors) if divisors and b.chance(0.15 if b.style.usual else 0.35) else 1
    filters = group * b.pick([1, 1, 2]) if group > 1 else min(_width(b), 33)
    sides = (filters, channels // group) if op == "Conv" else (channels, filters // group)
    fan_in = channels // group * math.prod(window["kernel_shape"])
    weight = b.weight((*sides, *window["kernel_shape"]), fan_in**-0.5)
    result = b.op(op, x, weight, b.weight((filters,), 0.5) if b.chance(0.7) else None, group=group, **window)
    for axis in range(2, result.rank):
        result.size(axis)
    return result


@_recipe("MaxPool AveragePool")
def _pool(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    x.size(1)
    if b.style.usual and x.rank in (3, 4) and b.chance(0.6):
        sides = [min(2, x.size(axis)) for axis in range(2, x.rank)]
        return b.op(op, x, kernel_shape=sides, strides=sides)
    window = _window(b, x, dilate=op == "MaxPool")
    if op == "AveragePool" and b.chance(0.5):
        window["count_include_pad"] = 1
    elif "pads" in window and "dilations" not in window and b.unusual(0.3):
        window["ceil_mode"] = 1
    return b.op(op, x, **window)


@_recipe("GlobalAveragePool GlobalMaxPool")
def _global_pool(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    for axis in range(1, max(x.rank, 3)):
        x.size(axis)
    return b.op(op, x)


@_recipe("BatchNormalization InstanceNormalization")
def _channel_norm(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    shape = (x.size(1),)
    operands = [b.weight(shape, positive=True), b.weight(shape, 0.5)]
    if op == "BatchNormalization":
        operands += [b.weight(shape, 0.5), b.weight(shape, positive=True)]
    else:
        for axis in range(2, max(x.rank, 3)):
            x.size(axis)
    return b.op(op, x, *operands, epsilon=0.1 if b.unusual() else None)


@_recipe("LayerNormalization RMSNormalization")
def _layer_norm(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    axis = -2 if b.unusual(0.3) else -1
    shape = [x.size(index) for index in range(axis, 0)]
    bias = [b.weight(shape, 0.5)] if op == "LayerNormalization" and b.chance(0.7) else []
    return b.op(op, x, b.weight(shape, positive=True), *bias, axis=axis, epsilon=0.1 if b.unusual() else None)


@_recipe("Softmax LogSoftmax")
def _softmax(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    return b.op(op, x, axis=b.axis(x) if b.unusual() else -1)


def _some_axes(b: GraphBuilder, x: Tensor) -> list[int]:
    return list({axis % x.rank: axis for axis in (b.axis(x) for _ in range(b.pick([1, 1, 2, 3])))}.values())


@_recipe("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp")
def _reduction(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    if op != "ReduceSum" and 0 in x.shape:
        raise Unfit
    return b.op(op, x, None if b.unusual(0.15) else b.integers(_some_axes(b, x)), keepdims=b.pick([0, 1]))


@_recipe("ArgMax ArgMin CumSum")
def _along_an_axis(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    axis = b.axis(x)
    if op == "CumSum":
        return b.op(op, x, b.integers(axis), exclusive=b.pick([0, 1]), reverse=b.pick([0, 1]))
    if b.style.non_finite or 0 in x.shape:  # ONNX does not say where NaN ranks
        raise Unfit
    return b.op(op, x, axis=axis, keepdims=b.pick([0, 1]))


@_recipe("Transpose")
def _transpose(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    return b.op(op, x, perm=b.rng.permutation(x.rank).tolist() if x.rank and b.chance(0.85) else None)


@_recipe("Reshape")
def _reshape(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    kept = b.pick(range(x.rank))
    rest = math.prod(x.size(axis) for axis in range(kept, x.rank))
    factor = b.pick([size for size in range(1, min(rest, 40) + 1) if rest % size == 0])
    tail = [rest] if b.chance(0.4) else [factor, rest // factor]
    if 0 not in x.shape and b.chance(0.3):
        tail[-1] = -1
    return b.op(op, x, b.integers([0] * kept + tail))


@_recipe("Flatten")
def _flatten(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    return b.op(op, x, axis=b.axis(x) if b.unusual() else 1)


@_recipe("Squeeze Unsqueeze")
def _unit_axes(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return b.op(op, x, b.integers([b.pick(ones if op == "Squeeze" else range(-x.rank - 1, x.rank + 1))]))


@_recipe("Concat")
def _concat(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    axis, parts = b.axis(x), [x]
    for _ in range(b.pick([1, 1, 2])):
        shape = list(x.shape)
        if b.chance(0.5):
            shape[axis] = b.pick([0, 1, 4] if b.style.empty else [1, 3, 8])
        parts.insert(b.pick(range(len(parts) + 1)), b.operand(tuple(shape)))
    return b.op(op, *parts, axis=axis)


@_recipe("Split")
def _split(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    axis = b.axis(x)
    cut = b.pick(range(1, x.size(axis)))
    return b.pick(b.ops(op, 2, x, b.integers([cut, x.size(axis) - cut]), axis=axis))


@_recipe("Slice")
def _slice(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    rows = []
    for axis in _some_axes(b, x):
        size, step = x.size(axis), b.pick([2, -1, -2]) if b.unusual() else 1
        low = b.pick(range(size))
        high = low if b.style.empty and b.chance(0.3) else b.pick(range(low + 1, size + 3))
        rows.append((low, high, axis, step) if step > 0 else (high, low - size - 1, axis, step))
    return b.op(op, x, *map(b.integers, zip(*rows, strict=True)))


@_recipe("Gather")
def _gather(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    axis = b.axis(x)
    indices = b.rng.integers(-x.size(axis), x.size(axis), b.pick([(), (3,), (2, 2)]))
    return b.op(op, x, b.integers(indices), axis=axis)


@_recipe("Pad")
def _pad(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    mode = b.pick(["reflect", "edge", "wrap"]) if b.unusual() else "constant"
    pads = [0] * 2 * x.rank
    for axis in range(max(x.rank - 2, 0), x.rank) if b.style.usual else _some_axes(b, x):
        for side in (0, x.rank):
            pads[side + axis % x.rank] = b.pick(range(min(x.size(axis), 3)))
    fill = b.constant(0.75) if mode == "constant" and b.unusual() else None
    return b.op(op, x, b.integers(pads), fill, mode=mode)


@_recipe("Expand Tile")
def _repeat(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    if op == "Tile":
        return b.op(op, x, b.integers([b.pick([1, 1, 2, 3]) for _ in x.shape]))
    wider = [b.pick([1, 3]) if size == 1 else 1 for size in x.shape]
    return b.op(op, x, b.integers([2, *wider] if b.chance(0.5) else wider))


@_recipe("Resize")
def _resize(b: GraphBuilder, x: Tensor, op: str) -> Tensor:
    if x.rank != 4 or b.style.non_finite:  # infinity times a weight of zero is left open
        raise Unfit
    sizes = [x.size(0), x.size(1), *(x.size(axis) * b.pick([1, 2, 2, 3]) for axis in (2, 3))]
    return b.op(op, x, None, None, b.integers(sizes), mode=b.pick(["nearest", "linear"]))


@_recipe("residual gate")
def _with_an_earlier_tensor(b: GraphBuilder, x: Tensor, group: str) -> Tensor:
    earlier = [t for t in b.tensors if t.shape == x.shape and t.element == x.element and t != x]
    return b.op("Add" if group == "residual" else "Mul", x, earlier[-1] if earlier else b.input(x.shape))


@_recipe("swish")
def _swish(b: GraphBuilder, x: Tensor, group: str) -> Tensor:
    return b.op("Mul", x, b.op("Sigmoid", x))


@_recipe("attention")
def _attention(b: GraphBuilder, x: Tensor, group: str) -> Tensor:
    if x.rank < 2:
        raise Unfit
    keys = b.op("Transpose", b.input(x.shape), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = b.op("Mul", b.op("MatMul", x, keys), b.constant(x.size(-1) ** -0.5))
    return b.op("MatMul", b.op("Softmax", scores), b.input(x.shape))


@_recipe("qdq")
def _quantise_and_back(b: GraphBuilder, x: Tensor, group: str) -> Tensor:
    if b.style.non_finite:  # ONNX does not say what NaN becomes
        raise Unfit
    grid = b.constant(1 / 31), b.constant(0, np.int8) if b.chance(0.6) else b.constant(128, np.uint8)
    return b.op("DequantizeLinear", b.op("QuantizeLinear", x, *grid), *grid)
