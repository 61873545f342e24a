"""The interface to a device's own memory, and the tensors in it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tensorbus._graph import Array, DType, format_shape
from tensorbus.errors import InvalidParameterError


class Buffer:
    """A tensor in a device's own memory, in C order. Get one from `allocate` or `upload`.

    `Session`, `Binding` and `Launch` all allocate buffers. The core rejects an output that a device
    constructed itself.

    Attributes:
        handle: what `Memory.allocate` returned for the allocation that holds it.
        dtype: its element type.
        shape: its shape.
        offset: the byte of the allocation at which it starts. This is 0 unless the device made a `view`.
        owner: the core's record of the allocation. Leave it alone.
    """

    __slots__ = ("__weakref__", "dtype", "handle", "offset", "owner", "shape")

    def __init__(
        self, handle: Any, dtype: DType, shape: tuple[int, ...], owner: Any = None, offset: int = 0
    ) -> None:
        self.handle = handle
        self.dtype = dtype
        self.shape = shape
        self.owner = owner
        self.offset = offset

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> Buffer:
        """A buffer over the same bytes. Spell the shape out, without -1, and keep the number of elements."""
        return Buffer(self.handle, self.dtype, shape, self.owner, self.offset)

    def view(self, dtype: DType, shape: tuple[int, ...], offset: int = 0) -> Buffer:
        """A buffer over a part of this one, from byte `offset` on. It keeps the whole allocation alive."""
        view = Buffer(self.handle, np.dtype(dtype), tuple(shape), self.owner, self.offset + offset)
        if offset < 0 or min(shape, default=0) < 0 or offset + view.nbytes > self.nbytes:
            raise InvalidParameterError(f"{view!r} at byte {offset:,} does not lie within {self!r}")
        return view

    def __repr__(self) -> str:
        return f"Buffer({self.dtype.name} {format_shape(self.shape)})"


class Memory(ABC):
    """The base class of a device's own memory, through which the core allocates and copies tensors.

    The core frees each handle exactly once, also after an error. `SimulatedMemory` is a ready-made one.

    Attributes:
        capacity: the most bytes that the core may have allocated at a time, or None for no limit.
        alignment: the core rounds the size of each allocation up to a multiple of this. It asks for zero
            bytes only if this is 1.
        largest_allocation: the most bytes in one allocation, or None for no limit. Work that needs more goes
            to a later device.
    """

    capacity: int | None = None
    alignment: int = 1
    largest_allocation: int | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Allocate `nbytes` and return a handle of any type, or raise `OutOfMemoryError`."""

    @abstractmethod
    def free(self, handle: Any) -> None:
        """Free an allocation."""

    @abstractmethod
    def write(self, handle: Any, array: Array) -> None:
        """Copy a C-contiguous host array to the start of an allocation."""

    @abstractmethod
    def read(self, handle: Any, out: Array) -> None:
        """Fill a C-contiguous host array from the start of an allocation."""

    def read_at(self, handle: Any, offset: int, out: Array) -> None:
        """Fill a host array from byte `offset` of an allocation on, to read a `Buffer.view`.

        The default also copies the bytes before `offset`, so override it if the device can skip them.
        """
        prefix = np.empty(offset + out.nbytes, np.uint8)
        self.read(handle, prefix)
        out[...] = np.ndarray(out.shape, out.dtype, prefix, offset)


def padded_size(memory: Memory, nbytes: int) -> int:
    """The size of the allocation that holds a tensor of `nbytes`."""
    unit = memory.alignment
    return nbytes if unit == 1 else max(-(-nbytes // unit), 1) * unit


def oversize(memory: Memory | None, nbytes: int) -> str:
    """Why a memory cannot hold a tensor of `nbytes` in one allocation, or "" if it can."""
    if memory is None or memory.largest_allocation is None:
        return ""
    if (size := padded_size(memory, nbytes)) <= memory.largest_allocation:
        return ""
    return f"{size:,} bytes, and one allocation holds at most {memory.largest_allocation:,}"
