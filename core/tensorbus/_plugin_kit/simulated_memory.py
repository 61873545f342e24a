"""Device memory for simulators, and aligned memory on the host."""

from __future__ import annotations

import math

import numpy as np

from tensorbus._contract import Buffer, Memory
from tensorbus._graph import Array, DType
from tensorbus._locks import fork_safe_lock
from tensorbus.errors import DeviceError, OutOfMemoryError

ALIGNMENT = 64


class SimulatedMemory(Memory):
    """A ready-made `Memory` for simulators, backed by host arrays.

    Its handles are plain numbers, so kernels reach a buffer's bytes through `view`. Using a freed handle, or
    going past the end of an allocation, raises `DeviceError`.

    Attributes:
        capacity: its size in bytes, or None for no limit.
        used: the bytes that are allocated now.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity
        self.used = 0
        self._blocks: dict[int, Array] = {}
        self._latest = 0
        self._lock = fork_safe_lock()

    def allocate(self, nbytes: int) -> int:
        handle = 0
        try:
            with self._lock:
                if self.capacity is not None and self.used + nbytes > self.capacity:
                    raise out_of_memory(nbytes, self.used, self.capacity)
                block = self._new_block(nbytes)
                handle = self._latest = self._latest + 1
                self._blocks[handle] = block
                self.used += nbytes
            return handle
        except BaseException:  # after Ctrl-C, nobody would have the handle
            if handle:
                SimulatedMemory.free(self, handle)
            raise

    def free(self, handle: int) -> None:
        with self._lock:
            self.used -= self._block(handle).size
            del self._blocks[handle]

    def write(self, handle: int, array: Array) -> None:
        self._view(handle, array.dtype, array.shape)[...] = array

    def read(self, handle: int, out: Array) -> None:
        out[...] = self._view(handle, out.dtype, out.shape)

    def view(self, buffer: Buffer) -> Array:
        """A writable NumPy array over a buffer's bytes, without a copy."""
        return self._view(buffer.handle, buffer.dtype, buffer.shape, buffer.offset)

    def is_allocated(self, handle: int) -> bool:
        """Whether a handle has been allocated and not yet freed."""
        return handle in self._blocks

    def _new_block(self, nbytes: int) -> Array:
        return aligned_bytes(nbytes)

    def _view(self, handle: int, dtype: DType, shape: tuple[int, ...], offset: int = 0) -> Array:
        block, end = self._block(handle), offset + math.prod(shape) * dtype.itemsize
        if end > block.size:
            raise DeviceError(f"{end} bytes do not fit allocation {handle} of {block.size} bytes")
        return np.ndarray(shape, dtype, block, offset)

    def _block(self, handle: int) -> Array:
        try:
            return self._blocks[handle]
        except KeyError:
            raise DeviceError(f"allocation {handle!r} was freed already, or never made") from None


def aligned_bytes(nbytes: int) -> Array:
    """Allocate an uninitialised uint8 array whose address is a multiple of 64."""
    block = np.empty(nbytes + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + nbytes]


def out_of_memory(wanted: int, used: int, capacity: int) -> OutOfMemoryError:
    return OutOfMemoryError(f"out of memory: {wanted:,} bytes wanted, with {used:,} of {capacity:,} in use")
