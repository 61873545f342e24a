"""What one request holds while it runs: workspaces, tensors in device memory, and unfinished launches."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus._contract import Buffer, GrowingArray, Launch, Plan, Step
from tensorbus._device import Allocation, Deadline, DeviceSession, Garbage, Heap, heap_of, to_host
from tensorbus._graph import Array, DType
from tensorbus._plugin_kit import aligned_bytes
from tensorbus._tensors import host_layout
from tensorbus.errors import OutOfMemoryError, TensorbusError

_BYTES = np.dtype(np.uint8)
_NO_WORKSPACE = (None, 0, -1)

# Each keeps its tensors allocated, so a long loop must not run far ahead of the device.
_MOST_UNFINISHED = 8


@dataclass(slots=True, eq=False)
class LaunchTarget:
    """The session and the memory in which a call node launches.

    Attributes:
        heap: where the launch's tensors are, or None for the host.
        nodes: the user's, to name in errors.
        sources: for each input, its position among the node's tensors, and whether a later stage wants it
            in this memory again.
    """

    session: DeviceSession
    heap: Heap | None
    nodes: Sequence[str]
    sources: Sequence[tuple[int, bool]]


@dataclass(eq=False)
class _UnfinishedLaunch:
    """A launch that returned before its work ended, and all that the work still uses."""

    target: LaunchTarget
    kept: list[Any]


class RequestContext(Launch):
    """The core's implementation of `Launch`. One serves all launches of a request, and is then reused.

    A buffer is freed after the stage that drops the last reference to it. Whatever is left at the end of
    the request, as after an error, is freed then.
    """

    __slots__ = (
        "_allocated",
        "_copies",
        "_heap",
        "_in_use",
        "_room",
        "_target",
        "_workspaces",
        "deadline",
        "garbage",
        "request",
        "timed",
        "unfinished",
        "workspace",
        "workspace_address",
    )

    def __init__(self, garbage: Garbage) -> None:
        self.timed = False
        self.garbage = garbage
        self.deadline: Deadline | None = None
        self.unfinished: deque[_UnfinishedLaunch] = deque()
        self._target: Any = None
        self._heap: Heap | None = None
        self._room = -1
        self._in_use: list[Any] = []
        self._allocated: set[Allocation] = set()
        self._copies: dict[tuple[int, Heap | None], tuple[Any, weakref.ref[Any]]] = {}
        self._workspaces: dict[Heap | None, tuple[Any, int, int]] = {}

    def launch(self, target: LaunchTarget, plan: Plan, tensors: Sequence[Any], owner: object) -> Any:
        """Bring the inputs to the device, and launch a plan. `owner` keeps the plan's resources alive."""
        if target is not self._target or plan.workspace_bytes > self._room:
            self._enter(target, plan.workspace_bytes)
        on_host = target.heap is None
        inputs: list[Any] = []
        for index, again in target.sources:  # a comprehension costs a call, and small models notice
            tensor = tensors[index]
            is_ready = on_host and type(tensor) is np.ndarray and tensor.flags.carray
            if not is_ready and not (type(tensor) is GrowingArray and len(inputs) in plan.growing_inputs):
                tensor = self._fetch(tensor, again)
            inputs.append(tensor)
        session = target.session
        if on_host:
            return session.shared.call(session, "launch", target.nodes, plan.launch, inputs, self)
        self._in_use = [owner, *inputs]
        results = session.shared.call(session, "launch", target.nodes, plan.launch, inputs, self)
        self._in_use = []
        while len(self.unfinished) > _MOST_UNFINISHED:
            self._wait_for_oldest()
        return results

    @property
    def aborted(self) -> bool:
        return self.deadline is not None and self.deadline.abandoned_at is not None

    def defer(self, wait: Callable[[], object]) -> None:
        if self._heap is None:  # any stage may read a host array without asking
            wait()
        else:
            work = _UnfinishedLaunch(self._target, self._in_use)
            self.unfinished.append(work)
            self._target.session.unfinished[work] = wait
            if self.deadline is not None:
                self.deadline.unfinished[work] = self._target.session.shared

    def allocate(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        if self._heap is None:
            return np.empty(shape, dtype)
        buffer = self._allocate(self._heap, dtype, shape)
        self._allocated.add(buffer.owner.allocation)
        self._in_use.append(buffer)
        return buffer

    def read(self, tensor: Any) -> Array:
        if self.unfinished and type(tensor) is Buffer:
            self.wait(heap_of(tensor))
        array: Array = to_host(tensor)
        return array

    def write(self, array: Array) -> Any:
        if self._heap is None:
            return array
        buffer = self.allocate(array.dtype, array.shape)
        self._heap.write(buffer, array)
        return buffer

    def record(self, step: Step, start_ns: int, end_ns: int) -> None:
        """Do nothing. A profiler passes the plan a launch of its own, which does record."""

    def count(self, step: Step, counter: str, amount: int) -> None:
        if amount:
            self._target.session.count((step.label, step.nodes, counter), int(amount))

    def wait(self, heap: Heap | None = None) -> None:
        """Wait for the unfinished launches: all, or up to the last in one memory."""
        while any(heap in (None, work.target.heap) for work in self.unfinished):
            self._wait_for_oldest()

    def fetch_results(self, tensors: Sequence[Any]) -> list[Any]:
        """The request's outputs on the host, once all its work has ended."""
        self.wait()
        self._target = self._heap = None
        return [self._fetch(tensor) if type(tensor) is Buffer else tensor for tensor in tensors]

    def collect(self) -> None:
        """Give back what nothing refers to any more."""
        self.garbage.collect()
        if len(self._allocated) > 64:  # or a long loop would remember every allocation
            self._allocated = {each for each in self._allocated if each.finalizer is not None}

    def finish(self, kept: Iterable[Any]) -> None:
        """Wait for the request's launches, and free what it allocated except the `kept` tensors.

        If a device is stuck, this is left to the next request.
        """
        self._allocated.difference_update(each.owner.allocation for each in kept if type(each) is Buffer)
        while self.unfinished:
            if self.unfinished[0].target.session.shared.is_stuck():
                return
            with contextlib.suppress(TensorbusError):  # it must not hide why the request has failed
                self._wait_for_oldest()
        self._copies.clear()
        self._in_use = []
        self.garbage.update(filter(None, [each.finalizer for each in self._allocated]))
        self._allocated.clear()
        self.garbage.collect()

    def free_workspaces(self) -> None:
        self.finish(())
        if not self.unfinished:
            self._target = self.workspace = None
            for heap in list(self._workspaces):
                self._free_workspace(heap)

    def forget_other_threads(self) -> None:
        """In a forked child, count a device with unfinished work as lost, since that work will never end."""
        while self.unfinished:
            work = self.unfinished.pop()
            work.target.session.unfinished.pop(work, None)
            work.target.session.generation.lost = True

    @property
    def has_workspace(self) -> bool:
        return bool(self._workspaces)

    @property
    def host_workspace_bytes(self) -> int:
        return max(self._workspaces.get(None, _NO_WORKSPACE)[2], 0)

    def _enter(self, target: LaunchTarget, nbytes: int) -> None:
        """Get ready to launch on a device. All plans in one memory share one workspace."""
        heap = target.heap
        if self._workspaces.get(heap, _NO_WORKSPACE)[2] < nbytes and (nbytes or heap is None):
            self._target = self.workspace = None  # never hold both the old one and the new
            self._grow_workspace(heap, target.nodes, nbytes)
        self.workspace, self.workspace_address, self._room = self._workspaces.get(heap, (None, 0, 0))
        self._heap, self._target = heap, target

    def _grow_workspace(self, heap: Heap | None, nodes: Sequence[str], nbytes: int) -> None:
        if heap is not None:
            self.wait(heap)
        elif self.host_workspace_bytes:  # shapes are growing, and a new block faults all its pages in again
            nbytes = max(nbytes, self.host_workspace_bytes * 5 // 4)
        for each in [each for each in self._workspaces if each is heap or (each is not None and each.lost)]:
            self._free_workspace(each)
        if heap is None:
            workspace = aligned_bytes(nbytes)
            self._workspaces[None] = (workspace, workspace.ctypes.data, nbytes)
        else:
            self._workspaces[heap] = (self._allocate(heap, _BYTES, (nbytes,), nodes), 0, nbytes)

    def _free_workspace(self, heap: Heap | None) -> None:
        workspace = self._workspaces.pop(heap)[0]
        if heap is not None and (finalizer := workspace.owner.allocation.finalizer) is not None:
            self.garbage.add(finalizer)
            self.garbage.collect()

    def _allocate(
        self, heap: Heap, dtype: DType, shape: tuple[int, ...], nodes: Sequence[str] = ()
    ) -> Buffer:
        nodes = nodes or self._target.nodes
        if self.unfinished:
            try:
                return heap.allocate(dtype, shape, nodes)
            except OutOfMemoryError:  # launches that have ended by now may hold the room
                if not any(work.target.heap is heap for work in self.unfinished):
                    raise
                self.wait(heap)
                self.garbage.collect(inside=heap.device)
        return heap.allocate(dtype, shape, nodes)

    def _fetch(self, tensor: Any, again: bool = False) -> Any:
        """Bring a tensor to the current device's memory. The copy is kept if it will be wanted `again`."""
        if type(tensor) is GrowingArray:
            tensor = np.asarray(tensor)
        if type(tensor) is np.ndarray:
            if self._heap is None:
                return host_layout(tensor)
        elif type(tensor) is not Buffer or heap_of(tensor) is self._heap:
            return tensor
        copies, key = self._copies, (id(tensor), self._heap)
        found = copies.get(key) if again else copies.pop(key, None)
        if found is not None:
            return found[0]
        copy = self.write(host_layout(self.read(tensor)))
        if again:
            copies[key] = (copy, weakref.ref(tensor, functools.partial(copies.pop, key)))
        return copy

    def _wait_for_oldest(self) -> None:
        work = self.unfinished[0]
        session = work.target.session
        try:
            session.finish(work, work.target.nodes)
        finally:
            if work not in session.unfinished:  # it still is after Ctrl-C
                self.unfinished.popleft()
                if self.deadline is not None:
                    self.deadline.unfinished.pop(work, None)
