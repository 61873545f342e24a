"""The host's services to other devices."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tensorbus._contract import Calibration, Host, HostFunction, Task
from tensorbus._device import DeviceSession, Garbage, ModelContext, SharedDevice, own
from tensorbus._executor import HybridModel, Recovery
from tensorbus._graph import Array, ModelGraph, Subgraph, info
from tensorbus._locks import fork_safe_lock
from tensorbus._model.calibration import ClippedRanges, RangeFinder, Ranges, run_samples
from tensorbus._placement import Flow, Splitter
from tensorbus._plugin_kit import ClippedCalibration
from tensorbus._simplify import simplify
from tensorbus.errors import InvalidParameterError


class HostService(Host):
    """The core's implementation of `Host`. It opens its own session on `cpu` when it is first used.

    Attributes:
        device: returns the host device and the model's options for it.
    """

    def __init__(
        self,
        context: ModelContext,
        host_device: Callable[[], tuple[SharedDevice, Any]],
        splitter: Splitter | None,
    ) -> None:
        self._splitter = splitter
        self._context = context
        self.device = host_device
        self._hybrid: HybridModel | None = None
        self._ranges: dict[Calibration, Mapping[str, tuple[float, float]]] = {}
        self._histograms: dict[int, Ranges] = {}
        self._lock = fork_safe_lock()

    def compile(self, graph: Subgraph | ir.Model | onnx.ModelProto) -> HostFunction:
        operators = self._context.operators
        if isinstance(graph, Subgraph):
            inputs = (*graph.inputs, *graph.parameters)
            flow = Flow(graph.nodes, inputs, graph.outputs, operators, graph.parameters)
        else:
            model = ir.serde.deserialize_model(graph) if isinstance(graph, onnx.ModelProto) else graph
            simple = simplify(ModelGraph(model), operators)
            flow = Flow(simple, simple.inputs, simple.outputs, operators)
        function = _Function(Recovery(self._opened(), flow, nested=True))
        own(function.release)
        return function

    def ranges(self, calibration: Calibration) -> Mapping[str, tuple[float, float]]:
        with self._lock:
            if calibration not in self._ranges:
                self._ranges[calibration] = self._measured(calibration)
            return self._ranges[calibration]

    def close(self) -> None:
        if self._hybrid is not None:
            self._hybrid.close_now()
        # Each of these leads to the weights, and a closed model must not keep its files mapped.
        self._context = dataclasses.replace(self._context, graph=ir.Graph((), (), nodes=()), ties=[])
        self._splitter = None
        self._ranges, self._histograms = {}, {}

    def _measured(self, calibration: Calibration) -> Mapping[str, tuple[float, float]]:
        calibrate = functools.partial(self._calibrate, calibration)
        if not isinstance(calibration, ClippedCalibration):
            return Ranges(calibrate, self._splitter, with_histograms=False)
        if (samples := id(calibration._source)) not in self._histograms:
            self._histograms[samples] = Ranges(calibrate, self._splitter, with_histograms=True)
        return ClippedRanges(self._histograms[samples], calibration)

    def _calibrate(self, calibration: Calibration, finder: RangeFinder) -> None:
        graph, hybrid = self._context.graph, self._new_hybrid(finder.wrap)
        try:
            flow = Flow(graph, graph.inputs, graph.outputs, self._context.operators)
            run_samples(Recovery(hybrid, flow, nested=True), self._context, calibration)
        finally:
            hybrid.close_now()

    def _new_hybrid(self, *wrappers: Callable[..., Task]) -> HybridModel:
        """A model on the host that plugins' wrappers do not see, since it works for another device."""
        context = dataclasses.replace(self._context, wrappers=lambda: [("host", wrap) for wrap in wrappers])
        return HybridModel([DeviceSession(*self.device(), context, self, Garbage())])

    def _opened(self) -> HybridModel:
        with self._lock:
            if self._hybrid is None:
                self._hybrid = self._new_hybrid()
            return self._hybrid


class _Function(HostFunction):
    def __init__(self, runner: Recovery) -> None:
        self._runner: Recovery | None = runner
        self._dtypes = [None if value is None else info(value).dtype for value in runner.program.inputs]

    def __call__(self, *inputs: Array, out: Sequence[Array] | None = None) -> list[Array]:
        runner = self._runner
        if runner is None:
            raise InvalidParameterError("this host function was released with the task that compiled it")
        if len(inputs) != len(self._dtypes):
            raise InvalidParameterError(
                f"this host function takes {len(self._dtypes)} inputs, not {len(inputs)}"
            )
        for index, (array, dtype) in enumerate(zip(inputs, self._dtypes, strict=True)):
            if dtype is not None and isinstance(array, np.ndarray) and array.dtype != dtype:
                raise InvalidParameterError(
                    f"input {index} of this host function is {dtype}, not {array.dtype}"
                )
        results = runner.execute(inputs)
        if out is None:
            return list(results)
        for target, result in zip(out, results, strict=True):
            np.copyto(target, result, casting="no")
        return list(out)

    def release(self) -> None:
        self._runner = None
