"""Propagates partly known shapes through the small integer tensors in which exporters compute with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorbus._graph import SMALL, Array, Dim, Symbol, TensorInfo


class Opaque(Symbol):
    """An unknown element of `partial` that, unlike a dimension, may be negative. It never enters a shape."""

    __slots__ = ()


def elements(x: TensorInfo) -> Array | None:
    """What is known of the contents, as an object array."""
    return x.partial if x.value is None else x.value.astype(object)


def with_elements(result: TensorInfo, contents: Any) -> TensorInfo:
    """`result` with these contents: as its `value` if all are known, and otherwise as its `partial`."""
    array = np.asarray(contents, object)
    if any(isinstance(item, Symbol) for item in array.flat):
        return TensorInfo(result.dtype, array.shape, None, array)
    try:
        return TensorInfo(result.dtype, array.shape, array.astype(result.dtype))
    except OverflowError:  # the kernel will wrap around
        return result


def carry(result: TensorInfo, compute: Callable[..., Any], *inputs: TensorInfo) -> TensorInfo:
    """`result`, with `compute` applied to the inputs' elements if some are partly known and none unknown."""
    for x in inputs:
        if x.partial is not None:
            break
    else:
        return result
    arrays = [elements(x) for x in inputs]
    if any(array is None for array in arrays) or not result.is_static or result.size > SMALL:
        return result
    return with_elements(result, compute(*arrays))


def _is_size(item: Dim) -> bool:
    return type(item) is Symbol or (isinstance(item, int) and item >= 0)


def _add(a: Dim, b: Dim) -> Dim:
    total = a + b
    return total if isinstance(total, int) or (_is_size(a) and _is_size(b)) else Opaque()


def _subtract(a: Dim, b: Dim) -> Dim:
    return _add(a, -b) if isinstance(b, int) else Opaque()


def _multiply(a: Dim, b: Dim) -> Dim:
    result = a * b
    return result if isinstance(result, int) or (_is_size(a) and _is_size(b)) else Opaque()


def _divide(a: Dim, b: Dim) -> Dim:
    return a // b if _is_size(a) and _is_size(b) and b != 0 else Opaque()


def _equal(a: Dim, b: Dim) -> Dim:
    if a is b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    if isinstance(a, Opaque) or isinstance(b, Opaque) or _is_size(a) == _is_size(b):
        return Opaque()
    return False


def _where(condition: Dim, a: Dim, b: Dim) -> Dim:
    if isinstance(condition, Symbol):
        return a if a == b else Opaque()
    return a if condition else b


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.frompyfunc(_add, 2, 1),
    "Sub": np.frompyfunc(_subtract, 2, 1),
    "Mul": np.frompyfunc(_multiply, 2, 1),
    "Div": np.frompyfunc(_divide, 2, 1),
    "Equal": np.frompyfunc(_equal, 2, 1),
    "Where": np.frompyfunc(_where, 3, 1),
}
"""For some operators, a function that applies them to object arrays of ints and symbols."""
