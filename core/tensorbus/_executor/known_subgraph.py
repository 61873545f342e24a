"""The call node: a known subgraph or an unknown node, loaded as one task on one device."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Buffer, Plan, Refusal
from tensorbus._device import DeviceSession, HeldTask, PluginCrash
from tensorbus._executor.guarded import guarded_launch
from tensorbus._executor.program import PLANS_KEPT, BoundedCache, Instruction, Program
from tensorbus._executor.request import RequestContext
from tensorbus._executor.shape_binding import BoundShapes, ShapeBinder, specialise
from tensorbus._graph import Subgraph, TensorInfo, constant, excess, info, op_name, origins, origins_of, whole
from tensorbus._placement import PlacementRecord, Reasons, StageRecord, format_reasons
from tensorbus.errors import DeviceError, ExecutionError, OutOfMemoryError, PlacementError, ShapeError

# A task that is compiled for each shape may hold a copy of the weights.
_TASKS_KEPT = 8

Replace = Callable[["CallNode", Refusal], Program]
"""Places a call's nodes again, without those that its device refused."""


@dataclass(slots=True)
class _Entry:
    """All that a call needs for one set of shapes: a plan, or else the program that it fell back to."""

    plan: Plan | None = None
    held: HeldTask | None = None
    expected: Sequence[TensorInfo] = ()
    shapes: Sequence[TensorInfo] = ()
    fallback: Program | None = None
    request: int = -1
    only_output: object = None  # its shape and type, if there is just one


class CallNode(Instruction):
    """Gives the subgraph's outputs, and then the `TensorInfo`s of `shape_outputs`."""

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
        self._heap = session.heap
        self._port = session.port
        self._lock = session.port.launch_lock
        self._nodes = origins_of(subgraph.nodes)
        position = {root: index for index, root in enumerate(binder.roots)}
        self._passed_inputs = {out: position[subgraph.inputs[i]] for out, i in subgraph.reuse_inputs.items()}
        self._passed_constants = {index: constant(value) for index, value in subgraph.ref_outputs.items()}
        passed = {*self._passed_inputs, *self._passed_constants}
        computed = subgraph.with_outputs(v for i, v in enumerate(subgraph.outputs) if i not in passed)
        self.fetched = tuple(filter(computed.consumers, computed.inputs))
        self._computed = dataclasses.replace(computed, inputs=self.fetched)
        self._data = [(position[value], False) for value in self.fetched]
        self._only_computes = not passed and not shape_outputs
        self._per_shape = session.device.static_shapes or (binder.sizes_all and _lacks_ranks(self._computed))
        holds_weights = session.device.static_shapes or (self._per_shape and self._heap is not None)
        self._cache: BoundedCache[_Entry] = BoundedCache(_TASKS_KEPT if holds_weights else PLANS_KEPT)
        self._task: HeldTask | None = None
        self._fallbacks: dict[frozenset[str | None], Program] = {}
        self._replacement: Program | None = None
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
            try:
                self._replacement = self._entry(self.binder.key(static), static).fallback
            except (ShapeError, ExecutionError):
                return  # an error only for a run that comes this way
        if self._replacement is not None:
            self._task = None

    def keep_copies(self, wanted_again: Container[ir.Value]) -> None:
        """Say which of the `fetched` values will be wanted in this device's memory again."""
        self._data = [(index, self.inputs[index] in wanted_again) for index, _ in self._data]

    def rewrap(self) -> None:
        """Offer the task to the plugins' wrappers again. Runs under way keep the plans that they have."""
        with self._cache.lock:
            if self._task is not None and self._task.inner is not None:
                self._task = self.session.wrap(self._task.inner)
            self._cache.clear()

    def run(self, tensors: Sequence[Any], run: RequestContext) -> Sequence[Any]:
        key = self.binder.key(tensors)
        entry = self._cache.get(key) or self._entry(key, tensors)
        entry.request = run.request
        plan = entry.plan
        if plan is None:
            if entry.fallback is not None:
                return entry.fallback.run(tensors, run)
            return self._all_outputs([], tensors, entry)
        port = self._port
        try:
            if port.faults or port.watches:
                given = [(tensors[index], again) for index, again in self._data]
                results = guarded_launch(plan, given, run, self.session, self._nodes)
            else:
                run.enter(self.session, self._heap, self._nodes, plan.workspace_bytes)
                inputs = []
                for index, again in self._data:  # a comprehension costs a call
                    inputs.append(run.fetch(tensors[index], again))
                if self._lock is None:
                    results = plan.launch(inputs, run)
                else:
                    with self._lock:
                        results = plan.launch(inputs, run)
            # Most launches give one host array, and small models notice the full check.
            if not (
                type(results) is list
                and len(results) == 1
                and type(only := results[0]) is np.ndarray
                and (only.shape, only.dtype) == entry.only_output
            ):
                self._check(results, entry.expected)
        except Exception as error:
            port.reraise(error, self._nodes)
        return results if self._only_computes else self._all_outputs(results, tensors, entry)

    @property
    def is_replaced(self) -> bool:
        """Whether the device refused this call for good, and other calls do its work."""
        return self._replacement is not None

    def drop_other_shapes(self) -> int:
        """Drop the tasks that were compiled for single shapes, and count them."""
        with self._cache.lock:
            keys = [key for key, entry in self._cache.items() if entry.held]
            for key in keys if self._per_shape else ():
                del self._cache[key]
        return len(keys) if self._per_shape else 0

    def plans(self) -> list[Plan]:
        """The plans that are cached, oldest first."""
        return [entry.plan for entry in list(self._cache.values()) if entry.plan is not None]

    def records(self) -> list[StageRecord]:
        if self._replacement is not None:
            return self._replacement.records()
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

    def _entry(self, key: Hashable, tensors: Sequence[Any]) -> _Entry:
        if self._replacement is not None:
            return _Entry(fallback=self._replacement)
        with self._cache.lock:
            entry = self._cache.get(key)
            if entry is None:
                binding = self.binder.bind(tensors)
                try:
                    entry = self._bind(binding)
                except (Refusal, PluginCrash) as error:
                    entry = _Entry(fallback=self._fall_back(error))
                self._cache.add(key, entry, lambda each: each.request)
            return entry

    def _bind(self, binding: BoundShapes) -> _Entry:
        entry = _Entry(
            expected=[binding.info(value) for value in self._computed.outputs],
            shapes=[binding.info(value) for value in self._shape_outputs],
        )
        if len(entry.expected) == 1:
            entry.only_output = (entry.expected[0].shape, entry.expected[0].dtype)
        if not self._computed.nodes:
            return entry
        held = self._task
        if held is None:
            held, binding = self._compile(specialise(self._computed, binding)), BoundShapes({})
        with (held.inner or held).scope.collecting(), self._port.call(self._nodes):
            entry.plan, entry.held = held.task.bind(binding), held
            if reason := excess(entry.plan.workspace_bytes):
                raise OutOfMemoryError(f"the tensors between these nodes need {reason}")
        return entry

    def _compile(self, subgraph: Subgraph) -> HeldTask:
        held = self.session.load(subgraph)
        with self.session.port.call():
            self._kernels.update({n.name: kernel for n in subgraph.nodes if (kernel := held.task.kernel(n))})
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
        """Later stages trust these shapes with raw pointers, so a device's word is not enough."""
        if not isinstance(results, list | tuple) or len(results) != len(expected):
            raise DeviceError(
                f"a launch must return a list of {len(expected)} tensor(s), not {results!r:.80}"
            )
        for index, tensor in enumerate(results):
            wanted = expected[index]
            if type(tensor) is not Buffer and type(tensor) is not np.ndarray:
                if wanted.is_static:
                    raise self._wrong_output(index, type(tensor).__name__, wanted)
            elif (tensor.shape != wanted.shape or tensor.dtype != wanted.dtype) and wanted.is_static:
                raise self._wrong_output(index, TensorInfo(tensor.dtype, tensor.shape), wanted)
            elif type(tensor) is Buffer and tensor.owner is None:
                raise self._wrong_output(index, "a buffer that the core did not allocate", wanted)

    def _wrong_output(self, index: int, found: object, wanted: TensorInfo) -> DeviceError:
        return DeviceError(f"it gave {found} for {self._computed.outputs[index].name!r}, which is {wanted}")

    def _all_outputs(self, results: Sequence[Any], tensors: Sequence[Any], entry: _Entry) -> list[Any]:
        passed = {output: tensors[index] for output, index in self._passed_inputs.items()}
        passed.update(self._passed_constants)
        computed = iter(results)
        count = len(self.subgraph.outputs)
        return [*(passed[i] if i in passed else next(computed) for i in range(count)), *entry.shapes]


def _lacks_ranks(subgraph: Subgraph) -> bool:
    """Whether a rank or a type waits for a run, as after an If whose branches differ."""
    made = (value for node in subgraph.nodes for value in node.outputs)
    infos = map(info, (*subgraph.inputs, *subgraph.parameters, *made))
    return any(found.dtype is None or found.shape is None for found in infos)
