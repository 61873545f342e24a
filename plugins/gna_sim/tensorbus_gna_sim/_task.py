"""Compile a subgraph for one set of shapes, and run it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorbus.plugin import (
    Array,
    Binding,
    Estimate,
    Launch,
    MemoryRegion,
    Node,
    Plan,
    Refusal,
    Session,
    SimulatedMemory,
    Step,
    Subgraph,
    Task,
    info,
    op_name,
)
from tensorbus_gna_sim import _cost as cost
from tensorbus_gna_sim._compiler.layers import Buffer, Layer
from tensorbus_gna_sim._compiler.lowering import Lowered, lower
from tensorbus_gna_sim._compiler.quantise import Quantiser
from tensorbus_gna_sim._compiler.ranges import Range, find_ranges, is_bounded
from tensorbus_gna_sim._compiler.recurrent import DEFAULT_ACTIVATIONS
from tensorbus_gna_sim._compiler.support import MOVES, QUANTISATION
from tensorbus_gna_sim._hardware import DESCRIPTOR_BYTES, GENERATIONS, MODEL_BYTES, MOST_SEGMENTS
from tensorbus_gna_sim._image import Image
from tensorbus_gna_sim._kernels import Kernel, copy_kernel
from tensorbus_gna_sim._loading import Copies, StoredLayer, float_constants
from tensorbus_gna_sim._options import GnaOptions
from tensorbus_gna_sim._range_use import RangeWatch
from tensorbus_gna_sim._transfers import encoded, reader, writer
from tensorbus_gna_sim._warnings import warn_of_range, warn_once

_FLOAT32 = np.dtype(np.float32)
_FEW_SCORES = 3


class GnaTask(Task):
    """A subgraph compiled to layers, with the `arena` that holds their memory.

    One arena is enough, since the core never launches a task twice at once.
    """

    def __init__(self, subgraph: Subgraph, session: Session, calibrated: Mapping[str, Range]) -> None:
        self._session = session
        self._options: GnaOptions = session.options
        self._generation = GENERATIONS[self._options.generation]
        lowered = lower(subgraph, session)
        _mark_states(subgraph, lowered, session.states)
        self._descriptors = sum(cost.descriptors(layer, self._generation) for layer in lowered.layers)
        if self._descriptors > self._generation.layers:
            limit = f"generation {self._generation.name} holds at most {self._generation.layers} layers"
            raise Refusal(f"{limit}, and these shapes need {self._descriptors}")
        quantiser = None
        if self._options.precision != "float32":
            if not find_ranges(lowered, calibrated, self._options.input_range):
                session.warn(
                    "this model's ranges cannot be told from input_range, so set the option calibration"
                )
            quantiser = Quantiser(lowered, self._options)
        self._plan = self._load(subgraph, lowered, quantiser)
        self._kernels = _kernel_names(lowered)

    def bind(self, binding: Binding) -> Plan:
        return self._plan

    def kernel(self, node: Node) -> str | None:
        return self._kernels.get(node.name)

    def _load(self, subgraph: Subgraph, lowered: Lowered, quantiser: Quantiser | None) -> Plan:
        """Lay out and fill the arena, and build the plan that runs on it."""

        def scale(buffer: Buffer) -> float | None:
            return None if quantiser is None else quantiser.scale(buffer)

        image = Image(lowered, quantiser is not None, lambda b: encoded(np.asarray(b.contents), scale(b)))
        stored = {
            layer: self._store(layer, image, quantiser) for layer in lowered.layers if layer.kind != "copy"
        }
        self.arena = image.arena
        self.arena.commit(self._allocate)
        plan = _Plan(self._session)
        plan.memory_map = [MemoryRegion(*region) for region in self.arena.regions]
        for buffer in reversed(lowered.buffers):
            if buffer.feed is not None:
                source = subgraph.inputs[buffer.feed.position]
                step = Step.of(f"input {source.name}", subgraph.consumers(source), unit="host")
                write = writer(buffer, image.view(buffer.whole), scale(buffer))
                plan.writers.append((step, buffer.feed.position, write))
                if (factor := scale(buffer)) and buffer.region != "states" and buffer.extent.grid is None:
                    plan.watch.pending[id(step)] = factor
        copies: Copies = {}
        for layer in lowered.layers:
            kernel = stored[layer].kernel(copies) if layer in stored else copy_kernel(layer, image.view)
            nbytes = sum(image.view(operand).nbytes for operand in (*layer.operands, layer.output.whole))
            plan.kernels.append(
                (self._step(layer, nbytes + (stored[layer].nbytes if layer in stored else 0)), kernel)
            )
            if quantiser is not None and _should_fill_its_range(layer):
                plan.watch.pending[id(plan.kernels[-1][0])] = image.view(layer.output.whole)
        for value, parts in zip(subgraph.outputs, lowered.outputs, strict=True):
            if isinstance(parts, list):
                sources = [(part, image.view(part.buffer.whole), scale(part.buffer)) for part in parts]
                plan.readers.append((info(value).static_shape, reader(info(value).size, sources)))
            else:
                plan.readers.append(np.ascontiguousarray(parts).reshape(parts.shape))
        plan.reading = Step.of("outputs", lowered.moves, unit="host")
        plan.steps = [*(each[0] for each in plan.writers), *(step for step, _ in plan.kernels), plan.reading]
        return plan

    def _store(self, layer: Layer, image: Image, quantiser: Quantiser | None) -> StoredLayer:
        constants = float_constants(layer) if quantiser is None else quantiser.constants(layer)
        if constants.shortfall:
            node, aim = next(reversed(layer.nodes)), self._options.activation_error
            warn_once(
                self._session,
                "shortfall",
                f"{MOST_SEGMENTS} segments bring {layer.label} at {node.name!r} within "
                f"{constants.shortfall:.1e} of its peak, not within the activation_error of {aim:g}",
            )
        return StoredLayer(layer, constants, image, self._generation)

    def _allocate(self, nbytes: int) -> Array:
        needed = nbytes + self._descriptors * DESCRIPTOR_BYTES
        # float32 is for finding faults, so it should place as int16 does, at half the size.
        if needed > MODEL_BYTES * (2 if self._options.precision == "float32" else 1):
            raise Refusal(f"holds a model of at most {MODEL_BYTES:,} bytes, and this one needs {needed:,}")
        assert isinstance(self._session.memory, SimulatedMemory)
        return self._session.memory.view(self._session.allocate(np.dtype(np.uint8), (nbytes,)))

    def _step(self, layer: Layer, nbytes: int) -> Step:
        cycles, bound = cost.cycles(layer, self._generation)
        estimate = Estimate(cycles / (self._options.clock_mhz * 1e6), cycles, nbytes, bound)
        parts = cost.descriptors(layer, self._generation)
        nodes = sorted(layer.nodes, key=lambda node: op_name(node) in MOVES)  # counters go by the first
        return Step.of(layer.label + (f" x{parts}" if parts > 1 else ""), nodes, estimate, "gna")


def _should_fill_its_range(layer: Layer) -> bool:
    """Whether to watch a layer for underflow.

    Gates, their products and a few scores are rightly near zero at times, and a range that the model's own
    quantisation sets is trusted.
    """
    output = layer.output
    is_plain = (
        layer.kind != "copy" and isinstance(layer.weights, np.ndarray) and not is_bounded(layer.activation)
    )
    return is_plain and not output.wide and output.extent.grid is None and output.size > _FEW_SCORES


def _mark_states(subgraph: Subgraph, lowered: Lowered, states: Mapping[str, str]) -> None:
    """Move the buffers of the model's state inputs and outputs to the region `states`."""
    for buffer in lowered.buffers:
        if buffer.feed is not None and subgraph.inputs[buffer.feed.position].name in states:
            buffer.region = "states"
    for value, parts in zip(subgraph.outputs, lowered.outputs, strict=True):
        if value.name in states.values() and isinstance(parts, list):
            for buffer in (part.buffer for part in parts if part.buffer.contents is None):
                buffer.region = "states"


def _kernel_names(lowered: Lowered) -> dict[str | None, str]:
    """The label of the layer that computes each node, by the node's name."""
    names = {}
    for layer in lowered.layers:
        for node in layer.nodes:
            name = op_name(node)
            if (name in MOVES) == (layer.kind == "copy") and name not in {
                *DEFAULT_ACTIVATIONS,
                *QUANTISATION,
            }:
                names[node.name] = layer.label
    return names


class _Plan(Plan):
    """Runs a task: writes the inputs into the arena, runs each layer, and reads the outputs back."""

    reading: Step

    def __init__(self, session: Session) -> None:
        self._session = session
        self.watch = RangeWatch(session)
        self.writers: list[tuple[Step, int, Callable[[Array], int]]] = []
        self.kernels: list[tuple[Step, Kernel]] = []
        self.readers: list[tuple[tuple[int, ...], Callable[[Array], None]] | Array] = []

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        timed, saturated = launch.timed, []
        watch = self.watch if self.watch.pending else None
        start = time.perf_counter_ns()
        for step, position, write in self.writers:
            if clamps := write(inputs[position].ravel()):
                saturated.append((step, clamps))
            if watch:
                watch.look(step, inputs[position])
            if timed:
                launch.record(step, start, start := time.perf_counter_ns())
        for step, kernel in self.kernels:
            if clamps := kernel():
                saturated.append((step, clamps))
            if watch:
                watch.look(step)
            if timed:
                launch.record(step, start, start := time.perf_counter_ns())
        outputs = []
        for source in self.readers:
            if isinstance(source, tuple):
                outputs.append(launch.allocate(_FLOAT32, source[0]))
                source[1](outputs[-1].ravel())
            else:
                outputs.append(source)
        if timed:
            launch.record(self.reading, start, time.perf_counter_ns())
        if saturated:
            self._report(saturated, launch)
        if watch:
            watch.finish_run(launch)
        return outputs

    def _report(self, saturated: list[tuple[Step, int]], launch: Launch) -> None:
        for step, clamps in saturated:
            launch.count(step, "saturation", clamps)
        problem = "values went beyond their range and were clamped"
        warn_of_range(self._session, "saturation", saturated[0][0], problem, "raise")
