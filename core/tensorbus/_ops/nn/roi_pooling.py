"""Pooling over regions of interest, as Fast R-CNN and TensorFlow's detectors do it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorbus._graph import Array, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import FLOAT32, INT64, INTEGERS, widen
from tensorbus._ops.nn.common import check_shape, shared_type
from tensorbus._ops.shapes import check_choice, check_rank, check_sizes, check_type, dims_of, unknown_shape


def _check_regions(x: Array, images: Array, corners: Array) -> None:
    if not np.isfinite(corners).all():
        raise ValueError("the regions must be finite")
    if not ((images >= 0) & (images < len(x))).all():
        raise ValueError(f"a region's image must be below the batch size of {len(x)}, and not negative")


def _infer_max_pool(
    x: TensorInfo, rois: TensorInfo, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> TensorInfo:
    count = check_rank(rois, 2, "rois")[0]
    check_shape(rois, (count, 5), "rois")
    if len(pooled_shape) != 2 or min(pooled_shape) < 1:
        raise ValueError(f"pooled_shape needs two positive sizes, not {list(pooled_shape)}")
    return TensorInfo(shared_type(x, rois), (count, check_rank(x, 4)[1], *pooled_shape))


def _bins(first: Array, last: Array, count: int, size: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=FLOAT32) * (np.maximum(last - first + 1, 1) / FLOAT32.type(count))
    starts, ends = ((first + part).clip(0, size).astype(INT64) for part in (np.floor(edges), np.ceil(edges)))
    return list(map(slice, starts[:-1], ends[1:]))


def _max_pool(x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Array:
    scaled = rois[:, :0:-1].astype(FLOAT32) * spatial_scale  # bottom, right, top, left
    _check_regions(x, rois[:, 0], scaled)
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    result = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for target, image, box in zip(result, rois[:, 0].astype(INT64), corners, strict=True):
        rows, columns = map(_bins, box[2:], box[:2], pooled_shape, x.shape[2:])
        for i, row in enumerate(rows):
            for j, column in enumerate(columns):
                if row.start < row.stop and column.start < column.stop:
                    target[:, i, j] = x[image, :, row, column].max(axis=(1, 2))
    return result


def _infer_crop(
    x: TensorInfo,
    rois: TensorInfo,
    images: TensorInfo,
    size: TensorInfo,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> TensorInfo:
    check_choice(mode.lower(), ("bilinear", "nearest"), "mode")
    count = check_rank(rois, 2, "rois")[0]
    check_shape(rois, (count, 4), "rois")
    check_shape(images, (count,), "batch_indices")
    check_type(images, INTEGERS, "batch_indices")
    check_shape(size, (2,), "crop_size")
    shape = (count, check_rank(x, 4)[1], *(dims_of(size) or unknown_shape(2) or ()))
    return TensorInfo(shared_type(x, rois), check_sizes(shape))


def _crop_and_resize(
    x: Array,
    rois: Array,
    images: Array,
    size: Array,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    """A region is top, left, bottom and right, as fractions of the image."""
    _check_regions(x, images, rois)
    result = np.empty((len(rois), x.shape[1], *size), x.dtype)
    for target, image, box in zip(result, images, widen(rois), strict=True):
        crop, inside = widen(x[image]), []
        for axis, count in enumerate(size.tolist()):
            first, last, edge = box[axis], box[axis + 2], x.shape[axis + 2] - 1
            step = (last - first) * edge / max(count - 1, 1)
            points = first * edge + np.arange(count, dtype=box.dtype) * step
            points[-1:] = (last if count > 1 else (first + last) / 2) * edge
            inside.append((points >= 0) & (points <= edge))
            points = (np.floor(points + 0.5) if mode.lower() == "nearest" else points).clip(0, edge)
            low, high = (crop.take(whole(points).astype(INT64), axis + 1) for whole in (np.floor, np.ceil))
            crop = low + (high - low) * (points % 1).reshape(count, *(1,) * (1 - axis))
        target[...] = np.where(np.outer(*inside), crop, extrapolation_value)
    return result


OPERATORS = [
    Operator("MaxRoiPool", _infer_max_pool, _max_pool),
    Operator("com.microsoft.CropAndResize", _infer_crop, _crop_and_resize, shape_inputs=(3,)),
]
