"""Tensors at compile time, and views of them at bind.

Every tensor is dense, with its axes in an `order` that is fixed at compile time. So a Transpose moves
nothing, and channels-last is just an order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from tensorbus.plugin import Array, Binding, DType, Shape, TensorInfo

Order: TypeAlias = tuple[int, ...]
"""Axes from the outermost in memory to the innermost."""
Sizes: TypeAlias = tuple[int, ...]

FLOAT32: DType = np.dtype(np.float32)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
_NATIVE = frozenset(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")))


def is_native(found: TensorInfo) -> bool:
    """Whether kernels can read such a value. Strings, sequences and rare types stay Python objects."""
    return found.kind == "tensor" and found.dtype in _NATIVE and found.shape is not None


def per_word(dtype: DType) -> int:
    """How many elements share a word of 32 bits, which is what a product moves."""
    return FLOAT32.itemsize // dtype.itemsize


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def dense_strides(shape: Sequence[int], order: Order) -> Sizes:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


@dataclass(eq=False)
class Storage:
    """Where a tensor's bytes are. With no field set, that is the workspace.

    Attributes:
        array: contents that are fixed at compile time.
        contents: gives contents that are fixed at bind.
        slot: the position of an array of its own among those of a launch: an input, an output, or the result
            of a NumPy kernel.
        owner: whatever must live as long as the storage.
    """

    array: Array | None = None
    contents: Callable[[Binding], Array] | None = None
    slot: int | None = None
    owner: Any = None

    @cached_property
    def address(self) -> int:
        """The address of `array`."""
        assert self.array is not None
        return self.array.ctypes.data

    @property
    def in_workspace(self) -> bool:
        return self.array is None and self.contents is None and self.slot is None


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense tensor at compile time. `shape` may hold symbols, and `sizes` gives their values at bind."""

    storage: Storage
    dtype: DType
    shape: Shape
    order: Order
    sizes: Callable[[Binding], Sizes]

    @classmethod
    def of(cls, array: Array) -> Tensor:
        """The tensor of a constant array."""
        array = np.require(array, requirements="C")
        return cls(Storage(array), array.dtype, array.shape, plain_order(array.ndim), lambda _: array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def significant(self, order: Order | None = None) -> Order:
        """An order, by default the tensor's own, less the axes that are known to have size 1."""
        return tuple(axis for axis in (self.order if order is None else order) if self.shape[axis] != 1)

    def lies_in(self, order: Order) -> bool:
        """Whether the tensor's bytes are already in this order."""
        return self.significant() == self.significant(order)

    @property
    def inner_axis(self) -> int | None:
        """The axis along which elements are neighbours, or None if there is only one element."""
        return next(reversed(self.significant()), None)

    def transposed(self, permutation: Sequence[int]) -> Tensor:
        def sizes(binding: Binding) -> Sizes:
            own = self.sizes(binding)
            return tuple(own[axis] for axis in permutation)

        shape = tuple(self.shape[axis] for axis in permutation)
        return Tensor(self.storage, self.dtype, shape, tuple(map(permutation.index, self.order)), sizes)

    def with_trailing_ones(self, count: int) -> Tensor:
        """The tensor with more axes of size 1, which line a vector of channels up for broadcasting."""
        ones = (1,) * count
        return dataclasses.replace(
            self,
            shape=self.shape + ones,
            order=(*self.order, *range(self.rank, self.rank + count)),
            sizes=lambda binding: self.sizes(binding) + ones,
        )


class View(NamedTuple):
    """A strided view of a storage, at bind. `strides` and `offset` count elements."""

    storage: Storage
    dtype: DType
    shape: Sizes
    strides: Sizes
    offset: int = 0

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def broadcast(self, shape: Sizes) -> View:
        if shape == self.shape:
            return self
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * (len(shape) - len(own)) + own)

    def transposed(self, axes: Sequence[int]) -> View:
        return self.restrided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.restrided(shape, strides, start * self.strides[axis])

    def as_words(self) -> View:
        """The view with its strides and offset counted in 32-bit words. Each row must begin a word."""
        if self.dtype == FLOAT32:
            return self
        strides = tuple(stride // per_word(self.dtype) for stride in self.strides)
        return View(self.storage, FLOAT32, self.shape, strides, self.offset // per_word(self.dtype))

    def unsqueezed(self, axis: int) -> View:
        shape, strides = self.shape, self.strides
        return self.restrided((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))

    def split(self, axis: int, parts: int) -> View:
        """Make two axes of one, of which the first has size `parts`."""
        size, stride = self.shape[axis] // parts, self.strides[axis]
        return self.restrided(
            (*self.shape[:axis], parts, size, *self.shape[axis + 1 :]),
            (*self.strides[:axis], size * stride, stride, *self.strides[axis + 1 :]),
        )
