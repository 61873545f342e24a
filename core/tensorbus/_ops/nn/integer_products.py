"""Products of 8-bit integers. They run on BLAS, in floating point, wherever no sum can be rounded."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorbus._graph import Array, DType, Shape, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import FLOAT32, FLOAT64, FLOATS, Types, widen
from tensorbus._ops.nn.common import check_shape, per_channel, shared_type
from tensorbus._ops.nn.convolution import convolution_shape, convolve, explicit_window
from tensorbus._ops.nn.products import matmul_shape, multiply
from tensorbus._ops.nn.quantization import UINT8, round_into
from tensorbus._ops.shapes import check_broadcasts_to, check_scalar, check_type, product, with_dim

_INT32: DType = np.dtype(np.int32)
_BYTES = Types("int8 or uint8", [np.dtype(np.int8), UINT8])
_EXACT = 1 << 24
"""float32 holds every integer up to this."""
_EXACT_DEPTH = _EXACT // (255 * 255)


def _centred(x: Array, zero_point: Array | None) -> Array:
    result = x.astype(FLOAT32)
    if zero_point is not None and zero_point.any():
        result -= zero_point.astype(FLOAT32)
    return result


def _by_row(parameter: Array) -> Array:
    return (
        parameter.reshape(())
        if parameter.size == 1
        else parameter[:, None]
        if parameter.ndim == 1
        else parameter
    )


def _by_column(parameter: Array) -> Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _check_lines(matrix: Shape | None, inner: int, *parameters: TensorInfo | None) -> None:
    """Check scales or zero points: one for the matrix, for each row (`inner` is -1) or each column (-2)."""
    for parameter in parameters:
        if parameter is None or parameter.shape is None or matrix is None or product(parameter.shape) == 1:
            continue
        if len(matrix) < 2:
            check_scalar(parameter, "the scale or zero point of a vector")
            continue
        shape = (*parameter.shape, 1) if inner == -1 and parameter.rank == 1 else parameter.shape
        check_broadcasts_to(shape, with_dim(matrix, len(matrix) + inner, 1), "a scale or zero point")


def _check_scales(*scales: TensorInfo) -> None:
    for scale in scales:
        check_type(scale, FLOATS, "a scale")


def _infer_matmul(
    a: TensorInfo, b: TensorInfo, a_zero: TensorInfo | None = None, b_zero: TensorInfo | None = None
) -> TensorInfo:
    shared_type(a, a_zero, types=_BYTES)
    shared_type(b, b_zero, types=_BYTES)
    _check_lines(a.shape, -1, a_zero)
    _check_lines(b.shape, -2, b_zero)
    return TensorInfo(_INT32, matmul_shape(a.shape, b.shape))


def _matmul(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    def part(start: int) -> Array:
        depth = slice(start, start + _EXACT_DEPTH)
        left = _centred(a[..., depth], None if a_zero is None else _by_row(a_zero))
        right = b[depth] if b.ndim == 1 else b[..., depth, :]
        return multiply(left, _centred(right, None if b_zero is None else _by_column(b_zero))).astype(_INT32)

    total = part(0)
    for start in range(_EXACT_DEPTH, a.shape[-1], _EXACT_DEPTH):
        total += part(start)
    return total


def _infer_qlinear_matmul(*inputs: TensorInfo) -> TensorInfo:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    shared_type(a, a_zero, types=_BYTES)
    shared_type(b, b_zero, types=_BYTES)
    _check_scales(a_scale, b_scale, y_scale)
    shape = matmul_shape(a.shape, b.shape)
    _check_lines(a.shape, -1, a_scale, a_zero)
    _check_lines(b.shape, -2, b_scale, b_zero)
    _check_lines(shape, -1, y_scale, y_zero)
    return TensorInfo(shared_type(y_zero, types=_BYTES), shape)


def _qlinear_matmul(*inputs: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    total = _matmul(a, b, a_zero, b_zero).astype(FLOAT32)
    factor = _by_row(widen(a_scale)) * _by_column(widen(b_scale))
    if min(a.ndim, b.ndim) == 1 and factor.ndim > 1:  # the product has lost the vector's axis
        factor = factor.squeeze(-1 if b.ndim == 1 else -2)
    return round_into(total * (factor / _by_row(widen(y_scale))), _by_row(y_zero), y_zero.dtype)


def _check_filters(w: TensorInfo, *parameters: TensorInfo | None) -> None:
    for parameter in parameters:
        if parameter is not None and w.shape:
            check_broadcasts_to(parameter.shape, w.shape[:1], "the scale or zero point of the weights")


def _infer_conv(
    x: TensorInfo,
    w: TensorInfo,
    x_zero: TensorInfo | None = None,
    w_zero: TensorInfo | None = None,
    **attributes: Any,
) -> TensorInfo:
    shared_type(x, x_zero, types=_BYTES)
    shared_type(w, w_zero, types=_BYTES)
    check_scalar(x_zero, "the input's zero point")
    _check_filters(w, w_zero)
    return TensorInfo(_INT32, convolution_shape(x, w, None, attributes))


def _conv(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **attributes: Any
) -> Array:
    image = _centred(x, None if x_zero is None else x_zero.reshape(()))
    filters = _centred(w, None if w_zero is None else per_channel(w_zero, w.ndim + 1))
    if 255 * np.abs(filters).sum(tuple(range(1, w.ndim))).max(initial=0) < _EXACT:
        return convolve(image, filters, attributes).astype(_INT32)
    exact = convolve(image.astype(FLOAT64), filters.astype(FLOAT64), attributes)
    return exact.astype(np.int64).astype(_INT32)


def _infer_qlinear_conv(*inputs: TensorInfo, **attributes: Any) -> TensorInfo:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *rest = inputs
    shape = _infer_conv(x, w, x_zero, w_zero, **attributes).shape
    _check_scales(x_scale, w_scale, y_scale)
    _check_filters(w, w_scale)
    for parameter in (x_scale, y_scale, y_zero):
        check_scalar(parameter, "the scale or zero point of the input or the output")
    for bias in filter(None, rest):
        check_type(bias, Types("int32", [_INT32]), "the bias")
        if shape is not None:
            check_shape(bias, shape[1:2], "the bias")
    return TensorInfo(shared_type(y_zero, types=_BYTES), shape)


def _qlinear_conv(*inputs: Array, **attributes: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *rest = inputs
    total = _conv(x, w, x_zero, w_zero, **attributes)
    if rest and rest[0] is not None:
        total += per_channel(rest[0], x.ndim)
    factor = per_channel(x_scale.reshape(()) * w_scale / y_scale.reshape(()), x.ndim)
    return round_into(total.astype(FLOAT32) * factor, y_zero.reshape(()), y_zero.dtype)


OPERATORS = [
    Operator("MatMulInteger", _infer_matmul, _matmul),
    Operator("QLinearMatMul", _infer_qlinear_matmul, _qlinear_matmul),
    Operator("ConvInteger", _infer_conv, _conv, upgrade=explicit_window(1)),
    Operator("QLinearConv", _infer_qlinear_conv, _qlinear_conv, upgrade=explicit_window(3)),
]
