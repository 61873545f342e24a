"""A call node: a stage that is loaded as one task on one device, and bound once for each set of shapes."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Buffer, GrowingArray, Plan, Refusal
from tensorbus._device import DeviceSession, HeldTask, PluginCrash, holding, typed_error
from tensorbus._executor.plan_binding import HeldPlan, bind_plan
from tensorbus._executor.program import PLANS_KEPT, BoundedCache, Instruction, Program
from tensorbus._executor.request import LaunchTarget, RequestContext
from tensorbus._executor.shape_binding import BoundShapes, ShapeBinder, specialise
from tensorbus._graph import (
    Subgraph,
    TensorInfo,
    constant,
    info,
    op_name,
    origins,
    origins_of,
    whole,
)
from tensorbus._placement import Flow, PlacementRecord, Reasons, StageRecord, format_reasons
from tensorbus.errors import DeviceError, ExecutionError, PlacementError, ShapeError

# A task that is compiled for each shape may hold a copy of the weights.
_TASKS_KEPT = 8

# After a crash in `bind`, the requests between two tries double, up to this many.
_LONGEST_PAUSE = 256

Replace = Callable[["CallNode", Refusal], Program]
"""Places a call's nodes again, without those that its device refused."""


@dataclass(slots=True)
class _ShapeEntry:
    """All that a call needs for one set of shapes: a plan, or else the program that it fell back to.

    Attributes:
        request: the latest that used it.
        only_output: the shape and type of the output, if there is just one.
        pause, retry_at: after a crash, how many requests do without the device, and which tries it again.
    """

    plan: Plan | None = None
    held: HeldPlan | None = None
    expected: Sequence[TensorInfo] = ()
    shapes: Sequence[TensorInfo] = ()
    fallback: Program | None = None
    request: int = -1
    only_output: object = None
    pause: int = 0
    retry_at: int = 0


class CallNode(Instruction):
    """The instruction that runs one subgraph on one device, with a cache of plans by input shapes.

    It returns the subgraph's outputs, and then the `TensorInfo`s of `shape_outputs`. If the device refuses
    the subgraph or a shape, it runs a fallback program on the later devices.
    """

    prefix: ClassVar[str]
    """What the names of such subgraphs start with."""

    def __init__(
        self,
        subgraph: Subgraph,
        binder: ShapeBinder,
        shape_outputs: Sequence[ir.Value],
        session: DeviceSession,
        reasons: Reasons,
        replace: Replace,
    ) -> None:
        self.subgraph = subgraph
        self.binder = binder
        self.session = session
        self.inputs = binder.roots
        self.outputs = (*subgraph.outputs, *shape_outputs)
        self._shape_outputs = shape_outputs
        self._reasons = reasons
        self._replace = replace
        position = {root: index for index, root in enumerate(binder.roots)}
        self._passed_inputs = {out: position[subgraph.inputs[i]] for out, i in subgraph.reuse_inputs.items()}
        self._passed_constants = {index: constant(value) for index, value in subgraph.ref_outputs.items()}
        passed = {*self._passed_inputs, *self._passed_constants}
        computed = subgraph.with_outputs(v for i, v in enumerate(subgraph.outputs) if i not in passed)
        self.fetched = tuple(filter(computed.consumers, computed.inputs))
        self._computed = dataclasses.replace(computed, inputs=self.fetched)
        sources = [(position[value], False) for value in self.fetched]
        self._target = LaunchTarget(session, session.heap, origins_of(subgraph.nodes), sources)
        self._only_computes = not passed and not shape_outputs
        self._per_shape = session.device.static_shapes or (binder.sizes_all and _lacks_ranks(self._computed))
        holds_weights = session.device.static_shapes or (self._per_shape and not session.on_host)
        self._cache: BoundedCache[_ShapeEntry] = BoundedCache(_TASKS_KEPT if holds_weights else PLANS_KEPT)
        self._task: HeldTask | None = None
        self._fallbacks: dict[frozenset[str | None], Program] = {}
        self._replacement: Program | None = None
        self._fixed_key: Hashable | None = None
        self._kernels: dict[str | None, str] = {}

    def load(self) -> None:
        """Compile now, and bind too if the shapes are fixed, so that the placement is the true one."""
        if self._computed.nodes and not self._per_shape:
            try:
                self._task = self._compile(self._computed)
            except (Refusal, PluginCrash) as error:
                self._replacement = self._fall_back(error)
        static = [info(root) for root in self.binder.roots]
        if self._replacement is None and not self.binder.keyed and all(found.is_static for found in static):
            self._fixed_key = self.binder.key(static)
            try:
                entry = self._entry(self._fixed_key, static, -1)
            except (ShapeError, ExecutionError):
                return  # an error only for a run that comes this way
            self._replacement = None if entry.pause else entry.fallback
        if self._replacement is not None:
            self._task = None

    def keep_copies(self, wanted_again: Container[ir.Value]) -> None:
        """Say which of the `fetched` values will be wanted in this device's memory again."""
        self._target.sources = [(at, self.inputs[at] in wanted_again) for at, _ in self._target.sources]

    def rewrap(self) -> None:
        """Offer the task to the plugins' wrappers again. Runs under way keep the plans that they have."""
        with self._cache.lock:
            if self._task is not None and self._task.inner is not None and not self.session.lost:
                self._task = self.session.wrap(self._task.inner)
            self._cache.clear()

    def run(self, tensors: Sequence[Any], context: RequestContext) -> Sequence[Any]:
        if context.unfinished and self.binder.keyed:
            context.wait()
        key = self.binder.key(tensors)
        entry = self._cache.get(key)
        if entry is None or entry.pause:
            entry = self._entry(key, tensors, context.request)
        entry.request = context.request
        if entry.plan is None:
            if entry.fallback is not None:
                return entry.fallback.run(tensors, context)
            return self._all_outputs([], tensors, entry)
        results = context.launch(self._target, entry.plan, tensors, entry)
        # Most launches give one host array, and small models notice the full check.
        if not (
            type(results) is list
            and len(results) == 1
            and type(only := results[0]) is np.ndarray
            and (only.shape, only.dtype) == entry.only_output
        ):
            self._check(results, entry.expected)
        return results if self._only_computes else self._all_outputs(results, tensors, entry)

    @property
    def stand_in(self) -> Program | None:
        """The fallback program that runs in this call's place for every request, if there is one."""
        entry = None if self._fixed_key is None else self._cache.get(self._fixed_key)
        return self._replacement or (entry.fallback if entry else None)

    def drop_other_shapes(self) -> int:
        """Drop the tasks and plans that hold device memory for single shapes, and count them."""
        with self._cache.lock:
            held = {key: entry.held for key, entry in self._cache.items() if entry.held is not None}
            keys = [key for key in held if self._per_shape or not held[key].scope.is_empty]
            for key in keys:
                del self._cache[key]
        return len(keys)

    def plans(self) -> list[Plan]:
        """The plans that are cached, oldest first."""
        return [entry.plan for entry in list(self._cache.values()) if entry.plan is not None]

    def records(self) -> list[StageRecord]:
        if (stand_in := self.stand_in) is not None:
            return stand_in.records()
        name, device = self.subgraph.name, self.session.device_name
        nodes = tuple(
            PlacementRecord(
                node=node.name or "",
                op=op_name(node),
                device=device,
                kernel=self._kernels.get(node.name) or claim.kernel or device,
                reason=format_reasons(self._reasons[node]),
                origins=origins(node),
                subgraph=name,
                part_of=found.op if (found := whole(node)) else "",
            )
            for claim in self.subgraph.claims
            for node in claim.nodes
        )
        return [StageRecord(name, "known" if self.subgraph.known else "unknown", device, nodes)]

    @staticmethod
    @abstractmethod
    def results(flow: Flow, nodes: Sequence[ir.Node], graph_outputs: Container[ir.Value]) -> list[ir.Value]:
        """The values that a launch of these nodes must give."""

    def accepts(self, tensor: Any, expected: TensorInfo) -> bool:
        """Whether what a launch returned for an output is what the shape rules say."""
        if is_tensor(tensor) and tensor.shape == expected.shape and tensor.dtype == expected.dtype:
            return True
        return not expected.is_static

    def _entry(self, key: Hashable, tensors: Sequence[Any], request: int) -> _ShapeEntry:
        if self._replacement is not None:
            return _ShapeEntry(fallback=self._replacement)
        entry = holding([self._cache.lock], self._fill_cache, key, tensors, request)
        self.session.garbage.collect()  # the plan that made way for this one
        return entry

    def _fill_cache(self, key: Hashable, tensors: Sequence[Any], request: int) -> _ShapeEntry:
        earlier = self._cache.get(key)
        if earlier is not None and (not earlier.pause or request < earlier.retry_at):
            return earlier
        shapes = self.binder.bind(tensors)
        try:
            entry = self._bind(shapes)
        except Refusal as refusal:
            entry = _ShapeEntry(fallback=self._fall_back(refusal))
        except PluginCrash as crash:  # which may pass, as when a driver is busy
            pause = min(2 * earlier.pause, _LONGEST_PAUSE) if earlier else 1
            entry = _ShapeEntry(fallback=self._fall_back(crash), pause=pause, retry_at=request + pause)
        self._cache.pop(key, None)
        self._cache.add(key, entry, lambda each: each.request)
        if earlier is not None and not any(each.fallback for each in self._cache.values()):
            self._fallbacks.clear()
        return entry

    def _bind(self, shapes: BoundShapes) -> _ShapeEntry:
        entry = _ShapeEntry(
            expected=[shapes.info(value) for value in self._computed.outputs],
            shapes=[shapes.info(value) for value in self._shape_outputs],
        )
        if len(entry.expected) == 1:
            entry.only_output = (entry.expected[0].shape, entry.expected[0].dtype)
        if self._computed.nodes:
            task = self._task
            if task is None:
                task, shapes = self._compile(specialise(self._computed, shapes)), BoundShapes({})
            entry.held = bind_plan(self.session, task, shapes, self._target.nodes)
            entry.plan = entry.held.plan
        return entry

    def _compile(self, subgraph: Subgraph) -> HeldTask:
        held = self.session.load(subgraph)
        self._kernels.update(self.session.kernels(held))
        return self.session.wrap(held)

    def _fall_back(self, error: Refusal | PluginCrash) -> Program:
        refusal = error if isinstance(error, Refusal) else Refusal(f"failed to compile: {error.args[0]}")
        if refusal.node_names not in self._fallbacks:
            try:
                self._fallbacks[refusal.node_names] = self._replace(self, refusal)
            except PlacementError as nowhere:
                if refusal is error:
                    raise nowhere from None
                raise error from error.__cause__
        return self._fallbacks[refusal.node_names]

    def _check(self, results: Sequence[Any], expected: Sequence[TensorInfo]) -> None:
        """Raise unless a launch's results have the expected shapes, which later native code relies on."""
        if not isinstance(results, list | tuple) or len(results) != len(expected):
            raise self._broken(
                f"a launch must return a list of {len(expected)} tensor(s), not {results!r:.80}"
            )
        for value, tensor, wanted in zip(self._computed.outputs, results, expected, strict=True):
            if not self.accepts(tensor, wanted):
                found = TensorInfo(tensor.dtype, tensor.shape) if is_tensor(tensor) else type(tensor).__name__
            elif type(tensor) is Buffer and tensor.owner is None:
                found = "a buffer that the core did not allocate"
            else:
                continue
            raise self._broken(f"it gave {found} for {value.name!r}, which is {wanted}")

    def _broken(self, message: str) -> Exception:
        return typed_error(DeviceError(message), self.session.device_name, self._target.nodes)

    def _all_outputs(self, results: Sequence[Any], tensors: Sequence[Any], entry: _ShapeEntry) -> list[Any]:
        passed = {output: tensors[index] for output, index in self._passed_inputs.items()}
        passed.update(self._passed_constants)
        computed = iter(results)
        count = len(self.subgraph.outputs)
        return [*(passed[i] if i in passed else next(computed) for i in range(count)), *entry.shapes]


def is_tensor(result: object) -> bool:
    return type(result) in (np.ndarray, GrowingArray, Buffer)


def _lacks_ranks(subgraph: Subgraph) -> bool:
    """Whether a rank or a type is unknown until a run, as after an If whose branches differ."""
    made = (value for node in subgraph.nodes for value in node.outputs)
    infos = map(info, (*subgraph.inputs, *subgraph.parameters, *made))
    return any(found.dtype is None or found.shape is None for found in infos)
