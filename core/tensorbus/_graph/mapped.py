"""Maps model files into memory, and releases the pages of weights that are no longer read."""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from tensorbus._graph.info import Array

MAPPINGS = "tensorbus.mappings"
"""The key, in the `meta` of a model that was read, of weak references to its files' mappings."""

_FAULT_BYTES = 2 << 20  # the most that Linux maps for one page fault
_made: ContextVar[list[weakref.ref[mmap.mmap]]] = ContextVar("mappings")


@contextlib.contextmanager
def recording_mappings() -> Iterator[list[weakref.ref[mmap.mmap]]]:
    """Collect weak references to the mappings that this thread makes within a `with` block."""
    token = _made.set([])
    try:
        yield _made.get()
    finally:
        _made.reset(token)


def file_bytes(path: Path, *, mapped: bool) -> Array:
    """A file's contents as read-only bytes, mapped or read. Weights are views of this array."""
    with path.open("rb") as file:
        if mapped and os.fstat(file.fileno()).st_size:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            _made.get([]).append(weakref.ref(mapping))
            return np.frombuffer(mapping, np.uint8)
        return np.frombuffer(file.read(), np.uint8)


def _mapping(array: Array) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None


def is_mapped(array: Array) -> bool:
    """Whether the array is a view of a memory-mapped file."""
    return _mapping(array) is not None


def release_pages(array: Array) -> None:
    """Drop a mapped weight from resident memory, once a device has its own packed copy.

    The array stays valid, and is read from the file again if touched. Other arrays are left alone.
    """
    mapping = _mapping(array)
    if mapping is None or not array.size or not hasattr(mmap, "MADV_DONTNEED"):
        return
    whole = np.frombuffer(mapping, np.uint8)
    if whole.flags.writeable:  # the caller's own mapping, whose changes would be lost
        return
    low, high = np.lib.array_utils.byte_bounds(array)
    base = whole.ctypes.data
    # Reading it also brought in its neighbours' pages, which may have been released before.
    start, end = (
        max(low - base - _FAULT_BYTES, 0) // mmap.PAGESIZE * mmap.PAGESIZE,
        high - base + _FAULT_BYTES,
    )
    mapping.madvise(mmap.MADV_DONTNEED, start, min(end, whole.size) - start)
