"""Made-up inputs: those that a config asks for, and a guess when it names none."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tensorbus._config.tensor_types import ElementType, Sizes, kind_of
from tensorbus._graph import Array, DType, format_shape
from tensorbus._tensors import TensorSpec, integer_range
from tensorbus.errors import ConfigError, InputError

MAX_ELEMENTS = 1 << 28

Distribution = Literal["normal", "uniform", "integers", "zeros", "ones"]

# The length of a sequence and the side of an image, in the order in which they are tried.
_GUESSES = ((16, 224), (256, 48), (512, 32), (16000, 640), (1, 1))


@dataclass(frozen=True)
class RandomSource:
    """An input that is drawn from a seeded distribution."""

    random: Distribution = field(metadata={"help": "normal, uniform, integers, zeros or ones"})
    shape: Sizes | None = field(default=None, metadata={"help": "by default, the model's"})
    dtype: ElementType | None = field(default=None, metadata={"help": "by default, the model's"})
    seed: int | None = field(default=None, metadata={"help": "by default, the input's position", "min": 0})
    low: int | float | None = field(default=None, metadata={"help": "the least value; 0 by default"})
    high: int | float | None = field(default=None, metadata={"help": "all values are below this"})
    mean: float | None = field(default=None, metadata={"help": "of normal; 0 by default"})
    std: float | None = field(default=None, metadata={"help": "of normal; 1 by default", "min": 0})

    def __post_init__(self) -> None:
        takes = {"normal": ("mean", "std"), "uniform": ("low", "high"), "integers": ("low", "high")}
        for key in ("low", "high", "mean", "std"):
            if (value := getattr(self, key)) is None:
                continue
            if key not in takes.get(self.random, ()):
                raise ConfigError(f"{key!r} does not apply to {self.random}. Remove it.", path=[key])
            if not abs(value) < 1e300 or (self.random == "integers" and value != int(value)):
                wanted = "whole" if self.random == "integers" else "finite"
                raise ConfigError(f"{key!r} must be a {wanted} number, got {value}.", path=[key])
        low, high = self._bounds
        if low >= high:
            raise ConfigError(f"'low' must be below 'high', got {low} and {high}.")

    @property
    def _bounds(self) -> tuple[float, float]:
        return self.low or 0, (2 if self.random == "integers" else 1) if self.high is None else self.high

    def make(self, wanted: TensorSpec, position: int, guessed_shape: tuple[int, ...]) -> Array:
        shape = guessed_shape if self.shape is None else tuple(self.shape)
        if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS or len(shape) > 32:
            limit = f"a random input may have {MAX_ELEMENTS:,} elements and 32 axes"
            raise InputError(f"the shape {format_shape(shape)} of {wanted.name!r} is too large: {limit}.")
        dtype = self.dtype.dtype if self.dtype else wanted.dtype
        if dtype is None:
            dtype = np.dtype(np.int64 if self.random == "integers" else np.float32)
        generator = np.random.default_rng(position if self.seed is None else self.seed)
        values = np.asarray(self._draw(generator, shape, dtype))
        return (values.astype(str) if kind_of(dtype) is str else values).astype(dtype)

    def _draw(self, generator: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
        low, high = self._bounds
        if self.random in ("zeros", "ones"):
            return np.full(shape, self.random == "ones", np.int8)
        if self.random == "integers":
            fits = integer_range(dtype if kind_of(dtype) is int else np.dtype(np.int64))
            if int(low) not in fits or int(high) - 1 not in fits:
                raise InputError(f"the range from {low} up to {high} does not fit {dtype.name}.")
            return generator.integers(int(low), int(high), shape, np.uint64 if fits.start == 0 else np.int64)
        if kind_of(dtype) is not float:
            raise InputError(
                f"{self.random} gives floats, but the type is {dtype.name}. Use `random: integers`."
            )
        if self.random == "uniform":
            return generator.uniform(low, high, shape)
        return generator.normal(self.mean or 0, 1 if self.std is None else self.std, shape)


def guess_source(wanted: TensorSpec, shape: tuple[int, ...]) -> RandomSource:
    """Choose random values that nearly any model takes: small indices, no negative float, no masking."""
    kind = float if wanted.dtype is None else kind_of(wanted.dtype)
    if "mask" in wanted.name.lower() or (kind is not float and math.prod(shape) == 1):
        return RandomSource("ones")
    if wanted.dtype == np.uint8 and len(shape) >= 3:
        return RandomSource("integers", high=256)
    return RandomSource("uniform" if kind is float else "integers")


def guess_shapes(inputs: Sequence[TensorSpec], known: dict[str, int]) -> Iterator[dict[str, tuple[int, ...]]]:
    """Shapes for all inputs, the likeliest first. `known` holds the sizes of named dimensions."""
    seen = []
    for length, side in _GUESSES:
        for inner in (length, 1):  # between the first axis and the last may lie a sequence or a batch
            named = dict(known)
            shapes = {}
            for wanted in sorted(inputs, key=lambda wanted: -len(wanted.shape or ())):
                dims = (None, None) if wanted.shape is None else wanted.shape
                sizes = []
                for axis, dim in enumerate(dims):
                    size = dim if isinstance(dim, int) else _guess_size(dims, axis, length, inner, side)
                    sizes.append(
                        named.setdefault(dim, size) if is_named(dim) and isinstance(dim, str) else size
                    )
                shapes[wanted.name] = tuple(sizes)
            if shapes not in seen:
                seen.append(shapes)
                yield shapes


def is_named(dim: object) -> bool:
    """Whether a dimension has a name, and so the same size wherever that name occurs."""
    return isinstance(dim, str) and dim not in ("", "?", "-1", "None")


def _guess_size(dims: Sequence[int | str | None], axis: int, length: int, inner: int, side: int) -> int:
    name = str(dims[axis]).lower()
    if "batch" in name or name == "n":
        return 1
    if "past" in name:  # a decoder's cache starts empty, and its mask covers the new tokens
        return length if "+" in name else 0
    if "channel" in name:
        return 3 if len(dims) >= 4 else 1
    if "seq" in name or len(dims) == 1:
        return length
    if axis == 0:
        return 1
    if len(dims) == 4:
        return 3 if axis == 1 and dims[3] not in (1, 3, 4) else side
    return length if axis == len(dims) - 1 else inner
