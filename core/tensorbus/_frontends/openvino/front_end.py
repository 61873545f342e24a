"""Reads OpenVINO's `.xml` and `.bin` pairs, without OpenVINO."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorbus._contract import FrontEnd, ModelSource
from tensorbus._frontends.openvino import document
from tensorbus._graph import Array, ModelGraph, release_pages
from tensorbus.errors import ModelError


@dataclass(frozen=True)
class ParsedIr:
    """The layers of an IR, and the bytes of its `.bin` file."""

    net: document.Net
    weights: Array
    weights_label: str
    source: ModelSource


class OpenVinoFrontEnd(FrontEnd):
    """The front end for OpenVINO's IR, versions 10 and 11."""

    name = "openvino"
    description = "the .xml of an OpenVINO IR"

    def recognises(self, source: ModelSource) -> bool:
        return document.looks_like_ir(source.data[: 1 << 16].tobytes())

    def parse(self, source: ModelSource) -> ParsedIr:
        try:
            net = document.parse(source.data.tobytes())
        except ValueError as error:
            raise _unreadable(source, error) from None
        release_pages(source.data)
        location = f"{source.name}.bin"
        needs_weights = any(layer.kind == "const" for layer in net.all_layers())
        weights = source.weights_file(location) if needs_weights else np.empty(0, np.uint8)
        return ParsedIr(net, weights, repr(location) if source.weights is None else "the weights", source)

    def convert(self, loaded: ParsedIr) -> ModelGraph:
        from tensorbus._frontends.openvino.conversion import convert  # those who read only ONNX never need it

        try:
            model, states = convert(loaded.net, loaded.weights, loaded.weights_label)
        except ModelError as error:
            raise _unreadable(loaded.source, error) from error.__cause__
        release_pages(loaded.weights)  # the kernel maps many pages around each axis or shape that was read
        return ModelGraph(model, loaded.source.name, loaded.source.path, states)


def _unreadable(source: ModelSource, error: Exception) -> ModelError:
    return ModelError(f"cannot read {source.label} as an OpenVINO IR: {error}")
