"""Reads a model from a path, an address, bytes or an object, with the front end that recognises it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import TypeAlias

import onnx
import onnx_ir as ir

from tensorbus._contract import FrontEnd, ModelSource
from tensorbus._frontends import hub
from tensorbus._frontends.onnx import OnnxFrontEnd, from_ir, from_proto
from tensorbus._frontends.openvino import OpenVinoFrontEnd
from tensorbus._graph import Array, ModelGraph, collector_paused
from tensorbus._graph.mapped import MAPPINGS, recording_mappings
from tensorbus.errors import InvalidParameterError, ModelError, TensorbusError

FileLike: TypeAlias = str | os.PathLike[str] | bytes
ModelLike: TypeAlias = FileLike | onnx.ModelProto | ir.Model | ir.Graph | ModelGraph

_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz file",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array",
    b"GGUF": "a GGUF file",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
}
_SIGNATURES_AT_4 = {
    b"TFL3": "a TensorFlow Lite model: convert it with tf2onnx, or with OpenVINO's ovc",
    b"ORTM": "a model in ONNX Runtime's own format, .ort: use the .onnx file that it was converted from",
}


def builtin_front_ends() -> list[FrontEnd]:
    return [OnnxFrontEnd(), OpenVinoFrontEnd()]


def read_model(
    model: ModelLike,
    front_ends: Iterable[FrontEnd],
    *,
    weights: FileLike | None = None,
    mmap: bool = True,
    format: str | None = None,
    key: str | None = None,
) -> ModelGraph:
    """Read a model, or raise `ModelError`. An object in memory is never changed."""
    if isinstance(model, ModelGraph):
        return model
    if isinstance(model, onnx.ModelProto):
        return from_proto(model, open_source(b"", weights, mmap=mmap))
    if isinstance(model, ir.Model | ir.Graph):
        return from_ir(model, open_source(b"", weights, mmap=mmap))
    if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
        raise ModelError(
            "expected a model as a path, an hf:// address, bytes, an onnx.ModelProto or a graph, "
            f"but got {type(model).__name__}"
        )
    with recording_mappings() as mappings:
        graph = _read_source(
            dataclasses.replace(open_source(model, weights, mmap=mmap), key=key), front_ends, format
        )
    graph.model.meta[MAPPINGS] = mappings
    return graph


def _read_source(source: ModelSource, front_ends: Iterable[FrontEnd], format: str | None) -> ModelGraph:
    front_end = find_front_end(source, front_ends) if format is None else _named(format, front_ends)
    try:
        with collector_paused():
            return front_end.convert(front_end.parse(source))
    except TensorbusError:
        raise
    except Exception as error:
        raise ModelError(f"the {front_end.name} front end cannot read {source.label}: {error!r}") from error


def _named(name: str, front_ends: Iterable[FrontEnd]) -> FrontEnd:
    by_name = {front_end.name: front_end for front_end in reversed(list(front_ends))}
    if name not in by_name:
        raise InvalidParameterError(f"unknown format {name!r}: expected one of {', '.join(by_name)}")
    return by_name[name]


def open_source(model: FileLike, weights: FileLike | None = None, *, mmap: bool = False) -> ModelSource:
    """`ModelSource.open`, for `hf://` addresses too."""
    if weights is not None and (address := hub.parse_address(weights)):
        weights = address.download()
    if address := hub.parse_address(model):
        path = address.download()
        source = ModelSource.open(path, weights, mmap=mmap)
        return dataclasses.replace(source, fetch=lambda location: address.beside(path, location).download())
    return ModelSource.open(model, weights, mmap=mmap)


def find_front_end(source: ModelSource | FileLike, front_ends: Iterable[FrontEnd]) -> FrontEnd:
    """The first front end that recognises the content, or else `ModelError`."""
    if not isinstance(source, ModelSource):
        source = open_source(source, mmap=True)
    formats, failures, code = [], "", None
    for front_end in front_ends:
        try:
            if front_end.recognises(source):
                return front_end
            code = code or front_end.unrecognised_code(source)
        except Exception as error:  # one broken plugin must not hide the formats after it
            failures += f" The {front_end.name} front end failed on it: {error!r}."
        formats.append(front_end.description or front_end.name)
    expected = " or ".join(formats) or "a model"
    raise ModelError(
        f"cannot read {source.label}: expected {expected}, but got {_kind(source.data)}.{failures}", code=code
    )


def _kind(data: Array) -> str:
    """A guess at what a file that is no model holds, for the error message."""
    head = data[:512].tobytes()
    if not head:
        return "an empty file"
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    if head[4:8] in _SIGNATURES_AT_4:
        return _SIGNATURES_AT_4[head[4:8]]
    if head[5:10] == b'\0\0\0{"':
        return "a safetensors file, which holds weights but no graph"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    if b"<!doctype html" in head.lower() or b"<html" in head.lower():
        return "an HTML page, as a failed download leaves"
    text = head.decode("utf-8-sig", "replace").strip()[:40]
    if "\ufffd" not in text and "".join(text.split()).isprintable():
        return f"text that starts with {text!r}"
    return f"{data.size} bytes that start with {head[:8].hex(' ')}"
