"""Reads ONNX models from files, bytes and objects."""

from __future__ import annotations

from dataclasses import dataclass

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from tensorbus._contract import FrontEnd, ModelSource
from tensorbus._frontends.onnx import wire
from tensorbus._frontends.onnx.adapt import adapted
from tensorbus._frontends.onnx.tensors import attach_contents
from tensorbus._graph import ModelGraph, describe, release_pages
from tensorbus._ops.definition import OPSET
from tensorbus.errors import ModelError


@dataclass(frozen=True)
class ParsedOnnx:
    """A parsed model whose large tensors are still in `source`."""

    proto: onnx.ModelProto
    source: ModelSource


class OnnxFrontEnd(FrontEnd):
    """The front end for `.onnx` files."""

    name = "onnx"
    description = "an ONNX model"

    def recognises(self, source: ModelSource) -> bool:
        return wire.looks_like_model(source.data.data)

    def parse(self, source: ModelSource) -> ParsedOnnx:
        try:
            proto = onnx.ModelProto.FromString(wire.without_weights(source.data.data))
        except (wire.WireError, DecodeError) as error:
            raise ModelError(f"cannot read {source.label} as an ONNX model: {error}") from None
        release_pages(source.data)  # the kernel maps many pages around each one that was looked at
        return ParsedOnnx(proto, source)

    def convert(self, loaded: ParsedOnnx) -> ModelGraph:
        return from_proto(loaded.proto, loaded.source)


def from_proto(proto: onnx.ModelProto, source: ModelSource) -> ModelGraph:
    """Convert a `ModelProto` to a graph that shares nothing with it. `source` locates external data."""
    cannot_read = f"cannot read {source.label if source.data.size else 'the ModelProto'} as an ONNX model"
    if not proto.graph.output:
        raise ModelError(f"{cannot_read}: expected a graph with outputs, but it has none")
    if not proto.opset_import and not 0 < proto.ir_version < 3:
        raise ModelError(f"{cannot_read}: it names no opset. Was a download cut short?")
    try:
        model = ir.serde.deserialize_model(adapted(proto))
    except (ir.serde.SerdeError, ValueError, TypeError, LookupError, MemoryError) as error:
        cause: BaseException = error
        while cause.__context__ is not None:
            cause = cause.__context__
        raise ModelError(f"{cannot_read}: {cause}") from error
    if "ai.onnx" in model.opset_imports:
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    if not proto.opset_import:
        model.opset_imports[""] = 1
    attach_contents(model, source)
    _check_sources(model.graph, cannot_read)
    return ModelGraph(model, source.name, source.path)


def from_ir(given: ir.Model | ir.Graph, source: ModelSource) -> ModelGraph:
    """Copy an onnx-ir model or graph. The copy shares its arrays."""
    try:
        copy = given.clone()
    except (ValueError, RuntimeError) as error:
        raise ModelError(f"cannot read the graph: {error.__cause__ or error}") from error
    model = copy if isinstance(copy, ir.Model) else ir.Model(copy, ir_version=onnx.IR_VERSION)
    model.opset_imports.setdefault("", OPSET)
    attach_contents(model, source)
    return ModelGraph(model)


def _check_sources(graph: ir.Graph, cannot_read: str) -> None:
    """Raise `ModelError` for a name that nothing defines. onnx-ir makes up a value for such a name."""

    def undefined(value: ir.Value) -> bool:
        return value.producer() is None and value.const_value is None and not value.is_graph_input()

    for inner in (graph, *graph.subgraphs()):
        for node in inner:
            for value in node.inputs:
                if value is not None and undefined(value):
                    raise ModelError(
                        f"{cannot_read}: {describe(node)} reads {value.name!r}, which nothing gives"
                    )
    for value in graph.outputs:
        if undefined(value):
            raise ModelError(f"{cannot_read}: nothing gives its output {value.name!r}")
