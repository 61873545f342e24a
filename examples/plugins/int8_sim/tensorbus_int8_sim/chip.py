"""Python bindings, through ctypes, for the C simulator that `src/chip.h` declares."""

from __future__ import annotations

import ctypes
import functools
from ctypes import byref, c_double, c_int64, c_void_p
from pathlib import Path

from tensorbus.plugin import Array, DeviceError, Memory, OutOfMemoryError

DEEPEST = 65536

_ERRORS = {
    1: (DeviceError, "the chip was re-entered"),
    2: (OutOfMemoryError, "the chip has no free range that large"),
    3: (DeviceError, "the range is in no allocation"),
    4: (DeviceError, "the chip cannot take this shape"),
}


class Conversion(ctypes.Structure):
    """The arguments of a quantise or dequantise instruction, laid out as in `chip.h`."""

    _fields_ = (*((name, c_int64) for name in ("source", "target", "count", "zero")), ("scale", c_double))


class Convolution(ctypes.Structure):
    """The arguments of a convolve instruction, laid out as in `chip.h`."""

    _fields_ = (
        *((name, c_int64) for name in ("x", "weights", "gains", "offsets", "y", "x_zero", "y_zero", "relu")),
        *((name, c_int64) for name in ("batch", "groups", "channels", "filters")),
        *((name, c_int64 * 2) for name in ("input", "output", "kernel", "strides", "dilations", "pads")),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).with_name("libchip.so")))
    library.chip_open.restype = c_void_p
    library.chip_close.restype = None
    return library


class Chip(Memory):
    """One simulated chip and its memory, powered on at first use. A handle is an address in that memory."""

    capacity: int

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._pointer = c_void_p()

    def power_on(self) -> None:
        if not self._pointer:
            self._pointer = c_void_p(_library().chip_open(c_int64(self.capacity)))
        if not self._pointer:
            raise OutOfMemoryError(f"the host has no room for the chip's {self.capacity:,} bytes")

    def power_off(self) -> None:
        if self._pointer:
            _library().chip_close(self._pointer)
            self._pointer = c_void_p()

    def allocate(self, nbytes: int) -> int:
        address = c_int64()
        self._call("allocate", c_int64(nbytes), byref(address))
        return address.value

    def free(self, handle: int) -> None:
        self._call("free", c_int64(handle))

    def write(self, handle: int, array: Array) -> None:
        self._call("write", c_int64(handle), c_void_p(array.ctypes.data), c_int64(array.nbytes))

    def read(self, handle: int, out: Array) -> None:
        self._call("read", c_int64(handle), c_void_p(out.ctypes.data), c_int64(out.nbytes))

    def execute(self, instruction: str, job: Conversion | Convolution) -> int:
        """Run "quantize", "dequantize" or "convolve", and return how many results saturated."""
        saturated = c_int64()
        self._call(instruction, byref(job), byref(saturated))
        return saturated.value

    def _call(self, name: str, *arguments: object) -> None:
        self.power_on()
        if status := getattr(_library(), f"chip_{name}")(self._pointer, *arguments):
            error, cause = _ERRORS[status]
            raise error(f"chip_{name}: {cause}", code=status)
