"""Converters for Interpolate, GridSample and ROIAlign."""

from __future__ import annotations

from typing import Any

from onnx_ir import Value

from tensorbus._frontends.openvino.builder import FLOAT, LayerBuilder
from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import integers, literal, rank

_MODES = {"nearest": "nearest", "linear": "linear", "linear_onnx": "linear", "cubic": "cubic"}
_MODES |= {"bilinear_pillow": "linear", "bicubic_pillow": "cubic"}


@converts("Interpolate")
def _interpolate(b: LayerBuilder, x: Value, target: Value, *others: Value) -> Value:
    layer = b.layer
    by_scales = layer.text("shape_calculation_mode", "sizes") == "scales"
    if 4 <= layer.opset < 11:  # takes both sizes and scales
        target, others = others[0] if by_scales else target, others[1:]
    axes = integers(others[0]) if others else layer.integers("axes") or list(range(rank(x)))
    pads = [(layer.integers(name) + [0] * rank(x))[: rank(x)] for name in ("pads_begin", "pads_end")]
    if any(pads[0] + pads[1]):
        x = b.op("Pad", x, pads[0] + pads[1])
    target = b.cast(target, FLOAT) if by_scales else b.vector(target)
    settings = _settings(layer)

    def resize(b: LayerBuilder, x: Value, target: Value, axes: list[int], **changed: str) -> Value:
        given = (target, None) if by_scales else (None, target)
        return b.op("Resize", x, None, *given, axes=axes, **settings | changed)

    if settings.get("nearest_mode") != "simple":
        return resize(b, x, target, axes)
    # "simple" rounds up on an axis that shrinks, and down on any other.
    scales = literal(target) if by_scales else None
    if scales is not None and (scales >= 1).all():
        return resize(b, x, target, axes, nearest_mode="floor")

    def resize_axis(x: Value, wanted: Value, axis: int) -> Value:
        return b.choose(
            b.op("Less", wanted, 1.0 if by_scales else b.extent(x, axis)),
            lambda b: resize(b, x, wanted, [axis], nearest_mode="ceil"),
            lambda b: resize(b, x, wanted, [axis], nearest_mode="floor"),
        )

    for index, axis in enumerate(axes):
        x = resize_axis(x, b.op("Gather", target, [index]), axis)
    return x


def _settings(layer: Layer) -> dict[str, Any]:
    mode = layer.text("mode")
    if layer.opset < 4:
        coordinates, nearest = (
            "align_corners" if layer.flag("align_corners", True) else "asymmetric",
            "simple",
        )
    else:
        coordinates = layer.text("coordinate_transformation_mode", "half_pixel")
        nearest = layer.text("nearest_mode", "round_prefer_floor")
    pillow = mode.endswith("pillow")
    settings: dict[str, Any] = {"mode": _MODES[mode]}
    settings["coordinate_transformation_mode"] = "half_pixel" if pillow else coordinates
    if mode == "nearest":
        settings["nearest_mode"] = nearest
    if _MODES[mode] == "cubic":
        settings["cubic_coeff_a"] = layer.number("cube_coeff", -0.75)
    if pillow or (mode == "linear" and layer.flag("antialias")):
        settings |= {"antialias": 1, "exclude_outside": 1}
    return settings


@converts("GridSample")
def _grid_sample(b: LayerBuilder, x: Value, grid: Value) -> Value:
    layer = b.layer
    return b.op(
        "GridSample",
        x,
        grid,
        mode=layer.text("mode", "bilinear").removeprefix("bi"),
        padding_mode=layer.text("padding_mode", "zeros"),
        align_corners=int(layer.flag("align_corners")),
    )


@converts("ROIAlign")
def _roi_align(b: LayerBuilder, x: Value, boxes: Value, images: Value) -> Value:
    layer, alignment = b.layer, b.layer.text("aligned_mode", "asymmetric")
    samples, by_max = layer.integer("sampling_ratio"), layer.text("mode") == "max"
    if by_max and not samples:
        raise ValueError("the mode 'max' is supported only with a sampling_ratio")
    # ONNX's "max" is of the four weighted corners, not of the samples, so take each sample as a bin.
    split = samples if by_max else 1
    pooled = b.op(
        "RoiAlign",
        x,
        b.op("Add", boxes, 0.5) if alignment == "half_pixel" else boxes,
        b.vector(images),
        output_height=layer.integer("pooled_h") * split,
        output_width=layer.integer("pooled_w") * split,
        sampling_ratio=samples // split,
        spatial_scale=layer.number("spatial_scale"),
        coordinate_transformation_mode="output_half_pixel" if alignment == "asymmetric" else "half_pixel",
    )
    return b.op("MaxPool", pooled, kernel_shape=[split] * 2, strides=[split] * 2) if by_max else pooled
