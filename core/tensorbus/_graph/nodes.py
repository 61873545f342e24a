"""Reads and annotates the nodes and values of an onnx-ir graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import onnx_ir as ir

from tensorbus._graph.info import SMALL, UNKNOWN, Array, TensorInfo
from tensorbus.errors import ModelError

_INFO = "tensorbus.info"
_ORIGINS = "tensorbus.origins"
_WHOLE = "tensorbus.whole"

CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})

RESHAPES = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})
"""The operators that change at most a tensor's shape, and so need no arithmetic and no copy."""


def op_name(node: ir.Node) -> str:
    """The name of a node's operator: `Conv` for ONNX's own, and `domain.Name` for all others."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def describe(node: ir.Node) -> str:
    """A node as text for a message, such as `node 'conv1' (Conv)`."""
    return f"node {node.name!r} ({op_name(node)})"


def info(value: ir.Value) -> TensorInfo:
    """What is known of a value's type and shape. The shapes written inside a model file play no part."""
    found: TensorInfo | None = value.meta.get(_INFO)
    if found is not None:
        return found
    tensor = value.const_value
    if tensor is None:
        return UNKNOWN
    contents = constant(value) if tensor.size <= SMALL else None
    found = TensorInfo(tensor.dtype.numpy(), tuple(tensor.shape.numpy()), contents)
    set_info(value, found)
    return found


def set_info(value: ir.Value, found: TensorInfo) -> None:
    """Record a value's type and shape, which `info` then returns. Use it on values that you create."""
    value.meta[_INFO] = found


def is_constant(value: ir.Value | None) -> bool:
    """Whether the value is a constant, without reading its contents. None, an omitted input, is not."""
    return value is not None and value.const_value is not None


def constant(value: ir.Value | None) -> Array | None:
    """A constant's contents, or None for any other value.

    The array is read-only, and may be strided, unaligned or mapped from the model's file. A weight that
    the file stores compressed is widened anew on each call, so keep the result only as long as needed.
    """
    if value is None or value.const_value is None:
        return None
    return to_array(value.const_value)


def to_array(tensor: ir.TensorProtocol) -> Array:
    """A read-only array over a tensor. Strings come as `str` objects."""
    array: Array = tensor.numpy()
    if tensor.dtype == ir.DataType.STRING:
        try:
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        except UnicodeDecodeError as error:
            raise ModelError(f"the strings of tensor {tensor.name!r} are not UTF-8: {error}") from None
        array = np.array(texts, dtype=object).reshape(array.shape)
    elif array.flags.writeable:
        array = array.view()
    array.flags.writeable = False
    return array


def to_tensor(array: Array, name: str | None = None) -> ir.TensorProtocol:
    """Wrap an array as an onnx-ir tensor. Only strings are copied."""
    if array.dtype.kind in "OUS":
        encoded = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
        strings = np.array(encoded, dtype=object).reshape(array.shape)
        return ir.StringTensor(strings, shape=ir.Shape(array.shape), name=name)
    return ir.Tensor(array, name=name)


def constant_value(array: Array, name: str | None = None) -> ir.Value:
    """A new constant. It need not be registered as an initializer of any graph."""
    return ir.Value(name=name, const_value=to_tensor(np.asarray(array), name))


def attributes(node: ir.Node) -> dict[str, Any]:
    """A node's attributes as plain values: numbers, strings, tuples of them, arrays and graphs."""
    plain: dict[str, Any] = {}
    for name, attribute in node.attributes.items():
        value = attribute.value
        if attribute.type == ir.AttributeType.TENSOR:
            value = to_array(value)
        elif isinstance(value, list):
            value = tuple(value)
        plain[name] = value
    return plain


def origins(node: ir.Node) -> tuple[str, ...]:
    """The names of the nodes in the user's file that this node stands for."""
    return cast("tuple[str, ...]", node.meta.get(_ORIGINS) or (node.name or op_name(node),))


def set_origins(node: ir.Node, names: Iterable[str]) -> None:
    """Record the names of the nodes in the user's file that this node stands for."""
    node.meta[_ORIGINS] = tuple(dict.fromkeys(names))


def origins_of(nodes: Iterable[ir.Node]) -> tuple[str, ...]:
    """The `origins` of several nodes, each name once."""
    return tuple(dict.fromkeys(name for node in nodes for name in origins(node)))


class Whole(NamedTuple):
    """The name and the operator of a node that was split into parts."""

    name: str
    op: str


def whole(node: ir.Node) -> Whole | None:
    """The node that this one is a part of, or None if it is no part."""
    return cast("Whole | None", node.meta.get(_WHOLE))


def set_whole(node: ir.Node, found: Whole) -> None:
    """Record the node that this one is a part of."""
    node.meta[_WHOLE] = found


def bodies(node: ir.Node) -> Iterator[ir.Graph]:
    """The graphs among a node's attributes, such as the branches of an If."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.value
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.value


def captured(graph: ir.Graph) -> list[ir.Value]:
    """The values of enclosing graphs that a body reads, other than constants."""
    own = set(graph.inputs)
    read: dict[ir.Value, None] = {}
    for node in graph:
        read.update(dict.fromkeys(reads(node)))
        own.update(node.outputs)
    read.update(dict.fromkeys(graph.outputs))
    return [value for value in read if value not in own and not is_constant(value)]


def reads(node: ir.Node) -> list[ir.Value]:
    """The values that a node reads: its inputs, and what its bodies capture."""
    values = [value for value in node.inputs if value is not None]
    for body in bodies(node):
        values += captured(body)
    return values


def copy_node(
    node: ir.Node, replaced: dict[ir.Value, ir.Value], copy_body: Callable[[ir.Graph], ir.Graph] | None = None
) -> ir.Node:
    """Copy a node, with its inputs looked up in `replaced`, and add the copy's outputs to `replaced`.

    A constant that `replaced` lacks gets a value of its own over the same tensor, so the copy never
    shows among the uses of the original graph. Bodies are shared, unless there is a `copy_body`.
    """
    for value in node.inputs:
        if value is not None and value not in replaced:
            replaced[value] = copy_value(value)
    outputs = [copy_value(value) for value in node.outputs]
    inputs = [None if value is None else replaced[value] for value in node.inputs]
    given = list(node.attributes.values())
    if copy_body is not None:
        given = [
            ir.AttrGraph(each.name, copy_body(each.value)) if each.type == ir.AttributeType.GRAPH else each
            for each in given
        ]
    copy = ir.Node(
        node.domain,
        node.op_type,
        inputs,
        given,
        outputs=outputs,
        version=node.version,
        name=node.name,
    )
    set_origins(copy, origins(node))
    if found := whole(node):
        set_whole(copy, found)
    replaced.update(zip(node.outputs, outputs, strict=True))
    return copy


def copy_value(value: ir.Value) -> ir.Value:
    """A new value with the same name, `info` and constant contents, but no producer or uses."""
    copy = ir.Value(name=value.name, const_value=value.const_value)
    set_info(copy, info(value))
    return copy
