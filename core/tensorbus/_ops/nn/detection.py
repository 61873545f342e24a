"""NonMaxSuppression and RoiAlign."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Symbol, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import INT64, INTEGERS, widen
from tensorbus._ops.nn.common import check_shape, shared_type
from tensorbus._ops.shapes import check_choice, check_rank, check_scalar, check_sizes, check_type

_MAX_SAMPLES = 1 << 26
"""Far more points than any real box is sampled at."""


def _infer_suppression(
    boxes: TensorInfo, scores: TensorInfo, *limits: TensorInfo | None, center_point_box: int = 0
) -> TensorInfo:
    check_choice(center_point_box, (0, 1), "center_point_box")
    shared_type(boxes, scores)
    batch, _, count = check_rank(scores, 3, "the scores")
    check_shape(boxes, (batch, count, 4), "the boxes")
    for limit in limits:
        check_scalar(limit, "a limit or threshold")
    return TensorInfo(INT64, (Symbol(), 3))


def _corners(boxes: Array, centred: int) -> Array:
    """An array [5, boxes] of each box's two low and two high coordinates, and its area."""
    first, second = boxes.T[:2], boxes.T[2:]
    if centred:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    return np.concatenate([low, high, (high - low).prod(axis=0, keepdims=True)])


def _suppress(corners: Array, order: Array, most: int, threshold: float) -> list[int]:
    kept: list[int] = []
    rest = corners[:, order]
    while order.size and len(kept) < most:
        kept.append(order[0])
        best, rest, order = rest[:, :1], rest[:, 1:], order[1:]
        sides = np.maximum(np.minimum(best[2:4], rest[2:4]) - np.maximum(best[:2], rest[:2]), 0)
        overlap = sides[0] * sides[1]
        hidden = overlap / (best[4] + rest[4] - overlap) > threshold
        if hidden.any():
            rest, order = rest[:, ~hidden], order[~hidden]
    return kept


def _suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    limit = 0 if most is None else most.item()
    threshold = 0.0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must lie between 0 and 1, not {threshold}")
    selected: list[tuple[int, int, int]] = []
    for image, image_scores in enumerate(widen(scores)):
        corners = _corners(widen(boxes[image]), center_point_box)
        for label, row in enumerate(image_scores):
            order = (
                np.arange(len(row))
                if score_threshold is None
                else np.flatnonzero(row > score_threshold.item())
            )
            order = order[np.argsort(-row[order], kind="stable")]
            selected += [(image, label, box) for box in _suppress(corners, order, limit, threshold)]
    return np.array(selected, INT64).reshape(-1, 3)


def _infer_roi_align(
    x: TensorInfo,
    rois: TensorInfo,
    images: TensorInfo,
    *,
    mode: str = "avg",
    coordinate_transformation_mode: str = "half_pixel",
    output_height: int = 1,
    output_width: int = 1,
    **_: float,
) -> TensorInfo:
    check_choice(mode, ("avg", "max"), "mode")
    check_choice(coordinate_transformation_mode, ("half_pixel", "output_half_pixel"), "the coordinate mode")
    count = check_rank(rois, 2, "rois")[0]
    check_shape(rois, (count, 4), "rois")
    check_shape(images, (count,), "batch_indices")
    check_type(images, INTEGERS, "batch_indices")
    shape = check_sizes((count, check_rank(x, 4)[1], output_height, output_width))
    return TensorInfo(shared_type(x, rois), shape)


def _samples(start: Array, length: Array, bins: int, per_bin: int, size: int) -> tuple[Array, Array]:
    """Indices and weights [bins, 2 * per_bin] of the two neighbours of each sample along an axis."""
    step = length / bins
    within = (np.arange(per_bin, dtype=step.dtype) + 0.5) * step / per_bin
    points = start + np.arange(bins, dtype=step.dtype)[:, None] * step + within
    counts = (points >= -1) & (points <= size)
    points = points.clip(0, size - 1)
    low = points.astype(INT64)
    fraction = (points - low).astype(step.dtype)
    weights = np.hstack([(1 - fraction) * counts, fraction * counts])
    return np.hstack([low, np.minimum(low + 1, size - 1)]), weights


def _roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    mode: str = "avg",
    coordinate_transformation_mode: str = "half_pixel",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    if ((images < 0) | (images >= len(x))).any():
        raise ValueError(f"batch_indices must be below the batch size of {len(x)}, and not negative")
    if not np.isfinite(rois).all():
        raise ValueError("rois must be finite")
    half_pixel, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    corners = widen(rois)[:, ::-1] * spatial_scale - (0.5 if half_pixel else 0)
    starts, lengths = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    lengths = lengths if half_pixel else np.maximum(lengths, 1)
    result = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    if not result.size or not x.size:
        return result
    pixels = np.ascontiguousarray(widen(x).transpose(0, 2, 3, 1))
    for target, image, start, length in zip(result, images, starts, lengths, strict=True):
        grid = [sampling_ratio if sampling_ratio > 0 else math.ceil(side) for side in length / bins]
        if min(grid) < 1:
            continue
        if math.prod((*grid, *bins)) > _MAX_SAMPLES:
            raise ValueError(f"a box of {length.tolist()} pixels needs too many samples")
        (rows, row_weights), (columns, column_weights) = map(_samples, start, length, bins, grid, x.shape[2:])
        weights = row_weights[:, None, :, None] * column_weights[None, :, None, :]
        values = pixels[image][rows[:, None, :, None], columns[None, :, None, :]].reshape(
            *bins, -1, x.shape[1]
        )
        if mode == "avg":
            pooled = (weights.reshape(*bins, 1, -1) @ values)[:, :, 0] / math.prod(grid)
        else:  # ONNX takes the largest weighted neighbour, not the largest interpolated value
            pooled = (weights.reshape(*bins, -1, 1) * values).max(axis=2)
        target[...] = pooled.transpose(2, 0, 1)
    return result


def _upgrade_roi_align(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 16:
        return None
    given = attributes(node) | {"coordinate_transformation_mode": "output_half_pixel"}
    return builder.op(node.op_type, *node.inputs, **given)


OPERATORS = [
    Operator("NonMaxSuppression", _infer_suppression, _suppression, data_dependent=True),
    Operator("RoiAlign", _infer_roi_align, _roi_align, upgrade=_upgrade_roi_align),
]
