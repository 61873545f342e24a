"""Describes a model's inputs and outputs, and checks and converts the caller's values for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType, Symbol, format_shape, info
from tensorbus._tensors.conversion import cast, number_kind
from tensorbus._tensors.layout import host_layout
from tensorbus._tensors.shapes import shape_fits
from tensorbus.errors import InputError, did_you_mean, name_list


@dataclass(frozen=True)
class TensorSpec:
    """The name, element type and shape of one of a model's inputs or outputs.

    A dynamic dimension is its name, or None if it has none. `shape` is None for any rank. `kind` is "tensor",
    or else "sequence" (a list), "optional" (perhaps None) or "map" (a dict).
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    kind: str = "tensor"

    @classmethod
    def of(cls, value: ir.Value) -> TensorSpec:
        """The spec of a graph's input or output."""
        found = info(value)
        shape = None if found.shape is None else tuple(map(_public_dim, found.shape))
        return cls(value.name or "", found.dtype, shape, found.kind)

    def __str__(self) -> str:
        element = "any type" if self.dtype is None else self.dtype.name
        if self.kind != "tensor":
            return f"{self.kind} of {element}"
        return f"{element} {format_shape(self.shape and ['?' if dim is None else dim for dim in self.shape])}"


def _public_dim(dim: int | Symbol) -> int | str | None:
    if isinstance(dim, Symbol):
        return None if dim.name == "?" else dim.name
    return int(dim)


def not_by_sample(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """The outputs whose first axis cannot be the batch, going by the declared shapes.

    Such an output has no row for each sample, even where its length happens to equal the batch size.
    """
    leading = {spec.shape[0] for spec in inputs if spec.shape}
    others = {dim for spec in inputs for dim in (spec.shape or ())[1:] if dim is not None} - leading
    return [
        spec
        for spec in outputs
        if spec.shape is not None
        and (not spec.shape or isinstance(spec.shape[0], int) or spec.shape[0] in others)
    ]


def in_order(specs: Sequence[TensorSpec], inputs: object) -> list[Any]:
    """The caller's inputs in the model's order, converted and checked."""
    expected = ", ".join(f"{spec.name!r} ({spec})" for spec in specs) or "no inputs"
    if not isinstance(inputs, Mapping):
        raise InputError(
            f"expected a dict of inputs by name, but got {type(inputs).__name__}. The model takes {expected}."
        )
    names = [spec.name for spec in specs]
    missing = [spec.name for spec in specs if spec.name not in inputs and spec.kind != "optional"]
    for name in inputs:
        if name not in names:
            advice = did_you_mean(str(name), missing or names)
            raise InputError(f"unknown input {name!r}.{advice} The model takes {expected}.")
    if missing:
        given = name_list(inputs) or "none"
        raise InputError(f"missing input {name_list(missing)}: the model takes {expected}, but got {given}.")
    return [fitted(spec, inputs.get(spec.name)) for spec in specs]


def fitted(spec: TensorSpec, value: Any, role: str = "input") -> Any:
    """Check a value against `spec` and convert it to its element type, or raise `InputError`.

    Integers convert to integers and floats to floats, if they fit. Plain Python ints may also become floats.
    """
    label = f"{role} {spec.name!r}"
    if spec.kind == "map":
        rows = value.tolist() if isinstance(value, np.ndarray) and value.shape == (1,) else value
        row = rows[0] if isinstance(rows, list) and len(rows) == 1 else value
        if not isinstance(row, Mapping):
            raise InputError(f"{label}: expected one dict, but got {type(value).__name__}")
        return row
    if spec.kind == "optional" and value is None:
        return value
    if spec.kind == "sequence" or (spec.kind == "optional" and isinstance(value, list)):
        if not isinstance(value, list | tuple):
            raise InputError(f"{label}: expected a list of arrays, but got {type(value).__name__}")
        return [item if isinstance(item, dict) else _converted(item, spec, label) for item in value]
    array = _converted(value, spec, label)
    if not shape_fits(array.shape, spec.shape):
        raise InputError(f"{label}: expected {spec}, but got shape {format_shape(array.shape)}")
    return array


def _converted(value: Any, spec: TensorSpec, label: str) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{label}: expected {spec}, but got no regular array: {error}") from None
    dtype = spec.dtype
    if dtype is None:
        return host_layout(array.astype(array.dtype.newbyteorder("="), copy=False))
    if dtype.hasobject:
        return _texts(array, label)
    if array.dtype == dtype:
        return host_layout(array)
    have, want = number_kind(array.dtype), number_kind(dtype)
    is_literal = not hasattr(value, "dtype")  # people write 1 for 1.0, and [] has no type at all
    if have != want and not (is_literal and (not array.size or (have, want) == ("integer", "float"))):
        got = type(value).__name__ if array.dtype.hasobject and not array.ndim else array.dtype.name
        raise InputError(f"{label}: expected {spec}, but got {got} {format_shape(array.shape)}")
    converted, lost = cast(array, dtype)
    if lost.any():
        raise InputError(
            f"{label}: expected {spec}, but got {array[lost].flat[0]}, which does not fit that type"
        )
    return converted


def _texts(array: Array, label: str) -> Array:
    texts = np.empty(array.shape, object)
    for index, item in enumerate(array.flat):
        try:
            texts.flat[index] = item.decode() if isinstance(item, bytes) else item + ""
        except (TypeError, UnicodeDecodeError):
            raise InputError(f"{label}: expected strings, but got {item!r:.40}") from None
    return texts


def owned(result: Any, taken: list[Any]) -> Any:
    """A result that the caller may keep and change.

    An array is copied unless it owns its memory and is not yet in `taken`, the list of arrays handed out.
    """
    if type(result) is np.ndarray:
        flags = result.flags
        if flags.owndata and flags.carray:
            for other in taken:
                if other is result:
                    break
            else:
                taken.append(result)
                return result
        return result.copy()
    if type(result) is list:
        return [item.copy() if type(item) is np.ndarray else item for item in result]
    return result
