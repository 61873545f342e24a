"""Converters for the anchor boxes of SSD, and the heads of YOLO."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import FLOAT, LayerBuilder
from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded

_Box = tuple[float, float, float, float, bool]
"""The offset of a box's centre from its cell's, its width and height, and whether it is clipped."""


def _ratios(layer: Layer) -> list[float]:
    """The square roots of the aspect ratios other than 1."""
    ratios = [1.0]
    for ratio in layer.numbers("aspect_ratio"):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if layer.flag("flip") else [ratio]
    return [math.sqrt(ratio) for ratio in ratios[1:]]


def _dense_boxes(layer: Layer) -> list[_Box]:
    roots = [math.sqrt(ratio) for ratio in layer.numbers("fixed_ratio")] or [1.0, *_ratios(layer)]
    boxes: list[_Box] = []
    for side, density in zip(layer.numbers("fixed_size"), layer.numbers("density"), strict=True):
        shift = side // bounded(int(density), "density", 256)
        offsets = [shift / 2 + index * shift - side // 2 for index in range(int(density))]
        boxes += [(x, y, side * root, side / root, True) for root in roots for y in offsets for x in offsets]
    return boxes


@converts("PriorBox")
def _prior_box(b: LayerBuilder, cells: Value, image: Value) -> Value:
    layer = b.layer
    if not layer.flag("scale_all_sizes", True):
        raise ValueError("MXNet's form, without scale_all_sizes, is not supported")
    boxes, largest = _dense_boxes(layer), layer.numbers("max_size")
    for index, side in enumerate(layer.numbers("min_size")):
        large = [(math.sqrt(side * other),) * 2 for other in largest[index : index + 1]]
        oblong = [(side * root, side / root) for root in _ratios(layer)]
        others = large + oblong if layer.flag("min_max_aspect_ratios_order", True) else oblong + large
        boxes += [(0, 0, width, height, False) for width, height in [(side, side), *others]]
    step = layer.number("step", 0)
    return _priors(b, cells, image, boxes, [step, step], layer.number("offset") if step else 0.5)


@converts("PriorBoxClustered")
def _clustered_prior_box(b: LayerBuilder, cells: Value, image: Value) -> Value:
    layer = b.layer
    sizes = zip(layer.numbers("width"), layer.numbers("height"), strict=True)
    steps = [layer.number(name, 0) or layer.number("step", 0) for name in ("step_w", "step_h")]
    return _priors(b, cells, image, [(0, 0, *each, False) for each in sizes], steps, layer.number("offset"))


def _priors(
    b: LayerBuilder, cells: Value, image: Value, boxes: list[_Box], steps: list[float], offset: float
) -> Value:
    """The corners of `boxes` in every cell, as shares of the image; and below them their variances."""
    counts, pixels = (b.op("Gather", b.vector(each), [1, 0, 1, 0]) for each in (cells, image))
    pixels = b.cast(pixels, FLOAT)
    step = np.array(steps * 2, np.float32) if any(steps) else b.op("Div", pixels, b.cast(counts, FLOAT))
    rows, columns = (b.count_to(b.op("Gather", counts, index)) for index in (1, 0))
    places = b.op(
        "Add",
        b.op("Mul", b.op("Reshape", rows, [-1, 1, 1, 1]), [0, 1, 0, 1]),
        b.op("Mul", b.op("Reshape", columns, [-1, 1, 1]), [1, 0, 1, 0]),
    )
    centres = b.op("Mul", b.op("Add", b.cast(places, FLOAT), offset), step)
    corners = np.array([(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y, w, h, _ in boxes], np.float32)
    priors = b.op("Div", b.op("Add", centres, corners), pixels)
    if b.layer.flag("clip"):
        priors = b.op("Clip", priors, 0.0, 1.0)
    elif (clipped := np.array([[box[-1]] for box in boxes])).any():
        low = np.where(clipped & [True, True, False, False], 0, -np.inf).astype(np.float32)
        high = np.where(clipped & [False, False, True, True], 1, np.inf).astype(np.float32)
        priors = b.op("Min", b.op("Max", priors, low), high)
    variances = b.op(
        "Expand", np.array(b.layer.numbers("variance") or [0.1], np.float32), b.op("Shape", priors)
    )
    return b.op("Reshape", b.join(priors, variances), [2, -1])


@converts("RegionYolo")
def _region_yolo(b: LayerBuilder, x: Value) -> Value:
    layer = b.layer
    coordinates, classes, softmax = (
        layer.integer("coords"),
        layer.integer("classes"),
        layer.flag("do_softmax", True),
    )
    regions = b.op("Reshape", x, b.join([0, -1, coordinates + 1 + classes], b.op("Shape", x, start=2)))
    centre, extent, presence, scores = b.ops("Split", 4, regions, [2, coordinates - 2, 1, classes], axis=2)
    scores = b.op("Softmax", scores, axis=2) if softmax else b.op("Sigmoid", scores)
    joined = b.op("Concat", b.op("Sigmoid", centre), extent, b.op("Sigmoid", presence), scores, axis=2)
    if not softmax:
        return b.op("Reshape", joined, b.op("Shape", x))
    first, last = layer.integer("axis") % 4, layer.integer("end_axis") % 4
    return b.op(
        "Reshape", joined, b.join(b.op("Shape", x, end=first), [-1], b.op("Shape", x, start=last + 1))
    )
