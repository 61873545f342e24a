"""The Open Inference Protocol's tensors, in JSON and as raw bytes."""

from __future__ import annotations

import itertools
import json
import math
import struct
from typing import Any

import ml_dtypes
import numpy as np

from tensorbus._graph import Array, DType
from tensorbus._tensors import TensorSpec
from tensorbus.errors import InputError

DATATYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{
        f"{sign}INT{bits}": np.dtype(f"{sign.lower()}int{bits}")
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_LENGTH = struct.Struct("<I")


def datatype(dtype: DType | None) -> str | None:
    """The protocol's name for an element type, or None if it has none."""
    return None if dtype is None else _NAMES.get(dtype)


def metadata(spec: TensorSpec) -> dict[str, Any]:
    shape = [-1] if spec.shape is None else [dim if isinstance(dim, int) else -1 for dim in spec.shape]
    return {"name": spec.name, "datatype": datatype(spec.dtype) or "FP32", "shape": shape}


def from_json(data: Any, dtype: DType, shape: list[int]) -> Array:
    """Make an array of flat or nested values. They are counted before the declared size is allocated."""
    items, nesting = data if isinstance(data, list) else [data], []
    while (kinds := set(map(type, items))) == {list} and len(lengths := set(map(len, items))) == 1:
        nesting.append(lengths.pop())
        items = list(itertools.chain.from_iterable(items))
    if list in kinds:
        raise InputError("its nested lists differ in length or depth")
    if len(items) != math.prod(shape) or (nesting and [len(data), *nesting] != shape):
        got = f"nested values of shape {[len(data), *nesting]}" if nesting else f"{len(items):,} values"
        raise InputError(f"its shape is {shape}, but its data has {got}")
    is_float = "float" in dtype.name
    if is_float and str in kinds:
        items = [_NOT_FINITE.get(item, item) if type(item) is str else item for item in items]
        kinds = set(map(type, items))
    allowed = {int, float} if is_float else {{"b": bool, "O": str}.get(dtype.kind, int)}
    if not kinds <= allowed:
        wrong = next(item for item in items if type(item) not in allowed)
        raise InputError(f"its datatype is {_NAMES[dtype]}, but its data holds {json.dumps(wrong):.40}")
    try:
        with np.errstate(over="raise"):
            # bfloat16 takes no Python int beyond 64 bits, and its own conversion never reports overflow.
            array = np.array(items, np.float32 if dtype == DATATYPES["BF16"] else dtype)
            return array.astype(dtype, copy=False).reshape(shape)
    except (OverflowError, FloatingPointError):
        raise InputError(f"its data holds a number that does not fit {_NAMES[dtype]}") from None


def from_bytes(data: memoryview, dtype: DType, shape: list[int]) -> Array:
    count = math.prod(shape)
    if dtype.hasobject:
        return from_json(_strings(data), dtype, shape)
    if len(data) != count * dtype.itemsize:
        raise InputError(
            f"its shape {shape} takes {count * dtype.itemsize:,} bytes, but it has {len(data):,}"
        )
    array = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    return array.reshape(shape)


def _strings(data: memoryview) -> list[str]:
    strings, start = [], 0
    try:
        while start < len(data):
            end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
            if end > len(data):
                raise InputError("one of its strings runs past the end of its data")
            strings.append(str(data[start + _LENGTH.size : end], "utf-8"))
            start = end
    except (struct.error, UnicodeDecodeError) as error:
        raise InputError(f"its data is not UTF-8 strings, each after its length: {error}") from None
    return strings


def to_json(array: Array) -> list[Any]:
    """An array's values as a flat list. JSON has no NaN or infinity, so those go as strings."""
    if "float" not in array.dtype.name:
        return list(array.ravel().tolist())
    numbers = array.astype(np.float64).ravel()
    values: list[Any] = numbers.tolist()
    for index in np.flatnonzero(~np.isfinite(numbers)):
        values[index] = json.dumps(values[index])
    return values


def to_bytes(array: Array) -> bytes:
    if array.dtype.hasobject:
        return b"".join(
            _LENGTH.pack(len(text)) + text for text in (str(item).encode() for item in array.flat)
        )
    return array.tobytes()
