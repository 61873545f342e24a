"""The records with which the model manager describes a model and its tensors."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import onnx_ir as ir

from tensorbus._contract import Device
from tensorbus._graph import DType, ModelGraph, bodies, info
from tensorbus._model import Model
from tensorbus._placement import all_stages
from tensorbus._tensors import TensorSpec


@dataclass(frozen=True)
class ModelInfo:
    """A loaded model's record. The sizes and counts of a precompiled model are those in its file.

    Attributes:
        hybrid: whether some shape is known only in a run, so that plans are bound per shape.
        memory_size: the bytes of its workspaces, for the shapes seen so far.
        weight_size: the bytes of its weights.
        stream_count: one for each device that it runs on.
        event_count: how often a run passes from one device to another.
        target_type: the chip that a precompiled model was built for, or else its devices.
        version: the version that its file gives the model.
    """

    id: int
    name: str
    hybrid: bool
    started: bool
    memory_size: int
    weight_size: int
    stream_count: int
    event_count: int
    target_type: str
    version: int

    @classmethod
    def of(cls, model_id: int, model: Model, source: Source, started: bool) -> ModelInfo:
        memory = model.memory.values()
        devices = [stage.device for stage in all_stages(model.stages) if stage.device]
        measured = {
            "memory_size": sum(use.workspace for use in memory),
            "weight_size": sum(use.weights for use in memory),
            "stream_count": len(set(devices)),
            "event_count": sum(first != second for first, second in itertools.pairwise(devices)),
        }
        return cls(
            id=model_id,
            name=model.name,
            hybrid=source.hybrid,
            started=started,
            target_type=source.target or ",".join(dict.fromkeys(devices)),
            version=source.version,
            **{name: source.recorded.get(name) or count for name, count in measured.items()},
        )


@dataclass(frozen=True)
class Source:
    """What is kept of the graph that a model was loaded from."""

    hybrid: bool
    target: str
    version: int
    recorded: dict[str, int]

    @classmethod
    def of(cls, graph: ModelGraph, simplified: ir.Graph) -> Source:
        version = graph.version or graph.model.model_version or 0
        return cls(has_unknown_shape(simplified), graph.target, version, graph.recorded)


def has_unknown_shape(graph: ir.Graph) -> bool:
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    if not all(info(value).is_static for value in values):
        return True
    return any(has_unknown_shape(body) for node in graph for body in bodies(node))


@dataclass(frozen=True)
class TensorDescription:
    """An input or an output. `nbytes` is its buffer's size, or None for a dynamic shape or for strings."""

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    nbytes: int | None

    @classmethod
    def of(cls, spec: TensorSpec, device: Device | None) -> TensorDescription:
        """Describe a tensor. With a device, the size includes that device's padding."""
        sizes = [dim for dim in spec.shape or () if isinstance(dim, int)]
        nbytes = None
        is_static = spec.kind == "tensor" and spec.shape is not None and len(sizes) == len(spec.shape)
        if is_static and spec.dtype is not None and not spec.dtype.hasobject:
            nbytes = math.prod(sizes) * spec.dtype.itemsize
            if device is not None:
                nbytes = device.buffer_size(nbytes)
        return cls(spec.name, spec.dtype, spec.shape, nbytes)
