"""Conversions between element types."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from tensorbus._graph import Array, DType, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import (
    ANY,
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    STRING,
    from_code,
    largest_finite,
    to_code,
    widen,
)
from tensorbus._ops.shapes import check_choice, check_type

_SATURATING = {
    np.dtype(ml_dtypes.float8_e4m3fn),
    np.dtype(ml_dtypes.float8_e4m3fnuz),
    np.dtype(ml_dtypes.float8_e5m2),
    np.dtype(ml_dtypes.float8_e5m2fnuz),
}
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_HOLD_DIMENSIONS = {INT64, np.dtype(np.int32)}
_SUB_BYTE_INTEGERS = {dtype for dtype in INTEGERS if dtype.kind not in "iu"}


def convert(x: Array, dtype: DType, *, saturate: int = 1, round_mode: str = "up") -> Array:
    """`x` in another type, by the rules of Cast."""
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return _format(x)
    if x.dtype == STRING:
        x = _parse(x, dtype)
    # Not every pair of narrow types converts directly.
    x = x.astype(np.int8) if x.dtype in _SUB_BYTE_INTEGERS else widen(x)
    if dtype == _POWERS_OF_TWO:
        return np.asarray(onnx.numpy_helper.to_float8e8m0(x, bool(saturate), round_mode))
    if saturate and dtype in _SATURATING:
        largest = largest_finite(dtype)
        x = np.asarray(np.clip(x, -largest, largest))
    elif dtype in _SUB_BYTE_INTEGERS:
        x = x.astype(INT64)
    return x.astype(dtype, copy=False)


def _format(x: Array) -> Array:
    if x.dtype in FLOATS:
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        plain = (np.format_float_positional(item, trim="-") for item in widen(x).flat)
        texts = [special.get(text, text) for text in plain]
    else:
        texts = [str(int(item)) for item in x.flat]
    return np.array(texts, STRING).reshape(x.shape)


def _parse(x: Array, dtype: DType) -> Array:
    if dtype in INTEGERS:
        return np.array([_integer(text) % 2**64 for text in x.flat], np.uint64).reshape(x.shape)
    return np.array([float(text) for text in x.flat], FLOAT64).reshape(x.shape)


def _integer(text: str) -> int:
    try:
        return int(text)  # exact, where a float64 is not
    except ValueError:
        return int(float(text))


def _converted(x: TensorInfo, dtype: DType | None, round_mode: str) -> TensorInfo:
    check_type(x, ANY)
    check_choice(round_mode, ("up", "down", "nearest"), "round_mode")
    keeps = x.partial is not None and x.dtype != BOOL and dtype in _HOLD_DIMENSIONS
    return TensorInfo(dtype, x.shape, None, x.partial if keeps else None)


def _cast_rule(x: TensorInfo, *, to: int, saturate: int = 1, round_mode: str = "up") -> TensorInfo:
    return _converted(x, from_code(to), round_mode)


def _cast(x: Array, *, to: int, **rounding: Any) -> Array:
    return convert(x, from_code(to), **rounding)


def _cast_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Turn the name of a type, as opset 1 gives it, into its code."""
    to = attributes(node).get("to")
    return builder.op("Cast", *node.inputs, to=int(ir.DataType[to])) if isinstance(to, str) else None


def _cast_like_rule(
    x: TensorInfo, like: TensorInfo, *, saturate: int = 1, round_mode: str = "up"
) -> TensorInfo:
    return _converted(x, like.dtype, round_mode)


def _cast_like_upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """A plain Cast where the type is known, so that the second input need not be computed."""
    x, like = node.inputs
    dtype = None if like is None else info(like).dtype
    return None if dtype is None else builder.op("Cast", x, to=to_code(dtype), **attributes(node))


def _bits(dtype: DType) -> int:
    return ir.DataType.from_numpy(dtype).bitwidth


def _bit_cast_rule(x: TensorInfo, *, to: int) -> TensorInfo:
    check_type(x, ANY)
    dtype = from_code(to)
    if x.dtype is not None and _bits(x.dtype) != _bits(dtype):
        raise ValueError(f"{x.dtype.name} and {dtype.name} differ in width")
    return TensorInfo(dtype, x.shape)


OPERATORS = [
    Operator("Cast", _cast_rule, _cast, version=24, upgrade=_cast_upgrade),
    Operator(
        "CastLike",
        _cast_like_rule,
        lambda x, like, **rounding: convert(x, like.dtype, **rounding),
        version=24,
        upgrade=_cast_like_upgrade,
    ),
    Operator("BitCast", _bit_cast_rule, lambda x, to: x.view(from_code(to)), version=26),
]
