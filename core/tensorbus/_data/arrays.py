"""The rows of `.npy` and `.npz` files, read as they are needed."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tensorbus._graph import Array
from tensorbus._tensors.npy import PickledArray, StoredArray, members
from tensorbus.errors import InputError, TensorbusError

_LARGEST_FILE = 1 << 50


class RowReader:
    """Reads one stored array, whole or row by row. `label` names it in errors."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self._label = label
        with _reading(label):
            self._array = StoredArray(stream)
        self.shape, dtype = self._array.shape, self._array.dtype
        extent = math.prod(filter(None, self.shape)) * dtype.itemsize
        if min(self.shape, default=0) < 0 or not 0 < extent < _LARGEST_FILE:
            raise InputError(f"{label} is damaged: it claims to be {dtype} {list(self.shape)}")

    def whole(self) -> Array:
        with _reading(self._label, self.shape):
            return self._array.whole()

    def rows(self) -> Iterator[Array]:
        with _reading(self._label, self.shape):
            yield from self._array.rows()


@contextlib.contextmanager
def open_rows(path: Path) -> Iterator[dict[str, RowReader]]:
    """A reader for each array of a file, by name. The one array of an `.npy` is named ""."""
    with contextlib.ExitStack() as stack:
        with _reading(str(path)):
            found = members(stack.enter_context(path.open("rb")), stack)
            streams = {name[:-4]: opened() for name, opened in found.items() if name.endswith(".npy")}
        yield {name: RowReader(stream, f"{path}:{name}".rstrip(":")) for name, stream in streams.items()}


def sample_count(path: Path, readers: dict[str, RowReader]) -> int:
    """The length of the first axis, which all arrays but scalars must share."""
    lengths = {name: reader.shape[0] for name, reader in readers.items() if reader.shape}
    if len(set(lengths.values())) != 1:
        raise InputError(f"{path}: expected equally many samples in each array, but got {lengths}")
    if all(0 in reader.shape[1:] for reader in readers.values() if reader.shape):
        raise InputError(f"{path}: its samples have no elements")
    return next(iter(lengths.values()))


@contextlib.contextmanager
def _reading(label: str, shape: tuple[int, ...] = ()) -> Iterator[None]:
    try:
        yield
    except TensorbusError:
        raise
    except PickledArray:
        raise InputError(f"{label} holds pickled objects, which are never loaded") from None
    except MemoryError as error:
        raise InputError(f"{label} claims to hold {list(shape)}: {error}") from error
    except EOFError as error:
        raise InputError(f"{label} is cut short: {error}") from error
    except Exception as error:  # NumPy, zipfile and zlib raise a dozen types for a damaged file
        raise InputError(f"cannot read {label} as NumPy arrays: {error}") from error


def read_arrays(path: Path) -> dict[str, Array]:
    with open_rows(path) as readers:
        return {name: reader.whole() for name, reader in readers.items()}
