"""DepthToSpace, SpaceToDepth and Col2Im, which move blocks of pixels between the channels and the image."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorbus._graph import Array, Dim, Symbol, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import ANY, NUMBERS_OR_BOOLS, widen
from tensorbus._ops.nn.common import shared_type
from tensorbus._ops.nn.convolution import fold
from tensorbus._ops.nn.window import Window
from tensorbus._ops.shapes import check_choice, check_rank, check_sizes, dims_of, ints, product, same_dim


def _divide(dim: Dim, divisor: int, what: str) -> Dim:
    if isinstance(dim, int) and dim % divisor:
        raise ValueError(f"{what} of {dim} does not divide by {divisor}")
    return dim // divisor


def _check_blocks(blocksize: int, mode: str) -> None:
    check_choice(mode, ("DCR", "CRD"), "mode")
    if blocksize < 1:
        raise ValueError(f"blocksize must be positive, not {blocksize}")


def _infer_depth_to_space(x: TensorInfo, *, blocksize: int, mode: str = "DCR") -> TensorInfo:
    _check_blocks(blocksize, mode)
    batch, channels, height, width = check_rank(x, 4)
    shape = (batch, _divide(channels, blocksize**2, "a depth"), height * blocksize, width * blocksize)
    return TensorInfo(shared_type(x, types=ANY), shape)


def _depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        moved = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(batch, depth, height * blocksize, width * blocksize)


def _infer_space_to_depth(x: TensorInfo, *, blocksize: int, mode: str = "DCR") -> TensorInfo:
    _check_blocks(blocksize, mode)
    batch, channels, *sides = check_rank(x, 4)
    shape = (batch, channels * blocksize**2, *(_divide(side, blocksize, "a side") for side in sides))
    return TensorInfo(shared_type(x, types=ANY), shape)


def _space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels = x.shape[:2]
    height, width = (side // blocksize for side in x.shape[2:])
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moved.reshape(batch, channels * blocksize**2, height, width)


def _infer_col2im(x: TensorInfo, image: TensorInfo, block: TensorInfo, **attributes: Any) -> TensorInfo:
    dtype = shared_type(x, types=NUMBERS_OR_BOOLS)
    batch, depth, count = check_rank(x, 3)
    sizes, kernel = dims_of(image), ints(block)
    if sizes is None:
        return TensorInfo(dtype, None)
    if kernel is None:
        return TensorInfo(dtype, (batch, Symbol(), *check_sizes(sizes)))
    window = Window.of(attributes, (1, 1, *check_sizes(sizes)), (1, 1, *kernel))
    same_dim(count, product(window.output), "the number of columns and of blocks in the image")
    return TensorInfo(dtype, (batch, _divide(depth, math.prod(kernel), "a column"), *sizes))


def _col2im(x: Array, image: Array, block: Array, **attributes: Any) -> Array:
    window = Window.of(attributes, (1, 1, *image.ravel().tolist()), (1, 1, *block.ravel().tolist()))
    taps = math.prod(window.kernel)
    patches = widen(x).reshape(len(x), x.shape[1] // taps, taps, *window.output)
    return np.asarray(fold(patches, window, window.output, window.input), x.dtype)


OPERATORS = [
    Operator("DepthToSpace", _infer_depth_to_space, _depth_to_space),
    Operator("SpaceToDepth", _infer_space_to_depth, _space_to_depth, version=28),
    Operator("Col2Im", _infer_col2im, _col2im, shape_inputs=(1, 2)),
]
