"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tensorbus._graph import Array, DType, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import FLOAT32, FLOATS, INTEGERS, NUMBERS, Types, from_code, largest_finite, widen
from tensorbus._ops.nn.common import check_shape, shared_type
from tensorbus._ops.shapes import check_scalar, check_type, normalize_axis, product, same_shape, with_dim

UINT8: DType = np.dtype(np.uint8)
_QUANTIZED = Types(
    "integers of at most 32 bits or floats of at most 8",
    (dtype for dtype in INTEGERS if dtype.itemsize <= 4),
    (dtype for dtype in FLOATS if dtype.itemsize == 1),
)


def _check_parameters(
    x: TensorInfo, scale: TensorInfo, zero_point: TensorInfo | None, axis: int, block_size: int
) -> None:
    """Check a scale and a zero point: one for the tensor, for each slice along `axis`, or for each block."""
    if block_size < 0:
        raise ValueError(f"block_size cannot be {block_size}")
    if scale.shape is None:
        return
    if len(scale.shape) <= 1 and product(scale.shape) == 1:
        check_scalar(zero_point, "the zero point of a single scale")
        return
    if zero_point is not None:
        same_shape(scale.shape, zero_point.shape, "the shapes of the scale and the zero point")
    if x.shape is not None and scale.is_static:
        axis = normalize_axis(axis, len(x.shape))
        blocks = (x.shape[axis] + block_size - 1) // block_size if block_size else 0
        check_shape(scale, with_dim(x.shape, axis, blocks) if block_size else (x.shape[axis],), "the scale")


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, shaped to broadcast over `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = normalize_axis(axis, x.ndim)
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(parameter.size, *(1,) * (x.ndim - axis - 1))


def round_into(steps: Array, zero_point: Array | None, dtype: DType) -> Array:
    """Round to even, add the zero point and saturate. NaN becomes the lowest value."""
    result = np.asarray(np.rint(steps if dtype.itemsize < 4 else steps.astype(np.float64)))
    if zero_point is not None:
        result += zero_point.astype(result.dtype)
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    np.fmin(np.fmax(result, int(limits.min), out=result), int(limits.max), out=result)
    return result.astype(dtype)


def _quantized_type(zero_point: TensorInfo | Array | None, output_dtype: int) -> DType | None:
    stated = from_code(output_dtype) if output_dtype else None
    if zero_point is None:
        return UINT8 if stated is None else stated
    if stated is not None and zero_point.dtype is not None and zero_point.dtype != stated:
        raise ValueError(f"output_dtype is {stated.name}, but the zero point is {zero_point.dtype.name}")
    return zero_point.dtype if stated is None else stated


def _infer_quantize(
    x: TensorInfo,
    scale: TensorInfo,
    zero_point: TensorInfo | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    **_: int,
) -> TensorInfo:
    check_type(x, NUMBERS)
    check_type(scale, NUMBERS, "the scale")
    _check_parameters(x, scale, zero_point, axis, block_size)
    result = TensorInfo(_quantized_type(zero_point, output_dtype), x.shape)
    check_type(result, _QUANTIZED, "the output")
    return result


def _quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = np.dtype(_quantized_type(zero_point, output_dtype))
    division = from_code(precision) if precision else FLOAT32
    divisor = _spread(scale.astype(division), x, axis, block_size)
    steps = widen(np.asarray(x.astype(division, copy=False) / divisor))
    offset = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    if dtype in INTEGERS:
        return round_into(steps, offset, dtype)
    if offset is not None and offset.any():  # adding zero would lose the sign of -0.0
        steps = steps + widen(offset)
    largest = largest_finite(dtype)
    return np.asarray(steps.clip(-largest, largest) if saturate else steps).astype(dtype)


def _infer_dequantize(
    x: TensorInfo,
    scale: TensorInfo,
    zero_point: TensorInfo | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> TensorInfo:
    shared_type(x, zero_point, types=_QUANTIZED)
    check_type(scale, FLOATS, "the scale")
    _check_parameters(x, scale, zero_point, axis, block_size)
    return TensorInfo(from_code(output_dtype) if output_dtype else scale.dtype, x.shape)


def _dequantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    result = x.astype(FLOAT32)
    if zero_point is not None and zero_point.any():
        result -= _spread(zero_point.astype(FLOAT32), x, axis, block_size)
    result *= _spread(scale.astype(FLOAT32), x, axis, block_size)
    return result.astype(from_code(output_dtype) if output_dtype else scale.dtype, copy=False)


def _infer_dynamic(x: TensorInfo) -> tuple[TensorInfo, ...]:
    check_type(x, Types("float32", [FLOAT32]))
    return TensorInfo(UINT8, x.shape), TensorInfo(FLOAT32, ()), TensorInfo(UINT8, ())


def _dynamic(x: Array) -> tuple[Array, ...]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray(1 if high == low else (high - low) / 255, FLOAT32)
    zero_point = round_into(-low / scale, None, UINT8)
    return round_into(x / scale, zero_point, UINT8), scale, zero_point


OPERATORS = [
    Operator("QuantizeLinear", _infer_quantize, _quantize),
    Operator("DequantizeLinear", _infer_dequantize, _dequantize),
    Operator("DynamicQuantizeLinear", _infer_dynamic, _dynamic),
]
