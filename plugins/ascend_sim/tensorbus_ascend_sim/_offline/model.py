"""Loads an `.om` path or its bytes for running: one of our files, a vendor's, or a twin."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorbus.plugin import Array, ModelGraph, TensorInfo
from tensorbus_ascend_sim._offline.describing import (
    compile_to_inspect,
    describe_model,
    output_shapes,
    tensors_of,
)
from tensorbus_ascend_sim._offline.twins import Twin, Twins, check_twin
from tensorbus_ascend_sim._offline.vendor import cannot_simulate, tensor_description
from tensorbus_ascend_sim._om.description import ModelDescription
from tensorbus_ascend_sim._om.file import DEVICE, read_om
from tensorbus_ascend_sim._om.gears import UNKNOWN_RANK, Dims, check_ranges
from tensorbus_ascend_sim._status import AscendParameterError, OmError, Status

if TYPE_CHECKING:
    from tensorbus.plugin import Model, Runtime


class OfflineModel:
    """A loaded model, with inputs and outputs by position, as ACL has them. It may run on several threads.

    Attributes:
        description: the file's own, or its twin's where there is no file.
        model: the `tensorbus.Model` behind it. None for a callable, and for a vendor's file with no twin.
    """

    def __init__(
        self,
        description: ModelDescription,
        model: Model | None = None,
        function: Callable[..., Any] | None = None,
        infer: Callable[[Mapping[str, Dims]], list[Dims]] | None = None,
    ) -> None:
        self.description = description
        self.model = model
        self._function = function
        self._infer = infer
        self._inferred: dict[tuple[Dims, ...], list[Dims]] = {}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Compute the outputs. Shapes outside the description, and machine code, raise `AscendError`."""
        self._check(inputs)
        if self.model is not None:
            named = dict(zip((spec.name for spec in self.model.inputs), inputs, strict=True))
            return list(self.model.run(named).values())
        if self._function is None:
            raise cannot_simulate(self.description.name)
        result = self._function(*inputs)
        outputs = [np.array(item) for item in (result if isinstance(result, list | tuple) else [result])]
        found = [tensor_description(f"result {n}", TensorInfo.of(array)) for n, array in enumerate(outputs)]
        check_twin(_without_largest_gear(self.description), "outputs", found)
        return outputs

    def output_shapes(self, input_shapes: Sequence[Sequence[int]]) -> list[Dims]:
        """The outputs' shapes for these inputs, with -1 for a size that is known only after a run."""
        key = tuple(map(tuple, input_shapes))
        if self.model is None or self._infer is None or all(t.is_static for t in self.description.inputs):
            return [tensor.shape for tensor in self.description.outputs]
        if key not in self._inferred:
            names = (spec.name for spec in self.model.inputs)
            self._inferred[key] = self._infer(dict(zip(names, key, strict=True)))
        return self._inferred[key]

    def close(self) -> None:
        """Give the device's memory back."""
        if self.model is not None:
            self.model.close()

    def _check(self, inputs: Sequence[Array]) -> None:
        wanted = self.description
        if len(inputs) != len(wanted.inputs) or not all(
            tensor.dtype == array.dtype and tensor.fits(array.shape)
            for tensor, array in zip(wanted.inputs, inputs, strict=True)
        ):
            raise AscendParameterError(
                f"model {wanted.name!r} takes {', '.join(map(str, wanted.inputs)) or 'no inputs'}, but got "
                f"{', '.join(str(TensorInfo.of(array)) for array in inputs) or 'none'}",
                Status.ACL_ERROR_MODEL_INPUT_NOT_MATCH,
            )
        shapes = {tensor.name: array.shape for tensor, array in zip(wanted.inputs, inputs, strict=True)}
        if wanted.gears is not None:
            wanted.gears.select({tensor.name: tensor.shape for tensor in wanted.inputs}, shapes)
        for tensor in wanted.inputs:
            check_ranges(tensor.name, tensor.ranges, shapes[tensor.name])


def load_offline(
    runtime: Runtime,
    om: str | os.PathLike[str] | bytes,
    device: str = DEVICE,
    *,
    twins: Twins | None = None,
    options: Mapping[str, Any] | None = None,
) -> OfflineModel:
    """Load an `.om` path or its bytes on one of a runtime's devices, such as `ascend_sim:1`.

    A path that `twins` maps runs its twin, which is checked against the file if that exists. A vendor's file
    with no twin loads and is described, but does not run. `options` override the file's.
    Raises `OmError` for a bad file or twin, and any other `TensorbusError` from compiling.
    """
    twin = None if twins is None or isinstance(om, bytes) else twins.find(om)
    file = read_om(om) if twin is None or os.path.exists(om) else None
    if twin is not None:
        wanted = None if file is None else file.description
        return load_twin(runtime, twin, wanted, device, options or {}, os.fsdecode(om))
    assert file is not None
    if file.is_vendor_built:
        return OfflineModel(file.description)
    graph = file.graph()
    return _compiled(
        runtime, graph, runtime.compile(graph, [device], {device: options or {}}), file.description
    )


def load_twin(
    runtime: Runtime,
    twin: Twin,
    wanted: ModelDescription | None,
    device: str,
    options: Mapping[str, Any],
    path: str,
) -> OfflineModel:
    """Load a twin, checked against the description of the file at `path` if there is one."""
    name = os.path.splitext(os.path.basename(path))[0]
    if wanted is not None:
        for role, declared in (("inputs", twin.inputs), ("outputs", twin.outputs)):
            if declared is not None:
                check_twin(wanted, role, declared)
    if callable(twin.model):
        if wanted is None and (twin.inputs is None or twin.outputs is None):
            raise OmError(
                f"{path} does not exist, so its twin, a callable, needs `inputs` and `outputs`",
                Status.ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID,
            )
        described = ModelDescription(name, twin.inputs or (), twin.outputs or (), stream_count=1)
        return OfflineModel(wanted or described, function=twin.model)

    graph = runtime.read_model(twin.model)
    shapes = {}
    pinned = wanted or (None if twin.inputs is None else ModelDescription(name, twin.inputs))
    if pinned is not None:
        with compile_to_inspect(runtime, graph) as unpinned:
            inputs = tensors_of(unpinned.inputs)
        check_twin(pinned, "inputs", inputs)
        pairs = zip(inputs, pinned.inputs, strict=True)
        shapes = {ours.name: theirs.shape for ours, theirs in pairs if theirs.shape != UNKNOWN_RANK}
    model = runtime.compile(graph, [device], {device: {**options, **twin.options}}, shapes=shapes)
    try:
        if wanted is None:
            wanted = dataclasses.replace(describe_model(runtime, graph, model, device), name=name)
        if twin.outputs:
            check_twin(wanted, "outputs", twin.outputs)
        check_twin(wanted, "outputs", tensors_of(model.outputs))
    except BaseException:
        model.close()
        raise
    return _compiled(runtime, graph, model, wanted)


def _compiled(
    runtime: Runtime, graph: ModelGraph, model: Model, description: ModelDescription
) -> OfflineModel:
    return OfflineModel(description, model, infer=lambda shapes: output_shapes(runtime, graph, shapes))


def _without_largest_gear(description: ModelDescription) -> ModelDescription:
    """Make the outputs' sizes dynamic if there are gears, since a vendor's file has only the largest's."""
    if description.gears is None:
        return description
    outputs = tuple(dataclasses.replace(t, shape=(-1,) * len(t.shape)) for t in description.outputs)
    return dataclasses.replace(description, outputs=outputs)
