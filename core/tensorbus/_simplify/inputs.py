"""Makes the graph's inputs: as the file declares them, pinned to a shape, or frozen to a constant."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Shape, Symbol, TensorInfo, constant_value, format_shape, is_constant
from tensorbus._simplify.inference import declared_info, typed_value
from tensorbus._tensors import cast, shape_fits
from tensorbus.errors import ConfigError, ModelError, did_you_mean, name_list


def graph_inputs(
    graph: ir.Graph,
    shapes: Mapping[str, Sequence[int | None]],
    constants: Mapping[str, Any],
    opened: Collection[str] = (),
) -> dict[ir.Value, ir.Value]:
    """Map each of the graph's inputs to a new value.

    An input in `constants` becomes a constant. So does one that has a default, unless it is in `opened`.
    """
    names = [value.name or "" for value in graph.inputs]
    if len(set(names)) < len(names):
        raise ModelError(f"the model's inputs do not all have their own name: {name_list(names)}")
    _check_names("shapes", shapes, [value.name or "" for value in graph.inputs if not is_constant(value)])
    _check_names("constants", constants, names)
    made = {}
    for name, value in zip(names, graph.inputs, strict=True):
        found = declared_info(value)
        if name in shapes:
            found = TensorInfo(found.dtype, _pinned(name, found, shapes[name]))
        if name in constants:
            made[value] = constant_value(_frozen(name, found, constants[name]), name)
        elif is_constant(value) and name not in opened:
            made[value] = ir.Value(name=name, const_value=value.const_value)
        else:
            made[value] = typed_value(name, found)
    return made


def inputs_with_defaults(model: ir.Model) -> list[ir.Value]:
    """The inputs that have an initializer, as declared. Before IR version 4, every weight had to be one."""
    defaulted = filter(is_constant, model.graph.inputs) if model.ir_version >= 4 else ()
    return [typed_value(value.name, declared_info(value)) for value in defaulted]


def _check_names(setting: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            raise ConfigError(
                f"the model has no input {name!r}; its inputs are {name_list(names, 10) or 'none'}."
                + did_you_mean(str(name), names),
                path=(setting, name),
            )


def _pinned(name: str, declared: TensorInfo, pin: object) -> Shape:
    """The checked shape of a pinned input. None or -1 leaves a dimension as the file has it."""
    path = ("shapes", name)
    if declared.kind != "tensor":
        raise ConfigError(f"input {name!r} is a {declared}, and has no shape to pin", path=path)
    pin = pin.tolist() if isinstance(pin, np.ndarray) else pin
    if not isinstance(pin, list | tuple) or not all(map(_is_dimension, pin)):
        raise ConfigError(f"the shape of input {name!r} must be a list of sizes, not {pin!r}", path=path)
    sizes = [None if size is None or size == -1 else int(size) for size in pin]
    if not shape_fits(sizes, declared.shape):
        raise ConfigError(
            f"input {name!r} has the shape {format_shape(declared.shape)}, "
            f"and cannot be pinned to {format_shape(pin)}",
            path=path,
        )
    dims = [Symbol() for _ in sizes] if declared.shape is None else declared.shape
    return tuple(dim if size is None else size for size, dim in zip(sizes, dims, strict=True))


def _is_dimension(size: object) -> bool:
    if isinstance(size, numbers.Integral):
        return not isinstance(size, bool) and -1 <= int(size) < 2**63
    return size is None


def _frozen(name: str, declared: TensorInfo, given: object) -> Array:
    """A copy of the caller's value, in the input's type."""
    try:
        if declared.kind != "tensor":
            raise ValueError("only a tensor can be frozen")
        array = _converted(np.array(given, order="C"), declared)
        if array.ndim == 0 and declared.is_static and declared.size == 1:
            array = array.reshape(declared.static_shape)
        if not shape_fits(array.shape, declared.shape):
            raise ValueError(f"the value has the shape {format_shape(array.shape)}")
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"cannot freeze input {name!r}, which is {declared}: {error}", path=("constants", name)
        ) from None
    return array


def _converted(array: Array, declared: TensorInfo) -> Array:
    dtype = array.dtype if declared.dtype is None else declared.dtype
    if dtype.kind in "OU":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise ValueError("the value is not text")
        return array.astype(object)
    if array.dtype.kind in "OUSMm" or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise ValueError("the value does not consist of real numbers")
    converted, lost = cast(array, dtype)
    if lost.any():
        raise ValueError(f"the value does not fit {dtype.name}")
    return converted
