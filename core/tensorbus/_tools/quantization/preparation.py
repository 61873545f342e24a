"""Simplifies the float model, runs it on the samples, and finds what in it can be quantised."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from tensorbus._config import Workload
from tensorbus._graph import ModelGraph, constant, describe, op_name
from tensorbus._model import Model
from tensorbus._observers import Meter
from tensorbus._plugin_kit import NumberFormat
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime, environment_of
from tensorbus._simplify import inputs_with_defaults, simplify
from tensorbus._tools.evaluation import Progress
from tensorbus._tools.quantization.encoding import ACTIVATIONS, Encoder, Range
from tensorbus._tools.quantization.layers import (
    PRODUCTS,
    Channels,
    LookupTable,
    RoundedResult,
    Site,
    WeightedLayer,
    layers_in,
    obstacle,
    result_tensors,
)
from tensorbus._tools.quantization.rewriting import balance_channels, fold_into_convolutions
from tensorbus._tools.quantization.samples import Requests
from tensorbus._tools.quantization.statistics import TensorWatcher
from tensorbus._tools.quantization.writer import ModelWriter
from tensorbus.errors import ModelError

_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "QLinear", "QGemm", "QAttention", "DynamicQuantize")
_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger", "MatMulNBits")


class CalibratedModel:
    """A simplified float graph and, after `calibrate`, the sites that can be quantised and their ranges.

    Attributes:
        sites: all that can be quantised, in running order.
        obstacles: why each other product cannot.
        work: the multiply-adds of each product in one run.
        encoders: the ways to encode the sites that are worth a trial.
    """

    def __init__(self, workload: Workload, weights: NumberFormat) -> None:
        self.source: ModelGraph = workload.graph
        self.sites: list[Site] = []
        self.obstacles: dict[ir.Node, str] = {}
        self.work: dict[ir.Node, int] = {}
        self.encoders: list[Encoder] = []
        self._weights = weights
        self._options = {HOST: {"threads": workload.host_threads}} if workload.host_threads else {}
        self._state = workload.config.state
        _refuse_quantised(self.source.model.graph, self.source.name)
        # Runtimes find their own fused operators, in the forms that the model's exporter wrote.
        operators = environment_of(workload.runtime).registry.operators
        self.graph = simplify(self.source, operators, opened=_optional_inputs(self.source.model), fuses=False)
        _refuse_quantised(self.graph, self.source.name)
        fold_into_convolutions(self.graph)
        if not layers_in(self.graph):
            raise self._nothing_to_quantise()

    def writer(
        self, encoder: Encoder | None = None, sites: Collection[Site] = (), *, switched: bool = False
    ) -> ModelWriter:
        return ModelWriter(self.source.model, self.graph, encoder, sites, switched=switched)

    @contextlib.contextmanager
    def on_host(self, model: ir.Model, *plugins: object) -> Iterator[Model]:
        with Runtime() as runtime:
            for plugin in plugins:
                runtime.register(plugin)
            graph = ModelGraph(model, self.source.name, states=self.source.states)
            yield runtime.compile(graph, [HOST], self._options, state=self._state)

    def calibrate(self, requests: Requests, progress: Progress) -> None:
        """Run the samples to balance the channels and measure the ranges, and fill in the attributes."""
        in_integers = self._weights.scaling != "block"
        if in_integers:
            balance_channels(self.graph, self._watch(requests, progress, "Measuring channels").statistics)
        watcher = self._watch(requests, progress, "Measuring ranges", with_histograms=in_integers)
        # Means that are taken from made-up inputs would spoil the biases.
        statistics = watcher.statistics if requests.selection.data else {}
        whole: dict[str, Range] = {
            name: (float(found.low.min()), float(found.high.max()))
            for (name, _), found in watcher.statistics.items()
            if found.is_finite
        }
        for node in self.graph.all_nodes():
            if (layer := WeightedLayer.of(node)) is not None:
                self._add_layer(layer, watcher, whole if in_integers else None)
            elif (table := LookupTable.of(node)) is not None:
                self.sites.append(table)
            elif op_name(node) in PRODUCTS:
                self.obstacles[node] = obstacle(node) or ""
        if not any(isinstance(site, WeightedLayer) for site in self.sites):
            raise self._nothing_to_quantise()
        choices: list[dict[str, Range] | None] = [None]
        if in_integers:
            choices = [
                {n: watcher.histograms[n].least_error(ACTIVATIONS, r) for n, r in whole.items()},
                whole,
            ]
        self.encoders = [Encoder(self._weights, statistics, ranges) for ranges in choices]

    def share(self, node: ir.Node) -> float:
        """A node's part of the multiply-adds."""
        return self.work.get(node, 0) / (sum(self.work.values()) or math.inf)

    def _add_layer(
        self, layer: WeightedLayer, watcher: TensorWatcher, ranges: Collection[str] | None
    ) -> None:
        if not (np.isfinite(np.asarray(constant(layer.weights))).all() and np.isfinite(layer.bias()).all()):
            self.obstacles[layer.node] = "its weights hold NaN or infinity"
        elif ranges is not None and not set(self._watched(layer)) <= watcher.statistics.keys():
            self.obstacles[layer.node] = "no calibration sample reached it"
        elif ranges is not None and layer.input.name not in ranges:
            self.obstacles[layer.node] = "its input held NaN, infinity or values near the limit of float32"
        else:
            self.sites.append(layer)
            taken = {
                value for site in self.sites if isinstance(site, RoundedResult) for value in site.tensors
            }
            if tensors := [v for v in result_tensors(layer) if v.name in (ranges or ()) and v not in taken]:
                self.sites.append(RoundedResult(layer, tuple(tensors)))

    def _watched(self, layer: WeightedLayer) -> list[Channels]:
        """The tensors to watch for a layer: its input, and in a body its output too.

        In a body, only its output shows that a layer ran, since its input may come from outside.
        """
        is_in_body = layer.node.graph is not self.graph
        return [layer.channels, *[(layer.output.name or "", layer.axis)] * is_in_body]

    def _watch(
        self, requests: Requests, progress: Progress, activity: str, with_histograms: bool = False
    ) -> TensorWatcher:
        layers = layers_in(self.graph)
        results = [(value.name or "", 1) for layer in layers for value in result_tensors(layer)]
        watcher = TensorWatcher(
            [*(each for layer in layers for each in self._watched(layer)), *results], with_histograms
        )
        meter = Meter()
        with (
            progress.counting(activity, len(requests.selection), 0) as advance,
            self.on_host(self.writer().model(), watcher, meter) as model,
        ):
            for stream in requests.streams(advance):
                model.state.reset()
                for request in stream:
                    model.run(request)
        products = (node for node in self.graph.all_nodes() if op_name(node) in PRODUCTS)
        self.work = {node: meter.node_work.get(node.name or "", 0) for node in products}
        return watcher

    def _nothing_to_quantise(self) -> ModelError:
        products = [node for node in self.graph.all_nodes() if op_name(node) in PRODUCTS]
        why = "it has no Conv, MatMul or Gemm"
        if products:
            reason = self.obstacles.get(products[0]) or obstacle(products[0])
            why = f"{describe(products[0])}, for one, stays in float because {reason}"
        return ModelError(f"{self.source.name} has no layer to quantise: {why}.")


def _optional_inputs(model: ir.Model) -> set[str]:
    """The inputs with a default. If weights are among them, the exporter just listed every constant."""
    names = {value.name or "" for value in inputs_with_defaults(model)}
    products = (node for node in model.graph.all_nodes() if op_name(node) in PRODUCTS)
    has_weights = any(value.name in names for node in products for value in node.inputs[1:2] if value)
    return set() if has_weights else names


def _refuse_quantised(graph: ir.Graph, name: str) -> None:
    for node in graph.all_nodes():
        if node.op_type.startswith(_QUANTISED + _INTEGER_PRODUCTS):
            raise ModelError(
                f"{name} is already quantised: it has {describe(node)}. Start from the float model."
            )
