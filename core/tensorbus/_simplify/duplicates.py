"""Detects nodes that compute the same, for common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from tensorbus._graph import Array, info, to_array

_COMPARED_BY_CONTENTS = 16  # elements: axes, indices, shapes and scalars


def identity_of(node: ir.Node) -> Hashable:
    """A key that is equal for two nodes only if they have the same operator, inputs and attributes."""
    return (
        node.domain,
        node.op_type,
        len(node.outputs),
        tuple(map(_of_input, node.inputs)),
        frozenset(map(_of_attribute, node.attributes.values())),
    )


def _of_input(value: ir.Value | None) -> Hashable:
    if value is not None and value.const_value is not None:
        contents = info(value).value
        if contents is not None and contents.size <= _COMPARED_BY_CONTENTS:
            return _of_array(contents)
    return value


def _of_attribute(attribute: ir.Attr) -> Hashable:
    value = attribute.value
    if attribute.type == ir.AttributeType.TENSOR and value.size <= _COMPARED_BY_CONTENTS:
        return attribute.name, _of_array(to_array(value))
    if attribute.type == ir.AttributeType.TENSORS:  # whose repr leaves out the middle of a long one
        return attribute.name, tuple(map(id, value))
    if isinstance(value, int | float | str | bytes | tuple):
        return attribute.name, repr(value)  # which tells 0.0 from -0.0
    return attribute.name, id(value)


def _of_array(array: Array) -> Hashable:
    return array.dtype, array.shape, tuple(array.flat) if array.dtype.kind == "O" else array.tobytes()
