"""The flags of `atc` that change a graph's inputs and outputs. Each works on a copy that the caller made."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from tensorbus.plugin import ConfigError, DType, did_you_mean, format_shape
from tensorbus_ascend_sim._hardware.aipp import AIPP, Aipp
from tensorbus_ascend_sim._om.gears import DYNAMIC, Dims, dims_of

T = TypeVar("T")

_OUTPUT_TYPES = {
    "FP32": ir.DataType.FLOAT,
    "FP16": ir.DataType.FLOAT16,
    "UINT8": ir.DataType.UINT8,
    "INT8": ir.DataType.INT8,
}


def pin_inputs(graph: ir.Graph, shapes: Mapping[str, Dims]) -> None:
    """Apply `--input_shape`. As with the vendor's tool, it overrides the file's sizes, even with -1."""
    for name, dims in shapes.items():
        value = _find("input_shape", "input", name, _inputs(graph))
        if value.shape is not None and len(value.shape) != len(dims):
            raise ConfigError(
                f"--input_shape: input {name!r} is {format_shape(value.shape)}, not {format_shape(dims)}"
            )
        value.shape = _shape(dims)


def input_shapes(graph: ir.Graph) -> dict[str, Dims]:
    return {name: dims_of(value.shape or ()) for name, value in _inputs(graph).items()}


def input_type(graph: ir.Graph, name: str) -> str:
    dtype = _inputs(graph)[name].dtype
    return "unknown" if dtype is None else dtype.numpy().name


def choose_outputs(model: ir.Model, references: Sequence[str]) -> None:
    """Cut the graph at these tensors, and drop the nodes, weights and inputs that are then not needed."""
    graph = model.graph
    tensors = _tensors(graph)
    chosen = dict.fromkeys(_find("out_nodes", "node:index or tensor", item, tensors) for item in references)
    graph.outputs.clear()
    graph.outputs.extend(chosen)
    RemoveUnusedNodesPass()(model)
    for value in [value for value in graph.inputs if not value.uses() and value not in chosen]:
        graph.inputs.remove(value)


def take_half(graph: ir.Graph, names: Sequence[str]) -> None:
    """Apply `--input_fp16_nodes`: make these inputs float16, and cast them back for their readers."""
    for name in names:
        value = _find("input_fp16_nodes", "input", name, _inputs(graph))
        if value.dtype == ir.DataType.FLOAT16:
            continue
        if value.dtype != ir.DataType.FLOAT:
            raise ConfigError(f"--input_fp16_nodes: input {name!r} is {value.dtype}, not float32")
        readers = list(value.uses())
        cast = _cast(graph, value, ir.DataType.FLOAT, f"{name}_fp32")
        graph.append(cast)
        for reader, position in readers:
            reader.replace_input_with(position, cast.outputs[0])
        value.dtype = ir.DataType.FLOAT16
        graph.sort()


def insert_aipp(graph: ir.Graph, name: str, aipp: Aipp, source_shape: Dims) -> None:
    """Put an AIPP node after an input, which then takes a picture's bytes under the same name."""
    value = _inputs(graph)[name]
    given = {key: item for key, item in dataclasses.asdict(aipp).items() if item not in ([], ())}
    domain, op_type = AIPP.split(".")
    label = _unused_name(graph, f"{name}_aipp")
    result = ir.Value(
        name=label, type=ir.TensorType(ir.DataType.from_numpy(np.dtype(aipp.dtype))), shape=value.shape
    )
    value.replace_all_uses_with(result, replace_graph_outputs=True)
    value.type, value.shape = ir.TensorType(ir.DataType.UINT8), _shape(source_shape)
    graph.append(ir.node(op_type, [value], given, domain=domain, outputs=[result], name=label))
    graph.opset_imports[domain] = 1
    graph.sort()


def convert_outputs(graph: ir.Graph, items: Sequence[str], dtypes: Mapping[str, DType | None]) -> None:
    """Apply `--output_type`. A bare type applies to every float output, and `node:index:TYPE` to one."""
    outputs = {key: value for key, value in _tensors(graph).items() if value.is_graph_output()}
    floats = [
        v for v in graph.outputs if (dtype := dtypes.get(v.name or "")) is not None and dtype.kind == "f"
    ]
    wanted: dict[ir.Value, ir.DataType] = {}
    for item in items:
        reference, _, type_name = item.rpartition(":")
        chosen = [_find("output_type", "output", reference, outputs)] if reference else floats
        wanted.update(dict.fromkeys(chosen, _find("output_type", "type", type_name.upper(), _OUTPUT_TYPES)))
    for index, value in enumerate(graph.outputs):
        name = value.name or ""
        if value in wanted and wanted[value].numpy() != dtypes[name]:
            cast = _cast(graph, value, wanted[value], f"{name}_converted")
            if value.producer() is not None:  # the output keeps its name
                value.name, cast.outputs[0].name = cast.outputs[0].name, name
            graph.append(cast)
            graph.outputs[index] = cast.outputs[0]


def _shape(dims: Dims) -> ir.Shape:
    return ir.Shape([None if dim == DYNAMIC else dim for dim in dims])


def _unused_name(graph: ir.Graph, name: str) -> str:
    taken = {*_tensors(graph), *graph.initializers, *(node.name for node in graph)}
    while name in taken:
        name += "_"
    return name


def _cast(graph: ir.Graph, value: ir.Value, to: ir.DataType, name: str) -> ir.Node:
    name = _unused_name(graph, name)
    result = ir.Value(name=name, type=ir.TensorType(to), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(to)}, outputs=[result], name=name)


def _inputs(graph: ir.Graph) -> dict[str, ir.Value]:
    return {value.name or "": value for value in graph.inputs if value.const_value is None}


def _tensors(graph: ir.Graph) -> dict[str, ir.Value]:
    """Every tensor by its own name, and as `node:index`."""
    made = [(f"{node.name}:{index}", value) for node in graph for index, value in enumerate(node.outputs)]
    made += [(f"{name}:0", value) for name, value in _inputs(graph).items()]
    return {**_inputs(graph), **{value.name: value for _, value in made if value.name}, **dict(made)}


def _find(flag: str, kind: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        listed = f" There are: {', '.join(known)}." if len(known) <= 10 else ""
        raise ConfigError(f"--{flag}: there is no {kind} {name!r}.{did_you_mean(name, known) or listed}")
    return known[name]
