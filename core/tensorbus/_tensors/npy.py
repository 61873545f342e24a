"""Reads the `.npy` format, whole or row by row, from a file or from the members of an `.npz`."""

from __future__ import annotations

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from tensorbus._graph import Array, excess

MAGIC = np.lib.format.MAGIC_PREFIX
ZIP_MAGIC = b"PK"

_CHUNK_BYTES = 1 << 18


class PickledArray(Exception):
    """The array holds objects, and loading those could run code."""


class StoredArray:
    """A reader of one `.npy` array in a stream.

    It does not map the file, since touched pages count as resident, and the members of a zip are compressed.

    It raises `PickledArray`, `MemoryError` for too large an array, `EOFError` for one that is cut short, and
    whatever NumPy, zipfile and zlib raise for other damage.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        formats = np.lib.format
        is_first_version = formats.read_magic(stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise PickledArray

    def whole(self) -> Array:
        """Read the whole array."""
        return self._read(self.shape[::-1]).T if self._fortran else self._read(self.shape)

    def rows(self) -> Iterator[Array]:
        """Yield the slices along the first axis, reading a few at a time unless it is in Fortran order."""
        if self._fortran:
            yield from map(np.asarray, self.whole())
            return
        count, row = self.shape[0], self.shape[1:]
        step = max(_CHUNK_BYTES // max(math.prod(row) * self.dtype.itemsize, 64), 1)
        for start in range(0, count, step):
            chunk = self._read((min(step, count - start), *row))
            yield from (chunk[index, ...] for index in range(len(chunk)))

    def _read(self, shape: tuple[int, ...]) -> Array:
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {list(self.shape)}")
        nbytes = math.prod(shape) * self.dtype.itemsize
        if reason := excess(nbytes):
            raise MemoryError(reason)
        data = bytearray()
        # Piece by piece, so that a header that lies about the size costs no memory.
        while len(data) < nbytes and (piece := self._stream.read(min(nbytes - len(data), _CHUNK_BYTES))):
            data += piece
        if len(data) < nbytes:
            raise EOFError(f"it should hold {list(self.shape)}")
        return np.frombuffer(data, self.dtype).reshape(shape)


def starts_with(stream: IO[bytes], magic: bytes) -> bool:
    """Whether a stream that is at its start begins with these bytes. It is rewound afterwards."""
    found = stream.read(len(magic))
    stream.seek(0)
    return found == magic


def members(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Callable[[], IO[bytes]]]:
    """A function that opens each member of a zip archive, by name. Any other file is one member, ".npy"."""
    if not starts_with(file, ZIP_MAGIC):
        return {".npy": lambda: file}
    archive = stack.enter_context(zipfile.ZipFile(file))

    def open_member(name: str) -> IO[bytes]:
        return stack.enter_context(archive.open(name))

    return {name: functools.partial(open_member, name) for name in archive.namelist()}
