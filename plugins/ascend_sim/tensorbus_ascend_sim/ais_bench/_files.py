"""The input files of `python -m ais_bench`, and its result files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorbus.plugin import Array
from tensorbus_ascend_sim.aclruntime._tensors import SessionError


def input_files(paths: Sequence[Path], input_count: int) -> list[list[Path]]:
    """The files of each of the model's inputs: one folder each, or equal parts of a list of files."""
    if not paths:
        raise SessionError("--input is empty. Name files or folders, or leave it out to run on zeros.")
    for path in paths:
        if not path.exists():
            raise SessionError(f"--input: {str(path)!r} does not exist")
    if not any(path.is_dir() for path in paths):
        each, rest = divmod(len(paths), input_count or len(paths) + 1)
        if rest:
            raise SessionError(f"--input: {len(paths)} file(s) do not divide among {input_count} input(s)")
        return [list(paths[start : start + each]) for start in range(0, len(paths), each)]
    if len(paths) != input_count or not all(path.is_dir() for path in paths):
        raise SessionError(f"--input: give one folder for each of the {input_count} input(s), or only files")
    found = [_folder_files(path) for path in paths]
    if len(set(map(len, found))) > 1:
        counts = ", ".join(
            f"{str(path)!r} has {len(files)}" for path, files in zip(paths, found, strict=True)
        )
        raise SessionError(f"--input: the folders need as many files each, but {counts}")
    return found


def _folder_files(folder: Path) -> list[Path]:
    files = [path for path in folder.iterdir() if path.suffix.lower() in (".bin", ".npy") and path.is_file()]
    if not files:
        raise SessionError(f"--input: {str(folder)!r} has no .bin or .npy file")
    return sorted(files, key=_natural_order)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_input(path: Path) -> Array:
    """The array of an .npy file, or the bytes of any other."""
    if not is_npy(path):
        return np.fromfile(path, np.uint8)
    try:
        with path.open("rb") as file:
            array: Array = np.lib.format.read_array(file)
    except ValueError as error:
        raise SessionError(f"--input: cannot read {str(path)!r} as an array of numbers: {error}") from None
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def stem_of(path: Path) -> str:
    return path.name.partition(".")[0]


def write_result(array: Array, path: Path) -> None:
    """Write an array as .npy, raw bytes or text, by the path's suffix."""
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".bin":
        array.tofile(path)
    else:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1) if array.size else ()
        with path.open("w") as file:
            for row in rows:
                file.write(
                    "".join(f"{value!s} " for value in (row.view(np.uint8) if row.dtype == bool else row))
                    + "\n"
                )
