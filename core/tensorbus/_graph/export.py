"""Copies simplified nodes into a stand-alone ONNX model."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_ir as ir

from tensorbus._graph.info import Symbol
from tensorbus._graph.nodes import copy_node, copy_value, info, is_constant
from tensorbus._graph.opsets import lowest_opset, write_for_opset

_OLDEST_IR_VERSION = 8
_DEFAULT_OPSET = 21
_CANONICAL_OPSET = 23


def export(
    name: str, nodes: Sequence[ir.Node], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> ir.Model:
    """A model of copies of `nodes`, which shares their weights."""
    copies = {value: copy_value(value) for value in (*inputs, *filter(is_constant, outputs))}
    opsets = _opsets(nodes)
    opsets[""] = lowest_opset(nodes, min(opsets[""], _CANONICAL_OPSET))
    copied_nodes = [copy_node(node, copies) for node in nodes]
    for node in copied_nodes:
        write_for_opset(node, opsets[""])
    for index, value in enumerate(copies.values()):
        value.name = value.name or f"tensorbus_value_{index}"
    for value in (*inputs, *outputs):
        declare(copies[value])
    graph = ir.Graph(
        [copies[value] for value in inputs],
        [copies[value] for value in outputs],
        nodes=copied_nodes,
        initializers=[value for value in copies.values() if is_constant(value)],
        opset_imports=opsets,
        name=name,
    )
    return model_of(graph)


def model_of(graph: ir.Graph) -> ir.Model:
    """Wrap a graph in a model, with the oldest IR version that supports its opsets."""
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in graph.opset_imports.items()]
    needed = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return ir.Model(graph, ir_version=max(needed, _OLDEST_IR_VERSION), producer_name="tensorbus")


def own_graph(
    name: str, inputs: Sequence[ir.Value], nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]
) -> ir.Graph:
    """Put nodes that belong to no graph into a new one, with their constants as its initializers."""
    graph = ir.Graph(inputs, outputs, nodes=nodes, opset_imports=_opsets(nodes), name=name)
    for node in graph.all_nodes():
        for value in filter(None, node.inputs):
            if is_constant(value) and value.graph is None:
                graph.initializers.add(value)
    return graph


def _opsets(nodes: Sequence[ir.Node]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for node in nodes:
        opsets[node.domain] = max(opsets.get(node.domain, 1), node.version or 1)
    opsets.setdefault("", _DEFAULT_OPSET)
    return opsets


def declare(value: ir.Value) -> None:
    """Copy a value's `info` to its `type` and `shape`, which are what a model file stores."""
    found = info(value)
    if found.dtype is None:
        return
    element = ir.TensorType(ir.DataType.from_numpy(found.dtype))
    wrapper = {"sequence": ir.SequenceType, "optional": ir.OptionalType}.get(found.kind)
    value.type = wrapper(element) if wrapper else element
    if found.shape is not None:
        value.shape = ir.Shape([None if isinstance(dim, Symbol) else dim for dim in found.shape])
