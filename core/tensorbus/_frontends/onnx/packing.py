"""Serialises a graph to bytes and back, for formats that keep one inside their own files."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from tensorbus._contract import ModelSource
from tensorbus._frontends.onnx.front_end import from_proto
from tensorbus._graph import Array, ModelGraph, StateTie, to_array
from tensorbus.errors import ModelError

_LARGE = 1024
_ALIGNMENT = 64
_STATES = "tensorbus.states"


@dataclass(frozen=True)
class _Packed(ModelSource):
    """A source whose external data is all in `data`, so that a packed graph can reach no other file."""

    def weights_file(self, location: str) -> Array:
        return self.data


def pack_graph(graph: ModelGraph) -> tuple[bytes, list[bytes | memoryview]]:
    """Serialise a graph and its state as ONNX, with its large weights as external data.

    Returns the ONNX bytes, and the pieces of the block of weights. The pieces are views, not copies.
    """
    model = graph.model.clone()
    for index, tie in enumerate(graph.states):
        if tie.initial is not None:
            name = f"{_STATES}.{index}"
            model.graph.register_initializer(
                ir.Value(name=name, const_value=ir.Tensor(tie.initial, name=name))
            )
    if graph.states:
        model.metadata_props[_STATES] = json.dumps(
            [[tie.name, tie.input, tie.output] for tie in graph.states]
        )
    pieces: list[bytes | memoryview] = []
    offset = 0
    for inner in (model.graph, *model.graph.subgraphs()):
        for name, value in inner.initializers.items():
            tensor = value.const_value
            if tensor is None or tensor.dtype == ir.DataType.STRING or tensor.nbytes < _LARGE:
                continue
            is_packed = tensor.dtype.bitwidth < 8
            data = tensor.tobytes() if is_packed else np.ravel(tensor.numpy()).view(np.uint8).data
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                "weights", offset, len(data), tensor.dtype, shape=shape, name=name
            )
            pieces += (data, bytes(-len(data) % _ALIGNMENT))
            offset += len(data) + len(pieces[-1])
    return ir.serde.serialize_model(model).SerializeToString(), pieces


def unpack_graph(packed: bytes, weights: Array, source: ModelSource) -> ModelGraph:
    """Read what `pack_graph` wrote. `weights` is its block as uint8, and `source` names it in errors."""
    try:
        graph = from_proto(onnx.ModelProto.FromString(packed), _Packed(weights, source.path))
        states = []
        for index, names in enumerate(json.loads(graph.model.metadata_props.pop(_STATES, "[]"))):
            name, state_input, state_output = map(str, names)
            first = graph.model.graph.initializers.pop(f"{_STATES}.{index}", None)
            initial = None if first is None or first.const_value is None else to_array(first.const_value)
            states.append(StateTie(name, state_input, state_output, initial))
    except (DecodeError, ValueError, TypeError) as error:
        raise ModelError(f"the graph inside {source.label} is damaged: {error}") from None
    return dataclasses.replace(graph, states=tuple(states))
