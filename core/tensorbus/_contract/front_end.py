"""Readers of model formats."""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from tensorbus._graph import Array, ModelGraph, file_bytes
from tensorbus.errors import ModelError, did_you_mean

_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class ModelSource:
    """The model file that a `FrontEnd` is to read: its bytes, its path and its weights files.

    Attributes:
        data: the whole file as a read-only uint8 array, memory-mapped if `mmap` is set.
        path: the file as the user named it, made absolute, or None for a model given as bytes.
        weights: a separate weights file or its bytes, if the user named one.
        mmap: whether to map weights files, or else to read them.
        fetch: for a model from a hub, a function that downloads a file by its path relative to the model.
        key: the decryption key that the user gave, if any.
    """

    data: Array
    path: Path | None = None
    weights: Path | bytes | None = None
    mmap: bool = False
    fetch: Callable[[str], Path] | None = None
    key: str | None = None

    @classmethod
    def open(
        cls,
        model: str | os.PathLike[str] | bytes,
        weights: str | os.PathLike[str] | bytes | None = None,
        *,
        mmap: bool = False,
    ) -> ModelSource:
        """Create a source from a path or from bytes. Raises `ModelError` if the file cannot be read."""
        given = None if weights is None else _path_or_bytes(weights, "weights")
        found = _path_or_bytes(model, "a model")
        if isinstance(found, bytes):
            return cls(np.frombuffer(found, np.uint8), None, given, mmap)
        return cls(_read(found, "a model file", mmap), found, given, mmap)

    @property
    def name(self) -> str:
        """The model's name: its file's stem, or "model" if it was given as bytes."""
        return self.path.stem if self.path else "model"

    def weights_file(self, location: str) -> Array:
        """Read the weights file at `location`, a path relative to the model, as a uint8 array.

        If the user gave `weights`, that is the file, or the folder to look in. Symbolic links are followed,
        but a `location` that is absolute or climbs out of the folder raises `ModelError`.
        """
        parts = PureWindowsPath(location)  # which takes either slash, and knows drives
        if parts.anchor or ".." in parts.parts or not parts.parts:
            raise ModelError(
                f"{self.label} keeps weights at {location!r}, but expected a path inside the model's folder"
            )
        if isinstance(self.weights, bytes):
            return np.frombuffer(self.weights, np.uint8)
        path = self._find("/".join(parts.parts))
        return _read(path, f"the weights of {self.label}", self.mmap)

    def _find(self, location: str) -> Path:
        if isinstance(self.weights, Path):
            return self.weights / location if os.path.isdir(self.weights) else self.weights
        if self.fetch is not None:
            return self.fetch(location)
        if self.path is None:
            raise ModelError(
                f"the model keeps its weights in {location!r}, but came without a path to look beside. "
                "Pass the model's path, or name that file or its folder with `weights=`."
            )
        beside_link, beside_target = self.path.parent / location, self.path.resolve().parent / location
        return (
            beside_target
            if not os.path.exists(beside_link) and os.path.exists(beside_target)
            else beside_link
        )

    @property
    def label(self) -> str:
        """The words for the source in an error message: its path, if it has one."""
        return str(self.path) if self.path else "the model's bytes"


def _path_or_bytes(given: object, what: str) -> Path | bytes:
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if isinstance(given, str | os.PathLike):
        return Path(os.path.expanduser(os.fsdecode(given))).absolute()
    raise ModelError(f"expected a path or bytes for {what}, but got {type(given).__name__}")


def _read(path: Path, what: str, mapped: bool) -> Array:
    expected = f"expected {what} at {path}, but"
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise ModelError(f"{expected} that is a folder")
        if not stat.S_ISREG(mode):
            raise ModelError(f"{expected} that is not a regular file")
        data = file_bytes(path, mapped=mapped)
    except FileNotFoundError:
        if path.is_symlink():
            raise ModelError(f"{expected} that is a link to {os.readlink(path)}, which is missing") from None
        raise ModelError(f"{expected} there is no such file.{_similar_file(path)}") from None
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{expected} it cannot be read: {getattr(error, 'strerror', None) or error}"
        ) from None
    if data.size < 1024 and data.tobytes().startswith(_LFS_POINTER):
        raise ModelError(f"{expected} that is a Git LFS pointer. Fetch the real file with `git lfs pull`.")
    return data


def _similar_file(path: Path) -> str:
    try:
        names = os.listdir(path.parent)
    except OSError:
        return ""
    return did_you_mean(path.name, (name for name in names if not path.suffix or name.endswith(path.suffix)))


class FrontEnd(ABC):
    """The base class of a reader of one model format. Return it from the hook `tensorbus_front_ends`.

    The core asks `recognises`, and then passes the result of `parse` to `convert`.

    Attributes:
        name: a short name, such as `onnx`, by which users can ask for the format.
        description: a few words on the format, for the error that lists the known formats.
    """

    name: str
    description: str = ""

    @abstractmethod
    def recognises(self, source: ModelSource) -> bool:
        """Whether a file looks like this format, even if damaged. Judge by its content, never by its name."""

    def unrecognised_code(self, source: ModelSource) -> int | None:
        """A vendor's status code to put in the `ModelError` when no front end recognises a file, or None."""
        return None

    @abstractmethod
    def parse(self, source: ModelSource) -> Any:
        """Parse a file into the format's own structures, of any type, or raise `ModelError`."""

    @abstractmethod
    def convert(self, loaded: Any) -> ModelGraph:
        """Convert the result of `parse` or `load` to a `ModelGraph`, or raise `ModelError`."""

    def load(self, model: str | Path | bytes, weights: str | Path | bytes | None = None) -> Any:
        """Open and `parse` a file or bytes, without a runtime. Weights are read into memory, not mapped."""
        return self.parse(ModelSource.open(model, weights))
