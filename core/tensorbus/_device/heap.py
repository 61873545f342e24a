"""One model's allocations in a device's own memory."""

from __future__ import annotations

import functools
import math
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorbus._contract import Buffer, Memory
from tensorbus._device.faults import strike
from tensorbus._device.shared_device import StaleError
from tensorbus._graph import Array, DType
from tensorbus._tensors import host_layout
from tensorbus.errors import DeviceError, InvalidParameterError, TensorbusWarning

if TYPE_CHECKING:
    from tensorbus._device.session import DeviceSession


@dataclass(eq=False)
class Allocation:
    heap: Heap
    handle: Any
    nbytes: int
    nodes: Sequence[str] = ()
    is_weight: bool = False

    def free(self) -> None:
        self.heap.free(self)


class Lease:
    """The `owner` of every buffer over one allocation. When the last of them goes, so does this."""

    __slots__ = ("__weakref__", "allocation")

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation


class Heap:
    """Allocates, copies and counts. It frees each allocation once, however often it is asked to.

    Attributes:
        lost: the device has been lost, so the allocations are only good for freeing.
    """

    def __init__(self, session: DeviceSession, memory: Memory) -> None:
        self.port = session.port
        self.lost = False
        self._session = session
        self.memory = memory
        self.used_bytes = 0
        self.peak_bytes = 0
        self.written_bytes = 0
        self.read_bytes = 0
        self._live: set[Allocation] = set()
        self._lock = threading.RLock()

    def allocate(self, dtype: DType, shape: tuple[int, ...], nodes: Sequence[str] = ()) -> Buffer:
        """`nodes` are those that the buffer is for, to name in errors."""
        dtype, shape = np.dtype(dtype), tuple(shape)
        nbytes = math.prod(shape) * dtype.itemsize
        with self.port.call(nodes):
            if self.port.faults:
                strike(self._session, "allocate")
            self.port.reserve(self.memory, nbytes)
            try:
                allocation = Allocation(self, self.memory.allocate(nbytes), nbytes, nodes)
            except BaseException:
                self.port.reserve(self.memory, -nbytes)
                raise
        with self._lock:
            self._live.add(allocation)
            self.used_bytes += nbytes
            self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return Buffer(allocation.handle, dtype, shape, Lease(allocation))

    def free(self, allocation: Allocation) -> None:
        if allocation not in self._live:
            return
        with self.port.call(allocation.nodes):
            with self._lock:
                if allocation not in self._live:
                    return
                self._live.remove(allocation)
                self.used_bytes -= allocation.nbytes
            try:
                self.memory.free(allocation.handle)
            except Exception:
                if not self.lost:
                    raise
            finally:
                self.port.reserve(self.memory, -allocation.nbytes)

    def discard(self, allocation: Allocation) -> None:
        """Free while cleaning up, where a device's failure must not hide an earlier one."""
        self.port.tidy(functools.partial(self._free_or_warn, allocation))

    def _free_or_warn(self, allocation: Allocation) -> None:
        try:
            self.free(allocation)
        except DeviceError as error:
            warnings.warn(f"could not free memory: {error}", TensorbusWarning, stacklevel=2)

    def write(self, buffer: Buffer, array: Array) -> None:
        with self.port.call(buffer.owner.allocation.nodes):
            self._before_copy(buffer)
            self.memory.write(buffer.handle, host_layout(array))
        with self._lock:
            self.written_bytes += array.nbytes

    def read(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        with self.port.call(buffer.owner.allocation.nodes):
            self._before_copy(buffer)
            self.memory.read(buffer.handle, array)
        with self._lock:
            self.read_bytes += array.nbytes
        return array

    def live(self) -> list[Allocation]:
        with self._lock:
            return list(self._live)

    def _before_copy(self, buffer: Buffer) -> None:
        if self.lost:
            raise StaleError("the device was lost, and this tensor with it")
        if buffer.owner.allocation not in self._live:
            raise InvalidParameterError(f"this tensor on {self.port.label} was freed with its model or task")
        if self.port.faults:
            strike(self._session, "copy")


def heap_of(buffer: Buffer) -> Heap:
    lease: Lease = buffer.owner
    return lease.allocation.heap


def is_lost(tensor: Any) -> bool:
    return type(tensor) is Buffer and heap_of(tensor).lost


def to_host(tensor: Any) -> Any:
    """A buffer's contents. Anything else is on the host already."""
    return heap_of(tensor).read(tensor) if type(tensor) is Buffer else tensor
