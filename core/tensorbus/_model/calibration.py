"""The range of every tensor of a model over calibration samples, computed on the host."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Calibration, Launch, Session, Task
from tensorbus._data import Sample, dims_of, filled_batch
from tensorbus._device import ModelContext
from tensorbus._executor import HybridModel, Program
from tensorbus._graph import Array, Subgraph, TensorInfo, info
from tensorbus._observers import ExposingTask
from tensorbus.errors import InputError, name_list


class RangeFinder:
    """Wraps tasks so that the finite values of each float tensor widen its range in `ranges`."""

    def __init__(self) -> None:
        self.ranges: dict[str, tuple[float, float]] = {}

    def wrap(self, task: Task, subgraph: Subgraph, session: Session, **_: object) -> Task:
        values = (*subgraph.inputs, *(value for node in subgraph.nodes for value in node.outputs))
        floats = [value for value in values if (dtype := info(value).dtype) is None or "float" in dtype.name]
        return ExposingTask(task, subgraph, session, floats, self._observe)

    def _observe(self, launch: Launch, tensors: dict[ir.Value, Array]) -> None:
        for value, array in tensors.items():
            if not isinstance(array, np.ndarray) or not array.size or "float" not in array.dtype.name:
                continue
            low, high = float(array.min()), float(array.max())
            if not math.isfinite(high - low):
                finite = array[np.isfinite(array)]
                if not finite.size:
                    continue
                low, high = float(finite.min()), float(finite.max())
            name = value.name or ""
            lowest, highest = self.ranges.get(name, (low, high))
            self.ranges[name] = (min(lowest, low), max(highest, high))


def run_samples(
    engine: HybridModel, program: Program, context: ModelContext, calibration: Calibration
) -> None:
    """Run the whole graph on each sample. State that the samples do not give is carried through each file."""
    inputs, outputs = context.graph.inputs, list(context.graph.outputs)
    initial = {value: _zeros(info(value)) if first is None else first for value, _, first in context.ties}
    shapes = {value.name or "": dims_of(info(value).shape) for value in inputs}
    count = 0
    try:
        for stream in calibration._streams(
            shapes, [value.name or "" for value in inputs if value not in initial]
        ):
            state = initial
            for sample in stream:
                results = engine.execute(program, [_input(value, sample, state) for value in inputs])
                state = {value: results[outputs.index(output)] for value, output, _ in context.ties}
                count += 1
    except InputError as error:
        raise InputError(f"calibration: {error}") from error
    if not count:
        raise InputError("calibration: there are no usable samples")


def _input(value: ir.Value, sample: Sample, state: Mapping[ir.Value, Array]) -> Array:
    name, wanted = value.name or "", info(value)
    if name not in sample:
        if value not in state:
            raise InputError(f"expected samples of {name!r} too, but got only {name_list(sample)}")
        return state[value]
    return filled_batch(sample[name], name, wanted.dtype, dims_of(wanted.shape))


def _zeros(found: TensorInfo) -> Array:
    """A sample is a batch of one."""
    return np.zeros([1 if dim is None else dim for dim in dims_of(found.shape) or ()], found.dtype)
