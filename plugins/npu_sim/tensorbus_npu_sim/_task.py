"""A subgraph on the chip: its steps, compiled once, and their estimates for each shape."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

import numpy as np

from tensorbus.plugin import (
    Array,
    Binding,
    Launch,
    Plan,
    Refusal,
    Session,
    Step,
    Subgraph,
    Task,
    Value,
    describe,
    op_name,
)
from tensorbus_npu_sim._chip import Chip
from tensorbus_npu_sim._layer import Layer
from tensorbus_npu_sim._precision import Rounding, is_weight
from tensorbus_npu_sim._storage import Storage
from tensorbus_npu_sim._support import broken_limit
from tensorbus_npu_sim._timing import Timing

_WATCHED_LAUNCHES = 4


class NpuTask(Task):
    """A subgraph compiled to steps, for all shapes.

    Nodes that compute on constants alone make no step. Their results are weights of the steps that read them.
    """

    def __init__(self, subgraph: Subgraph, session: Session) -> None:
        self.subgraph = subgraph
        self.session = session
        self.launches = itertools.count()
        self.layers: list[Layer] = []
        parameters = frozenset(subgraph.parameters)
        for claim in subgraph.claims:
            results = [
                value
                for value in claim.nodes[-1].outputs
                if subgraph.escapes(value) or (subgraph.consumers(value) and not is_weight(value))
            ]
            inner = [value for node in claim.nodes[:-1] for value in node.outputs if subgraph.escapes(value)]
            if inner:
                raise Refusal(f"never stores {inner[0].name!r}, which lies inside a step", claim.nodes)
            if results:
                self.layers.append(Layer(claim.nodes, results, parameters, session))
        self._storage = Storage(self.layers)
        if size := self._storage.weight_bytes():
            # This only takes the weights' room in DRAM. The host holds their values.
            session.allocate(np.dtype(np.uint8), (size,))

        made = {value: layer for layer in self.layers for node in layer.nodes for value in node.outputs}
        last_reader = made | {read.value: layer for layer in self.layers for read in layer.reads.values()}
        self.dead: dict[Layer, list[Value]] = {layer: [] for layer in self.layers}
        for value, layer in last_reader.items():
            if not subgraph.escapes(value):
                self.dead[layer].append(value)

    def warn_of_underflow(self, layer: Layer) -> None:
        """Warn of the model's first underflow only, since it tends to cause those in later layers."""
        if self.session.data.setdefault("first_underflow", layer.main) is layer.main:
            self.session.warn(
                f"underflow at {describe(layer.main)}: its activations are far too small for their range. "
                "Calibrate on inputs like these, or choose a format with a scale for each block."
            )

    def bind(self, binding: Binding) -> Plan:
        chip: Chip = self.session.options
        for node in self.subgraph.nodes if chip.limits else ():
            if reason := broken_limit(node, chip, binding.info):
                raise Refusal(reason, [node])
        for layer in self.layers:
            if layer.misses_overflow(binding):
                message = (
                    f"the sums of {describe(layer.main)} are long enough to exceed `accumulator_bits`, but "
                    "are not saturated, since their length is dynamic. Static shapes would simulate that."
                )
                self.session.warn(self.session.data.setdefault("first missed overflow", message))
        estimates = Timing(self.subgraph, self.layers, self._storage, binding, chip).estimates()
        steps = [
            Step.of(
                "+".join(map(op_name, layer.nodes)),
                layer.nodes,
                estimate,
                "array" if layer.is_product else "vector",
            )
            for layer, estimate in zip(self.layers, estimates, strict=True)
        ]
        fixed = (*self.subgraph.parameters, *self.subgraph.ref_outputs.values())
        return NpuPlan(self, steps, {value: binding.value(value) for value in fixed})


class NpuPlan(Plan):
    """Runs a task's steps, with their estimates for one set of shapes."""

    def __init__(self, task: NpuTask, steps: Sequence[Step], fixed: dict[Value, Array]) -> None:
        self.steps = steps
        self._task = task
        self._fixed = fixed

    def launch(self, inputs: Sequence[Array], launch: Launch) -> list[Array]:
        task = self._task
        values = self._fixed | dict(zip(task.subgraph.inputs, inputs, strict=True))
        rounded: dict[Value, dict[Rounding, Array]] = {}
        is_watched = next(task.launches) < _WATCHED_LAUNCHES
        for layer, step in zip(task.layers, self.steps, strict=True):
            start = time.perf_counter_ns()
            saturated, overflowed = layer.run(values, rounded)
            if saturated:
                launch.count(step, "saturation", saturated)
            if overflowed:
                launch.count(step, "overflow", overflowed)
                task.session.warn("some sums are too large for `accumulator_bits`, and saturate.")
            if is_watched and (underflowed := layer.underflows(values)):
                launch.count(step, "underflow", underflowed)
                task.warn_of_underflow(layer)
            for value in task.dead[layer]:
                values.pop(value, None)
                rounded.pop(value, None)
            if launch.timed:
                launch.record(step, start, time.perf_counter_ns())
        return [values[value] for value in task.subgraph.outputs]
