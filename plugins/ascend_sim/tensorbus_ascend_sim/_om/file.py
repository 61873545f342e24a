"""Reads and writes whole `.om` files.

Ours hold the graph as ONNX in an attribute of the `ModelDef`, and its weights in `WEIGHTS_DATA`. Nothing in
a file is ever run or imported: it is data, and may set only the options that are listed here.
"""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tensorbus.plugin import (
    Array,
    ModelError,
    ModelGraph,
    ModelSource,
    pack_graph,
    release_pages,
    unpack_graph,
)
from tensorbus_ascend_sim._om import container, proto
from tensorbus_ascend_sim._om.container import Partition
from tensorbus_ascend_sim._om.description import ModelDescription
from tensorbus_ascend_sim._om.model_def import describe, to_messages, typed
from tensorbus_ascend_sim._status import OmError, Status

FORMAT_VERSION = 2  # since version 2, the graph may hold the operator ascend.Aipp
DEVICE = "ascend_sim"

OmLike: TypeAlias = str | os.PathLike[str] | bytes | ModelSource

_VERSION, _GRAPH, _OPTIONS = "tensorbus_format_version", "tensorbus_graph", "tensorbus_options"
_STORED_OPTIONS = ("precision_mode", "keep_dtype")
_NOTHING = np.zeros(0, np.uint8)


@dataclass(frozen=True)
class OmFile:
    """An `.om` file that has been checked. `onnx` is None in a vendor's file, which holds machine code."""

    description: ModelDescription
    source: ModelSource
    onnx: bytes | None
    weights: Array
    stored_options: Mapping[str, Any]

    @property
    def is_vendor_built(self) -> bool:
        return self.onnx is None

    def options(self) -> dict[str, Any]:
        """The options of `ascend_sim` that one of our files was built with."""
        return {**self.stored_options, "soc": self.description.soc, **shape_options(self.description)}

    def graph(self) -> ModelGraph:
        """The graph of one of our files, over the file's own bytes."""
        assert self.onnx is not None
        return dataclasses.replace(
            unpack_graph(self.onnx, self.weights, self.source),
            devices=(DEVICE,),
            options={DEVICE: self.options()},
        )


def shape_options(description: ModelDescription) -> dict[str, Any]:
    """The device options that restrict a model to its gears or ranges."""
    if (gears := description.gears) is not None:
        is_batch = gears.kind == "dynamic_batch_size"
        return {gears.kind: [gear[0] if is_batch else gear for gear in gears.values]}
    ranges = {tensor.name: tensor.ranges for tensor in description.inputs if tensor.ranges}
    return {"shape_ranges": ranges} if ranges else {}


def read_om(model: OmLike) -> OmFile:
    """Read and check a file or bytes, ours or a vendor's, or raise `OmError`."""
    try:
        source = model if isinstance(model, ModelSource) else ModelSource.open(model, mmap=True)
    except ModelError as error:
        raise OmError(str(error), Status.ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID) from None
    found = container.unpack(source.data, source.label, source.key)
    release_pages(source.data)
    try:
        if Partition.MODEL_DEF not in found.partitions:
            raise ValueError("it has no MODEL_DEF partition")
        model_def = proto.message("ModelDef", found.partitions[Partition.MODEL_DEF].tobytes())
        task_def = proto.message(
            "ModelTaskDef", found.partitions.get(Partition.TASK_INFO, _NOTHING).tobytes()
        )
        description = describe(model_def, task_def, found.is_dynamic)
        given = proto.attributes(model_def)
        if _VERSION not in given:
            return OmFile(description, source, None, _NOTHING, {})
        if not found.is_signed:
            raise ValueError("it is damaged, since its header has lost the mark of its checksum")
        if given[_VERSION] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"it has format version {given[_VERSION]!r}, and this Tensorbus reads "
                f"1 to {FORMAT_VERSION}. Upgrade Tensorbus, or build the file again."
            )
        options = dict(json.loads(typed(given, _OPTIONS, "{}")))
        if foreign := sorted(set(options) - set(_STORED_OPTIONS)):
            raise ValueError(f"it sets {foreign[0]!r}, which an .om file may not")
    except (proto.DecodeError, ValueError, TypeError) as error:
        code = Status.ACL_ERROR_GE_EXEC_LOAD_MODEL_PARTITION_FAILED
        raise OmError(f"cannot read {source.label}: {error}", code) from None
    weights = found.partitions.get(Partition.WEIGHTS_DATA, _NOTHING)
    return OmFile(description, source, typed(given, _GRAPH, b""), weights, options)


def write_om(
    path: Path, graph: ModelGraph, description: ModelDescription, options: Mapping[str, Any]
) -> None:
    """Write an `.om` file atomically: no reader sees half a file, and a mapped older one stays whole."""
    onnx, weights = pack_graph(graph)
    model_def, task_def = to_messages(description)
    stored = json.dumps({name: options[name] for name in _STORED_OPTIONS if name in options})
    proto.set_attributes(model_def, {_VERSION: FORMAT_VERSION, _OPTIONS: stored, _GRAPH: onnx})
    partitions = {
        Partition.MODEL_DEF: [model_def.SerializeToString()],
        Partition.WEIGHTS_DATA: weights,
        Partition.TASK_INFO: [task_def.SerializeToString()],
    }
    chunks = container.pack(description.name, description.is_dynamic, partitions)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OmError(f"cannot write {path}: {error.strerror}", Status.ACL_ERROR_INVALID_FILE) from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()
