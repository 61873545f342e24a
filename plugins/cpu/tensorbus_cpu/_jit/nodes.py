"""Small queries about nodes and values, for lowerings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tensorbus.plugin import DType, Node, Shape, Value, info

Accepts: TypeAlias = Callable[[Node], bool]


def input_of(node: Node, index: int) -> Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def shape_of(value: Value | None) -> Shape:
    shape = None if value is None else info(value).shape
    assert shape is not None
    return shape


def dtype_of(value: Value | None) -> DType:
    dtype = None if value is None else info(value).dtype
    assert dtype is not None
    return dtype


def on_floats(node: Node) -> bool:
    """Whether the node works on float32 or float16, which kernels compute in float32."""
    return all(dtype_of(value).name in ("float32", "float16") for value in (node.inputs[0], node.outputs[0]))


def all_axes(node: Node) -> range:
    return range(len(shape_of(node.outputs[0])))
