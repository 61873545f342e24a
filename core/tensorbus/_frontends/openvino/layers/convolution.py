"""Converters for convolutions. They absorb the bias, which an IR keeps in a layer of its own."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType, Value

from tensorbus._frontends.openvino.builder import LayerBuilder, Operand
from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dims, dtype, is_float, rank, set_dims, size
from tensorbus._graph import attributes

_BYTES = (DataType.INT8, DataType.UINT8)


def padding(layer: Layer, count: int) -> dict[str, Any]:
    """ONNX's `pads` or `auto_pad` for a window over `count` axes."""
    mode = layer.text("auto_pad", "explicit")
    if mode in ("same_upper", "same_lower"):
        return {"auto_pad": mode.upper()}
    sides = [[] if mode == "valid" else layer.integers(name) for name in ("pads_begin", "pads_end")]
    return {"pads": [pad for side in sides for pad in side or [0] * count]}


def _window(layer: Layer) -> dict[str, Any]:
    strides = layer.integers("strides")
    dilations = layer.integers("dilations") or [1] * len(strides)
    return {"strides": strides, "dilations": dilations, **padding(layer, len(strides))}


def _ungrouped(b: LayerBuilder, weights: Value) -> tuple[Value, int]:
    """The weights with their axis of groups merged into the next, and the number of groups."""
    if not b.layer.kind.startswith("group"):
        return weights, 1
    rest: Operand = b.op("Shape", weights, start=2) if None in dims(weights) else None
    shape = b.join([-1], rest) if rest else [-1, *(size(weights, axis) for axis in range(2, rank(weights)))]
    return b.op("Reshape", weights, shape), size(weights, 0)


def _bias(b: LayerBuilder, channels: int | None) -> Value | None:
    ones = (1,) * len(b.layer.integers("strides"))
    fitting = [(1, channels, *ones), (channels, *ones)] + ([(), (1,)] if channels == 1 else [])
    bias = b.absorb("add", lambda shape: shape in fitting)
    return None if bias is None else b.op("Reshape", bias, [-1])


def _channels(weights: Value, groups: int, axis: int) -> int | None:
    per_group = dims(weights)[axis] if dims(weights) else None
    return per_group and per_group * groups


@converts("Convolution", "GroupConvolution")
def _convolution(b: LayerBuilder, x: Value, weights: Value) -> Value:
    merged, groups = _ungrouped(b, weights)
    bias = _bias(b, _channels(weights, groups, int(merged is not weights))) if is_float(x) else None
    window = _window(b.layer)
    if min(pads := window.get("pads", [0])) < 0:
        x = b.op("Pad", x, [min(pad, 0) for pad in pads], None, list(range(2, 2 + len(pads) // 2)))
        window["pads"] = [max(pad, 0) for pad in pads]
    if is_float(x):
        return b.op("Conv", x, merged, bias, group=groups, **window)
    (steps, zero), (filters, filters_zero) = _as_bytes(b, x), _as_bytes(b, weights)
    if dtype(steps) in _BYTES and dtype(filters) in _BYTES:
        set_dims(filters, dims(weights))
        sums = b.op(
            "ConvInteger", steps, _ungrouped(b, filters)[0], zero, filters_zero, group=groups, **window
        )
        sums.dtype = DataType.INT32
    else:  # float64 holds the sums exactly
        sums = b.op("Conv", *(b.cast(each, DataType.DOUBLE) for each in (x, merged)), group=groups, **window)
    return b.cast(sums, dtype(x))


def _as_bytes(b: LayerBuilder, x: Value) -> tuple[Value, Value | None]:
    """The bytes and the one zero point that `x` was widened from, or else `x` itself."""

    def unwidened(value: Value | None) -> Value | None:
        node = None if value is None else value.producer()
        source = node.inputs[0] if node is not None and node.op_type == "Cast" else value
        return source if source is not None and source.dtype in _BYTES else None

    if (steps := unwidened(x)) is not None:
        return steps, None
    if (node := x.producer()) is not None and node.op_type == "Reshape" and node.inputs[0] is not None:
        steps, zero = _as_bytes(b, node.inputs[0])  # filters are put into groups last
        return b.op("Reshape", steps, node.inputs[1], **attributes(node)), zero
    if node is not None and node.op_type == "Sub" and (given := node.inputs[1]) is not None:
        steps, zero = map(unwidened, node.inputs)
        if steps is not None and zero is not None and steps.dtype == zero.dtype and set(dims(given)) <= {1}:
            return steps, b.op("Reshape", zero, [])
    return x, None


@converts("ConvolutionBackpropData", "GroupConvolutionBackpropData")
def _transposed(b: LayerBuilder, x: Value, weights: Value, output_shape: Value | None = None) -> Value:
    merged, groups = _ungrouped(b, weights)
    window = _window(b.layer)
    count = len(window["strides"])
    window["output_padding"] = b.layer.integers("output_padding") or [0] * count
    mode = window.pop("auto_pad", None)  # which means no padding, unless there is an output shape
    if output_shape is None:
        bias = _bias(b, _channels(weights, groups, 1 + (merged is not weights)))
        return b.op("ConvTranspose", x, merged, bias, group=groups, **window)
    begin: Operand = window.pop("pads", [])[:count]
    whole = b.op("ConvTranspose", x, merged, group=groups, **window)
    excess = b.op("Sub", b.op("Shape", whole, start=2), b.vector(output_shape))
    if mode is not None:
        begin = b.op("Div", b.op("Add", b.op("Max", excess, 0), int(mode == "SAME_UPPER")), 2)
    crops = b.join(begin, b.op("Sub", excess, begin))
    return b.op("Pad", whole, b.op("Neg", crops), None, list(range(2, 2 + count)))


@converts("DeformableConvolution")
def _deformable(
    b: LayerBuilder, x: Value, offsets: Value, weights: Value, mask: Value | None = None
) -> Value:
    layer, window = b.layer, _window(b.layer)
    if "auto_pad" in window or not layer.flag("bilinear_interpolation_pad"):
        raise ValueError("only explicit padding with bilinear_interpolation_pad is supported")
    groups = {"group": layer.integer("group", 1), "offset_group": layer.integer("deformable_group", 1)}
    return b.op(
        "DeformConv", x, weights, offsets, _bias(b, _channels(weights, 1, 0)), mask, **groups, **window
    )


@converts("Col2Im")
def _col2im(b: LayerBuilder, x: Value, output_size: Value, kernel: Value) -> Value:
    unbatched = rank(x) == 2
    x = b.op("Unsqueeze", x, [0]) if unbatched else x
    image = b.op("Col2Im", x, b.vector(output_size), b.vector(kernel), **_window(b.layer))
    return b.op("Squeeze", image, [0]) if unbatched else image
