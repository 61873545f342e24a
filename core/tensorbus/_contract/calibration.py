"""Samples from which a device learns the ranges of a model's tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorbus._data import DataSet, DataSettings, Dims, Feeder, Item, Sample
from tensorbus._schema import KeyPath, setting_error
from tensorbus.errors import InputError


class Calibration:
    """Sample inputs, from which `Host.ranges` measures the range of every tensor for quantisation.

    Declare an option `calibration: Calibration | None = None`, and the core creates the object. Users give a
    data set as in a config's `dataset`, such as an `.npz` file. They may also give a mapping with an array
    for each input, which has the samples along its first axis.
    """

    def __init__(self, source: DataSet | Mapping[str, Any]) -> None:
        self._source = source

    def __repr__(self) -> str:
        return f"Calibration({self._source.files.root if isinstance(self._source, DataSet) else 'arrays'})"

    def _streams(self, inputs: Mapping[str, Dims | None], required: list[str]) -> Iterator[Iterator[Sample]]:
        """The samples of each file or recording. The inputs that are not `required` are state."""
        source = self._source
        settings, kind = (
            (source.settings, source.format) if isinstance(source, DataSet) else (DataSettings(()), "arrays")
        )
        feeder = Feeder(settings, kind, inputs, required)

        def samples(item: Item) -> Iterator[Sample]:
            try:
                yield from feeder.samples(item)
            except InputError as error:
                if settings.on_error == "stop":
                    raise InputError(f"sample {item.name!r}: {error}") from error

        items = source if isinstance(source, DataSet) else _rows(source)
        for _, stream in itertools.groupby(items, lambda item: item.stream):
            yield itertools.chain.from_iterable(map(samples, stream))

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        """Create a calibration from an option's value. The core calls this when it parses options."""
        if isinstance(data, cls):
            return data
        if isinstance(data, Mapping) and any(isinstance(value, np.ndarray) for value in data.values()):
            return cls(data)
        try:
            return cls(DataSet(DataSettings.parse_setting(data, path, base)))
        except InputError as error:
            raise setting_error(path, str(error)) from error

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        """The JSON Schema of the option's value."""
        return DataSettings.setting_schema()


def _rows(given: Mapping[str, Any]) -> Iterator[Item]:
    arrays = {name: np.asarray(array) for name, array in given.items()}
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) != 1:
        raise InputError(f"expected equally many samples of each input, but got {lengths}")
    for index in range(max(lengths.values())):
        yield Item(str(index), "", {name: a[index, ...] if a.ndim else a for name, a in arrays.items()})
