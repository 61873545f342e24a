"""Converters for NonMaxSuppression and DetectionOutput."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import FLOAT, INT64, LAST, LayerBuilder
from tensorbus._frontends.openvino.layers.reduction import top
from tensorbus._frontends.openvino.layers.sources import output_type
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dtype, number

_DROPPED = -math.inf


@converts("NonMaxSuppression")
def _suppress(b: LayerBuilder, boxes: Value, scores: Value, *limits: Value) -> list[Value]:
    layer = b.layer
    if len(limits) > 3 and number(limits[3]):
        raise ValueError("soft suppression is not supported")
    most = b.vector(limits[0]) if limits else b.value([0])
    overlap, least = (
        b.op("Reshape", b.cast(limits[index], FLOAT), [1]) if index < len(limits) else np.zeros(1, np.float32)
        for index in (1, 2)
    )
    centred = int(layer.text("box_encoding", "corner") == "center")
    chosen = b.op("NonMaxSuppression", boxes, scores, most, overlap, least, center_point_box=centred)
    found, count = b.op("GatherND", scores, chosen), b.extent(chosen, 0)
    if layer.flag("sort_result_descending", True):
        found, order = top(b, found, count)
        chosen = b.op("Gather", chosen, order)
    if layer.opset < 5:  # these versions pad to a size that follows from the shapes
        if layer.opset == 4:
            room = b.op(
                "Mul",
                b.op("Min", most, b.extent(scores, 2)),
                b.op("ReduceProd", b.op("Shape", scores, end=2)),
            )
        else:
            room = b.op("Min", b.op("Mul", most, b.extent(scores, 1)), b.extent(scores, 2))
        return [b.cast(b.op("Pad", chosen, b.join([0], b.op("Sub", room, count)), -1, [0]), output_type(b))]
    places = b.cast(b.op("Slice", chosen, [0], [2], [1]), dtype(scores))
    described = b.op("Concat", places, b.op("Unsqueeze", found, [1]), axis=1)
    return [b.cast(chosen, output_type(b)), described, b.cast(count, output_type(b))]


@converts("DetectionOutput")
def _detection_output(
    b: LayerBuilder, offsets: Value, confidences: Value, priors: Value, *refinements: Value
) -> Value:
    """SSD's detections, as rows of image, class, score and corners.

    The rows are sorted by image, class and falling score. A row whose image is -1 ends them.
    """
    layer = b.layer
    if refinements or layer.flag("decrease_label_id"):
        raise ValueError("refinement inputs and decrease_label_id are not supported")
    boxes = _decode(b, offsets, priors)  # images, priors, 1 or classes, 4
    images, count = b.extent(boxes, 0), b.extent(boxes, 1)
    scores = b.transpose(b.op("Reshape", confidences, b.join(images, count, [-1])), [0, 2, 1])
    classes = b.extent(scores, 1)
    boxes = b.op("Expand", b.transpose(boxes, [0, 2, 1, 3]), b.join(classes, [1, 1]))
    is_background = b.op(
        "Equal", b.op("Unsqueeze", b.count_to(classes), [1]), layer.integer("background_label_id", 0)
    )
    scores = b.op("Where", is_background, _DROPPED, scores)
    if (candidates := layer.integer("top_k", -1)) > 0:
        scores, order = top(b, scores, b.op("Min", count, candidates))
        boxes = b.op("GatherND", boxes, b.op("Unsqueeze", order, [-1]), batch_dims=2)
    scores = _survivors(b, boxes, scores)
    each = b.extent(scores, 2)
    keeps = layer.integers("keep_top_k")[0]
    room = b.value([keeps]) if keeps > 0 else b.op("Mul", classes, candidates if candidates > 0 else count)
    kept = b.op("Min", room, b.op("Mul", classes, each))
    best, places = top(b, b.op("Reshape", scores, [0, -1]), kept)
    labels = b.op("Div", places, each)
    image = b.op("Expand", b.op("Unsqueeze", b.count_to(images), [1]), b.op("Shape", places))
    corners = b.op(
        "GatherND", b.op("Reshape", boxes, [0, -1, 4]), b.op("Unsqueeze", places, [-1]), batch_dims=1
    )
    corners = b.op("Clip", corners, 0.0, 1.0) if layer.flag("clip_after_nms") else corners
    columns = [b.op("Unsqueeze", b.cast(column, dtype(best)), [-1]) for column in (image, labels, best)]
    rows = b.op("Reshape", b.op("Concat", *columns, corners, axis=2), [-1, 7])
    is_found = b.op("Greater", best, _DROPPED)
    turn = b.op("Where", is_found, b.op("Add", b.op("Mul", image, classes), labels), LAST)
    rows = b.op("Gather", rows, top(b, b.op("Reshape", turn, [-1]), b.extent(rows, 0), largest=False)[1])
    total = b.op("Mul", images, room)
    rows = b.op("Pad", rows, b.join([0], b.op("Sub", total, b.extent(rows, 0))), None, [0])
    numbers, found = b.op("Unsqueeze", b.count_to(total), [1]), b.op("ReduceSum", b.cast(is_found, INT64))
    ending = b.op(
        "Mul", b.cast(b.op("Equal", numbers, found), dtype(rows)), -np.eye(1, 7, dtype=dtype(rows).numpy())
    )
    return b.op("Unsqueeze", b.op("Where", b.op("Less", numbers, found), rows, ending), [0, 1])


def _survivors(b: LayerBuilder, boxes: Value, scores: Value) -> Value:
    """The scores, less those that are too low or that a better box of the same class suppresses."""
    count = b.extent(scores, 2)
    by_class = b.op("Reshape", scores, b.join([-1, 1], count))
    limits = (
        np.array([b.layer.number(name, 0)], np.float32) for name in ("nms_threshold", "confidence_threshold")
    )
    chosen = b.op(
        "NonMaxSuppression", b.op("Reshape", boxes, b.join([-1], count, [4])), by_class, count, *limits
    )
    none = b.filled(_DROPPED, scores, b.op("Shape", by_class))
    return b.op(
        "Reshape", b.op("ScatterND", none, chosen, b.op("GatherND", by_class, chosen)), b.op("Shape", scores)
    )


def _decode(b: LayerBuilder, offsets: Value, priors: Value) -> Value:
    """The corners of the boxes that the predicted offsets make of the prior boxes."""
    layer = b.layer
    normalised = layer.flag("normalized")
    anchors = b.op("Reshape", b.op("Gather", priors, 0, axis=1), [0, -1, 1, 4 if normalised else 5])
    if not normalised:
        pixels = np.array([layer.number("input_width", 1), layer.number("input_height", 1)] * 2)
        anchors = b.op("Div", b.op("Slice", anchors, [1], [5], [3]), pixels.astype(dtype(priors).numpy()))
    offsets = b.op("Reshape", offsets, b.join([0], b.extent(anchors, 1), [-1, 4]))
    if not layer.flag("variance_encoded_in_target"):
        variances = b.op(
            "Slice", b.op("Gather", priors, 1, axis=1), [0], b.op("Mul", b.extent(anchors, 1), 4), [1]
        )
        offsets = b.op("Mul", offsets, b.op("Reshape", variances, [0, -1, 1, 4]))
    if layer.text("code_type", "corner").endswith("corner"):
        boxes = b.op("Add", anchors, offsets)
    else:
        low, high = b.ops("Split", 2, anchors, [2, 2], axis=3)
        shift, growth = b.ops("Split", 2, offsets, [2, 2], axis=3)
        extent = b.op("Sub", high, low)
        centre = b.op("Add", b.op("Mul", shift, extent), b.op("Mul", b.op("Add", low, high), 0.5))
        half = b.op("Mul", b.op("Mul", b.op("Exp", growth), extent), 0.5)
        boxes = b.op("Concat", b.op("Sub", centre, half), b.op("Add", centre, half), axis=3)
    return b.op("Clip", boxes, 0.0, 1.0) if layer.flag("clip_before_nms") else boxes
