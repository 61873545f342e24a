"""Where each input comes from: a file, inline values, or a random spec."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorbus._config.random_inputs import Distribution, RandomSource, guess_shapes, is_named
from tensorbus._config.tensor_types import ElementType, Sizes, kind_of
from tensorbus._graph import Array, format_shape
from tensorbus._schema import (
    KeyPath,
    Scalar,
    json_schema,
    mismatch,
    normal_key,
    parse,
    parse_value,
    resolve,
    setting_error,
)
from tensorbus._tensors import TensorSpec, cast, integer_range
from tensorbus._tensors.files import open_arrays
from tensorbus.errors import ConfigError, InputError, did_you_mean, name_list


@dataclass(frozen=True)
class FileSource:
    """An input that is read from a file."""

    file: Path = field(metadata={"help": "an .npy, an .npz or an ONNX tensor (.pb)"})
    key: str | None = field(default=None, metadata={"help": "the array to take from an .npz"})

    def read(self, name: str) -> Array:
        with open_arrays(self.file) as arrays:
            key = self.key or (next(iter(arrays)) if len(arrays) == 1 else name)
            if key not in arrays:
                advice = did_you_mean(key, arrays) or f" Name one, as in {self.file.name}:KEY."
                raise InputError(f"{self.file} has no array {key!r}, only {name_list(arrays)}.{advice}")
            if not isinstance(array := arrays[key], np.ndarray):
                raise InputError(f"{key!r} in {self.file} is not an array.")
            return array


@dataclass(frozen=True)
class InlineSource:
    """An input whose values are written in the config or the flag."""

    value: object = field(metadata={"help": "a number, text, or nested lists of them"})
    shape: Sizes | None = field(default=None, metadata={"help": "reshapes the values"})
    dtype: ElementType | None = field(default=None, metadata={"help": "by default, the model's"})

    def read(self, wanted: TensorSpec, path: KeyPath) -> Array:
        dtype = self.dtype.dtype if self.dtype else wanted.dtype
        shape, items = _flatten(self.value)
        if dtype is None:
            dtype = np.array(resolve(items)).dtype
        kind = kind_of(dtype)
        values = [parse_value(kind, item, path) for item in items]
        if kind is int and values:
            for extreme in (min(values), max(values)):
                if extreme not in integer_range(dtype):
                    raise InputError(f"{extreme} does not fit {dtype.name}.")
        if kind is float:
            array, lost = cast(np.array(values, float), dtype)
            for index in np.flatnonzero(lost):
                raise InputError(f"{values[index]} does not fit {dtype.name}.")
        else:
            array = np.array(values, dtype)
        if self.shape is not None:
            if math.prod(self.shape) != len(values):
                raise InputError(f"{len(values)} values do not fill the shape {format_shape(self.shape)}.")
            shape = self.shape
        elif wanted.shape is not None and all(
            dim == 1 or not isinstance(dim, int) for dim in wanted.shape[: len(wanted.shape) - len(shape)]
        ):
            shape = (1,) * (len(wanted.shape) - len(shape)) + shape  # one sample, typed without its batch
        try:
            return array.reshape(shape)
        except ValueError as error:
            raise InputError(f"no array can have the shape {format_shape(shape)}: {error}") from error


def _flatten(value: Any) -> tuple[tuple[int, ...], list[Any]]:
    shape: list[int] = []
    items = [value]
    while any(isinstance(item, list) for item in items):
        lengths = {len(item) if isinstance(item, list) else -1 for item in items}
        if len(lengths) > 1:
            raise InputError(
                f"the lists at depth {len(shape) + 1} differ in length. A tensor's rows are alike."
            )
        shape.append(lengths.pop())
        items = [inner for item in items for inner in item]
    return tuple(shape), items


Source = FileSource | InlineSource | RandomSource
_SOURCES: dict[str, type[Source]] = {"file": FileSource, "value": InlineSource, "random": RandomSource}


def _parse_source(data: Any, path: KeyPath, base: Path | None) -> Source:
    if isinstance(data, Mapping):
        for key in data:
            if normal_key(key) in _SOURCES:
                return parse(_SOURCES[normal_key(key)], data, path=path, base=base)
        advice = "".join(did_you_mean(str(key), _SOURCES) for key in data)
        problem = (
            f"expected one of the keys {name_list(_SOURCES)}, got {name_list(map(str, data)) or 'none'}."
        )
        raise setting_error(path, problem + advice)
    if data is None:
        raise mismatch(path, "a file, values or a random spec", data)
    if not isinstance(resolve(data), str | Path) or (isinstance(data, str) and _is_number(data)):
        return InlineSource(data)
    if str(data).lower() in typing.get_args(Distribution):
        return parse(RandomSource, {"random": data}, path=path)
    if keyed := re.fullmatch(r"(.+?\.npz):(.+)", str(data), re.IGNORECASE):
        file = Scalar(keyed[1], base=data.base if isinstance(data, Scalar) else base)
        return FileSource(parse_value(Path, file, path), keyed[2])
    return FileSource(parse_value(Path, data, path, base))


def _is_number(text: str) -> bool:
    return not isinstance(resolve(Scalar(text)), str)


@dataclass(frozen=True)
class InputEntry:
    """One input's source. Without a name it is a file that may hold several."""

    name: str | None
    source: Source
    path: KeyPath


@dataclass(frozen=True)
class Tensors:
    """The `inputs` or `constants` of a config. A later entry replaces an earlier one."""

    entries: tuple[InputEntry, ...] = ()

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        if isinstance(data, list):
            parts = [cls.parse_setting(item, (*path, index), base) for index, item in enumerate(data)]
            return cls(tuple(entry for part in parts for entry in part.entries))
        if data is None or isinstance(data, Mapping):
            named = {(*path, str(name)): value for name, value in (data or {}).items()}
            return cls(
                tuple(InputEntry(str(at[-1]), _parse_source(v, at, base), at) for at, v in named.items())
            )
        if not isinstance(source := _parse_source(data, path, base), FileSource):
            raise mismatch(path, "a file, or a source for each input's name", data)
        return cls((InputEntry(None, source, path),))

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        source = {
            "anyOf": [
                {"type": ["string", "number", "boolean", "array"]},
                *map(json_schema, _SOURCES.values()),
            ]
        }
        one = {"type": ["string", "object"], "additionalProperties": source}
        return {"anyOf": [one, {"type": "array", "items": one}]}

    @property
    def names(self) -> set[str]:
        return {entry.name for entry in self.entries if entry.name is not None}

    def without(self, names: set[str]) -> Tensors:
        return Tensors(tuple(entry for entry in self.entries if entry.name not in names))

    def read(self, inputs: Sequence[TensorSpec]) -> dict[str, Array]:
        """The arrays that the entries give for a model's inputs, or `ConfigError`."""
        wanted = {spec.name: spec for spec in inputs}
        entries: dict[str, InputEntry] = {}
        for entry in self.entries:
            with _blamed_on(entry):
                entries.update(self._named(entry, list(wanted)))
        arrays: dict[str, Array] = {}
        # Random inputs come last, so that a dimension that they share with given data gets its size.
        for name, entry in sorted(entries.items(), key=lambda item: _is_guessed(item[1].source)):
            with _blamed_on(entry):
                if isinstance(entry.source, FileSource):
                    arrays[name] = entry.source.read(name)
                elif isinstance(entry.source, InlineSource):
                    arrays[name] = entry.source.read(wanted[name], entry.path)
                else:
                    shape = next(guess_shapes(inputs, _named_sizes(wanted, arrays)))[name]
                    arrays[name] = entry.source.make(wanted[name], list(wanted).index(name), shape)
        return {name: arrays[name] for name in wanted if name in arrays}

    def _named(self, entry: InputEntry, names: list[str]) -> dict[str, InputEntry]:
        takes = f"The model takes {name_list(names, 12) or 'no inputs'}."
        if entry.name is not None:
            if entry.name not in names:
                raise InputError(
                    f"there is no input {entry.name!r}.{did_you_mean(entry.name, names)} {takes}"
                )
            return {entry.name: entry}
        assert isinstance(entry.source, FileSource)
        with open_arrays(entry.source.file) as arrays:
            keys = [entry.source.key] if entry.source.key else list(arrays)
        if len(keys) == len(names) == 1:
            return {names[0]: entry}
        if not (shared := [key for key in keys if key in names]):
            held = "one unnamed array" if keys == [""] else name_list(keys, 12) or "no arrays"
            raise InputError(f"{entry.source.file} holds {held}. {takes} Give each input by name.")
        return {key: dataclasses.replace(entry, source=FileSource(entry.source.file, key)) for key in shared}


def _is_guessed(source: Source) -> bool:
    return isinstance(source, RandomSource) and source.shape is None


def _named_sizes(wanted: Mapping[str, TensorSpec], arrays: Mapping[str, Array]) -> dict[str, int]:
    return {
        str(dim): size
        for name, array in arrays.items()
        for dim, size in zip(wanted[name].shape or (), array.shape, strict=False)
        if is_named(dim)
    }


@contextlib.contextmanager
def _blamed_on(entry: InputEntry) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        name = [key for key in entry.path if isinstance(key, str)]
        raise ConfigError(str(setting_error(name, str(error))), path=entry.path) from error
