"""The tensors of `aclruntime`, and the times of their copies."""

from __future__ import annotations

import enum
from typing import Any, ClassVar

import numpy as np

from tensorbus.plugin import Array, DType, TensorbusError
from tensorbus_ascend_sim.acl._machine import machine

HOST = -1

_LINK_BYTES_PER_MILLISECOND = 12e6  # assumed: what PCIe 4.0 with eight lanes carries in practice


class SessionError(TensorbusError, RuntimeError):
    """A failure of `aclruntime` or `ais_bench`, which raise RuntimeError. `code` is ACL's, if any."""


class dtype(enum.IntEnum):
    """An element type, under ACL's number for it."""

    float32 = 0
    float16 = 1
    int8 = 2
    int32 = 3
    uint8 = 4
    int16 = 6
    uint16 = 7
    uint32 = 8
    int64 = 9
    uint64 = 10
    double = 11
    bool = 12

    def __str__(self) -> str:
        return f"dtype.{self.name}"


def element_type(found: DType) -> dtype:
    name = "double" if found.name == "float64" else found.name
    if name not in dtype.__members__:
        raise SessionError(f"a tensor cannot hold {found}")
    return dtype[name]


class MemorySummary:
    """The estimated milliseconds of each copy to and from a device, in the whole process."""

    H2D_time_list: ClassVar[list[float]] = []
    D2H_time_list: ClassVar[list[float]] = []

    @classmethod
    def get_h2d_time_list(cls) -> list[float]:
        return list(cls.H2D_time_list)

    @classmethod
    def get_d2h_time_list(cls) -> list[float]:
        return list(cls.D2H_time_list)

    @classmethod
    def reset(cls) -> None:
        cls.H2D_time_list.clear()
        cls.D2H_time_list.clear()

    get_H2D_time_list, get_D2H_time_list = get_h2d_time_list, get_d2h_time_list


class BaseTensor:
    """An input by its address and its size in bytes."""

    def __init__(self, buf: int = 0, size: int = 0) -> None:
        self.buf = buf
        self.size = size


class Tensor:
    """A copy of an array, on the host or on a device. `np.array(tensor)` reads one that is on the host.

    Attributes:
        device: the device's id, or -1 for the host.
    """

    def __init__(self, array: Any) -> None:
        given = np.asarray(array)
        self.dtype = element_type(given.dtype)
        self.device = HOST
        self._array = np.array(given, given.dtype.newbyteorder("="), order="C")

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def to_device(self, device_id: int) -> None:
        if not 0 <= device_id < (count := len(machine().cards)):
            raise SessionError(f"there is no device {device_id}: the devices are 0 to {count - 1}")
        if self.device == HOST:
            MemorySummary.H2D_time_list.append(self._array.nbytes / _LINK_BYTES_PER_MILLISECOND)
        self.device = device_id

    def to_host(self) -> None:
        if self.device != HOST:
            MemorySummary.D2H_time_list.append(self._array.nbytes / _LINK_BYTES_PER_MILLISECOND)
        self.device = HOST

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.device != HOST and not machine().shares_memory:
            raise SessionError(f"the tensor is on device {self.device}. Call to_host() before reading it.")
        return np.array(self._array, dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return self.__array__().data

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype.name} {self.shape}, device {self.device}>"


def bytes_of(tensor: Tensor | BaseTensor) -> Array:
    """The bytes of an input. A `BaseTensor`'s pointer is checked as pyACL's pointers are."""
    if isinstance(tensor, Tensor):
        return tensor._array.reshape(-1).view(np.uint8)
    if not isinstance(tensor, BaseTensor):
        raise SessionError(f"an input must be a Tensor or a BaseTensor, not {type(tensor).__name__}")
    if tensor.size <= 0:
        return np.zeros(0, np.uint8)
    return machine().addresses.span(tensor.buf, tensor.size, "the BaseTensor", write=False).data
