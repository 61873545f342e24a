"""Results on disk, written as they come so that a killed run can resume."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

import filelock
import numpy as np

from tensorbus._tools.evaluation.records import Cost, Result
from tensorbus.errors import InvalidParameterError

FORMAT = "tensorbus-results"
FORMAT_VERSION = 2

_RESULTS, _OUTPUTS, _COSTS = "results.jsonl", "outputs.npys", "costs.jsonl"


class ResultStore:
    """One row's results on disk. An item's outputs are flushed before its line, so a line is never ahead."""

    def __init__(self, folder: Path, row_name: str) -> None:
        self._folder = folder
        self._row_name = row_name
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(self._folder / ".lock", blocking=False))
            except filelock.Timeout:
                raise InvalidParameterError(f"another run is writing to {self._folder}") from None
            self._results, self._outputs, self._costs = (
                stack.enter_context((self._folder / name).open("a+b"))
                for name in (_RESULTS, _OUTPUTS, _COSTS)
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def recover(self) -> Iterator[Result | Cost]:
        """All that earlier runs finished, without outputs. What a kill left half written is cut off."""
        available = os.fstat(self._outputs.fileno()).st_size
        kept = outputs_kept = 0
        for entry, end in _entries(self._results):
            if not kept:
                _check_header(entry, self._folder)
            elif entry["outputs_end"] > available:
                break
            else:
                outputs_kept = entry["outputs_end"]
                yield _result(entry)
            kept = end
        _cut(self._results, kept)
        _cut(self._outputs, outputs_kept)
        if not kept:
            _append(self._results, {"format": FORMAT, "version": FORMAT_VERSION, "row": self._row_name})
        kept = 0
        for entry, kept in _entries(self._costs):  # noqa: B007
            yield Cost(**entry)
        _cut(self._costs, kept)

    def add(self, record: Result | Cost) -> None:
        if isinstance(record, Cost):
            _append(self._costs, vars(record))
            return
        for array in record.outputs.values():
            self._outputs.write(_as_npy(array))
        self._outputs.flush()
        _append(
            self._results,
            {**vars(record), "outputs": list(record.outputs), "outputs_end": self._outputs.tell()},
        )


def read_results(folder: str | os.PathLike[str]) -> Iterator[Result]:
    """Each sample's result with its outputs, in order, from one row's folder under a config's `results`."""
    folder = Path(folder)
    try:
        with (folder / _RESULTS).open("rb") as results, (folder / _OUTPUTS).open("rb") as outputs:
            entries = (entry for entry, _ in _entries(results))
            _check_header(next(entries, {}), folder)
            for entry in entries:
                arrays = {name: np.lib.format.read_array(outputs) for name in entry["outputs"]}
                yield dataclasses.replace(_result(entry), outputs=arrays)
    except (OSError, ValueError) as error:
        if isinstance(error, InvalidParameterError):
            raise
        raise InvalidParameterError(f"cannot read the results in {folder}: {error}") from error


def _as_npy(array: Any) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _check_header(entry: dict[str, Any], folder: Path) -> None:
    if entry.get("format") != FORMAT or entry.get("version") not in range(1, FORMAT_VERSION + 1):
        raise InvalidParameterError(
            f"expected results of version {FORMAT_VERSION} or less in {folder}, but got {entry}"
        )


def _entries(file: IO[bytes]) -> Iterator[tuple[dict[str, Any], int]]:
    """The whole lines, each with the offset of its end."""
    file.seek(0)
    end = 0
    for line in file:
        try:
            entry = json.loads(line)
        except ValueError:
            return
        if not line.endswith(b"\n") or not isinstance(entry, dict):
            return
        end += len(line)
        yield entry, end


def _result(entry: dict[str, Any]) -> Result:
    return Result(**{key: value for key, value in entry.items() if key not in ("outputs", "outputs_end")})


def _cut(file: IO[bytes], size: int) -> None:
    file.truncate(size)
    file.seek(size)


def _append(file: IO[bytes], entry: dict[str, Any]) -> None:
    file.write(json.dumps(entry).encode() + b"\n")
    file.flush()
