"""A model's session on one device, and the lifetime of what it compiles and allocates there."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._contract import Host, Offer, Session, Task
from tensorbus._device.faults import strike
from tensorbus._device.heap import Heap
from tensorbus._device.shared_device import SharedDevice
from tensorbus._graph import Array, DType, Subgraph, origins_of
from tensorbus._ops import Operators
from tensorbus._registry import Registry
from tensorbus._tensors import frozen
from tensorbus.errors import PluginError, TensorbusError, TensorbusWarning

_current_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)


@dataclass(frozen=True)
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


class Scope:
    """Resources that are given back together, latest first."""

    def __init__(self, session: DeviceSession) -> None:
        self.session = session
        self._closers: list[Callable[[], object]] = []
        session.scopes[self] = None

    def add(self, close: Callable[[], object]) -> None:
        self._closers.append(close)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """What the device allocates or compiles meanwhile, on this thread, belongs to this scope."""
        token = _current_scope.set(self)
        try:
            yield
        finally:
            _current_scope.reset(token)

    def close(self) -> None:
        if self in self.session.scopes:
            with self.session.port.lock:
                while True:
                    try:
                        close = self._closers.pop()
                    except IndexError:
                        break
                    self.session.clean_up(close)
                self.session.scopes.pop(self, None)


def own(close: Callable[[], object]) -> bool:
    """Tie a resource to the task that this thread is compiling, if there is one."""
    scope = _current_scope.get()
    if scope is not None:
        scope.add(close)
    return scope is not None


class HeldTask:
    """A task that is closed once nothing refers to it, so never under a run that still uses it."""

    def __init__(self, task: Task, subgraph: Subgraph, scope: Scope, inner: HeldTask | None = None) -> None:
        self.task = task
        self.subgraph = subgraph
        self.scope = scope
        self.inner = inner
        weakref.finalize(self, scope.session.port.tidy, scope.close).atexit = False


class DeviceSession(Session):
    """After the loss of its device, a session is closed and opened again.

    Attributes:
        lost: the device has been lost since it was opened.
        closing: its model is being closed.
    """

    def __init__(self, port: SharedDevice, options: Any, context: ModelContext, host: Host) -> None:
        self.port = port
        self.device = port.device
        self.device_name = port.label
        self.options = options
        self.model_name = context.name
        self.graph = context.graph
        self.states = {given.name or "": made.name or "" for given, made, _ in context.ties}
        self.operators = context.operators
        self.variables = context.variables
        self.settings = context.settings
        self.host = host
        self.memory = port.device.memory
        self.data = {}
        self.is_open = self.lost = self.closing = self.has_warned = False
        self.opening = threading.RLock()
        self.scopes: dict[Scope, None] = {}
        self.counters: Counter[tuple[str, tuple[str, ...], str]] = Counter()
        self.counters_lock = threading.Lock()
        self._registry = context.registry
        self._wrappers = context.wrappers
        self._warned: set[str] = set()
        self._heap: Heap | None = None

    @property
    def heap(self) -> Heap | None:
        """Where the tensors of a launch are, or None if they are host arrays."""
        return None if self.device.reads_host_memory else self.own_heap

    @property
    def own_heap(self) -> Heap | None:
        """None for a device that has no memory of its own."""
        if self._heap is None and self.memory is not None:
            self._heap = Heap(self, self.memory)
        return self._heap

    def open(self) -> None:
        self.memory, self._heap, self.lost = self.device.memory, None, False
        try:
            with self.port.call():
                self.device.open(self)
        except BaseException:
            self._give_back()
            raise
        self.is_open = True

    def lose(self) -> None:
        self.lost = True
        if self._heap is not None:
            self._heap.lost = True

    def claim(self, offer: Offer) -> None:
        with self.port.call():
            self.device.claim(offer)

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        if self.own_heap is None:
            return np.empty(shape, dtype)
        buffer = self.own_heap.allocate(dtype, shape)
        buffer.owner.allocation.is_weight = True
        own(buffer.owner.allocation.free)
        return buffer

    def upload(self, array: Array) -> Any:
        if self.own_heap is None:
            return frozen(array)
        buffer = self.allocate(array.dtype, array.shape)
        self.own_heap.write(buffer, array)
        return buffer

    def compile(self, subgraph: Subgraph) -> Task:
        task, scope = self._load(subgraph)
        own(scope.close)
        return task

    def load(self, subgraph: Subgraph) -> HeldTask:
        task, scope = self._load(subgraph)
        return HeldTask(task, subgraph, scope)

    def wrap(self, held: HeldTask) -> HeldTask:
        """Pass a task through every plugin's `tensorbus_wrap_task`."""
        task, scope = held.task, Scope(self)
        with _closed_on_error(scope), scope.collecting():
            for plugin, wrap in self._wrappers():
                source = f"tensorbus_wrap_task of plugin {plugin!r}"
                try:
                    wrapper = wrap(task=task, subgraph=held.subgraph, device=self.device, session=self)
                except (TensorbusError, Warning):
                    raise
                except Exception as error:
                    raise PluginError(f"{source} raised {type(error).__name__}: {error}") from error
                if wrapper is not None and wrapper is not task:
                    task = _checked(wrapper, source)
                    scope.add(task.close)
        return HeldTask(task, held.subgraph, scope, held)

    def warn(self, message: str, category: type[Warning] = TensorbusWarning) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.has_warned = True
            warnings.warn(f"{self.device_name}: {message}", category, stacklevel=2)

    def counted(self) -> dict[tuple[str, tuple[str, ...], str], int]:
        """The total of each counter, by its step's label and nodes and its own name."""
        with self.counters_lock:
            return dict(self.counters)

    def clean_up(self, close: Callable[[], object]) -> None:
        """Give one resource back. A failure must not keep the others from being given back."""
        try:
            with self.port.lock:
                close()
        except Exception as error:
            if not self.lost:
                self.warn(f"failed to give a resource back: {error}")

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._give_back()
            self.clean_up(lambda: self.device.release(self))
            self.data.clear()

    def _give_back(self) -> None:
        for scope in reversed(list(self.scopes)):
            scope.close()
        for allocation in self._heap.live() if self._heap else ():
            self.clean_up(allocation.free)

    def _load(self, subgraph: Subgraph) -> tuple[Task, Scope]:
        scope = Scope(self)
        with _closed_on_error(scope), scope.collecting(), self.port.call(origins_of(subgraph.nodes)):
            if self.port.faults:
                strike(self, "compile")
            task = self._registry.hook.tensorbus_load_task(
                subgraph=subgraph, device=self.device, session=self
            )
            if task is None:
                task = self.device.compile(subgraph, self)
            scope.add(_checked(task, f"compile of device {self.device_name}").close)
        return task, scope


@contextlib.contextmanager
def _closed_on_error(scope: Scope) -> Iterator[None]:
    try:
        yield
    except BaseException:
        scope.close()
        raise


def _checked(task: object, source: str) -> Task:
    if not isinstance(task, Task):
        raise PluginError(f"{source} must return a Task, but returned {task!r}")
    return task
