"""Reads tensors from `.npy`, `.npz` and ONNX's `.pb` files, and writes `.npz`. Nothing is ever pickled."""

from __future__ import annotations

import contextlib
import secrets
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorbus._graph import Array
from tensorbus._tensors.conversion import with_native_type
from tensorbus._tensors.npy import MAGIC, ZIP_MAGIC, PickledArray, StoredArray, members, starts_with
from tensorbus.errors import InputError, InvalidParameterError, TensorbusError, did_you_mean


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """Open a file as its arrays by name. The one array of an `.npy` is named "".

    The format is told from the content. The arrays of an `.npz` are read when they are asked for.
    """
    try:
        with path.open("rb") as file, contextlib.ExitStack() as stack:
            if starts_with(file, MAGIC):
                yield {"": StoredArray(file).whole()}
            elif starts_with(file, ZIP_MAGIC):
                yield _Archive(members(file, stack))
            else:
                yield _tensor_proto(path, file.read())
    except TensorbusError:
        raise
    except FileNotFoundError as error:
        neighbours = (other.name for other in path.parent.glob("*"))
        raise InputError(f"there is no file {path}.{did_you_mean(path.name, neighbours)}") from error
    except PickledArray as error:
        advice = "Save an array of numbers, or of `str` for text."
        raise InputError(f"{path} holds pickled objects, which are never loaded. {advice}") from error
    except MemoryError as error:
        raise InputError(f"{path} declares more data than fits in memory: {error}.") from error
    except Exception as error:  # NumPy, zipfile and zlib raise a dozen types for a damaged file
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}.") from error
        raise InputError(f"{path} is damaged or cut short: {error}") from error


class _Archive(Mapping[str, Array | None]):
    """The arrays of an `.npz`. A member that is no array is None."""

    def __init__(self, found: Mapping[str, Callable[[], IO[bytes]]]) -> None:
        self._members = {name.removesuffix(".npy"): opened for name, opened in found.items()}

    def __getitem__(self, name: str) -> Array | None:
        stream = self._members[name]()
        return StoredArray(stream).whole() if starts_with(stream, MAGIC) else None

    def __contains__(self, name: object) -> bool:
        return name in self._members  # without reading it

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _tensor_proto(path: Path, data: bytes) -> dict[str, Array]:
    import onnx

    tensor = onnx.TensorProto()
    with contextlib.suppress(Exception):  # protobuf's DecodeError
        tensor = onnx.TensorProto.FromString(data)
    if not tensor.data_type or tensor.data_type not in onnx.TensorProto.DataType.values():
        found = f"starts with {data[:24]!r}" if data else "is empty"
        raise InputError(f"expected an .npy, an .npz or an ONNX tensor (.pb), but {path} {found}.")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InputError(f"{path} keeps its data in another file. Save the tensor with its data inside.")
    if any(size < 0 for size in tensor.dims):
        raise InputError(f"{path} is damaged: its shape is {list(tensor.dims)}.")
    return {tensor.name: onnx.numpy_helper.to_array(tensor)}


def storable_arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """A model's outputs as arrays that NumPy saves without pickles."""
    arrays: dict[str, Array] = {}
    for name, value in outputs.items():
        for key, array in _storable(name, value):
            if key in arrays:
                raise InvalidParameterError(f"cannot save the outputs: two arrays would be named {key!r}.")
            arrays[key] = array
    return arrays


def save_arrays(path: Path, outputs: Mapping[str, Any]) -> None:
    """Write an `.npz` atomically: a reader sees the old file or the whole new one."""
    arrays = storable_arrays(outputs)
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise InvalidParameterError(f"cannot save to {path}: it is not a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        # np.savez takes names as keywords, so it cannot store `file` or `allow_pickle`.
        with zipfile.ZipFile(partial, "x") as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        partial.replace(target)
    except OSError as error:
        raise InvalidParameterError(f"cannot save to {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _storable(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Flatten one output to named arrays: a list gives `name/0`, and a dict `name/keys` and `name/values`."""
    if isinstance(value, Mapping):
        yield from _storable(f"{name}/keys", np.array(list(value)))
        yield from _storable(f"{name}/values", np.array(list(value.values())))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _storable(f"{name}/{index}", item)
    elif value is not None:
        yield name, with_native_type(np.asarray(value))
