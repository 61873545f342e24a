"""Checks nodes against ONNX's schemas, and fills in their default attributes."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tensorbus._graph import describe, to_tensor
from tensorbus._ops import OPSET, Operator
from tensorbus.errors import ModelError, did_you_mean

_Type = ir.AttributeType
_NUMERIC = ({_Type.INT, _Type.FLOAT}, {_Type.INTS, _Type.FLOATS})
_UNBOUNDED = 2**31 - 1


@dataclass(frozen=True)
class Signature:
    """What one version of an operator's schema says, copied out because the schema's properties are slow."""

    schema: onnx.defs.OpSchema
    inputs: range
    outputs: range
    required_inputs: Mapping[int, str]
    variadic_from: int
    types: Mapping[str, ir.AttributeType]
    required_attributes: tuple[str, ...]
    defaults: Mapping[str, ir.Attr]


@functools.lru_cache(maxsize=4096)
def signature(domain: str, op_type: str, version: int) -> Signature | None:
    """The operator's signature in an opset, or None if ONNX has no schema for it."""
    try:
        schema = onnx.defs.get_schema(op_type, min(version, _UNBOUNDED), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    option = onnx.defs.OpSchema.FormalParameterOption
    inputs, attributes = list(enumerate(schema.inputs)), schema.attributes
    return Signature(
        schema,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {index: formal.name for index, formal in inputs if formal.option == option.Single},
        next((index for index, formal in inputs if formal.option == option.Variadic), _UNBOUNDED),
        {name: _Type(formal.type.value) for name, formal in attributes.items()},  # type: ignore[attr-defined]
        tuple(name for name, formal in attributes.items() if formal.required),
        {
            name: ir.serde.deserialize_attribute(formal.default_value)
            for name, formal in attributes.items()
            if formal.default_value.type
        },
    )


def canonical_version(domain: str, operator: Operator | None) -> int:
    """The opset version of an operator's canonical form."""
    return (operator and operator.version) or (1 if domain else OPSET)


def check_node(node: ir.Node, version: int) -> None:
    """Raise `ModelError` unless the node has the inputs, outputs and attributes of its opset."""
    expected = signature(node.domain, node.op_type, version)
    if expected is not None and (fault := _fault(node, expected)):
        raise ModelError(f"{describe(node)}, in opset {version}, {fault}")


def _fault(node: ir.Node, expected: Signature) -> str | None:
    inputs = node.inputs
    if len(inputs) not in expected.inputs and not (node.op_type == "Loop" and len(inputs) < 2):
        return f"takes {_amount(expected.inputs, 'input')}, but has {len(inputs)}"
    if len(node.outputs) not in expected.outputs:
        return f"gives {_amount(expected.outputs, 'output')}, but has {len(node.outputs)}"
    for index, value in enumerate(inputs):
        if value is None and (index in expected.required_inputs or index >= expected.variadic_from):
            return f"lacks its input {expected.required_inputs.get(index, index)!r}"
    for name in expected.required_attributes:
        if name not in node.attributes:
            return f"lacks the required attribute {name!r}"
    for name, attribute in node.attributes.items():
        wanted = expected.types.get(name)
        if wanted is None:
            return f"has no attribute {name!r}.{did_you_mean(name, expected.types)}"
        if attribute.type != wanted and {attribute.type, wanted} not in _NUMERIC:
            return f"needs {wanted.name} for its attribute {name!r}, but has {attribute.type.name}"
    return None


def _amount(allowed: range, noun: str) -> str:
    if len(allowed) == 1:
        return f"{allowed[0]} {noun}{'' if allowed[0] == 1 else 's'}"
    return f"{allowed[0]} {'or more' if allowed[-1] >= _UNBOUNDED else f'to {allowed[-1]}'} {noun}s"


def fill_defaults(node: ir.Node, version: int) -> None:
    """Set the node's version, and add each attribute that it lacks and the schema has a default for."""
    node.version = version
    expected = signature(node.domain, node.op_type, version)
    for name, default in expected.defaults.items() if expected else ():
        if name not in node.attributes:
            node.attributes[name] = default


def make_attribute(name: str, value: Any, expected: Signature | None) -> ir.Attr:
    """An attribute from a plain value. The schema tells floats from ints, and the type of an empty list."""
    if isinstance(value, ir.Attr):
        return ir.Attr(name, value.type, value.value)
    kind = expected.types.get(name) if expected else None
    if isinstance(value, np.ndarray) and kind in (None, _Type.TENSOR):
        return ir.Attr(name, _Type.TENSOR, to_tensor(value))
    if kind is not None:
        return ir.Attr(name, kind, value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple) and all(isinstance(item, numbers.Integral) for item in value):
        return ir.Attr(name, _Type.INTS, value)
    return ir.convenience.convert_attribute(name, value)
