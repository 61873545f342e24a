"""Chooses an ONNX opset that can express canonical nodes, and rewrites the nodes for it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import onnx
import onnx_ir as ir

from tensorbus._graph.nodes import bodies, constant, info

# Before these opsets the operator has the same inputs and attributes, or fewer, but means something else.
_MEANS_THIS_SINCE = {
    "DFT": 20,
    "GridSample": 20,
    "GroupNormalization": 21,
    "HammingWindow": 29,
    "RoiAlign": 16,
}
_AXES_ARE_INPUT_SINCE = 18

_Form = tuple[list[ir.Value | None], list[ir.Attr]]


def lowest_opset(nodes: Iterable[ir.Node], least: int) -> int:
    """The first opset from `least` on that has every operator, input, attribute and type of the nodes.

    `least` is at least 13. Where no opset has them all, this gives the latest version among the nodes.
    """
    standard = [node for node in _with_bodies(nodes) if not node.domain]
    for opset in range(least, onnx.defs.onnx_opset_version() + 1):
        if all(_form(node, opset) is not None for node in standard):
            return opset
    return max([least, *(node.version or 1 for node in standard)])


def write_for_opset(node: ir.Node, opset: int) -> None:
    """Rewrite a node in place to its form in an opset from `lowest_opset`. Pass a copy."""
    if node.domain or (form := _form(node, opset)) is None:
        return
    node.resize_inputs(len(form[0]))
    node.attributes.clear()
    node.attributes.update({attribute.name: attribute for attribute in form[1]})
    node.version = opset


def _with_bodies(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from _with_bodies(body)


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def _form(node: ir.Node, opset: int) -> _Form | None:
    """The node's inputs and attributes in an opset, or None if that cannot express it."""
    schema, latest = _schema(node.op_type, opset), _schema(node.op_type, onnx.defs.onnx_opset_version())
    if latest is None:  # a plugin's own operator
        return list(node.inputs), list(node.attributes.values())
    if schema is None or schema.deprecated or opset < _MEANS_THIS_SINCE.get(node.op_type, 0):
        return None
    inputs, known = list(node.inputs), schema.attributes
    given = [
        each for each in node.attributes.values() if each.name in known or not _is_idle(each, node, latest)
    ]
    while len(inputs) > schema.min_input and inputs[-1] is None:
        inputs.pop()
    if opset < _AXES_ARE_INPUT_SINCE and node.op_type.startswith("Reduce") and len(inputs) > schema.max_input:
        if (axes := constant(inputs.pop())) is None:
            return None
        given += [ir.AttrInt64s("axes", axes.reshape(-1).tolist())] if axes.size else []
    fits = (
        len(inputs) <= schema.max_input
        and len(node.outputs) <= schema.max_output
        and all(each.name in known for each in given)
        and _has_types(schema.inputs, inputs)
        and _has_types(schema.outputs, node.outputs)
    )
    return (inputs, given) if fits else None


def _is_idle(attribute: ir.Attr, node: ir.Node, latest: onnx.defs.OpSchema) -> bool:
    """Whether the attribute can be left out without changing what the node computes."""
    if (node.op_type, attribute.name) == ("Split", "num_outputs"):  # earlier opsets split only evenly
        sizes = {info(value).shape for value in node.outputs if info(value).is_static}
        return len(sizes) < 2
    formal = latest.attributes.get(attribute.name)
    if formal is None or not formal.default_value.type:
        return False
    return bool(ir.serde.deserialize_attribute(formal.default_value).value == attribute.value)


def _has_types(
    formals: Sequence[onnx.defs.OpSchema.FormalParameter], values: Sequence[ir.Value | None]
) -> bool:
    """Whether a schema's parameters allow the element types of these values."""
    for index, value in enumerate(values):
        if value is not None and (dtype := info(value).dtype) is not None and not dtype.hasobject:
            element = f"tensor({ir.DataType.from_numpy(dtype).name.lower()})"
            allowed = formals[min(index, len(formals) - 1)].types
            wrapper = {"sequence": "seq(", "optional": "optional("}.get(info(value).kind, "")
            if not any(element in each and each.startswith(wrapper) for each in allowed):
                return False
    return True
