"""Loads the contents of an ONNX model's tensors, inline or external, and checks them against their shapes."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

import numpy as np
import onnx_ir as ir

from tensorbus._contract import ModelSource
from tensorbus._frontends.onnx.wire import OWN_FILE
from tensorbus._frontends.weights import cut, stored_size, tensor_over
from tensorbus._graph import Array, format_shape
from tensorbus.errors import ModelError

_MOST_MAPPED_FILES = 256  # each mapping holds a file descriptor
_DATA_FIELDS = ("float_data", "int32_data", "int64_data", "uint64_data", "double_data")


def attach_contents(model: ir.Model, source: ModelSource) -> None:
    """Replace every tensor that refers to a file or a protobuf message by one over an array."""
    contents = _Contents(source)
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in graphs:
        for inner in (graph, *graph.subgraphs()):
            for value in inner.initializers.values():
                if value.const_value is not None:
                    value.const_value = contents.of(value.const_value)
            for node in inner:
                for name, attribute in list(node.attributes.items()):
                    if attribute.is_ref():
                        continue
                    if attribute.type == ir.AttributeType.TENSOR:
                        node.attributes[name] = ir.AttrTensor(name, contents.of(attribute.value))
                    elif attribute.type == ir.AttributeType.TENSORS:
                        node.attributes[name] = ir.AttrTensors(name, list(map(contents.of, attribute.value)))


class _Contents:
    """Loads tensors for one model, opening each external file once."""

    def __init__(self, source: ModelSource) -> None:
        self._source = source
        self._files: dict[tuple[str, str], Array] = {}

    def of(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        try:
            if isinstance(tensor, ir.ExternalTensor):
                return self._external(tensor)
            if isinstance(tensor, ir.StringTensor):
                strings = np.array(list(tensor.string_data()), object).reshape(tensor.shape.numpy())
                return ir.StringTensor(strings, shape=tensor.shape, name=tensor.name)
            if isinstance(tensor, ir.serde.TensorProtoTensor):
                return _inline(tensor)
        except (ValueError, TypeError, AssertionError) as error:
            raise ModelError(f"tensor {tensor.name!r} of {self._source.label} is damaged: {error}") from error
        return tensor

    def _external(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        location, shape, name = os.fspath(tensor.location), tensor.shape.numpy(), tensor.name or ""
        if location == OWN_FILE:
            data, file = self._source.data, self._source.label
        else:
            data, file = self._file(os.fspath(tensor.base_dir), location), repr(location)
        size = tensor.length or stored_size(tensor.dtype, shape)
        return tensor_over(cut(data, tensor.offset or 0, size, name, file), tensor.dtype, shape, name)

    def _file(self, folder: str, location: str) -> Array:
        if (folder, location) not in self._files:
            source = self._source
            if source.weights is None and folder:  # a model that onnx-ir loaded knows its folder
                source = dataclasses.replace(source, weights=Path(folder).absolute())
            elif self._files and source.weights is not None and not _is_folder(source.weights):
                raise ModelError(
                    f"{source.label} keeps its weights in several files, so expected `weights` to be their "
                    "folder, but got one file"
                )
            if len(self._files) >= _MOST_MAPPED_FILES:
                source = dataclasses.replace(source, mmap=False)
            self._files[folder, location] = source.weights_file(location)
        return self._files[folder, location]


def _is_folder(weights: Path | bytes) -> bool:
    return isinstance(weights, Path) and weights.is_dir()


def _inline(tensor: ir.serde.TensorProtoTensor) -> ir.TensorProtocol:
    proto, shape = tensor.raw, tuple(tensor.raw.dims)
    if proto.HasField("raw_data"):
        return tensor_over(np.frombuffer(proto.raw_data, np.uint8), tensor.dtype, shape, proto.name)
    if min(shape, default=0) < 0 or (tensor.size and not any(getattr(proto, name) for name in _DATA_FIELDS)):
        raise ValueError(f"it has no data for its shape {format_shape(shape)}")
    return ir.Tensor(tensor.numpy(), tensor.dtype, name=proto.name)
