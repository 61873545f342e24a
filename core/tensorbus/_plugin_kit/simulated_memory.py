"""Device memory for simulators, and aligned memory on the host."""

from __future__ import annotations

import itertools
import math
import threading

import numpy as np

from tensorbus._contract import Buffer, Memory
from tensorbus._graph import Array, DType
from tensorbus.errors import DeviceError, OutOfMemoryError

ALIGNMENT = 64


class SimulatedMemory(Memory):
    """Device memory for a simulator: handles are plain numbers, and only `view` shows the bytes."""

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity
        self.used = 0
        self._blocks: dict[int, Array] = {}
        self._handles = itertools.count(1)
        self._lock = threading.RLock()

    def allocate(self, nbytes: int) -> int:
        with self._lock:
            if self.capacity is not None and self.used + nbytes > self.capacity:
                raise out_of_memory(nbytes, self.used, self.capacity)
            handle = next(self._handles)
            self._blocks[handle] = aligned_bytes(nbytes)
            self.used += nbytes
            return handle

    def free(self, handle: int) -> None:
        with self._lock:
            self.used -= self._block(handle).size
            del self._blocks[handle]

    def write(self, handle: int, array: Array) -> None:
        self._view(handle, array.dtype, array.shape)[...] = array

    def read(self, handle: int, out: Array) -> None:
        out[...] = self._view(handle, out.dtype, out.shape)

    def view(self, buffer: Buffer) -> Array:
        """The buffer's contents, in place, for the simulator's kernels."""
        return self._view(buffer.handle, buffer.dtype, buffer.shape)

    def _view(self, handle: int, dtype: DType, shape: tuple[int, ...]) -> Array:
        block, nbytes = self._block(handle), math.prod(shape) * dtype.itemsize
        if nbytes > block.size:
            raise DeviceError(f"{nbytes} bytes do not fit allocation {handle} of {block.size} bytes")
        return np.ndarray(shape, dtype, block)

    def _block(self, handle: int) -> Array:
        try:
            return self._blocks[handle]
        except KeyError:
            raise DeviceError(f"allocation {handle!r} was freed already, or never made") from None


def aligned_bytes(nbytes: int) -> Array:
    """Uninitialised host memory that starts on a cache line."""
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]


def out_of_memory(wanted: int, used: int, capacity: int) -> OutOfMemoryError:
    return OutOfMemoryError(f"out of memory: {wanted:,} bytes wanted, with {used:,} of {capacity:,} in use")
