"""Fused operators for attention over a key-value cache. Only lowerings make them, for devices that ask.

Queries, keys and values are [batch, heads, time, size].
"""

from __future__ import annotations

import numpy as np

from tensorbus._graph import Array, Symbol, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.nn.common import check_shape, shared_type
from tensorbus._ops.shapes import check_rank, ints, same_dim, same_shape, with_dim


def _infer_rotate(
    x: TensorInfo, cos: TensorInfo, sin: TensorInfo, starts: TensorInfo, *, interleaved: int
) -> TensorInfo:
    batch, _, _, size = check_rank(x, 4)
    half = check_rank(cos, 2, "the table of cosines")[1]
    same_shape(cos.shape, sin.shape, "the shapes of the tables")
    if not isinstance(half, Symbol) and not isinstance(size, Symbol) and 2 * half > size:
        raise ValueError(f"{2 * half} features cannot be rotated in a head of {size}")
    check_shape(starts, (batch,), "the lengths")
    return TensorInfo(shared_type(x, cos, sin), x.shape)


def _rotate(x: Array, cos: Array, sin: Array, starts: Array, *, interleaved: int) -> Array:
    """Apply rotary position embeddings, with positions that count from each sequence's start."""
    rows = starts[:, None] + np.arange(x.shape[2])
    cos, sin, half = cos[rows][:, None], sin[rows][:, None], cos.shape[1]
    first, second = np.s_[: 2 * half : 2, 1 : 2 * half : 2] if interleaved else np.s_[:half, half : 2 * half]
    result = x.copy()
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., first] * sin + x[..., second] * cos
    return result


def _infer_append(past: TensorInfo, new: TensorInfo, starts: TensorInfo, total: TensorInfo) -> TensorInfo:
    before, shape = check_rank(past, 4, "the cache"), check_rank(new, 4)
    same_shape(with_dim(before, 2), with_dim(shape, 2), "the dimensions other than time")
    check_shape(starts, shape[:1], "the lengths")
    wanted = ints(total)
    length = Symbol() if wanted is None or isinstance(before[2], Symbol) else max(wanted[0], before[2])
    return TensorInfo(shared_type(past, new), with_dim(shape, 2, length))


def _append(past: Array, new: Array, starts: Array, total: Array) -> Array:
    """The cache, padded with zeros to at least `total` rows, with each sequence's new rows at its start."""
    result = np.pad(past, ((0, 0), (0, 0), (0, max(total.item() - past.shape[2], 0)), (0, 0)))
    count, length = new.shape[2], result.shape[2]
    for sequence, start in enumerate(starts.tolist() if count else ()):
        if not 0 <= start <= length - count:
            raise IndexError(f"positions {start} to {start + count - 1} do not fit a cache of {length}")
        result[sequence, :, start : start + count] = new[sequence]
    return result


def _infer_attend(
    query: TensorInfo, key: TensorInfo, value: TensorInfo, starts: TensorInfo, lengths: TensorInfo, **_: float
) -> TensorInfo:
    shape, keys, values = (check_rank(x, 4) for x in (query, key, value))
    same_shape(keys[:3], values[:3], "the batch, heads and length of the keys and values")
    same_dim(shape[0], keys[0], "the batch sizes")
    same_dim(shape[3], keys[3], "the sizes of a query and a key")
    if isinstance(shape[1], int) and isinstance(keys[1], int) and (not keys[1] or shape[1] % keys[1]):
        raise ValueError(f"{shape[1]} query heads cannot share {keys[1]} key and value heads")
    for bound in (starts, lengths):
        check_shape(bound, shape[:1], "the lengths")
    return TensorInfo(shared_type(query, key, value), (*shape[:3], values[3]))


def _attend(
    query: Array,
    key: Array,
    value: Array,
    starts: Array,
    lengths: Array,
    *,
    scale: float,
    softcap: float,
    window: int,
) -> Array:
    """Causal attention. A query sees `window` keys up to its own position, or all if that is 0.

    Each sequence's queries count from its start, and those beyond its length stand at its last position.
    """
    (batch, heads, count, size), groups = query.shape, key.shape[1]
    grouped = query.reshape(batch, groups, heads // groups, count, size) * query.dtype.type(scale)
    scores = grouped @ key[:, :, None].swapaxes(3, 4)
    if softcap > 0:
        scores = np.tanh(scores / softcap) * softcap
    positions = np.minimum(starts[:, None] + np.arange(count), lengths[:, None] - 1)
    age = positions[:, None, None, :, None] - np.arange(key.shape[2])
    scores = np.where((age >= 0) & (age < (window or np.inf)), scores, -np.inf)
    weights = np.exp(scores - scores.max(4, keepdims=True, initial=-np.inf))
    result: Array = (weights / weights.sum(4, keepdims=True)) @ value[:, :, None]
    return result.reshape(batch, heads, count, value.shape[3])


OPERATORS = [
    Operator("tensorbus.Rotate", _infer_rotate, _rotate),
    Operator("tensorbus.AppendToCache", _infer_append, _append, shape_inputs=(3,)),
    Operator("tensorbus.CausalAttention", _infer_attend, _attend),
]
