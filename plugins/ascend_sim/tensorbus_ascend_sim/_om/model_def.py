"""Converts a model's description to and from GraphEngine's `ModelDef` message."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tensorbus.plugin import ModelError
from tensorbus_ascend_sim._om.description import ModelDescription, TensorDescription
from tensorbus_ascend_sim._om.gears import GEAR_INPUT, GEAR_KINDS, Gears, is_static
from tensorbus_ascend_sim._om.proto import attributes, message, set_attributes, text

T = TypeVar("T")

_TYPES = "float32 float16 int8 uint8 int16 uint16 int32 int64 uint32 uint64 bool float64"
_DTYPES = {number: np.dtype(name) for number, name in enumerate(_TYPES.split(), start=1)}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}

COUNTS = {
    "memory_size": "memory_size",
    "weight_size": "weight_size",
    "stream_count": "stream_num",
    "event_count": "event_num",
}
_OUTPUT_NAMES = "attr_model_out_nodes_name"
_GEAR_KIND, _GEAR_COUNT, _GEAR = "mbatch_dynamic_type", "_batch_num", "_pred_value_{}"
_SHAPE_WITH_GEARS, _RANGES = "_mbatch_origin_input_dims", "shape_range"
_PLAIN_SIZE = "tensorbus_size"


def typed(values: dict[str, Any], key: str, default: T) -> T:
    """Get an attribute if it has the type of `default`, and otherwise `default`."""
    found = values.get(key)
    return found if isinstance(found, type(default)) else default


def describe(model_def: Any, task_def: Any, is_dynamic: bool) -> ModelDescription:
    """Read a model's description from its messages. Raises `ValueError` if they make no sense."""
    given = attributes(model_def)
    long_keys = typed(given, "attr_name_enum", list[str]())
    ops = model_def.graph[0].op if model_def.graph else ()
    found = [(op, attributes(op, long_keys)) for op in ops if op.type in (b"Data", b"Case", b"NetOutput")]
    gears = next((_gears(own) for op, own in found if op.type == b"Case" and _GEAR_COUNT in own), None)

    sources = [(op, own) for op, own in found if op.type == b"Data" and text(op.name) != GEAR_INPUT]
    inputs = []
    for op, own in sorted(sources, key=lambda source: typed(source[1], "index", 0)):
        if not op.output_desc and not op.input_desc:
            raise ValueError(f"its input {text(op.name)!r} has no description")
        tensor = _tensor((op.input_desc or op.output_desc)[0], text(op.name), text(op.name), long_keys)
        shape = tuple(map(int, typed(own, _SHAPE_WITH_GEARS, list(tensor.shape))))
        inputs.append(dataclasses.replace(tensor, shape=shape))

    labels = typed(given, _OUTPUT_NAMES, list[str]())
    outputs: list[TensorDescription] = []
    for op, _ in found:
        for index, descriptor in enumerate(op.input_desc if op.type == b"NetOutput" else ()):
            source = text(op.input[index]) if index < len(op.input) else f"output:{index}"
            label = str(labels[len(outputs)]) if len(outputs) < len(labels) else source
            parts = label.split(":", 2)
            outputs.append(_tensor(descriptor, parts[2] if len(parts) > 2 else label, label, long_keys))

    counts = {name: typed(given, key, 0) or getattr(task_def, key) for name, key in COUNTS.items()}
    return ModelDescription(
        text(model_def.name) or "model",
        tuple(inputs),
        tuple(outputs),
        gears,
        target=typed(given, "target_type", ""),
        soc=typed(given, "soc_version", ""),
        version=model_def.version,
        is_dynamic=is_dynamic,
        **counts,
    )


def to_messages(description: ModelDescription) -> tuple[Any, Any]:
    """The `ModelDef` and the `ModelTaskDef` that `describe` reads this description from."""
    model_def, task_def = message("ModelDef"), message("ModelTaskDef")
    model_def.name, model_def.version = description.name.encode(), description.version
    counts = {key: getattr(description, name) for name, key in COUNTS.items()}
    for key, count in counts.items():
        setattr(task_def, key, count)
    names = {_OUTPUT_NAMES: [tensor.label for tensor in description.outputs]}
    set_attributes(
        model_def, counts | names | {"target_type": description.target, "soc_version": description.soc}
    )

    graph, gears = model_def.graph.add(name=model_def.name), description.gears
    sources = list(description.inputs)
    if gears is not None:
        sources.append(TensorDescription.of(GEAR_INPUT, np.dtype(np.int64), (len(gears.values[0]),)))
    for index, tensor in enumerate(sources):
        op = graph.op.add(name=tensor.name.encode(), type=b"Data")
        set_attributes(op, {"index": index, **({_SHAPE_WITH_GEARS: tensor.shape} if gears else {})})
        _fill(op.input_desc.add(), tensor)
        _fill(op.output_desc.add(), tensor)

    # The computation is one call here; what it calls is in an attribute of the model.
    call = graph.op.add(name=b"tensorbus_call", type=b"Case" if gears else b"PartitionedCall")
    call.input.extend(f"{tensor.name}:0".encode() for tensor in sources)
    if gears is not None:
        set_attributes(call, {_GEAR_KIND: GEAR_KINDS.index(gears.kind) + 1, _GEAR_COUNT: len(gears.values)})
        set_attributes(call, {_GEAR.format(index): gear for index, gear in enumerate(gears.values)})
    sink = graph.op.add(name=b"Node_Output", type=b"NetOutput")
    for index, tensor in enumerate(description.outputs):
        sink.input.append(b"%s:%d" % (call.name, index))
        _fill(call.output_desc.add(), tensor)
        _fill(sink.input_desc.add(), tensor)
    return model_def, task_def


def _gears(own: dict[str, Any]) -> Gears | None:
    kind, count = typed(own, _GEAR_KIND, 0), min(typed(own, _GEAR_COUNT, 0), len(own))
    if not 1 <= kind <= len(GEAR_KINDS):
        return None
    values = (typed(own, _GEAR.format(index), list[int]()) for index in range(count))
    return Gears(GEAR_KINDS[kind - 1], tuple(tuple(map(int, gear)) for gear in values))


def _tensor(descriptor: Any, name: str, label: str, long_keys: Sequence[object]) -> TensorDescription:
    if descriptor.dtype not in _DTYPES:
        raise ValueError(f"{name!r} has the element type {descriptor.dtype}, which is not supported")
    own, dtype, shape = attributes(descriptor, long_keys), _DTYPES[descriptor.dtype], descriptor.shape.values
    ranges = tuple((low, high) for low, high in typed(own, _RANGES, list[tuple[int, int]]()))
    size = typed(own, _PLAIN_SIZE, -1)
    tensor = TensorDescription.of(
        name,
        dtype,
        tuple(shape),
        text(descriptor.layout) or "ND",
        elements=None if size < 0 else size // dtype.itemsize,
        ranges=() if is_static(shape) else ranges,
        label=label,
    )
    is_plausible = descriptor.size >= tensor.size
    return (
        dataclasses.replace(tensor, padded_size=descriptor.size or tensor.padded_size)
        if is_plausible
        else tensor
    )


def _fill(descriptor: Any, tensor: TensorDescription) -> None:
    if tensor.dtype not in _NUMBERS:
        raise ModelError(f"an .om file cannot have {tensor} as an input or an output")
    descriptor.name, descriptor.dtype = tensor.name.encode(), _NUMBERS[tensor.dtype]
    descriptor.shape.values.extend(tensor.shape)
    descriptor.layout, descriptor.size = tensor.format.encode(), tensor.padded_size
    if tensor.ranges:
        set_attributes(descriptor, {_RANGES: tensor.ranges})
    if tensor.padded_size:
        set_attributes(descriptor, {_PLAIN_SIZE: tensor.size})
