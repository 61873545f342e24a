"""A model's session on one device: what it compiles and allocates there, and giving that back."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Host, Offer, Refusal, Session, Task, oversize
from tensorbus._device.calls import Generation, OversizeError, StaleError
from tensorbus._device.garbage import Garbage
from tensorbus._device.heap import Heap, MemoryCounts
from tensorbus._device.scope import Scope, own
from tensorbus._device.shared_device import SharedDevice
from tensorbus._device.waiting import holding
from tensorbus._graph import Array, DType, Subgraph, info, origins_of
from tensorbus._locks import Lock, fork_safe_lock
from tensorbus._ops import Operators
from tensorbus._registry import Registry
from tensorbus._tensors import frozen
from tensorbus.errors import DeviceError, PluginError, TensorbusError, TensorbusWarning

CounterKey = tuple[str, tuple[str, ...], str]
"""A step's label and nodes, and the name of one of its counters."""


@dataclass(frozen=True, eq=False)
class ModelContext:
    """What the sessions of one model have in common.

    Attributes:
        ties: the input, output and first value of each piece of state.
        wrappers: gives each plugin's name and its `tensorbus_wrap_task`.
    """

    name: str
    graph: ir.Graph
    registry: Registry
    operators: Operators
    variables: Mapping[str, Array]
    settings: Mapping[str, Any]
    ties: Sequence[tuple[ir.Value, ir.Value, Array | None]]
    wrappers: Callable[[], Iterable[tuple[str, Callable[..., Task | None]]]]


@dataclass
class SessionHistory:
    """What a device has counted and warned of for one model. It outlasts a loss."""

    counters: Counter[CounterKey] = field(default_factory=Counter)
    warnings: set[str] = field(default_factory=set)
    has_warned: bool = False
    lock: Lock = field(default_factory=fork_safe_lock)
    opening: Lock = field(default_factory=fork_safe_lock)


class HeldTask:
    """Holds a task, and has it closed once this object is dropped. `inner` is the task that it wraps."""

    task: Task

    def __init__(
        self, subgraph: Subgraph, scope: Scope, garbage: Garbage, inner: HeldTask | None = None
    ) -> None:
        scope.close_after(self, garbage)  # before there is a task, so that Ctrl-C cannot come between
        self.subgraph = subgraph
        self.scope = scope
        self.inner = inner


class DeviceSession(Session):
    """The core's implementation of `Session`. It opens once: after a loss, its `successor` takes over.

    Attributes:
        garbage: its model's queue of what nothing refers to any more.
        unfinished: the `wait` of each launch whose work may still be going on.
        closing: its model is being closed.
    """

    def __init__(
        self,
        shared: SharedDevice,
        options: Any,
        context: ModelContext,
        host: Host,
        garbage: Garbage,
        history: SessionHistory | None = None,
    ) -> None:
        self.shared = shared
        self.device = shared.device
        self.device_name = shared.label
        self.options = options
        self.context = context
        self.model_name = context.name
        self.graph = context.graph
        self.states = {given.name or "": made.name or "" for given, made, _ in context.ties}
        self.operators = context.operators
        self.variables = context.variables
        self.settings = context.settings
        self.host = host
        self.memory = shared.device.memory
        self.data = {}
        self.garbage = garbage
        self.history = history or SessionHistory()
        self.generation = Generation()
        self.owners: tuple[object, ...] = (context, context.registry)
        self.unfinished: dict[object, Callable[[], object]] = {}
        self.is_open = self.is_spent = self.closing = False
        self.on_host = True
        self._scope = Scope(shared, self, self._report)
        self._heap: Heap | None = None
        self._lock = fork_safe_lock()

    def successor(self) -> DeviceSession:
        """A new, unopened session for the same model and device, with the same history."""
        return type(self)(self.shared, self.options, self.context, self.host, self.garbage, self.history)

    @property
    def lost(self) -> bool:
        return self.generation.lost

    @property
    def heap(self) -> Heap | None:
        """The heap that holds a launch's tensors, or None if they are host arrays."""
        return None if self.device.reads_host_memory else self._own_heap()

    def open(self) -> None:
        self.is_spent = True
        try:
            self.shared.admit(self)
            self.memory = self.device.memory  # a reset may have replaced it
            self.shared.call(self, "open", (), self._scope.collecting, self._open)
        except BaseException:
            if not self.shared.is_entered():
                self.close()
            raise

    def claim(self, offer: Offer) -> None:
        self.shared.call(self, "claim", (), self.device.claim, offer)

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        heap = self._own_heap()
        if heap is None:
            return np.empty(shape, dtype)
        return heap.allocate(dtype, shape, is_weight=True)

    def upload(self, array: Array) -> Any:
        heap = self._own_heap()
        if heap is None:
            return frozen(array)
        buffer = self.allocate(array.dtype, array.shape)
        heap.write(buffer, array)
        return buffer

    def compile(self, subgraph: Subgraph) -> Task:
        scope = self._scope.child()
        own(scope.discard)
        return self._load(subgraph, scope)

    def load(self, subgraph: Subgraph) -> HeldTask:
        """Compile a subgraph into a task that is closed once the result is dropped."""
        held = HeldTask(subgraph, self._scope.child(), self.garbage)
        held.task = self._load(subgraph, held.scope)
        return held

    def kernels(self, held: HeldTask) -> dict[str | None, str]:
        """The kernel that a task reports for each node, by the node's name."""

        def ask() -> dict[str | None, str]:
            return {node.name: kernel for node in held.subgraph.nodes if (kernel := held.task.kernel(node))}

        return self.shared.call(self, "bind", (), ask)

    def wrap(self, held: HeldTask) -> HeldTask:
        """Pass a task through every plugin's `tensorbus_wrap_task`."""
        outer = HeldTask(held.subgraph, held.scope.child(), self.garbage, held)
        outer.task = outer.scope.filling(self._wrapped, held)
        return outer

    def finish(self, work: object, nodes: Sequence[str]) -> None:
        """Wait for one of the `unfinished` launches, and raise if its results are not good."""
        self.shared.call(self, "wait", nodes, self._finish, work)

    def warn(self, message: str, category: type[Warning] = TensorbusWarning) -> None:
        if message not in self.history.warnings:
            self.history.warnings.add(message)
            self.history.has_warned = True
            warnings.warn(f"{self.device_name}: {message}", category, stacklevel=2)

    def count(self, key: CounterKey, amount: int) -> None:
        with self.history.lock:
            self.history.counters[key] += amount

    def counted(self) -> dict[CounterKey, int]:
        with self.history.lock:
            return dict(self.history.counters)

    def memory_counts(self) -> MemoryCounts | None:
        """None for a device that has no memory of its own."""
        if self._heap is not None:
            return self._heap.counts
        return None if self.memory is None else MemoryCounts(self.memory.capacity)

    def close(self) -> None:
        """Give everything back. A close that was cut short goes on when this is called again."""
        if self in self.generation.callers:
            self.shared.call(self, "release", (), self._close_in_turn)
            try:
                self.shared.dismiss(self)
            except DeviceError as error:
                self.warn(f"could not be reset: {error}")

    def _new_task(self, subgraph: Subgraph) -> Task:
        hook = self.context.registry.hook
        task: Task | None = hook.tensorbus_load_task(subgraph=subgraph, device=self.device, session=self)
        return self.device.compile(subgraph, self) if task is None else task

    def _own_heap(self) -> Heap | None:
        """The heap of the session's memory. It is made on first use, since `Device.open` may set another."""
        if self._heap is None and self.memory is not None:
            self._heap = Heap(self.shared, self, self.memory, self.garbage)
        return self._heap

    def _open(self) -> None:
        self.device.open(self)
        self.on_host = self.heap is None
        self.is_open = True

    def _load(self, subgraph: Subgraph, scope: Scope) -> Task:
        def load() -> Task:
            try:
                task = _checked(self._new_task(subgraph), f"compile of device {self.device_name}")
            except OversizeError as error:
                large = [value for value in subgraph.constants if oversize(self.memory, info(value).nbytes)]
                raise Refusal(
                    error.args[0], [node for v in large for node in subgraph.consumers(v)]
                ) from None
            scope.add(task.close)
            return task

        return scope.filling(lambda: self.shared.call(self, "compile", origins_of(subgraph.nodes), load))

    def _wrapped(self, held: HeldTask) -> Task:
        task = held.task
        for plugin, wrap in self.context.wrappers():
            source = f"tensorbus_wrap_task of plugin {plugin!r}"
            try:
                wrapper = wrap(task=task, subgraph=held.subgraph, device=self.device, session=self)
            except (TensorbusError, Warning):
                raise
            except Exception as error:
                raise PluginError(f"{source} raised {type(error).__name__}: {error}") from error
            if wrapper is not None and wrapper is not task:
                task = _checked(wrapper, source)
                own(task.close)
        return task

    def _finish(self, work: object) -> None:
        self._wait_for(work)
        if self.lost:
            raise StaleError("the device was lost while it worked on this request")

    def _wait_for(self, work: object) -> None:
        wait = self.unfinished.get(work)
        try:
            if wait is not None and not (self.lost and self.shared.resets):
                wait()
        except Exception:
            self.unfinished.pop(work, None)
            raise
        self.unfinished.pop(work, None)  # not after Ctrl-C, when the work may still be going on

    def _close_in_turn(self) -> None:
        """Close under a lock, since a recovery and the model's own close may come at once."""
        holding([self._lock], self._close, cleaning_up=True)

    def _close(self) -> None:
        for work in list(self.unfinished):
            self._give_back(self._wait_for, work)
        self._scope.discard()
        for allocation in self._heap.live() if self._heap else ():
            self._give_back(allocation.free)
        if self.is_open:
            self.is_open = False
            self._give_back(self.device.release, self)
        self.data.clear()

    def _give_back(self, function: Callable[..., object], *arguments: object) -> None:
        try:
            function(*arguments)
        except Exception as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        if not self.lost:
            self.warn(f"failed to give a resource back: {error}")


def _checked(task: object, source: str) -> Task:
    if not isinstance(task, Task):
        raise PluginError(f"{source} must return a Task, but returned {task!r}")
    return task
