"""Rewrites the few parts of ONNX that onnx-ir does not read: sparse constants and map types."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from tensorbus._graph.info import MAP_DENOTATION


def adapted(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself, or a copy whose sparse constants are dense and whose maps are marked tensors."""
    if not any(_needs_adapting(graph) for graph in _graphs(model.graph)):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for graph in _graphs(copy.graph):
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
        for attribute in _attributes(graph, onnx.AttributeProto.SPARSE_TENSOR):
            name = attribute.name.removeprefix("sparse_")
            attribute.CopyFrom(onnx.helper.make_attribute(name, _dense(attribute.sparse_tensor)))
        for value in _maps(graph):
            if value.type.HasField("map_type"):
                element = value.type.map_type.value_type.tensor_type.elem_type
                value.type.CopyFrom(
                    onnx.helper.make_tensor_type_proto(element or onnx.TensorProto.FLOAT, None)
                )
                value.type.denotation = MAP_DENOTATION
            else:
                value.ClearField("type")
    return copy


def _needs_adapting(graph: onnx.GraphProto) -> bool:
    return bool(
        graph.sparse_initializer or _attributes(graph, onnx.AttributeProto.SPARSE_TENSOR) or _maps(graph)
    )


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in _attributes(graph, onnx.AttributeProto.GRAPH):
        yield from _graphs(attribute.g)


def _attributes(graph: onnx.GraphProto, kind: int) -> list[onnx.AttributeProto]:
    return [attribute for node in graph.node for attribute in node.attribute if attribute.type == kind]


def _maps(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    values: Iterable[onnx.ValueInfoProto] = (*graph.input, *graph.output, *graph.value_info)
    return [
        value
        for value in values
        if value.type.HasField("map_type") or value.type.sequence_type.elem_type.HasField("map_type")
    ]


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    if onnx.TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
        raise ValueError(f"sparse tensor {sparse.values.name!r} has external data, which is not supported")
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    if math.prod(sparse.dims) * values.itemsize > onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"sparse tensor {sparse.values.name!r} would take over 2 GiB once it is dense")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.reshape(-1)[indices] = values
    return numpy_helper.from_array(dense, sparse.values.name)
