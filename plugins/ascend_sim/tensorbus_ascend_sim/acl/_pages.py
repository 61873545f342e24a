"""Maps pages, and reaches this process's memory safely by its raw address."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref

import numpy as np

from tensorbus.plugin import Array

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_PAGES_AT_ONCE = 512  # within IOV_MAX, and what any pipe takes without blocking

_libc = ctypes.CDLL(None)
_writev, _readv = _libc.writev, _libc.readv
for _function in (_writev, _readv):
    _function.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    _function.restype = ctypes.c_ssize_t


def map_pages(size: int) -> tuple[mmap.mmap, Array]:
    """Map zeroed pages, which cost nothing until they are touched. Returns the mapping and its bytes.

    The pages go back to the system with the last view of the bytes. Their addresses stay taken for as long
    as the mapping is kept, so a stale pointer meets no other allocation.
    """
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    data = np.frombuffer(mapping, np.uint8)
    weakref.finalize(data, mapping.madvise, mmap.MADV_DONTNEED).atexit = False
    return mapping, data


class _Window:
    """Presents an address to NumPy as an array of bytes."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }


def bytes_at(address: int, size: int, owner: object = None) -> Array:
    """A writable view of memory that the caller has checked, which keeps `owner` alive."""
    return np.asarray(_Window(address, size, owner))


def is_accessible(address: int, size: int, write: bool) -> bool:
    """Whether touching every one of these bytes is safe.

    The kernel is asked to send one byte of each page through a pipe, and for `write` to put it back. It
    answers a bad address with an error, where a load or a store would end the process.
    """
    end = address + size
    if address <= 0 or end > sys.maxsize:
        return False
    reader, writer = os.pipe()
    try:
        step = _PAGES_AT_ONCE * mmap.PAGESIZE
        for start in range(address - address % mmap.PAGESIZE, end, step):
            pages = np.arange(start, min(start + step, end), mmap.PAGESIZE, dtype=np.intp)
            vectors = np.stack([np.maximum(pages, address), np.ones_like(pages)], axis=1)
            table, count = vectors.__array_interface__["data"][0], len(pages)
            if _writev(writer, table, count) != count:
                return False
            if not write:
                os.read(reader, count)
            elif _readv(reader, table, count) != count:
                return False
        return True
    finally:
        os.close(reader)
        os.close(writer)
