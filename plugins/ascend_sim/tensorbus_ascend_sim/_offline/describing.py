"""Works out a model's `ModelDescription` by compiling its graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from tensorbus.plugin import ModelError, ModelGraph
from tensorbus_ascend_sim._om.description import ModelDescription, TensorDescription
from tensorbus_ascend_sim._om.gears import Dims, dims_of, is_static

if TYPE_CHECKING:
    from tensorbus.plugin import Model, Runtime
    from tensorbus_ascend_sim._executor.hybrid_model import HybridModel

TARGET_TYPE = "MINI"


class _HoldsModels(Protocol):
    """The part of `AscendDevice` that this module needs. Importing the class would be circular."""

    def hybrid_model(self, model: Model) -> HybridModel: ...


def tensors_of(specs: Sequence[Any]) -> tuple[TensorDescription, ...]:
    """Describe a compiled model's `inputs` or `outputs`. Raises `ModelError` unless they are tensors."""
    for spec in specs:
        if spec.kind != "tensor" or spec.dtype is None or spec.dtype.hasobject:
            raise ModelError(
                f"an offline model takes and gives tensors of numbers, but {spec.name!r} is {spec}"
            )
    return tuple(TensorDescription.of(spec.name, np.dtype(spec.dtype), dims_of(spec.shape)) for spec in specs)


def compile_to_inspect(
    runtime: Runtime, graph: ModelGraph, shapes: Mapping[str, Dims] | None = None
) -> Model:
    """Compile a graph as cheaply as possible, only to learn its types and shapes."""
    return runtime.compile(graph, ["cpu"], {"cpu": {"jit": False}}, shapes=shapes)


def output_shapes(runtime: Runtime, graph: ModelGraph, shapes: Mapping[str, Dims]) -> list[Dims]:
    """Infer the outputs' shapes for these inputs, with -1 for a size that is known only after a run."""
    with compile_to_inspect(runtime, graph, shapes) as pinned:
        return [dims_of(spec.shape) for spec in pinned.outputs]


def describe_model(
    runtime: Runtime, graph: ModelGraph, model: Model, device: str, formats: Mapping[str, str] | None = None
) -> ModelDescription:
    """Describe `model`, which is `graph` compiled for `device`. Sizes are those of its largest shapes.

    `formats` are those of its inputs, where they are known.
    """
    hybrid = cast(_HoldsModels, runtime.device(device)).hybrid_model(model)
    options, gears = hybrid.options, hybrid.options.gears()
    inputs, outputs = tensors_of(model.inputs), tensors_of(model.outputs)
    names, declared = [tensor.name for tensor in inputs], [tensor.shape for tensor in inputs]

    cases = [gears.shapes(gear, declared) for gear in gears.values] if gears else []
    if options.shape_ranges:
        tops = {name: tuple(high for _, high in ranges) for name, ranges in options.shape_ranges.items()}
        cases = [[tops.get(tensor.name, tensor.shape) for tensor in inputs]]
    cases = [case for case in cases if _most_elements(case) is not None]
    results = [output_shapes(runtime, graph, dict(zip(names, case, strict=True))) for case in cases]
    memory_size = hybrid.memory_size
    if cases:
        largest = dict(zip(names, max(cases, key=lambda case: sum(map(math.prod, case))), strict=True))
        memory_size = _memory_size(runtime, graph, device, vars(options), largest)

    producers = {value.name: (value.producer(), value.index()) for value in graph.model.graph.outputs}

    def label(name: str) -> str:
        node, index = producers[name]
        return (
            f"{((node and (node.name or node.op_type)) or 'Identity').replace(':', '_')}:{index or 0}:{name}"
        )

    return ModelDescription(
        graph.name,
        tuple(
            TensorDescription.of(
                tensor.name,
                tensor.dtype,
                tensor.shape,
                (formats or {}).get(tensor.name) or ("NCHW" if len(tensor.shape) == 4 else "ND"),
                elements=_most_elements([case[index] for case in cases]),
                ranges=options.shape_ranges.get(tensor.name, ()),
            )
            for index, tensor in enumerate(inputs)
        ),
        tuple(
            TensorDescription.of(
                tensor.name,
                tensor.dtype,
                tensor.shape,
                "NCHW" if len(tensor.shape) == 4 else "ND",
                elements=_most_elements([result[index] for result in results]),
                label=label(tensor.name),
            )
            for index, tensor in enumerate(outputs)
        ),
        gears,
        memory_size,
        hybrid.weight_size,
        stream_count=1,
        target=TARGET_TYPE,
        soc=hybrid.chip.name,
        is_dynamic=any(stage.kind != "known" for stage in model.stages)
        or (gears is None and not all(tensor.is_static for tensor in inputs)),
    )


def _memory_size(
    runtime: Runtime, graph: ModelGraph, device: str, options: Mapping[str, Any], shapes: Mapping[str, Dims]
) -> int:
    kept = {name: options[name] for name in ("soc", "chips", "precision_mode", "keep_dtype", "context")}
    with runtime.compile(graph, [device], {device: kept}, shapes=shapes) as pinned:
        return cast(_HoldsModels, runtime.device(device)).hybrid_model(pinned).memory_size


def _most_elements(shapes: Sequence[Dims]) -> int | None:
    """The size of the largest shape, or None if there is none or one has a dynamic dimension."""
    is_bounded = shapes and all(is_static(shape) for shape in shapes)
    return max(map(math.prod, shapes)) if is_bounded else None
