"""Gives values their types and shapes, from the file's declarations and the operators' shape rules."""

from __future__ import annotations

import dataclasses
from typing import Literal

import onnx_ir as ir

from tensorbus._graph import UNKNOWN, Dim, Symbol, TensorInfo, info, op_name, set_info
from tensorbus._graph.info import MAP_DENOTATION
from tensorbus._ops import Operation, Operators, reference_operator


def infer_node(node: ir.Node, operators: Operators) -> None:
    """Set the `info` of the outputs of a node without bodies, or raise `ShapeError`."""
    infer(node, Operation(node, operators.get(op_name(node)) or reference_operator(node)))


def infer(node: ir.Node, operation: Operation) -> None:
    """Set the `info` of a node's outputs by its shape rule, or raise `ShapeError`."""
    results = operation.infer([None if value is None else info(value) for value in node.inputs])
    for value, found in zip(node.outputs, results, strict=True):
        set_info(value, found)


def typed_value(name: str | None, found: TensorInfo) -> ir.Value:
    """A new value with this `info`."""
    value = ir.Value(name=name)
    set_info(value, found)
    return value


def declared_info(value: ir.Value) -> TensorInfo:
    """The type and shape that the file declares for an input.

    Dimensions of one name may differ in a run, so each gets its own symbol.
    """
    if value.type is None and value.const_value is not None:
        return TensorInfo(value.const_value.dtype.numpy(), None)
    found = _declared_type(value)
    if found.kind != "tensor" or value.shape is None:
        return found
    return TensorInfo(found.dtype, tuple(map(_dimension, value.shape)))


def fill_in_type(value: ir.Value, source: ir.Value) -> None:
    """Take the element type from the file where inference gave none."""
    found = info(value)
    if found.dtype is None and found.kind != "map" and source.type is not None:
        declared = _declared_type(source)
        same_kind = declared.kind == found.kind
        set_info(value, dataclasses.replace(found, dtype=declared.dtype) if same_kind else declared)


def _declared_type(value: ir.Value) -> TensorInfo:
    if value.type is None:
        return UNKNOWN
    kind: Literal["tensor", "sequence", "optional", "map"] = "tensor"
    if value.type.denotation == MAP_DENOTATION:
        kind = "map"
    elif isinstance(value.type, ir.SequenceType):
        kind = "sequence"
    elif isinstance(value.type, ir.OptionalType):
        kind = "optional"
    element = value.type.dtype  # UNDEFINED is zero
    return TensorInfo(element.numpy() if element else None, None, kind=kind)


def _dimension(dim: int | ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else Symbol()
    return Symbol(dim.value or "?")
