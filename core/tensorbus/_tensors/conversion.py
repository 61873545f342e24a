"""Converts arrays between element types. Which conversions are allowed is each caller's own rule."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tensorbus._graph import Array, DType


def number_kind(dtype: DType) -> str:
    """Either "integer" or "float", which cover bfloat16, int4 and the like, or else NumPy's own kind."""
    name = dtype.name
    return "integer" if "int" in name else "float" if "float" in name else dtype.kind


def integer_range(dtype: DType) -> range:
    """The values that an integer type can hold."""
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return range(int(limits.min), int(limits.max) + 1)


def cast(array: Array, dtype: DType) -> tuple[Array, Array]:
    """A C-contiguous copy in another type, and a mask of the elements that do not fit that type.

    A float may be rounded, but may not overflow. Integers and booleans must keep their value.
    """
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        if number_kind(dtype) in ("float", "c"):
            return converted, np.isfinite(array) != np.isfinite(converted)
        return converted, converted != array


def with_native_type(array: Array) -> Array:
    """The same values in a type that NumPy has by itself: bfloat16 widens to float32, int4 to int8."""
    if array.dtype == object:
        texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.flat]
        return np.array(texts, str).reshape(array.shape)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)
