"""The geometry of Resize: the size of its output, and which source elements make each new one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus._graph import Array, Dim, Symbol
from tensorbus._ops.shapes import check_choice

_F32 = np.float32
_TIE = 1e-6
"""A coordinate this near to a half is a tie that float32 has blurred."""
_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
        "tf_half_pixel_for_nn",
    ),
}


@dataclass(frozen=True)
class Resampling:
    """How Resize makes one axis of its output. The axes are independent, and may be done in any order.

    Element `o` is the sum over `t` of `weights[o, t] * source[indices[o, t]]`. Indices are always in range.
    For `nearest` there is one tap and no `weights`. Where `outside[o]`, the final result is the node's
    `extrapolation_value` instead.
    """

    axis: int
    indices: Array
    weights: Array | None = None
    outside: Array | None = None

    @classmethod
    def of(
        cls,
        attributes: Mapping[str, Any],
        shape: Sequence[int],
        roi: Array | None = None,
        scales: Array | None = None,
        sizes: Array | None = None,
    ) -> list[Resampling]:
        """One for each axis that a Resize node changes, from its attributes and its inputs."""
        axes = resized_axes(attributes, len(shape))
        output, factors = resized(attributes, shape, scales, sizes)
        spans: dict[int, tuple[Any, ...]] = dict.fromkeys(axes, (_F32(0), _F32(1)))
        if choice(attributes, "coordinate_transformation_mode") == "tf_crop_and_resize":
            if roi is None or roi.shape != (2 * len(axes),):
                raise ValueError(f"tf_crop_and_resize needs a roi of {2 * len(axes)} values")
            if not np.isfinite(roi).all():
                raise ValueError(f"roi must be finite, not {roi.tolist()}")
            spans = dict(zip(axes, map(tuple, roi.astype(_F32).reshape(2, -1).T), strict=True))
        return [
            _resample(attributes, axis, shape[axis], output[axis], factors[axis], spans[axis])
            for axis in sorted(axes)
            if output[axis] != shape[axis] or factors[axis] != 1 or spans[axis] != (0, 1)
        ]


def choice(attributes: Mapping[str, Any], name: str) -> str:
    """One of Resize's string attributes, checked."""
    value: str = attributes.get(name, _CHOICES[name][0])
    check_choice(value, _CHOICES[name], name)
    return value


def resized_axes(attributes: Mapping[str, Any], rank: int) -> list[int]:
    """Check Resize's string attributes and axes, and return the axes as non-negative numbers."""
    for name in _CHOICES:
        choice(attributes, name)
    axes = attributes.get("axes") or range(rank)
    if any(not -rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise ValueError(f"axes {list(axes)} are not distinct axes of a tensor of rank {rank}")
    return [axis % rank for axis in axes]


def resized(
    attributes: Mapping[str, Any], shape: Sequence[Dim], scales: Array | None, sizes: Array | None
) -> tuple[tuple[Any, ...], dict[int, Any]]:
    """The output's shape, and the scale of each resized axis where that is known."""
    axes = resized_axes(attributes, len(shape))
    given = [values for values in (scales, sizes) if values is not None and values.size]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ValueError(f"exactly one of scales and sizes must be given, with {len(axes)} values")
    wanted = dict(zip(axes, given[0].tolist(), strict=True))
    if given[0] is scales:
        if not all(0 < scale < np.inf for scale in wanted.values()):
            raise ValueError(f"scales must be positive, not {list(wanted.values())}")
        factors: dict[int, Any] = {axis: _F32(scale) for axis, scale in wanted.items()}
        wanted = {axis: _scaled(shape[axis], scale, 0) for axis, scale in factors.items()}
    else:
        known = {
            a: (d, n) for a, n in wanted.items() if isinstance(d := shape[a], int) and isinstance(n, int)
        }
        if any(size < 0 or (size and not dim) for dim, size in known.values()):
            raise ValueError(f"there is no way to resize it to {list(wanted.values())}")
        factors = {axis: _F32(size) / _F32(dim) if dim else _F32(1) for axis, (dim, size) in known.items()}
        policy = choice(attributes, "keep_aspect_ratio_policy")
        if policy != "stretch" and len(factors) < len(axes):
            wanted = {axis: Symbol() for axis in axes}
        elif policy != "stretch":
            common = (min if policy == "not_larger" else max)(factors.values())
            factors = dict.fromkeys(axes, common)
            wanted = {axis: _scaled(shape[axis], common, 0.5) for axis in axes}
    return tuple(wanted.get(axis, dim) for axis, dim in enumerate(shape)), factors


def _scaled(dim: Dim, scale: np.float32, offset: float) -> Dim:
    if scale == 1:
        return dim
    # In float32, so that a scale of 0.7 makes 7 of 10.
    return Symbol() if isinstance(dim, Symbol) else int(float(_F32(dim * float(scale))) + offset)


def _coordinates(mode: str, size: int, count: int, scale: np.float32, span: tuple[Any, ...]) -> Array:
    """Where each output element lies in the source. float32 decides the ties as other runtimes do."""
    position = np.arange(count, dtype=_F32)
    if mode == "tf_crop_and_resize":
        low, high = map(_F32, span)
        if count == 1:
            return position + (low + high) / 2 * (size - 1)
        return low * (size - 1) + position * (high - low) * (size - 1) / (count - 1)
    if count == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return position
    if mode == "align_corners":
        return position * (size - 1) / (count - 1)
    if mode == "asymmetric":
        return position / scale
    if mode == "half_pixel_symmetric":
        offset = size / 2 * (1 - count / (scale * size))
        return np.asarray(offset + (position.astype(np.float64) + 0.5) / scale - 0.5, _F32)
    centre = (position + 0.5) / scale
    return centre if mode == "tf_half_pixel_for_nn" else centre - 0.5


def _nearest(source: Array, mode: str) -> Any:
    if mode == "round_prefer_floor":
        return np.ceil(source - 0.5 - _TIE)
    if mode == "round_prefer_ceil":
        return np.floor(source + 0.5 + _TIE)
    return np.floor(source) if mode == "floor" else np.ceil(source)


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel, at distances that are not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _resample(
    attributes: Mapping[str, Any], axis: int, size: int, count: int, scale: np.float32, span: tuple[Any, ...]
) -> Resampling:
    mode, transformation = choice(attributes, "mode"), choice(attributes, "coordinate_transformation_mode")
    if not count:
        return Resampling(axis, np.zeros((0, 1), np.int64))
    source = _coordinates(transformation, size, count, scale, span).astype(np.float64)[:, None]
    outside = None
    if transformation == "tf_crop_and_resize":
        outside = ((source < 0) | (source > size - 1))[:, 0]
        source = source.clip(0, size - 1)
    if mode == "nearest":
        nearest = _nearest(source, choice(attributes, "nearest_mode"))
        return Resampling(axis, nearest.clip(0, size - 1).astype(np.int64), None, outside)
    squeeze = min(float(scale), 1.0) if attributes.get("antialias") else 1.0
    reach = int(np.ceil((1 if mode == "linear" else 2) / squeeze))
    indices = np.floor(source).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distance = np.abs(indices - source) * squeeze
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = cubic_weights(distance, attributes.get("cubic_coeff_a", -0.75))
    if attributes.get("exclude_outside"):
        weights = np.where((indices < 0) | (indices >= size), 0, weights)
    total = weights.sum(axis=1, keepdims=True)
    return Resampling(axis, indices.clip(0, size - 1), weights / np.where(total == 0, 1, total), outside)
