"""Converters for pooling, over fixed or adaptive windows."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import INT64, LayerBuilder
from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.openvino.layers.convolution import padding
from tensorbus._frontends.openvino.layers.sources import output_type
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded, dtype, literal, rank


def _window(layer: Layer, counts_pads: bool = False) -> tuple[dict[str, Any], list[int] | None]:
    """ONNX's attributes, and the pads to apply first where they alone cannot say the same.

    When OpenVINO's `ceil` rounds up, it keeps a last window that starts beyond the input. ONNX drops it.
    And an average that `counts_pads` counts all of a window that overhangs them, which ONNX does not.
    """
    kernel, strides = layer.integers("kernel"), layer.integers("strides")
    count, rounding = len(kernel), layer.text("rounding_type", "floor")
    dilations = layer.integers("dilations") or [1] * count
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, **padding(layer, count)}
    if rounding == "floor" or "auto_pad" in window:
        return window, None
    begin, end = window["pads"][:count], window["pads"][count:]
    reach = [pad + stride - 1 for pad, stride in zip(end, strides, strict=True)]
    spans = [(length - 1) * dilation + 1 for length, dilation in zip(kernel, dilations, strict=True)]
    within = [min(pad, span - 1) for pad, span in zip(reach, spans, strict=True)]
    reach = within if rounding == "ceil_torch" else reach
    if reach == within and not counts_pads:
        return {**window, "ceil_mode": 1}, None
    return {**window, "pads": None}, [0, 0, *begin, 0, 0, *reach]


@converts("MaxPool")
def _max_pool(b: LayerBuilder, x: Value) -> list[Value]:
    window, pads = _window(b.layer)
    if pads is not None:
        lowest = np.array(dtype(x).min, dtype(x).numpy())
        return [b.op("MaxPool", b.op("Pad", x, pads, lowest), **window)]
    if not any(port.readers for port in b.layer.outputs[1:]):
        return [b.op("MaxPool", x, **window)]
    pooled, indices = b.ops("MaxPool", 2, x, **window)
    indices.dtype = INT64
    if axis := b.layer.integer("axis", 0):
        indices = b.op("Mod", indices, b.op("ReduceProd", b.op("Shape", x, start=axis)))
    return [pooled, b.cast(indices, output_type(b, "index_element_type"))]


@converts("AvgPool")
def _average_pool(b: LayerBuilder, x: Value) -> Value:
    counts_pads = not (b.layer.flag("exclude-pad") or b.layer.flag("exclude_pad"))
    window, pads = _window(b.layer, counts_pads)
    if pads is None:
        return b.op("AveragePool", x, count_include_pad=int(counts_pads), **window)
    mean = b.op("AveragePool", b.op("Pad", x, pads), **window)
    if counts_pads:
        return mean
    ones = b.filled(1, x, b.join([1, 1], b.op("Shape", x, start=2)))
    return b.op("Div", mean, b.op("AveragePool", b.op("Pad", ones, pads), **window))


@converts("AdaptiveAvgPool", "AdaptiveMaxPool")
def _adaptive_pool(b: LayerBuilder, x: Value, output_shape: Value) -> Value:
    average, lengths = b.layer.kind == "adaptiveavgpool", literal(output_shape)
    if lengths is not None and (lengths == 1).all():
        return b.op("GlobalAveragePool" if average else "GlobalMaxPool", x)
    count = rank(x)
    for axis in range(2, count):
        bins, length = b.op("Gather", b.vector(output_shape), [axis - 2]), b.extent(x, axis)
        scaled = b.op("Mul", b.op("Unsqueeze", b.count_to(bins), [1]), length)
        first = b.op("Div", scaled, bins)
        last = b.op("Div", b.op("Sub", b.op("Add", scaled, length), 1), bins)
        places = b.op("Add", first, b.count_to(b.op("Add", b.op("Div", length, bins), 2)))
        x = b.op("Gather", x, b.op("Min", places, last), axis=axis)
        if average:
            inside = b.op("Reshape", b.op("LessOrEqual", places, last), [0, 0] + [1] * (count - axis - 1))
            total = b.op("ReduceSum", b.op("Where", inside, x, 0.0), [axis + 1], keepdims=0)
            x = b.op("Div", total, b.op("ReduceSum", b.cast(inside, dtype(x)), [1], keepdims=0))
        else:
            x = b.op("ReduceMax", x, [axis + 1], keepdims=0)
    return x


@converts("ExtractImagePatches")
def _image_patches(b: LayerBuilder, x: Value) -> Value:
    layer, mode = b.layer, b.layer.text("auto_pad")
    windows = zip(layer.integers("sizes"), layer.integers("strides"), layer.integers("rates"), strict=True)
    for axis, (length, stride, rate) in zip((2, 4), windows, strict=True):
        span, extent = (bounded(length, "window") - 1) * rate + 1, b.extent(x, axis)
        count = b.op("Div", b.op("Add", extent, stride - (span if mode == "valid" else 1)), stride)
        spare = b.op("Max", b.op("Sub", b.op("Add", b.op("Mul", count, stride), span - stride), extent), 0)
        before = b.op("Div", b.op("Add", spare, int(mode == "same_lower")), 2)
        x = b.op("Pad", x, b.join(before, b.op("Sub", spare, before)), None, [axis])
        places = b.op("Add", b.op("Mul", b.count_to(count), stride), np.arange(length)[:, None] * rate)
        x = b.op("Gather", x, places, axis=axis)
    patches = b.transpose(x, [0, 2, 4, 1, 3, 5])
    return b.op("Reshape", patches, b.join([0, -1], b.op("Shape", patches, start=4)))
