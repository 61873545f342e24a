"""Kaldi archives of matrices: text, binary and compressed."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tensorbus._graph import Array
from tensorbus.errors import InputError

_PLAIN = {"FM": "<f4", "DM": "<f8"}
_LINEAR = {"CM2": "<u2", "CM3": "u1"}
_QUARTILE_CODES = (0, 64, 192, 255)
_LONGEST_WORD = 4096


def read_ark(path: Path) -> Iterator[tuple[str, Array]]:
    """Each utterance's key and matrix."""
    try:
        with path.open("rb") as file:
            while key := _word(file):
                is_binary = file.peek(1)[:1] == b"\0" and file.read(2) == b"\0B"
                yield key, _binary_matrix(file) if is_binary else _text_matrix(file)
    except (OSError, ValueError, struct.error) as error:
        raise InputError(f"expected a Kaldi archive of matrices in {path}, but: {error}") from error


def _word(file: BinaryIO) -> str:
    """The next word, less the one space that ends it, or "" at the end of the file."""
    word = b""
    while (byte := file.read(1)) and not (word and byte.isspace()):
        word += byte.strip()
        if len(word) > _LONGEST_WORD:
            raise ValueError("a key has no end")
    return word.decode(errors="replace")


def _text_matrix(file: BinaryIO) -> Array:
    if _word(file) != "[":
        raise ValueError("a key is not followed by a matrix")
    rows = []
    for line in file:
        numbers, end, _ = line.partition(b"]")
        if numbers.strip():
            rows.append([float(number) for number in numbers.split()])
        if end:
            return np.array(rows, np.float32, ndmin=2)
    raise ValueError("a matrix is cut short")


def _binary_matrix(file: BinaryIO) -> Array:
    kind = _word(file)
    if kind in _PLAIN:
        return _array(file, _PLAIN[kind], *struct.unpack("<xixi", file.read(10)))
    if kind not in ("CM", *_LINEAR):
        raise ValueError(f"{kind[:8]!r} is no kind of matrix")
    least, extent, rows, columns = struct.unpack("<ffii", file.read(16))

    def scaled(codes: Array) -> Array:
        values: Array = least + extent / np.iinfo(codes.dtype).max * codes
        return values.astype(np.float32)

    if kind in _LINEAR:
        return scaled(_array(file, _LINEAR[kind], rows, columns))
    # Each column has its own quartiles, and a byte is a place on the lines between them.
    quartiles, codes = scaled(_array(file, "<u2", columns, 4)), _array(file, "u1", columns, rows)
    decoded = [
        np.interp(column, _QUARTILE_CODES, ends) for column, ends in zip(codes, quartiles, strict=True)
    ]
    return np.array(decoded, np.float32, ndmin=2).T


def _array(file: BinaryIO, dtype: str, rows: int, columns: int) -> Array:
    size = rows * columns * np.dtype(dtype).itemsize
    if (
        min(rows, columns) < 0
        or (rows and not columns)
        or size > os.fstat(file.fileno()).st_size - file.tell()
    ):
        raise ValueError(f"a matrix of {rows} x {columns} is damaged or cut short")
    return np.frombuffer(file.read(size), dtype).reshape(rows, columns)
