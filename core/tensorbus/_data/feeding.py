"""From a data set's items to a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorbus._data import media
from tensorbus._data.arrays import read_arrays
from tensorbus._data.dataset import Item, Sample
from tensorbus._data.settings import DataSettings, FrameSettings
from tensorbus._data.text import TextEncoder
from tensorbus._graph import Array, DType, format_shape
from tensorbus._tensors import cast, shape_fits
from tensorbus.errors import InputError, TensorbusError, did_you_mean, name_list


class Feeder:
    """Turns items into samples for a model's inputs, which are given as shapes by name.

    An array without a name feeds the one input that is `required`.
    """

    def __init__(
        self,
        settings: DataSettings,
        format: str,
        inputs: Mapping[str, media.Dims | None],
        required: Sequence[str],
    ) -> None:
        self._settings = settings
        self._format = format
        self._inputs = inputs
        if settings.input is not None and settings.input not in inputs:
            advice = did_you_mean(settings.input, inputs)
            raise InputError(
                f"there is no input {settings.input!r} to feed, only {name_list(inputs)}.{advice}"
            )
        self._target = settings.input or (required[0] if len(required) == 1 else None)
        # The model's shape says nothing of the raw data once the user's function stands between them.
        self._wanted = (inputs[self._target] if self._target and not settings.preprocess else None) or ()
        self._preprocess = settings.preprocess.load() if settings.preprocess else None
        self._encoder = None
        if settings.text and settings.text.tokenizer:
            fed = {name: inputs[name] for name in required}
            self._encoder = TextEncoder(settings.text, fed, self._target)

    def samples(self, item: Item) -> Iterator[Sample]:
        """The item's samples, one for each frame of a recording, or `InputError`."""
        for arrays in self._raw(item):
            yield from map(self._named, self._preprocessed(arrays) if self._preprocess else [arrays])

    def _raw(self, item: Item) -> Iterable[Mapping[str, Array]]:
        content, settings = item.content, self._settings
        if isinstance(content, InputError):
            raise content
        if not isinstance(content, Path):
            if self._encoder:
                return [self._encoder(content[""].tolist())]
            if self._format != "ark":
                return [content]
            framing = self._framing(content[""].shape[1])
            return ({"": frame} for frame in media.frames(iter([content[""]]), framing))
        if self._format == "images":
            return [{"": media.read_image(content, settings.image, self._wanted)}]
        if self._format == "wav":
            return (
                {"": f} for f in media.frames(media.read_sound(content, settings.audio), self._framing(1))
            )
        return [read_arrays(content)]

    def _framing(self, width: int) -> FrameSettings | None:
        """How to cut a recording into frames. By default a frame is as long as the model's input."""
        dims = self._wanted[1:] or self._wanted
        if self._settings.frames or not dims or None in dims:
            return self._settings.frames
        return FrameSettings(max(math.prod(filter(None, dims)) // max(width, 1), 1))

    def _preprocessed(self, arrays: Mapping[str, Array]) -> Iterator[Any]:
        assert self._preprocess is not None and self._settings.preprocess is not None
        copies = {name: np.array(array) for name, array in arrays.items()}
        try:
            made = self._preprocess(copies.get("", copies))
            yield from made if isinstance(made, Iterator) else [made]
        except TensorbusError:
            raise
        except Exception as error:
            raise self._settings.preprocess.blame(error) from error

    def _named(self, made: Any) -> Sample:
        arrays = made if isinstance(made, Mapping) else {"": made}
        shared = {name: np.asarray(arrays[name]) for name in self._inputs if name in arrays}
        if shared:
            return shared
        if len(arrays) != 1 or self._target is None:
            held = "one array" if len(arrays) == 1 else name_list(arrays)
            advice = "Say which it feeds with `input`." if len(arrays) == 1 else "Name them alike."
            raise InputError(
                f"the data holds {held}, and the model takes {name_list(self._inputs)}. {advice}"
            )
        return {self._target: np.asarray(next(iter(arrays.values())))}


def dims_of(shape: Iterable[object] | None) -> media.Dims | None:
    """A shape with None for each dynamic dimension."""
    return None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]


def filled_batch(array: Array, name: str, dtype: DType | None, wanted: media.Dims | None) -> Array:
    """Like `as_batch_of_one`, and repeated if the model's batch is fixed at more."""
    shaped = as_batch_of_one(array, name, dtype, wanted)
    return np.repeat(shaped, wanted[0], axis=0) if wanted and wanted[0] and len(shaped) == 1 else shaped


def _converted(array: Array, name: str, dtype: DType | None) -> Array:
    """Cast a sample to the input's type, if no value is lost. Pixels come as bytes, and cells as floats."""
    if dtype is None or array.dtype == dtype or (dtype.hasobject and array.dtype.kind in "SU"):
        return array
    if array.dtype.kind in "fiub" and not dtype.hasobject:
        converted, lost = cast(array, dtype)
        if not lost.any():
            return converted
    raise InputError(
        f"input {name!r} is {dtype.name}, which does not hold the sample's {array.dtype.name} values"
    )


def as_batch_of_one(array: Array, name: str, dtype: DType | None, wanted: media.Dims | None) -> Array:
    """Reshape a sample to fit a model's input, whether it came with a batch axis, without, or flat."""
    array = _converted(array, name, dtype)
    if wanted is None:
        return array
    rest = wanted[1:]
    for candidate in (array[np.newaxis], array, array[np.newaxis, np.newaxis]):
        if shape_fits(candidate.shape, wanted) or (wanted and shape_fits(candidate.shape, (1, *rest))):
            return candidate
    if wanted and None not in rest:
        sizes = [size for size in rest if size is not None]
        # Only where no axes could be swapped: a flat row, or the same sizes apart from ones.
        alike = [size for size in array.shape if size != 1] == [size for size in sizes if size != 1]
        if array.size == math.prod(sizes) and (array.ndim <= 1 or alike or len(sizes) == 1):
            return array.reshape(1, *sizes)
    shown = format_shape("?" if size is None else size for size in wanted)
    raise InputError(f"input {name!r} is {shown}, but the sample is {format_shape(array.shape)}")
