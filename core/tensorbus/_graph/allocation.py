"""The limit on one allocation, since a few bytes of a file or a request can ask for terabytes."""

from __future__ import annotations

import functools
import math
import os

from tensorbus._graph.info import TensorInfo
from tensorbus.errors import ConfigError

MAX_ALLOCATION = 64 << 30
_SETTING = "TENSORBUS_MAX_ALLOCATION_MIB"
_MAX_EXTENT = 1 << 62


@functools.cache
def allocation_limit() -> int:
    """The most bytes that one allocation may take.

    By default that is at most the machine's memory, since a larger allocation may succeed and then end the
    process when it is written.
    """
    if given := os.environ.get(_SETTING, "").strip():
        if not (given.isdecimal() and len(given) < 13 and int(given)):
            raise ConfigError(f"{_SETTING} must be a positive whole number, but is {given!r}")
        return int(given) << 20
    try:
        return min(MAX_ALLOCATION, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    except (AttributeError, ValueError, OSError):  # not on every system
        return MAX_ALLOCATION


def excess(nbytes: int) -> str:
    """Why so many bytes cannot be allocated, or "" if they can."""
    if nbytes <= allocation_limit():
        return ""
    size = f"{nbytes:,}" if nbytes < _MAX_EXTENT else f"over 2^{nbytes.bit_length() - 1}"
    return f"{size} bytes, and one allocation may take at most {allocation_limit():,} ({_SETTING} sets that)"


def tensor_excess(found: TensorInfo) -> str:
    """Why a tensor is too large to allocate, or "" if it is not, or if its size is not known yet."""
    if found.shape is None or found.dtype is None:
        return ""
    size = math.prod(found.shape)
    if isinstance(size, int) and size:
        return excess(size * found.dtype.itemsize)
    # Even an empty tensor has strides, and native code holds those in 64 bits.
    extent = math.prod([dim for dim in found.shape if isinstance(dim, int) and dim])
    return "a shape whose product overflows" if extent * found.dtype.itemsize >= _MAX_EXTENT else ""
