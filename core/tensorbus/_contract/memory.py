"""Memory that belongs to a device."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

from tensorbus._graph import Array, DType, format_shape


class Buffer:
    """A tensor in a device's memory, in C order. `handle` is what `Memory.allocate` returned."""

    __slots__ = ("__weakref__", "dtype", "handle", "owner", "shape")

    def __init__(self, handle: Any, dtype: DType, shape: tuple[int, ...], owner: Any = None) -> None:
        self.handle = handle
        self.dtype = dtype
        self.shape = shape
        self.owner = owner

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> Buffer:
        """The same allocation under another shape."""
        return Buffer(self.handle, self.dtype, shape, self.owner)

    def __repr__(self) -> str:
        return f"Buffer({self.dtype.name} {format_shape(self.shape)})"


class Memory(ABC):
    """The four calls through which the core moves tensors to and from a device.

    The core frees each handle exactly once, also after an error, and never asks for more than
    `capacity` bytes at a time. It may ask for zero bytes.
    """

    capacity: int | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """Return a handle of any type, or raise `OutOfMemoryError`."""

    @abstractmethod
    def free(self, handle: Any) -> None:
        """Give an allocation back."""

    @abstractmethod
    def write(self, handle: Any, array: Array) -> None:
        """Copy a C-contiguous host array to the start of an allocation."""

    @abstractmethod
    def read(self, handle: Any, out: Array) -> None:
        """Fill a C-contiguous host array from the start of an allocation."""
