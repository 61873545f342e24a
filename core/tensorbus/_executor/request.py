"""What one request holds while it runs: workspaces, and tensors in device memory."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorbus._contract import Buffer, Launch, Step
from tensorbus._device import Allocation, DeviceSession, Heap, heap_of, to_host
from tensorbus._graph import Array, DType
from tensorbus._plugin_kit import aligned_bytes
from tensorbus._tensors import host_layout

Item = TypeVar("Item")

_BYTES = np.dtype(np.uint8)
_NO_WORKSPACE = (None, 0, -1)


class RequestContext(Launch):
    """Serves as the `Launch` of each task of a request in turn, and is then kept for the next request.

    A buffer is freed after the stage that drops the last reference to it. Whatever is left at the end of
    the request, as after an error, is freed then.
    """

    __slots__ = (
        "_allocated",
        "_copies",
        "_workspaces",
        "garbage",
        "heap",
        "nodes",
        "request",
        "session",
        "timed",
        "workspace",
        "workspace_address",
    )

    session: DeviceSession
    nodes: Sequence[str]

    def __init__(self, garbage: deque[Allocation]) -> None:
        self.heap: Heap | None = None
        self.timed = False
        self.garbage = garbage
        self._allocated: dict[Allocation, weakref.finalize[..., Any]] = {}
        self._copies: dict[tuple[int, Heap | None], tuple[Any, weakref.ref[Any]]] = {}
        self._workspaces: dict[Heap | None, tuple[Any, int, int]] = {}

    def enter(
        self, session: DeviceSession, heap: Heap | None, nodes: Sequence[str], workspace_bytes: int
    ) -> None:
        """Get ready to launch on a device. All plans in one memory share one workspace."""
        self.session = session
        self.heap = heap
        self.nodes = nodes
        self.workspace, self.workspace_address, size = self._workspaces.get(heap, _NO_WORKSPACE)
        if size < workspace_bytes and (workspace_bytes or heap is None):
            self._grow_workspace(workspace_bytes)

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        if self.heap is None:
            return np.empty(shape, dtype)
        buffer = self.heap.allocate(dtype, shape, self.nodes)
        allocation = buffer.owner.allocation
        # Only queued here: the last reference may go on any thread, under any device's lock.
        self._allocated[allocation] = weakref.finalize(buffer.owner, self.garbage.append, allocation)
        return buffer

    def read(self, tensor: Any) -> Array:
        array: Array = to_host(tensor)
        return array

    def write(self, array: Array) -> Any:
        if self.heap is None:
            return array
        buffer = self.allocate(array.dtype, array.shape)
        self.heap.write(buffer, array)
        return buffer

    def fetch(self, tensor: Any, again: bool = False) -> Any:
        """The tensor in the memory of the device entered. A copy is kept if it will be wanted `again`."""
        if type(tensor) is np.ndarray:
            if self.heap is None:
                return tensor if tensor.flags.carray else host_layout(tensor)
        elif type(tensor) is not Buffer or heap_of(tensor) is self.heap:
            return tensor
        copies, key = self._copies, (id(tensor), self.heap)
        found = copies.get(key) if again else copies.pop(key, None)
        if found is not None:
            return found[0]
        copy = self.write(host_layout(to_host(tensor)))
        if again:
            copies[key] = (copy, weakref.ref(tensor, lambda _: copies.pop(key, None)))
        return copy

    def fetch_results(self, tensors: Sequence[Any]) -> list[Any]:
        self.heap = None
        return [self.fetch(tensor) if type(tensor) is Buffer else tensor for tensor in tensors]

    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        """Nobody is timing: a profiler gives the plan a launch of its own."""

    def count(self, step: Step, counter: str, amount: int) -> None:
        if amount:
            with self.session.counters_lock:
                self.session.counters[step.label, step.nodes, counter] += int(amount)

    def collect(self) -> None:
        """Free the buffers that nothing refers to any more."""
        for allocation in drain(self.garbage):
            self._allocated.pop(allocation, None)
            allocation.heap.discard(allocation)

    def finish(self, kept: Iterable[Any]) -> None:
        """Free all that the request allocated, but for the `kept` tensors."""
        self._copies.clear()
        for tensor in kept:
            if type(tensor) is Buffer:
                self._allocated.pop(tensor.owner.allocation, None)
        while self._allocated:
            allocation, finalizer = self._allocated.popitem()
            finalizer.detach()
            allocation.heap.discard(allocation)
        self.collect()  # a program of one stage never does, and the queue would grow with each request

    def free_workspaces(self) -> None:
        for heap, (workspace, _, _) in self._workspaces.items():
            if heap is not None:
                heap.discard(workspace.owner.allocation)
        self._workspaces.clear()
        self.workspace = None

    def forget_workspace(self, heap: Heap) -> None:
        self._workspaces.pop(heap, None)

    @property
    def host_workspace_bytes(self) -> int:
        return max(self._workspaces.get(None, _NO_WORKSPACE)[2], 0)

    def _grow_workspace(self, nbytes: int) -> None:
        outgrown = self._workspaces.pop(self.heap, _NO_WORKSPACE)[0]
        if self.heap is None:
            self.workspace = outgrown = None  # never hold both
            self.workspace = aligned_bytes(nbytes)
            self.workspace_address = self.workspace.ctypes.data
        else:
            if outgrown is not None:
                outgrown.owner.allocation.free()
            self.workspace = self.heap.allocate(_BYTES, (nbytes,), self.nodes)
        self._workspaces[self.heap] = (self.workspace, self.workspace_address, nbytes)


def drain(queue: deque[Item]) -> Iterable[Item]:
    """Empty a queue that other threads fill and empty too."""
    while True:
        try:
            yield queue.popleft()
        except IndexError:
            return
