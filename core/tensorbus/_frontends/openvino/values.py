"""Queries on a value while an IR is being converted: its type, its shape and its constant contents."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tensorbus._frontends.openvino.document import Dims
from tensorbus._graph import Array, TensorInfo, attributes, constant
from tensorbus._ops.definition import operation
from tensorbus._ops.table import builtin_operators

_DIMS = "tensorbus.openvino.dims"
_MOST_ELEMENTS = 1 << 26
_LONGEST_CHAIN = 64


def dtype(value: ir.Value) -> ir.DataType:
    if value.dtype is None:
        raise ValueError(f"the element type of {value.name!r} is not known")
    return value.dtype


def is_float(value: ir.Value) -> bool:
    return dtype(value).is_floating_point()


def dims(value: ir.Value) -> Dims:
    """The shape that the file gives. Only its length is to be trusted, unless the value is a constant."""
    found: Dims = value.meta.get(_DIMS, ())
    return found


def set_dims(value: ir.Value, shape: Dims) -> None:
    """Record the shape that the file gives, unless the value has one already."""
    value.meta.setdefault(_DIMS, shape)


def rank(value: ir.Value) -> int:
    """The rank of a value. A scalar raises `ValueError`, since a file writes a dynamic rank the same way."""
    if not dims(value):
        raise ValueError(f"the rank of {value.name!r} must be known, but the file leaves it dynamic")
    return len(dims(value))


def size(value: ir.Value, axis: int) -> int:
    """A dimension as the file gives it, for one that ONNX needs as an attribute. It must be static."""
    found = dims(value)[axis] if -rank(value) <= axis < rank(value) else None
    if found is None:
        raise ValueError(f"dimension {axis} of {value.name!r} must be known, but the file leaves it dynamic")
    return found


def bounded(count: int, what: str, most: int = 1 << 20) -> int:
    """Check a count from the file, before a list or a table of that length is made, and return it."""
    if not 0 <= count <= most:
        raise ValueError(f"its {what} must be from 0 to {most:,}, but is {count:,}")
    return count


def stored(value: ir.Value) -> ir.Value | None:
    """The constant that a value is, or that it was cast from, or else None."""
    while (node := value.producer()) is not None and node.op_type == "Cast" and node.inputs[0] is not None:
        value = node.inputs[0]
    return value if value.const_value is not None else None


def literal(value: ir.Value) -> Array | None:
    """The contents of a `stored` value. This reads them, so it is not for weights."""
    node = value.producer()
    if node is None or node.op_type != "Cast" or node.inputs[0] is None:
        return constant(value)
    source = literal(node.inputs[0])
    return None if source is None else source.astype(dtype(value).numpy())


def evaluate(value: ir.Value, *, trust_ports: bool) -> Array | None:
    """The contents of a value that follows from constants and static shapes, or else None."""
    known: dict[ir.Value, Array | None] = {}

    def visit(value: ir.Value, depth: int) -> Array | None:
        if value not in known:
            node = value.producer()
            known[value] = literal(value)
            if known[value] is None and node is not None and depth < _LONGEST_CHAIN:
                known.update(zip(node.outputs, compute(node, depth), strict=False))
        return known[value]

    def compute(node: ir.Node, depth: int) -> list[Array]:
        first = node.inputs[0] if node.inputs else None
        if node.op_type == "Shape" and first is not None:
            shape = dims(first)[attributes(node).get("start") : attributes(node).get("end")]
            trusted = trust_ports or first.producer() is None
            return [np.array(shape, np.int64)] if trusted and dims(first) and None not in shape else []
        inputs = [None if each is None else visit(each, depth + 1) for each in node.inputs]
        if any(array is None and each is not None for array, each in zip(inputs, node.inputs, strict=True)):
            return []
        found = operation(node, builtin_operators())
        if found is None or found.operator.random:
            return []
        with np.errstate(all="ignore"):
            results = found.infer([None if array is None else TensorInfo.of(array) for array in inputs])
            if any(result.is_static and result.size > _MOST_ELEMENTS for result in results):
                return []
            return found.compute(inputs)

    return visit(value, 0)


def fixed(value: ir.Value) -> Array:
    """The contents of an input that ONNX takes as an attribute. It must follow from constants and shapes."""
    found = evaluate(value, trust_ports=True)
    if found is None:
        raise ValueError(f"its input {value.name!r} must be a constant")
    return found


def integers(value: ir.Value) -> list[int]:
    return [int(item) for item in fixed(value).flat]


def integer(value: ir.Value) -> int:
    return int(fixed(value).item())


def number(value: ir.Value) -> float:
    return float(fixed(value).item())
