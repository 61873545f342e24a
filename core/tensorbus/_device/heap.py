"""One session's allocations in a device's own memory."""

from __future__ import annotations

import contextlib
import dis
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tensorbus._contract import Buffer, Memory, oversize, padded_size
from tensorbus._device.calls import Caller, OversizeError
from tensorbus._device.garbage import Finalizer, Garbage
from tensorbus._device.scope import own
from tensorbus._device.shared_device import SharedDevice
from tensorbus._graph import Array, DType
from tensorbus._locks import fork_safe_lock
from tensorbus._plugin_kit import SimulatedMemory, out_of_memory
from tensorbus._tensors import host_layout
from tensorbus.errors import DeviceError, InvalidParameterError, TensorbusWarning

_NO_HANDLE = object()


@dataclass(eq=False, slots=True)
class Allocation:
    """One allocation in a device's memory. `nodes` are the user's nodes that it is for, which errors name."""

    is_memory: ClassVar[bool] = True

    heap: Heap
    device: SharedDevice
    nbytes: int
    nodes: Sequence[str]
    is_weight: bool
    handle: Any = _NO_HANDLE
    finalizer: Finalizer | None = None

    def free(self) -> None:
        self.heap.free(self)

    def discard(self) -> None:
        """Free the allocation. A failure only warns, so that clean-up never hides an earlier error."""
        try:
            self.heap.free(self)
        except DeviceError as error:
            warnings.warn(f"could not free memory: {error}", TensorbusWarning, stacklevel=2)


class Lease:
    """The `owner` of every buffer over one allocation. Once it is collected, the allocation can be freed."""

    __slots__ = ("__weakref__", "allocation")

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation


@dataclass
class MemoryCounts:
    """One session's use of a device's own memory, in bytes: now, at the peak, and copied in and out."""

    capacity: int | None
    used: int = 0
    weights: int = 0
    peak: int = 0
    written: int = 0
    read: int = 0


class _Account:
    """The bytes that all sessions have in one memory."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory  # so that its id stays its own
        self.used = 0
        self.lock = fork_safe_lock()


class Heap:
    """One session's allocator in a device's memory. It counts bytes, and frees each allocation only once."""

    def __init__(self, device: SharedDevice, caller: Caller, memory: Memory, garbage: Garbage) -> None:
        self.device = device
        self.memory = memory
        self.counts = MemoryCounts(memory.capacity)
        self._caller = caller
        self._garbage = garbage
        self._account: _Account = device.accounts.setdefault(id(memory), _Account(memory))
        self._live: set[Allocation] = set()

    @property
    def lost(self) -> bool:
        return self._caller.generation.lost

    def allocate(
        self, dtype: DType, shape: tuple[int, ...], nodes: Sequence[str] = (), *, is_weight: bool = False
    ) -> Buffer:
        """Allocate a buffer. A weight is freed with the current scope, and any other once it is dropped."""
        dtype, shape = np.dtype(dtype), tuple(shape)
        nbytes = padded_size(self.memory, math.prod(shape) * dtype.itemsize)
        allocation = Allocation(self, self.device, nbytes, nodes, is_weight)
        lease = Lease(allocation)
        if is_weight:
            own(allocation.free)
        else:
            allocation.finalizer = self._garbage.watch(lease, allocation)
        self.device.call(self._caller, "allocate", nodes, self._allocate, allocation)
        return Buffer(allocation.handle, dtype, shape, lease)

    def free(self, allocation: Allocation) -> None:
        if allocation in self._live:
            self.device.call(self._caller, "release", allocation.nodes, self._free, allocation)

    def write(self, buffer: Buffer, array: Array) -> None:
        """Fill a buffer that has just been allocated."""
        self.device.call(self._caller, "copy", buffer.owner.allocation.nodes, self._write, buffer, array)

    def read(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        self.device.call(self._caller, "copy", buffer.owner.allocation.nodes, self._read, buffer, array)
        return array

    def live(self) -> set[Allocation]:
        return self._live.copy()

    def _allocate(self, allocation: Allocation) -> None:
        account, nbytes, capacity = self._account, allocation.nbytes, self.memory.capacity
        if reason := oversize(self.memory, nbytes):
            raise OversizeError(f"a tensor needs {reason}")
        try:
            with account.lock:
                if nbytes and capacity is not None and account.used + nbytes > capacity:
                    raise out_of_memory(nbytes, account.used, capacity)
                self._count(allocation, 1)
            allocation.handle = self.memory.allocate(nbytes)
        except BaseException:
            if allocation.handle is _NO_HANDLE:
                self._forget(allocation)
            raise
        self.counts.peak = max(self.counts.peak, self.counts.used)

    def _free(self, allocation: Allocation) -> None:
        handle = _NO_HANDLE
        try:
            with self._account.lock:  # whoever takes the handle frees it
                handle, allocation.handle = allocation.handle, _NO_HANDLE
            if handle is not _NO_HANDLE and not self._is_wiped():
                self.memory.free(handle)
        except Exception:
            if not self.lost:
                self._forget(allocation)
                raise
        except BaseException as interrupt:
            # Putting the handle back would not do: another thread may have found none, and moved on.
            is_ours = handle is not _NO_HANDLE and not self._is_wiped()
            if is_ours and _is_still_allocated(self.memory, handle, interrupt):
                with contextlib.suppress(Exception):
                    self.memory.free(handle)
            raise
        self._forget(allocation)

    def _is_wiped(self) -> bool:
        return self.lost and self.device.resets

    def _forget(self, allocation: Allocation) -> None:
        with self._account.lock:
            if allocation in self._live:
                self._count(allocation, -1)
        allocation.finalizer = None

    def _count(self, allocation: Allocation, sign: int) -> None:
        """Add or remove an allocation. Only the last line is a call, so Ctrl-C cannot leave it half done."""
        change = sign * allocation.nbytes
        self._account.used += change
        self.counts.used += change
        self.counts.weights += change * allocation.is_weight
        (self._live.add if sign > 0 else self._live.remove)(allocation)

    def _write(self, buffer: Buffer, array: Array) -> None:
        self._require_live(buffer)
        self.memory.write(buffer.handle, host_layout(array))
        with self._account.lock:
            self.counts.written += array.nbytes

    def _read(self, buffer: Buffer, array: Array) -> None:
        self._require_live(buffer)
        if buffer.offset:
            self.memory.read_at(buffer.handle, buffer.offset, array)
        else:
            self.memory.read(buffer.handle, array)
        with self._account.lock:
            self.counts.read += array.nbytes

    def _require_live(self, buffer: Buffer) -> None:
        if buffer.owner.allocation not in self._live:
            raise InvalidParameterError(
                f"this tensor on {self.device.label} was freed with its model or task"
            )


def _is_still_allocated(memory: Memory, handle: Any, interrupt: BaseException) -> bool:
    """Whether Ctrl-C kept a `free` from happening. In doubt, a leak is better than a second free."""
    if isinstance(memory, SimulatedMemory):
        return memory.is_allocated(handle)
    code = getattr(memory.free, "__code__", None)
    if code is None or interrupt.__traceback__ is None:
        return False
    inner = interrupt.__traceback__.tb_next
    if inner is None or inner.tb_frame.f_code is not code:  # it was not called yet
        return True
    return inner.tb_next is None and dis.opname[code.co_code[inner.tb_lasti]] == "RESUME"


def heap_of(buffer: Buffer) -> Heap:
    lease: Lease = buffer.owner
    return lease.allocation.heap


def is_lost(tensor: Any) -> bool:
    return type(tensor) is Buffer and heap_of(tensor).lost


def to_host(tensor: Any) -> Any:
    """Copy a `Buffer` to a host array. Anything else is on the host already, and is returned as it is."""
    return heap_of(tensor).read(tensor) if type(tensor) is Buffer else tensor
