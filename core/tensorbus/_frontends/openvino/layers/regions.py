"""Converters for Faster R-CNN's Proposal and ROIPooling, and for PaddlePaddle's forms of NMS."""

from __future__ import annotations

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import INT64, LayerBuilder
from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.openvino.layers.sources import output_type
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import bounded
from tensorbus._graph import Array


@converts("MulticlassNms", "MatrixNms")
def _select(b: LayerBuilder, boxes: Value, scores: Value, counts: Value | None = None) -> list[Value]:
    layer = b.layer
    given: dict[str, object] = {
        "sort_result_type": layer.text("sort_result_type", "none"),
        "sort_result_across_batch": int(layer.flag("sort_result_across_batch")),
        "normalized": int(layer.flag("normalized", True)),
        **{name: layer.integer(name, -1) for name in ("nms_top_k", "keep_top_k", "background_class")},
    }
    if layer.kind == "matrixnms":
        name, numbers = "MatrixNms", {"gaussian_sigma": 2.0, "post_threshold": 0.0}
        given["decay_function"] = layer.text("decay_function", "linear")
        if not given["sort_result_across_batch"]:  # OpenVINO then never sorts by class
            given["sort_result_type"] = "score"
    else:
        name, numbers = "MulticlassNms", {"iou_threshold": 0.0, "nms_eta": 1.0}
    given |= {key: layer.number(key, usual) for key, usual in (numbers | {"score_threshold": 0.0}).items()}
    rows, *integers = b.ops(f"org.openvino.{name}", 3, boxes, scores, counts, **given)
    for value in integers:
        value.dtype = INT64
    return [rows, *(b.cast(value, output_type(b)) for value in integers)]


def _anchors(layer: Layer, tensorflow: bool) -> Array:
    """The corners of an anchor for each ratio and scale. Caffe counts whole pixels, including the last."""
    base, extra = layer.integer("base_size"), int(not tensorflow)
    ratios, scales = (np.array(layer.numbers(name)) for name in ("ratio", "scale"))
    if not bounded(ratios.size * scales.size, "number of anchors") or ratios.min() <= 0:
        raise ValueError("it needs a scale, and ratios above 0")
    widths = np.sqrt(base**2 / ratios) if tensorflow else np.floor(np.sqrt(base**2 / ratios) + 0.5)
    heights = widths * ratios if tensorflow else np.floor(widths * ratios + 0.5)
    halves = (np.stack([widths, heights], 1)[:, None] * scales[:, None] - extra) / 2
    return np.asarray(np.concatenate([-halves, halves], 2) + (0 if tensorflow else (base - 1) / 2))


@converts("Proposal")
def _proposal(b: LayerBuilder, scores: Value, deltas: Value, image: Value) -> list[Value]:
    layer, framework = b.layer, b.layer.text("framework", "")
    if framework not in ("", "tensorflow"):
        raise ValueError(f"the framework {framework!r} is not supported")
    given: dict[str, object] = {
        "anchors": _anchors(layer, bool(framework)).ravel().tolist(),
        "tensorflow": int(bool(framework)),
        "nms_thresh": layer.number("nms_thresh"),
        "clip_before_nms": int(layer.flag("clip_before_nms", True)),
        **{name: int(layer.flag(name)) for name in ("clip_after_nms", "normalize")},
        **{
            name: layer.integer(name) for name in ("pre_nms_topn", "post_nms_topn", "feat_stride", "min_size")
        },
        **{name: layer.number(name, 1) for name in ("box_size_scale", "box_coordinate_scale")},
    }
    return list(b.ops("org.openvino.Proposal", 2, scores, deltas, image, **given))


@converts("ROIPooling")
def _roi_pooling(b: LayerBuilder, x: Value, rois: Value) -> Value:
    """Pool each region. One whose image is -1, as Proposal writes it, and all after it give zeros."""
    layer = b.layer
    size = layer.integers("output_size") or [layer.integer("pooled_h"), layer.integer("pooled_w")]
    is_end = b.op("Equal", b.op("Slice", rois, [0], [1], [1]), -1.0)
    listed = b.op("Equal", b.op("CumSum", b.cast(is_end, INT64), 0), 0)
    rois = b.op("Where", listed, rois, 0.0)
    if layer.text("method", "max") == "max":
        pooled = b.op("MaxRoiPool", x, rois, pooled_shape=size, spatial_scale=layer.number("spatial_scale"))
    else:
        corners, images = b.op("Gather", rois, [2, 1, 4, 3], axis=1), b.op("Gather", rois, 0, axis=1)
        pooled = b.op("com.microsoft.CropAndResize", x, corners, b.cast(images, INT64), size)
    return b.op("Where", b.op("Unsqueeze", listed, [2, 3]), pooled, 0.0)
