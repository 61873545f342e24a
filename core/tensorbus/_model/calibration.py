"""The range of every tensor of a model over calibration samples, computed on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Calibration, Launch, Session, Task
from tensorbus._data import Sample, dims_of, filled_batch
from tensorbus._device import ModelContext
from tensorbus._executor import Recovery
from tensorbus._graph import Array, Subgraph, TensorInfo, constant, info, is_constant, op_name
from tensorbus._locks import fork_safe_lock
from tensorbus._observers import ExposingTask
from tensorbus._ops import Operation, Operators
from tensorbus._placement import Splitter
from tensorbus._plugin_kit import ClippedCalibration, Histogram
from tensorbus._simplify import Parts
from tensorbus.errors import InputError, name_list

Range = tuple[float, float]


class Ranges(Mapping[str, Range]):
    """The ranges of a model's tensors, and of those between the parts that are placed or on offer.

    Most devices never ask for the latter, which take another pass over the samples when one does.
    `histograms` has one for each tensor, if they were asked for.
    """

    def __init__(
        self, calibrate: Callable[[RangeFinder], None], splitter: Splitter | None, with_histograms: bool
    ) -> None:
        self.histograms: dict[str, Histogram] = {}
        self._with_histograms = with_histograms
        self._calibrate = calibrate
        self._splitter = splitter
        self._ranges: dict[str, Range] = {}
        self._sought: set[str | None] = set()
        self._offers = -1
        self._lock = fork_safe_lock()
        self._measure(self._unmeasured())

    def __getitem__(self, name: str) -> Range:
        if name not in self._ranges and name not in self._sought:
            self._catch_up()
        return self._ranges[name]

    def __iter__(self) -> Iterator[str]:
        self._catch_up()
        return iter(self._ranges)

    def __len__(self) -> int:
        self._catch_up()
        return len(self._ranges)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy, such as one for another process, is a plain dict of the ranges so far."""
        return dict, (dict(self),)

    def _catch_up(self) -> None:
        with self._lock:
            if parts := self._unmeasured():
                self._measure(parts)

    def _unmeasured(self) -> dict[str, list[Parts]]:
        """All the parts of each node that has new ones, by its name."""
        found: dict[str, list[Parts]] = {}
        if self._splitter is not None and self._offers != self._splitter.offers:
            for name, parts in self._splitter.in_use():
                found.setdefault(name, []).append(parts)
        found = {name: each for name, each in found.items() if not self._sought.issuperset(_names(each))}
        if not found and self._splitter is not None:
            self._offers = self._splitter.offers
        return found

    def _measure(self, parts: Mapping[str, Sequence[Parts]]) -> None:
        finder = RangeFinder(parts, self._splitter.operators if self._splitter else {}, self._with_histograms)
        self._calibrate(finder)
        self.histograms = finder.histograms | self.histograms
        self._ranges = finder.ranges | self._ranges
        self._sought.update(name for each in parts.values() for name in _names(each))


class ClippedRanges(Mapping[str, Range]):
    """The ranges under a rule for outliers, each worked out when it is first asked for."""

    def __init__(self, whole: Ranges, calibration: ClippedCalibration) -> None:
        self._whole = whole
        self._calibration = calibration
        self._ranges: dict[str, Range] = {}

    def __getitem__(self, name: str) -> Range:
        if name not in self._ranges:
            whole = self._whole[name]
            self._ranges[name] = self._calibration._clipped(self._whole.histograms[name], whole)
        return self._ranges[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def _names(all_parts: Iterable[Parts]) -> Iterator[str | None]:
    return (value.name for parts in all_parts for node in parts.nodes for value in node.outputs)


class RangeFinder:
    """Wraps tasks so that the finite values of each float tensor widen its range in `ranges`.

    `parts` are computed too, with NumPy, from the inputs of the nodes whose names they are listed under.
    """

    def __init__(
        self, parts: Mapping[str, Sequence[Parts]], operators: Operators, with_histograms: bool
    ) -> None:
        self.ranges: dict[str, Range] = {}
        self.histograms: dict[str, Histogram] = {}
        self._with_histograms = with_histograms
        self._parts = parts
        self._operators = operators

    def wrap(self, task: Task, subgraph: Subgraph, session: Session, **_: object) -> Task:
        values = (*subgraph.inputs, *(value for node in subgraph.nodes for value in node.outputs))
        floats = [value for value in values if (dtype := info(value).dtype) is None or "float" in dtype.name]
        split = [node for node in subgraph.nodes if node.name in self._parts]

        def observe(launch: Launch, tensors: dict[ir.Value, Array]) -> None:
            for value, array in tensors.items():
                self._widen(value, array)
            for node in split:
                given = {
                    value.name: tensors[value] for value in filter(None, node.inputs) if value in tensors
                }
                self._compute(self._parts[node.name or ""], given)

        return ExposingTask(task, subgraph, session, floats, observe)

    def _compute(self, all_parts: Sequence[Parts], known: dict[str | None, Array]) -> None:
        """Values go by name, since the parts of a part read copies of its inputs."""
        for node in (node for parts in all_parts for node in parts.nodes):
            if all(value.name in known or is_constant(value) for value in filter(None, node.inputs)):
                inputs = [value and known.get(value.name, constant(value)) for value in node.inputs]
                with np.errstate(all="ignore"):
                    results = Operation(node, self._operators[op_name(node)]).compute(inputs)
                for value, array in zip(node.outputs, results, strict=True):
                    known[value.name] = array
                    self._widen(value, array)

    def _widen(self, value: ir.Value, array: Array) -> None:
        if not isinstance(array, np.ndarray) or not array.size or "float" not in array.dtype.name:
            return
        low, high = float(array.min()), float(array.max())
        if not math.isfinite(high - low):
            finite = array[np.isfinite(array)]
            if not finite.size:
                return
            low, high = float(finite.min()), float(finite.max())
        name = value.name or ""
        lowest, highest = self.ranges.get(name, (low, high))
        self.ranges[name] = (min(lowest, low), max(highest, high))
        if self._with_histograms:
            self.histograms.setdefault(name, Histogram()).add(array)


def run_samples(runner: Recovery, context: ModelContext, calibration: Calibration) -> None:
    """Run the whole graph on each sample. State that the samples lack is carried along within each file."""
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
                results = runner.execute([_input(value, sample, state) for value in inputs])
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
    """The first value of a piece of state: zeros, with 1 for each dynamic dimension."""
    return np.zeros([1 if dim is None else dim for dim in dims_of(found.shape) or ()], found.dtype)
