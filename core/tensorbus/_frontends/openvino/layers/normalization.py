"""Converters for normalisations and softmax."""

from __future__ import annotations

from onnx_ir import Value

from tensorbus._frontends.openvino.builder import LayerBuilder, Operand
from tensorbus._frontends.openvino.document import Dims
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dims, integers, rank


@converts("Softmax", "LogSoftmax")
def _softmax(b: LayerBuilder, x: Value) -> Value:
    return b.op("Softmax" if b.layer.kind == "softmax" else "LogSoftmax", x, axis=b.layer.integer("axis", 1))


@converts("MVN")
def _mvn(b: LayerBuilder, x: Value, axes: Value | None = None) -> Value:
    layer, count = b.layer, rank(x)
    if axes is not None:
        over = integers(axes)
    else:
        over = layer.integers("reduction_axes") or list(
            range(1 if layer.flag("across_channels") else 2, count)
        )
    over = sorted({axis + count if axis < 0 else axis for axis in over})
    epsilon, inside = layer.number("eps"), layer.text("eps_mode", "inside_sqrt") == "inside_sqrt"
    if layer.flag("normalize_variance") and inside and over and over == list(range(count - len(over), count)):
        if over[0] == 2 and count > 3:
            scale, shift = _scale_and_shift(b, x, 1, 2)
            shift = shift or b.filled(0, x, b.extent(x, 1))
            return b.op("InstanceNormalization", x, scale, shift, epsilon=epsilon)
        scale, shift = _scale_and_shift(b, x, over[0], count)
        return b.op("LayerNormalization", x, scale, shift, axis=over[0] - count, epsilon=epsilon)
    centred = b.op("Sub", x, b.op("ReduceMean", x, over, noop_with_empty_axes=1))
    if not layer.flag("normalize_variance"):
        return centred
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), over, noop_with_empty_axes=1)
    if inside:
        return b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, epsilon)))
    return b.op("Div", centred, b.op("Add", b.op("Sqrt", variance), epsilon))


def _scale_and_shift(b: LayerBuilder, x: Value, start: int, end: int) -> tuple[Value, Value | None]:
    """Absorb a Multiply and an Add whose constants span just the axes from `start` to `end`."""

    def padded(shape: Dims) -> Dims:
        return (1,) * (rank(x) - len(shape)) + shape

    def fits(shape: Dims) -> bool:
        shape = padded(shape)
        return len(shape) == rank(x) and all(
            (dim == known or (known is None and dim != 1)) if start <= axis < end else dim == 1
            for axis, (dim, known) in enumerate(zip(shape, dims(x), strict=True))
        )

    scale, shift = (
        found and b.op("Reshape", found, [dim or 0 for dim in padded(dims(found))[start:end]])
        for found in (b.absorb("multiply", fits), b.absorb("add", fits))
    )
    return scale or b.filled(1, x, b.op("Shape", x, start=start, end=end)), shift


@converts("BatchNormInference")
def _batch_norm(b: LayerBuilder, x: Value, scale: Value, shift: Value, mean: Value, variance: Value) -> Value:
    if len(dims(x)) == 1:  # the first version takes the data third
        scale, shift, x = x, scale, shift
    return b.op("BatchNormalization", x, scale, shift, mean, variance, epsilon=b.layer.number("epsilon"))


@converts("GroupNormalization")
def _group_norm(b: LayerBuilder, x: Value, scale: Value, shift: Value) -> Value:
    groups, epsilon = b.layer.integer("num_groups"), b.layer.number("epsilon")
    return b.op("GroupNormalization", x, scale, shift, num_groups=groups, epsilon=epsilon)


def _over_norm(b: LayerBuilder, x: Value, axes: Operand, guard: str, epsilon: float) -> Value:
    squares = b.op("ReduceSum", b.op("Mul", x, x), axes, noop_with_empty_axes=1)
    return b.op("Div", x, b.op("Sqrt", b.op(guard, squares, epsilon)))


@converts("NormalizeL2")
def _normalize_l2(b: LayerBuilder, x: Value, axes: Value) -> Value:
    guard = {"add": "Add", "max": "Max"}[b.layer.text("eps_mode")]
    return _over_norm(b, x, b.vector(axes), guard, b.layer.number("eps"))


@converts("GRN")
def _grn(b: LayerBuilder, x: Value) -> Value:
    return _over_norm(b, x, [1], "Add", b.layer.number("bias"))


@converts("LRN")
def _lrn(b: LayerBuilder, x: Value, axes: Value) -> Value:
    alpha, beta, bias = (b.layer.number(name) for name in ("alpha", "beta", "bias"))
    width, over = b.layer.integer("size"), sorted(axis % rank(x) for axis in integers(axes))
    if over == [1]:
        return b.op("LRN", x, alpha=alpha, beta=beta, bias=bias, size=width)
    if over != list(range(2, rank(x))):
        raise ValueError(f"expected the channel axis or all spatial axes, but got {over}")
    pads = [(width - 1) // 2] * len(over) + [width // 2] * len(over)
    mean = b.op(
        "AveragePool", b.op("Mul", x, x), kernel_shape=[width] * len(over), pads=pads, count_include_pad=1
    )
    return b.op("Div", x, b.op("Pow", b.op("Add", b.op("Mul", mean, alpha), bias), beta))
