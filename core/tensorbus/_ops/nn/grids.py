"""GridSample and AffineGrid, which sample an image at arbitrary points."""

from __future__ import annotations

import functools
import itertools

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import FLOATS, INT64, INTEGERS, NUMBERS_OR_BOOLS, widen
from tensorbus._ops.nn.common import check_min_rank, check_shape, shared_type
from tensorbus._ops.nn.resampling import cubic_weights
from tensorbus._ops.shapes import check_choice, check_rank, check_sizes, check_type, dims_of, same_dim

_FAR = 2.0**30
"""Coordinates are cut off here, so that they convert to integers."""


def _infer_grid_sample(
    x: TensorInfo,
    grid: TensorInfo,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> TensorInfo:
    check_choice(mode, ("linear", "nearest", "cubic"), "mode")
    check_choice(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    check_type(grid, FLOATS, "the grid")
    dtype, rank = shared_type(x, types=NUMBERS_OR_BOOLS), grid.rank if x.rank is None else x.rank
    if rank is None:
        return TensorInfo(dtype, None)
    shape, points = check_rank(x, rank), check_rank(grid, rank, "the grid")
    check_min_rank(shape, 3)
    same_dim(points[-1], rank - 2, "the number of coordinates and of spatial axes")
    return TensorInfo(dtype, (same_dim(shape[0], points[0], "the batch sizes"), shape[1], *points[1:-1]))


def _fold_inside(points: Array, size: int, padding_mode: str, align_corners: int) -> Array:
    if padding_mode == "reflection" and size > 1:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        points = low + span - np.abs(np.abs(points - low) % (2 * span) - span)
    return points.clip(0, size - 1)


def _neighbours(
    points: Array, size: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Array, Array, Array]]:
    """For each tap along one axis: its index, its weight, and whether it counts."""
    points = (points + 1) / 2 * (size - 1) if align_corners else ((points + 1) * size - 1) / 2
    points = np.fmin(np.fmax(points, -_FAR), _FAR)
    if mode != "cubic" and padding_mode != "zeros":
        points = _fold_inside(points, size, padding_mode, align_corners)
    base = np.rint(points) if mode == "nearest" else np.floor(points)
    taps = []
    for offset in {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}[mode]:
        distance, index = np.abs(points - base - offset), base + offset
        weight = cubic_weights(distance, -0.75) if mode == "cubic" else 1 - distance
        counts = ((index >= 0) & (index < size)) | (padding_mode != "zeros")
        taps.append((_fold_inside(index, size, padding_mode, align_corners).astype(INT64), weight, counts))
    return taps


def _grid_sample(
    x: Array, grid: Array, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Array:
    (batch, channels, *sizes), positions = x.shape, grid.shape[1:-1]
    if not x.size or not grid.size:
        return np.zeros((batch, channels, *positions), x.dtype)
    source = widen(x) if mode == "nearest" or x.dtype in FLOATS else x.astype(np.float64)
    pixels = np.moveaxis(source, 1, -1).reshape(-1, channels)
    images = np.arange(batch).reshape(-1, *(1,) * len(positions))
    axes = [
        _neighbours(widen(grid)[..., -1 - axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(sizes)
    ]
    total = np.zeros((batch, *positions, channels), source.dtype)
    for taps in itertools.product(*axes):
        indices, weights, counts = zip(*taps, strict=True)
        values = pixels.take(np.ravel_multi_index((images, *indices), (batch, *sizes)), axis=0)
        if mode != "nearest":
            values *= np.prod(weights, axis=0)[..., None]
        values[~functools.reduce(np.logical_and, counts)] = 0
        total += values
    if source.dtype != x.dtype and x.dtype in INTEGERS:
        total = total.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.moveaxis(total, -1, 1).astype(x.dtype, order="C")


def _upgrade_grid_sample(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    given = attributes(node)
    if given.get("mode") not in ("bilinear", "bicubic"):
        return None
    return builder.op(node.op_type, *node.inputs, **given | {"mode": given["mode"].removeprefix("bi")})


def _infer_affine_grid(theta: TensorInfo, size: TensorInfo, *, align_corners: int = 0) -> TensorInfo:
    dims = dims_of(size)
    if dims is None:
        return TensorInfo(shared_type(theta), None)
    check_choice(len(dims), (4, 5), "the length of size")
    batch, _, *sides = check_sizes(dims)
    check_shape(theta, (batch, len(sides), len(sides) + 1), "theta")
    return TensorInfo(shared_type(theta), (batch, *sides, len(sides)))


def _affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    batch, _, *sides = size.ravel().tolist()
    lines = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in sides]
    points = np.stack([*reversed(np.meshgrid(*lines, indexing="ij")), np.ones(sides)], axis=-1)
    moved = points.reshape(-1, len(sides) + 1) @ theta.astype(np.float64).swapaxes(1, 2)
    return np.asarray(moved.reshape(batch, *sides, len(sides)), theta.dtype)


OPERATORS = [
    Operator("GridSample", _infer_grid_sample, _grid_sample, upgrade=_upgrade_grid_sample),
    Operator("AffineGrid", _infer_affine_grid, _affine_grid, shape_inputs=(1,)),
]
