"""Convolution and transposed convolution, over any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Shape, Symbol, TensorInfo, attributes, info, op_name
from tensorbus._ops.definition import Builder, Operator, Upgrade
from tensorbus._ops.dtypes import widen
from tensorbus._ops.nn.common import check_min_rank, check_shape, per_channel, shared_type
from tensorbus._ops.nn.window import Window, explicit_attributes, inside, padded, taps
from tensorbus._ops.shapes import check_rank, same_dim, unknown_shape

_PATCH_ELEMENTS = 1 << 21
"""How much of the unfolded input is made at a time."""


def convolution_shape(
    x: TensorInfo,
    w: TensorInfo,
    bias: TensorInfo | None,
    attributes: Mapping[str, Any],
    *,
    transposed: bool = False,
) -> Shape | None:
    """Check the shapes of a convolution's inputs, and return its output's, or None if no rank is known."""
    stated = attributes.get("kernel_shape")
    rank = x.rank if x.rank is not None else len(stated) + 2 if stated else w.rank
    if rank is None:
        return None
    shape, weights = check_rank(x, rank), check_rank(w, rank, "the weights")
    check_min_rank(shape, 3)
    group = attributes.get("group", 1)
    if group < 1 or (isinstance(weights[0], int) and weights[0] % group):
        raise ValueError(f"the weights do not divide into {group} groups")
    channels, filters = (weights[1] * group, weights[0])[:: -1 if transposed else 1]
    same_dim(shape[1], channels, "the channels of the input and of the weights")
    check_shape(bias, (filters,), "the bias")
    if not stated and Symbol in map(type, weights[2:]):
        return (shape[0], filters, *(unknown_shape(rank - 2) or ()))
    return (shape[0], filters, *Window.of(attributes, shape, weights, transposed=transposed).output)


def spelt_out(
    given: dict[str, Any], shape: Shape | None, weights: Shape | None, *, transposed: bool = False
) -> dict[str, Any]:
    """The attributes with explicit pads, strides and dilations, as far as the shapes tell them.

    `weights` is None for pooling, and empty if the shape of the weights is unknown.
    """
    try:
        kernel = given.get("kernel_shape") or (weights or ())[2:]
        shape = shape or unknown_shape(len(kernel) + 2) or ()
        window = Window.of(
            given, shape, unknown_shape(len(shape)) if weights == () else weights, transposed=transposed
        )
    except (ValueError, TypeError):
        return given  # too little is known, or the node is wrong and its shape rule will say how
    return explicit_attributes(given, window, transposed=transposed)


def explicit_window(weights_at: int | None, *, transposed: bool = False) -> Upgrade:
    """An upgrade that applies `spelt_out`. `weights_at` is the index of the weights, or None for pooling."""

    def upgrade(builder: Builder, node: ir.Node, opset: int) -> Sequence[ir.Value] | None:
        given = {"auto_pad": "NOTSET"} | attributes(node)
        shapes = [None if value is None else info(value).shape for value in node.inputs]
        weights = None if weights_at is None else shapes[weights_at] or ()
        explicit = spelt_out(given, shapes[0], weights, transposed=transposed)
        if explicit == given:
            return None
        return builder.ops(op_name(node), len(node.outputs), *node.inputs, **explicit)

    return upgrade


def convolve(x: Array, w: Array, attributes: Mapping[str, Any]) -> Array:
    """A new array that holds the convolution, in the type that both operands have."""
    window = Window.of(attributes, x.shape, w.shape)
    batch, filters, group = len(x), len(w), attributes.get("group", 1)
    result = np.zeros((batch, filters, *window.output), x.dtype)
    if not result.size or not w.size:
        return result
    source = padded(x, window)
    spatial = tuple(range(2, x.ndim))
    views: Any = np.lib.stride_tricks.sliding_window_view(source, window.extents, spatial)
    steps = [slice(0, count * step, step) for count, step in zip(window.output, window.strides, strict=True)]
    views = views[(..., *steps, *(slice(None, None, gap) for gap in window.dilations))]
    patches = views.transpose(0, 1, *range(x.ndim, views.ndim), *spatial)  # [N, C, *kernel, *output]

    matrices = np.require(w, requirements=["C", "A"]).reshape(group, filters // group, -1)
    depth, row = matrices.shape[2], math.prod(window.output[1:])
    target = result.reshape(batch, group, filters // group, -1)
    rows = max(_PATCH_ELEMENTS // (group * depth * row), 1)
    images = max(rows // window.output[0], 1)
    for image in range(0, batch, images):
        for start in range(0, window.output[0], rows):
            index = (slice(image, image + images), *(slice(None),) * (x.ndim - 1), slice(start, start + rows))
            block = np.require(patches[index], requirements=["C", "A"])
            part = target[image : image + images, :, :, start * row : (start + rows) * row]
            np.matmul(matrices, block.reshape(len(block), group, depth, -1), out=part)
    return result


def fold(patches: Array, window: Window, positions: Sequence[int], sizes: Sequence[int]) -> Array:
    """Add up overlapping patches [N, C, taps, *positions] into an image [N, C, *sizes]."""
    axes = zip(positions, window.strides, window.extents, window.begin, sizes, strict=True)
    grown = [max((n - 1) * stride + extent, begin + size) for n, stride, extent, begin, size in axes]
    image = np.zeros((*patches.shape[:2], *grown), patches.dtype)
    for tap, index in enumerate(taps(window, positions)):
        image[index] += patches[:, :, tap]
    return np.asarray(image[inside(window.begin, sizes)])


def _biased(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += per_channel(widen(bias), result.ndim)
    return result


def _infer_conv(
    x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, **attributes: Any
) -> TensorInfo:
    return TensorInfo(shared_type(x, w, bias), convolution_shape(x, w, bias, attributes))


def _conv(x: Array, w: Array, bias: Array | None = None, **attributes: Any) -> Array:
    return _biased(convolve(widen(x), widen(w), attributes), bias).astype(x.dtype, copy=False)


def _infer_conv_transpose(
    x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, **attributes: Any
) -> TensorInfo:
    return TensorInfo(shared_type(x, w, bias), convolution_shape(x, w, bias, attributes, transposed=True))


def _conv_transpose(x: Array, w: Array, bias: Array | None = None, **attributes: Any) -> Array:
    window = Window.of(attributes, x.shape, w.shape, transposed=True)
    batch, group, tap_count = len(x), attributes.get("group", 1), math.prod(window.kernel)
    matrices = widen(w).reshape(group, len(w) // group, w.shape[1] * tap_count).swapaxes(1, 2)
    patches = matrices @ widen(x).reshape(batch, group, len(w) // group, math.prod(window.input))
    patches = patches.reshape(batch, group * w.shape[1], tap_count, *window.input)
    return _biased(fold(patches, window, window.input, window.output), bias).astype(x.dtype)


OPERATORS = [
    Operator("Conv", _infer_conv, _conv, upgrade=explicit_window(1)),
    Operator(
        "ConvTranspose", _infer_conv_transpose, _conv_transpose, upgrade=explicit_window(1, transposed=True)
    ),
]
