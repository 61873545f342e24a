"""Normalisation over batches, layers, instances, groups and neighbouring channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Dim, Shape, Symbol, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import FLOAT64, FLOATS, from_code, widen
from tensorbus._ops.nn.common import check_min_rank, check_shape, inputs_of, per_channel, shared_type
from tensorbus._ops.nn.lowering import settings
from tensorbus._ops.shapes import (
    check_broadcasts_to,
    check_choice,
    check_type,
    int_array,
    normalize_axes,
    normalize_axis,
)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes))


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """A new array of `x` less its mean, the mean, and the variance."""
    mean = _mean(x, axes)
    centred = np.asarray(x - mean)
    return centred, mean, _mean(np.square(centred), axes)


def _channels(x: TensorInfo, *parameters: TensorInfo, least_rank: int = 2) -> Dim:
    """The input's number of channels. Each parameter is checked to have one value for each."""
    channels: Dim = Symbol()
    if x.shape is not None:
        check_min_rank(x.shape, least_rank)
        channels = x.shape[1] if len(x.shape) > 1 else 1
    for parameter in parameters:
        check_type(parameter, FLOATS, "each parameter")
        check_shape(parameter, (channels,), "each parameter")
    return channels


def _scale_channels(centred: Array, scale: Array, bias: Array) -> Array:
    centred *= per_channel(widen(scale), centred.ndim)
    centred += per_channel(widen(bias), centred.ndim)
    return centred


def _infer_batch(
    x: TensorInfo,
    scale: TensorInfo,
    bias: TensorInfo,
    mean: TensorInfo,
    variance: TensorInfo,
    *,
    training_mode: int = 0,
    **_: float,
) -> tuple[TensorInfo, ...]:
    running = TensorInfo(mean.dtype, (_channels(x, scale, bias, mean, variance, least_rank=1),))
    result = TensorInfo(shared_type(x), x.shape)
    return (result, running, running) if training_mode else (result,)


def _batch(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    running = []
    if training_mode:
        centred, *current = _moments(widen(x), (0, *range(2, x.ndim)))
        for old, new in zip((mean, variance), current, strict=True):
            running.append((widen(old) * momentum + new.ravel() * (1 - momentum)).astype(mean.dtype))
        variance = current[1].ravel()
    else:
        centred = widen(x) - per_channel(widen(mean), x.ndim)
    factor = widen(scale) / np.sqrt(widen(variance) + epsilon)
    return _scale_channels(centred, factor, bias).astype(x.dtype, copy=False), *running


def _upgrade_batch(builder: Builder, node: ir.Node, opset: int) -> Sequence[ir.Value | None] | None:
    """Rewrite old forms: before opset 14 extra outputs meant training, and before 9 `spatial` could be 0."""
    given = attributes(node)
    if opset >= 14 or (len(node.outputs) == 1 and "spatial" not in given):
        return None
    x, *parameters = inputs_of(node, 5)
    training = len(node.outputs) > 1 and any(value.name for value in node.outputs[1:])
    spatial = given.pop("spatial", 1)
    if not spatial:  # every element of an image is a channel of its own
        x = builder.op("Flatten", x, axis=1)
        parameters = [builder.op("Reshape", parameter, int_array([-1])) for parameter in parameters]
    count = 3 if training else 1
    results = list(builder.ops(node.op_type, count, x, *parameters, **given, training_mode=int(training)))
    if not spatial:
        like = (node.inputs[0], node.inputs[3], node.inputs[4])
        results = [
            builder.op("Reshape", result, builder.op("Shape", source), allowzero=1)
            for result, source in zip(results, like, strict=False)
        ]
    return [*results, *[None] * len(node.outputs)][: len(node.outputs)]


def _layer_statistics(x: TensorInfo, axis: int, *parameters: TensorInfo | None) -> Shape | None:
    """Check the scale and the bias, and return the shape of the mean over the axes from `axis` on."""
    for parameter in parameters:
        if parameter is not None:
            check_broadcasts_to(parameter.shape, x.shape, "the scale or bias")
    if x.shape is None:
        return None
    axis = normalize_axis(axis, len(x.shape))
    return (*x.shape[:axis], *(1,) * (len(x.shape) - axis))


def _layer(x: Array, axis: int, stash_type: int) -> tuple[Array, tuple[int, ...]]:
    """The input in the type to compute in, and the axes to normalise."""
    wide = x.astype(FLOAT64, copy=False) if stash_type == ir.DataType.DOUBLE else widen(x)
    return wide, tuple(range(normalize_axis(axis, x.ndim), x.ndim))


def _infer_layer(
    x: TensorInfo,
    scale: TensorInfo,
    bias: TensorInfo | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[TensorInfo, ...]:
    statistic = TensorInfo(from_code(stash_type), _layer_statistics(x, axis, scale, bias))
    return TensorInfo(shared_type(x, scale, bias), x.shape), statistic, statistic


def _layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    result, mean, variance = _moments(*_layer(x, axis, stash_type))
    inverse = 1 / np.sqrt(variance + epsilon)
    result *= inverse
    result *= widen(scale)
    if bias is not None:
        result += widen(bias)
    stash = from_code(stash_type)
    return result.astype(x.dtype, copy=False), mean.astype(stash), inverse.astype(stash)


def _infer_rms(
    x: TensorInfo, scale: TensorInfo, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> TensorInfo:
    check_type(x, FLOATS)
    _layer_statistics(x, axis, scale)
    return TensorInfo(shared_type(scale), x.shape)


def _rms(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Array:
    wide, axes = _layer(x, axis, stash_type)
    result: Array = wide / np.sqrt(_mean(np.square(wide), axes) + epsilon) * widen(scale)
    return result.astype(scale.dtype, copy=False)


def _infer_group(
    x: TensorInfo, scale: TensorInfo, bias: TensorInfo, *, num_groups: int, **_: float
) -> TensorInfo:
    channels = _channels(x, scale, bias)
    if num_groups < 1 or (isinstance(channels, int) and channels % num_groups):
        raise ValueError(f"{channels} channels do not divide into {num_groups} groups")
    return TensorInfo(shared_type(x, scale, bias), x.shape)


def _group(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    if not x.size:
        return x
    result, _, variance = _moments(*_layer(x.reshape(len(x), num_groups, -1), 2, stash_type))
    result /= np.sqrt(variance + epsilon)
    return _scale_channels(result.reshape(x.shape), scale, bias).astype(x.dtype, copy=False)


def _upgrade_group(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Repeat the scale and the bias for each channel. Before opset 21 there was one for each group."""
    if opset >= 21:
        return None
    (x, *parameters), given = inputs_of(node, 3), attributes(node)
    channels = (info(x).shape or ())[1:2]
    count = builder.op("Shape", x, start=1, end=2)
    repeats = builder.op("Div", count, int_array([given["num_groups"]]))
    for index, parameter in enumerate(parameters):
        if not channels or info(parameter).shape != channels:
            column = builder.op("Reshape", parameter, int_array([-1, 1]))
            wide = builder.op("Expand", column, repeats)
            parameters[index] = builder.op("Reshape", wide, int_array([-1]))
    return builder.op(node.op_type, x, *parameters, **given)


def _infer_instance(
    x: TensorInfo, scale: TensorInfo, bias: TensorInfo, *, epsilon: float = 1e-5
) -> TensorInfo:
    _channels(x, scale, bias)
    return TensorInfo(shared_type(x, scale, bias), x.shape)


def _instance(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return _group(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


def _infer_lp(x: TensorInfo, *, axis: int = -1, p: int = 2) -> TensorInfo:
    check_choice(p, (1, 2), "p")
    _layer_statistics(x, axis)
    return TensorInfo(shared_type(x), x.shape)


def _lp(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    wide = widen(x)
    norm = np.linalg.norm(wide, p, axis, keepdims=True)
    return np.asarray(wide / np.where(norm == 0, 1, norm)).astype(x.dtype, copy=False)


def _infer_mean_variance(
    x: TensorInfo, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> TensorInfo:
    if x.shape is not None:
        normalize_axes(axes, len(x.shape))
    return TensorInfo(shared_type(x), x.shape)


def _mean_variance(x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    result, _, variance = _moments(widen(x), tuple(axes or range(x.ndim)))
    result /= np.sqrt(variance) + epsilon
    return result.astype(x.dtype, copy=False)


def _upgrade_mean_variance(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Rewrite the two switches that MeanVarianceNormalization had in place of `axes` before opset 9."""
    if opset >= 9:
        return None
    given = settings(node, across_channels=0, normalize_variance=1)
    (x,) = inputs_of(node, 1, 1)
    axes = (0, 1, 2, 3) if given["across_channels"] else (0, 2, 3)
    if given["normalize_variance"]:
        return builder.op(node.op_type, x, axes=axes)
    return builder.op("Sub", x, builder.op("ReduceMean", x, int_array(axes)))


def _infer_lrn(x: TensorInfo, *, size: int, **_: float) -> TensorInfo:
    _channels(x)
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    return TensorInfo(shared_type(x), x.shape)


def _lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    wide = widen(x)
    squares = np.square(wide)
    total = squares.copy()
    for distance in range(1, min(size // 2 + 1, x.shape[1])):
        total[:, :-distance] += squares[:, distance:]
        if distance <= (size - 1) // 2:
            total[:, distance:] += squares[:, :-distance]
    return np.asarray(wide / (bias + alpha / size * total) ** beta).astype(x.dtype, copy=False)


OPERATORS = [
    Operator("BatchNormalization", _infer_batch, _batch, upgrade=_upgrade_batch),
    Operator("LayerNormalization", _infer_layer, _layer_normalization),
    Operator("RMSNormalization", _infer_rms, _rms),
    Operator("GroupNormalization", _infer_group, _group, upgrade=_upgrade_group),
    Operator("InstanceNormalization", _infer_instance, _instance),
    Operator("LpNormalization", _infer_lp, _lp),
    Operator(
        "MeanVarianceNormalization",
        _infer_mean_variance,
        _mean_variance,
        version=29,
        upgrade=_upgrade_mean_variance,
    ),
    Operator("LRN", _infer_lrn, _lrn),
]
