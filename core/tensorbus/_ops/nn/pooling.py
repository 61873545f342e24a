"""Pooling over windows and over whole images, and MaxUnpool."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorbus._graph import Array, Shape, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import FLOATS, INT64, INTEGERS, NUMBERS, widen
from tensorbus._ops.nn.common import check_min_rank, check_shape, shared_type
from tensorbus._ops.nn.convolution import explicit_window
from tensorbus._ops.nn.window import Window, padded, taps
from tensorbus._ops.shapes import check_rank, check_sizes, check_type, dims_of, same_shape, unknown_shape


def _pooled_shape(x: TensorInfo, attributes: Mapping[str, Any]) -> Shape:
    shape = check_rank(x, len(attributes.get("kernel_shape", ())) + 2)
    return (*shape[:2], *Window.of(attributes, shape).output)


def _infer_pool(x: TensorInfo, **attributes: Any) -> TensorInfo:
    return TensorInfo(shared_type(x), _pooled_shape(x, attributes))


def _infer_max_pool(x: TensorInfo, **attributes: Any) -> tuple[TensorInfo, TensorInfo]:
    shape = _pooled_shape(x, attributes)
    return TensorInfo(shared_type(x, types=NUMBERS), shape), TensorInfo(INT64, shape)


def _reduce_windows(source: Array, window: Window, combine: np.ufunc) -> Array:
    """Combine the taps of a padded array one axis at a time, which takes far fewer steps than all at once."""
    axes = zip(window.kernel, window.dilations, window.strides, window.output, strict=True)
    for axis, (size, gap, stride, count) in enumerate(axes, 2):
        before = (slice(None),) * axis
        first, *rest = (source[*before, tap * gap :: stride][*before, :count] for tap in range(size))
        source = first.copy()
        for part in rest:
            combine(source, part, out=source)
    return source


def _lowest(x: Array) -> float:
    return -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min


def _max_pool(x: Array, *, outputs: int = 1, storage_order: int = 0, **attributes: Any) -> tuple[Array, ...]:
    window = Window.of(attributes, x.shape)
    source = padded(widen(x), window, _lowest(x))
    best = _reduce_windows(source, window, np.maximum)
    if outputs == 1:
        return (best.astype(x.dtype, copy=False),)
    area = math.prod(window.input)
    offsets = np.arange(area).reshape(window.input, order="F" if storage_order else "C")
    offsets = padded(offsets[None, None], window, -1)
    indices = np.full(best.shape, -1, np.int64)
    for index in reversed(list(taps(window, window.output))):  # backwards, so that the first maximum stays
        candidate = source[index]
        wins = ((candidate == best) | (candidate != candidate)) & (offsets[index] >= 0)
        np.copyto(indices, offsets[index], where=wins)
    indices += area * np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *(1,) * (x.ndim - 2))
    return best.astype(x.dtype, copy=False), indices


def _average_pool(x: Array, *, count_include_pad: int = 0, **attributes: Any) -> Array:
    window = Window.of(attributes, x.shape)
    total = _reduce_windows(padded(widen(x), window), window, np.add)
    total /= np.maximum(window.taps_counted(bool(count_include_pad)), 1)
    return total.astype(x.dtype, copy=False)


def _lp_pool(x: Array, *, p: int = 2, **attributes: Any) -> Array:
    window = Window.of(attributes, x.shape)
    total = _reduce_windows(padded(np.abs(widen(x)) ** p, window), window, np.add)
    return (total ** (1 / p)).astype(x.dtype, copy=False)


def _infer_global(x: TensorInfo, *, p: int = 2) -> TensorInfo:
    if x.shape is None:
        return TensorInfo(shared_type(x), None)
    check_min_rank(x.shape, 2)
    return TensorInfo(shared_type(x), (*x.shape[:2], *(1,) * (len(x.shape) - 2)))


def _over_images(x: Array, combine: np.ufunc, initial: float) -> Array:
    return np.asarray(combine.reduce(widen(x), tuple(range(2, x.ndim)), keepdims=True, initial=initial))


def _global_average_pool(x: Array) -> Array:
    return (_over_images(x, np.add, 0) / math.prod(x.shape[2:])).astype(x.dtype, copy=False)


def _global_max_pool(x: Array) -> Array:
    return _over_images(x, np.maximum, -np.inf).astype(x.dtype, copy=False)


def _global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return (_over_images(np.abs(widen(x)) ** p, np.add, 0) ** (1 / p)).astype(x.dtype, copy=False)


def _infer_max_unpool(
    x: TensorInfo, indices: TensorInfo, output_shape: TensorInfo | None = None, **attributes: Any
) -> TensorInfo:
    rank = len(attributes.get("kernel_shape", ())) + 2
    shape = check_rank(x, rank)
    check_type(indices, INTEGERS, "the indices")
    check_shape(indices, shape, "the indices")
    natural = Window.of(attributes, shape, transposed=True).output
    if output_shape is None:
        return TensorInfo(shared_type(x), (*shape[:2], *natural))
    wanted = dims_of(output_shape)
    fitting = (*shape[:2], *(unknown_shape(rank - 2) or ()))
    return TensorInfo(shared_type(x), same_shape(None if wanted is None else check_sizes(wanted), fitting))


def _max_unpool(x: Array, indices: Array, output_shape: Array | None = None, **attributes: Any) -> Array:
    natural = (*x.shape[:2], *Window.of(attributes, x.shape, transposed=True).output)
    result = np.zeros(natural if output_shape is None else output_shape.tolist(), x.dtype)
    if indices.size and not 0 <= indices.min() <= indices.max() < result.size:
        raise ValueError(f"an index is outside the output's {result.size} elements")
    result.reshape(-1)[indices.ravel()] = x.ravel()
    return result


OPERATORS = [
    Operator("MaxPool", _infer_max_pool, _max_pool, counts_outputs=True, upgrade=explicit_window(None)),
    Operator("AveragePool", _infer_pool, _average_pool, upgrade=explicit_window(None)),
    Operator("LpPool", _infer_pool, _lp_pool, upgrade=explicit_window(None)),
    Operator("GlobalAveragePool", _infer_global, _global_average_pool),
    Operator("GlobalMaxPool", _infer_global, _global_max_pool),
    Operator("GlobalLpPool", _infer_global, _global_lp_pool),
    Operator("MaxUnpool", _infer_max_unpool, _max_unpool, shape_inputs=(2,)),
]
