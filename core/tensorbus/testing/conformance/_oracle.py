"""The exact result of a case, by the core's NumPy kernels, and how far rounding can move it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tensorbus._contract import Device, Session, Task, Tolerance
from tensorbus._graph import Array, Subgraph, info, op_name
from tensorbus._ops import Operation, Operator, has_reference
from tensorbus._plugin_kit import NumpyTask
from tensorbus._runtime import Runtime
from tensorbus.testing.conformance._comparison import is_float, peak, room, slack
from tensorbus.testing.conformance.cases._case import Feed

# A device this exact is taken to read its inputs as they are, so it has no excuse at a tie.
_EXACT = 5e-4
_STEPS = {
    "ArgMax", "ArgMin", "Cast", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less",
    "LessOrEqual", "QuantizeLinear", "Round", "Sign",
}  # fmt: skip
_JUMPS = _STEPS | {"Mod", "Shrink", "ThresholdedRelu", "TopK", "Unique"}
_POLES = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0}  # the input near whose zero the result has no bound
_NOISE = 0.25  # of the tolerance
_PAIRS_OF_TRIALS = 12

_Visit = Callable[[ir.Node, Operator, Sequence[Any]], Sequence[Any]]


class ReferenceDevice(Device):
    """A device that runs every node on the core's kernels. `visit` may see and replace each node's inputs."""

    name = "conformance-reference"
    concurrency = None
    visit: _Visit | None = None

    def supports(self, node: ir.Node, session: Session) -> bool:
        return op_name(node) in session.operators or has_reference(node)

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        task = NumpyTask(subgraph, session)
        task.instructions = [
            (step, _Visited(node, operation.operator, self), *rest)  # type: ignore[misc]
            for node, (step, operation, *rest) in zip(subgraph.nodes, task.instructions, strict=True)
        ]
        return task


class _Visited(Operation):
    def __init__(self, node: ir.Node, operator: Operator, device: ReferenceDevice) -> None:
        super().__init__(node, operator)
        self._node, self._device = node, device

    def compute(self, inputs: Sequence[Any]) -> list[Any]:
        visit = self._device.visit
        return super().compute(inputs if visit is None else visit(self._node, self.operator, inputs))


@dataclass
class Exact:
    """The exact outputs of one request, and facts about all the tensors computed on the way."""

    outputs: list[Any]
    largest: float = 0.0
    finite: bool = True
    random: bool = False

    def note(self, items: Sequence[Any]) -> None:
        for item in filter(is_float, items):
            self.largest = max(self.largest, peak(item))
            self.finite &= bool(np.isfinite(item).all())


class Oracle:
    """Runs one model on the core's kernels, exactly or with injected errors. It is not thread-safe."""

    def __init__(self, model: onnx.ModelProto) -> None:
        runtime, self._device = _runtime()
        self._model = runtime.compile(model, [ReferenceDevice.name])

    def exact(self, feed: Feed) -> Exact:
        found = Exact([])

        def watch(node: ir.Node, operator: Operator, inputs: Sequence[Any]) -> Sequence[Any]:
            found.note([item for index, item in enumerate(inputs) if not _is_setting(node, operator, index)])
            found.random |= operator.random
            return inputs

        found.outputs = self._run(feed, watch)
        found.note(found.outputs)
        return found

    def disturbed(self, feed: Feed, tolerance: Tolerance) -> Iterator[list[Any]]:
        """Yield the outputs of many runs, each with errors that the tolerance allows.

        First every float that a node reads is off by a part of the tolerance. Then those that a step
        function reads are at the edge of their room, and last those with a pole in their room are on it.
        """
        edges = _Edges(tolerance)

        def noisy(rng: np.random.Generator, size: float, *call: Any) -> list[Any]:
            edges.measure(*call)
            return _disturb(rng, tolerance, size, *call)

        self._run(feed, edges.measure)
        for seed in range(_PAIRS_OF_TRIALS):
            for size in (_NOISE, -_NOISE):
                yield self._run(feed, functools.partial(noisy, np.random.default_rng(seed), size))
        for seed in range(_PAIRS_OF_TRIALS if edges.found else 0):
            for side in (1, -1):
                yield self._run(feed, functools.partial(edges.push, np.random.default_rng(seed), side))
        for zero in (0.0, -0.0) if edges.found else ():
            yield self._run(feed, functools.partial(edges.put_on_pole, zero))

    def _run(self, feed: Feed, visit: _Visit) -> list[Any]:
        self._device.visit = visit
        try:
            return list(self._model.run(feed).values())
        finally:
            self._device.visit = None


class _Edges:
    """Moves the inputs of step functions, such as Floor, and of poles, such as Div, to their worst case.

    Noise alone finds a step or a pole only by luck, and never makes two numbers equal.
    """

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self.found: dict[ir.Value, tuple[Array, Array]] = {}

    def measure(self, node: ir.Node, operator: Operator, inputs: Sequence[Any]) -> Sequence[Any]:
        """Record how far a node's inputs may be off. The first call for a node must give the exact inputs."""
        for _, value, item in (*_stepped(node, inputs), *_with_pole(node, inputs)):
            exact, before = self.found.get(value, (item, np.zeros(())))
            # A zero that no error moves, as behind a Relu, is exact.
            now = np.where((exact == 0) & _is_zero(item, exact), 0, room(exact, item, self._tolerance))
            self.found[value] = exact, np.maximum(before, np.nan_to_num(now, posinf=0))
        return inputs

    def push(
        self, rng: np.random.Generator, side: int, node: ir.Node, operator: Operator, inputs: Sequence[Any]
    ) -> list[Any]:
        moved, both = list(inputs), np.zeros(())
        for index, value, item in _stepped(node, inputs):
            if value in self.found and (reach := self.found[value][1]).shape == item.shape:
                moved[index] = np.asarray(item + side * rng.choice([-1, 1], item.shape) * reach, item.dtype)
                both = both + reach
        if op_name(node) == "Equal" and side > 0 and both.any():
            one, other = inputs
            return [np.where(np.abs(one - other) <= both, other, one), other]
        return moved

    def put_on_pole(self, zero: float, node: ir.Node, operator: Operator, inputs: Sequence[Any]) -> list[Any]:
        moved = list(inputs)
        for index, value, item in _with_pole(node, inputs):
            if value in self.found and (reach := self.found[value][1]).shape == item.shape:
                moved[index] = np.where(np.abs(item) <= reach, np.asarray(zero, item.dtype), item)
        return moved


def _is_zero(item: Array, like: Array) -> Array | bool:
    return item.shape == like.shape and item == 0


def _stepped(node: ir.Node, inputs: Sequence[Any]) -> Iterator[tuple[int, ir.Value, Array]]:
    name = op_name(node)
    if name in _STEPS and (name != "Cast" or np.dtype(info(node.outputs[0]).dtype).kind in "biu"):
        yield from _computed(node, inputs, range(1 if name == "QuantizeLinear" else len(inputs)))


def _with_pole(node: ir.Node, inputs: Sequence[Any]) -> Iterator[tuple[int, ir.Value, Array]]:
    name = op_name(node)
    if name in _POLES and (name != "Pow" or np.any(inputs[1] < 0)):
        yield from _computed(node, inputs, [_POLES[name]])


def _computed(
    node: ir.Node, inputs: Sequence[Any], indices: Sequence[int]
) -> Iterator[tuple[int, ir.Value, Array]]:
    for index in indices:
        value, item = node.inputs[index], inputs[index]
        if value is not None and value.producer() is not None and is_float(item) and item.itemsize > 1:
            yield index, value, item


@functools.cache
def _runtime() -> tuple[Runtime, ReferenceDevice]:
    runtime, device = Runtime(), ReferenceDevice()
    runtime.register(device)
    return runtime, device


def _is_setting(node: ir.Node, operator: Operator, index: int) -> bool:
    """Whether an input says what to compute, and so is never rounded."""
    return index in operator.shape_inputs or (index > 0 and op_name(node) in ("Pow", "Clip"))


def _disturb(
    rng: np.random.Generator,
    tolerance: Tolerance,
    size: float,
    node: ir.Node,
    operator: Operator,
    inputs: Sequence[Any],
) -> list[Any]:
    at_a_tie = op_name(node) in _JUMPS and tolerance.relative + tolerance.of_peak <= _EXACT
    moved = list(inputs)
    for index, (value, item) in enumerate(zip(node.inputs, inputs, strict=True)):
        if value is None or not is_float(item) or item.itemsize < 2 or _is_setting(node, operator, index):
            continue
        if not (at_a_tie and value.producer() is None):
            noise = size * rng.choice([-1, 1], item.shape) * rng.uniform(0.3, 1, item.shape)
            shifted = np.asarray(
                item.astype(np.result_type(float, item.dtype)) + noise * slack(item, tolerance)
            )
            moved[index] = np.where(np.isfinite(item) & (item != 0), shifted.astype(item.dtype), item)
    return moved
