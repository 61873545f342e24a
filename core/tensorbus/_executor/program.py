"""A graph as a list of stages over numbered slots."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from tensorbus._device import Generation
from tensorbus._executor.request import RequestContext
from tensorbus._executor.shape_binding import ShapeBinder
from tensorbus._graph import constant
from tensorbus._locks import fork_safe_lock
from tensorbus._placement import StageRecord
from tensorbus._tensors import frozen

PLANS_KEPT = 64

Entry = TypeVar("Entry")


class Instruction(ABC):
    """One stage at run time. It is given a tensor for each of `inputs`, and gives one for each of `outputs`.

    Where only a value's shape is needed later, its `TensorInfo` stands in for the tensor.
    """

    inputs: Sequence[ir.Value | None]
    outputs: Sequence[ir.Value]

    @abstractmethod
    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]: ...

    def records(self) -> list[StageRecord]:
        return []


class BoundedCache(dict[Hashable, Entry]):
    """A dict that drops its least recently used entry, or its oldest, when full. Reading needs no lock."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.lock = fork_safe_lock()

    def add(self, key: Hashable, entry: Entry, last_use: Callable[[Entry], int] = lambda _: 0) -> Entry:
        with self.lock:
            if len(self) >= self.capacity:
                del self[min(self, key=lambda each: last_use(self[each]))]
            self[key] = entry
        return entry


class ShapeValues(Instruction):
    """An instruction that turns shape-only values into tensors, for control flow and a graph's outputs."""

    def __init__(self, binder: ShapeBinder, values: Sequence[ir.Value]) -> None:
        self.inputs = binder.roots
        self.outputs = values
        self._binder = binder
        self._cache: BoundedCache[list[Any]] = BoundedCache(PLANS_KEPT)

    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]:
        if context.unfinished and self._binder.keyed:
            context.wait()
        key = self._binder.key(tensors)
        found = self._cache.get(key)
        if found is None:
            binding = self._binder.bind(tensors)
            found = self._cache.add(key, [binding.value(value) for value in self.outputs])
        return found


class Program(Instruction):
    """Runs instructions in order, and drops each tensor after its last use.

    Attributes:
        generations: of the devices that it was built for. Once one of them is lost, it must be built again.
    """

    def __init__(
        self, inputs: Sequence[ir.Value], instructions: Sequence[Instruction], outputs: Sequence[ir.Value]
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.instructions = instructions
        self.generations: Sequence[Generation] = ()
        slots: dict[ir.Value | None, int] = {value: index for index, value in enumerate(inputs)}
        self._template: list[Any] = [None] * len(inputs)

        def slot(value: ir.Value | None) -> int:
            if value not in slots:
                slots[value] = len(self._template)
                contents = constant(value)
                self._template.append(None if contents is None else frozen(contents))
            return slots[value]

        wiring = [([*map(slot, each.inputs)], [*map(slot, each.outputs)]) for each in instructions]
        self._results = [*map(slot, outputs)]
        last_use = {used: index for index, (ins, outs) in enumerate(wiring) for used in (*ins, *outs)}
        for kept in self._results:
            last_use.pop(kept, None)
        dead: list[list[int]] = [[] for _ in instructions]
        for used, index in last_use.items():
            dead[index].append(used)
        self._steps = [(each.run, *wiring[index], dead[index]) for index, each in enumerate(instructions)]
        # Most models are one stage, and small ones notice every microsecond.
        if len(wiring) == 1 and wiring[0] == ([*range(len(inputs))], self._results):
            self.run = instructions[0].run  # type: ignore[method-assign]

    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]:
        slots = self._template.copy()
        slots[: len(tensors)] = tensors
        for step, sources, targets, dead in self._steps:
            _store(slots, targets, step([slots[index] for index in sources], context))
            for index in dead:
                slots[index] = None
            if context.garbage:
                context.collect()
        return [slots[index] for index in self._results]

    @property
    def is_retired(self) -> bool:
        return any(generation.lost for generation in self.generations)

    def records(self) -> list[StageRecord]:
        return [record for instruction in self.instructions for record in instruction.records()]


def _store(slots: list[Any], targets: Sequence[int], tensors: Sequence[Any]) -> None:
    """Put tensors in their slots. As a separate function, it leaves no local that keeps a buffer alive."""
    for target, tensor in zip(targets, tensors, strict=True):
        slots[target] = tensor
