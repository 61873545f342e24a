"""Fourier transforms, and the windows and filter banks that go with them."""

from __future__ import annotations

from functools import partial

import ml_dtypes
import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Dim, Symbol, TensorInfo, attributes
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import from_code, widen
from tensorbus._ops.nn.common import check_min_rank, inputs_of, shared_type
from tensorbus._ops.shapes import (
    check_choice,
    check_rank,
    check_scalar,
    dims_of,
    int_array,
    ints,
    normalize_axis,
    same_dim,
    unknown_shape,
    with_dim,
)

_BELOW_ROUNDING = 2.0**-60  # even of float64


def _length(x: TensorInfo, what: str, least: int = 1) -> Dim:
    check_scalar(x, what)
    (length,) = dims_of(x) or [Symbol()]
    if isinstance(length, int) and length < least:
        raise ValueError(f"{what} must be at least {least}, not {length}")
    return length


def _check_parts(parts: Dim, *allowed: int) -> None:
    if isinstance(parts, int):
        check_choice(parts, allowed, "the last dimension (1 for real numbers, 2 for complex ones)")


def _numbers(x: Array) -> Array:
    wide = widen(x)
    return wide[..., 0] if x.shape[-1] == 1 else wide[..., 0] + 1j * wide[..., 1]


def _parts(numbers: Array, like: Array) -> Array:
    parts = (numbers.real, numbers.imag) if np.iscomplexobj(numbers) else (numbers,)
    return np.stack(parts, axis=-1).astype(like.dtype, copy=False)


def _forward(numbers: Array, length: int | None, axis: int, onesided: int, like: Array) -> Array:
    spectrum: Array = (np.fft.rfft if onesided else np.fft.fft)(numbers, length, axis)
    is_power_of_two = (length or numbers.shape[axis]).bit_count() == 1
    if not is_power_of_two and not np.iscomplexobj(numbers):
        # An exported atan2 gives -π for an imaginary part of exactly zero, where PyTorch gave π. Vocoders
        # need π, and at these lengths ONNX Runtime's float32 rounding usually lifts the bin off the axis.
        first = np.moveaxis(spectrum, axis, 0)[:1]
        least = float(ml_dtypes.finfo(like.dtype).smallest_subnormal)  # type: ignore[no-untyped-call]
        lift = np.maximum(first.real * -_BELOW_ROUNDING, least)
        first.imag = np.where((first.real < 0) & np.isfinite(lift), lift, 0)
    return _parts(spectrum, like)


def _infer_dft(
    x: TensorInfo,
    length: TensorInfo | None = None,
    axis: TensorInfo | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> TensorInfo:
    if x.shape is None:
        return TensorInfo(shared_type(x), None)
    check_min_rank(x.shape, 2)
    check_scalar(axis, "axis")
    _check_parts(x.shape[-1], *((1,) if onesided and not inverse else (1, 2)))
    parts, chosen = 1 if onesided and inverse else 2, [-2] if axis is None else ints(axis)
    if chosen is None:
        return TensorInfo(shared_type(x), (*(unknown_shape(len(x.shape) - 1) or ()), parts))
    index = normalize_axis(chosen[0], len(x.shape))
    if index == len(x.shape) - 1:
        raise ValueError("the last axis holds the real and imaginary parts, and cannot be transformed")
    natural = 2 * (x.shape[index] - 1) if onesided and inverse else x.shape[index]
    size = natural if length is None else _length(length, "dft_length")
    if isinstance(size, int) and size < 1:
        raise ValueError("the signal is too short to transform")
    size = size // 2 + 1 if onesided and not inverse else size
    return TensorInfo(shared_type(x), (*with_dim(x.shape[:-1], index, size), parts))


def _dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    index = normalize_axis(-2 if axis is None else axis.item(), x.ndim)
    size = None if length is None else length.item()
    if inverse:
        return _parts((np.fft.irfft if onesided else np.fft.ifft)(_numbers(x), size, index), x)
    return _forward(_numbers(x), size, index, onesided, x)


def _upgrade_dft(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 20:
        return None
    given = attributes(node)
    axis = int_array(given.pop("axis", 1))
    return builder.op(node.op_type, *inputs_of(node, 2), axis, **given)


def _infer_stft(
    x: TensorInfo,
    step: TensorInfo,
    window: TensorInfo | None = None,
    length: TensorInfo | None = None,
    *,
    onesided: int = 1,
) -> TensorInfo:
    # PyTorch's exporter leaves out the last axis of a real signal.
    batch, samples, parts = (*check_rank(x, 2), 1) if x.rank == 2 else check_rank(x, 3, "the signal")
    _check_parts(parts, *((1,) if onesided else (1, 2)))
    size = samples if window is None else check_rank(window, 1, "the window")[0]
    if length is not None:
        stated = _length(length, "frame_length")
        size = stated if window is None else same_dim(size, stated, "frame_length and the window's length")
    if isinstance(size, int) and isinstance(samples, int) and not 0 < size <= samples:
        raise ValueError(f"a frame of {size} does not fit a signal of {samples}")
    frames = (samples - size) // _length(step, "frame_step") + 1
    return TensorInfo(shared_type(x, window), (batch, frames, size // 2 + 1 if onesided else size, 2))


def _stft(
    x: Array, step: Array, window: Array | None = None, length: Array | None = None, *, onesided: int = 1
) -> Array:
    size = length.item() if length is not None else x.shape[1] if window is None else len(window)
    signal = widen(x) if x.ndim == 2 else _numbers(x)
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, axis=1)[:, :: step.item()]
    if window is not None:
        # In float32 a faint bin may round to zero, and its exported phase, atan(imag / real), is then NaN.
        frames = frames * window.astype(np.float64)
    return _forward(frames, None, 2, onesided, x)


def _infer_window(size: TensorInfo, *, output_datatype: int = 1, **_: float) -> TensorInfo:
    return TensorInfo(from_code(output_datatype), (_length(size, "size", 0),))


def _window(terms: tuple[float, ...], size: Array, *, periodic: int = 1, output_datatype: int = 1) -> Array:
    angles = 2 * np.pi * np.arange(size.item()) / (size.item() - (not periodic))
    total = sum(term * np.cos(order * angles) for order, term in enumerate(terms))
    return np.asarray(total).astype(from_code(output_datatype))


def _hamming(size: Array, *, alpha: float = 0.54, beta: float = 0.46, **attributes: int) -> Array:
    return _window((alpha, -beta), size, **attributes)


def _upgrade_hamming(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    if opset >= 29:
        return None
    return builder.op(node.op_type, *node.inputs, **attributes(node), alpha=25 / 46, beta=21 / 46)


def _infer_mel(
    bands: TensorInfo, length: TensorInfo, *rest: TensorInfo, output_datatype: int = 1
) -> TensorInfo:
    for scalar in rest:
        check_scalar(scalar, "a sample rate or an edge")
    shape = (_length(length, "dft_length") // 2 + 1, _length(bands, "num_mel_bins", 0))
    return TensorInfo(from_code(output_datatype), shape)


def _mel(*inputs: Array, output_datatype: int = 1) -> Array:
    bands, length, rate, lowest, highest = (scalar.item() for scalar in inputs)
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    if not ((edges >= 0) & (edges <= length // 2 + 1)).all():
        raise ValueError("the edges must lie between 0 and half the sample rate")
    bins, left, centre, right = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (
        (bins - left) / np.maximum(centre - left, 1),
        (right - bins) / np.maximum(right - centre, 1),
    )
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling).clip(0))
    return weights.astype(from_code(output_datatype))


OPERATORS = [
    Operator("DFT", _infer_dft, _dft, shape_inputs=(1, 2), upgrade=_upgrade_dft),
    Operator("STFT", _infer_stft, _stft, shape_inputs=(1, 3)),
    Operator("MelWeightMatrix", _infer_mel, _mel, shape_inputs=(0, 1)),
    Operator("HannWindow", _infer_window, partial(_window, (0.5, -0.5)), shape_inputs=(0,)),
    Operator("BlackmanWindow", _infer_window, partial(_window, (0.42, -0.5, 0.08)), shape_inputs=(0,)),
    Operator(
        "HammingWindow", _infer_window, _hamming, shape_inputs=(0,), version=29, upgrade=_upgrade_hamming
    ),
]
