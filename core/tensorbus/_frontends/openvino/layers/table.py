"""The registry of converters, by layer type."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import onnx_ir as ir

from tensorbus._frontends.openvino.document import Layer

Converter: TypeAlias = Callable[..., ir.Value | Sequence[ir.Value | None]]
"""Takes a `LayerBuilder` and the layer's inputs, and gives its outputs, or raises `ValueError`."""

_C = TypeVar("_C", bound=Converter)
_NEWEST_OPSET = 17  # a later one may have changed an operator's meaning
_CONVERTERS: dict[str, Converter] = {}


def converts(*types: str) -> Callable[[_C], _C]:
    """A decorator that registers a converter for these types of layer."""

    def register(converter: _C) -> _C:
        _CONVERTERS.update(dict.fromkeys(map(str.lower, types), converter))
        return converter

    return register


def find_converter(layer: Layer) -> Converter | None:
    return _CONVERTERS.get(layer.kind) if 1 <= layer.opset <= _NEWEST_OPSET else None


def check_input_count(converter: Converter, layer: Layer) -> None:
    """Raise `ValueError` unless the converter's parameters fit the number of the layer's inputs."""
    code = converter.__code__
    most = code.co_argcount - 1
    least, count = most - len(converter.__defaults__ or ()), len(layer.inputs)
    if count < least or (count > most and not code.co_flags & inspect.CO_VARARGS):
        wanted = min(max(count, least), most)
        raise ValueError(f"expected {wanted} input{'s' * (wanted != 1)}, but it has {count}")


def by_kind(names: dict[str, str]) -> dict[str, str]:
    """A table of layer types, keyed as `Layer.kind` spells them."""
    return {name.lower(): value for name, value in names.items()}
