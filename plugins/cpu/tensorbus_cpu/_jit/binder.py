"""The steps of a program, and the `Binder` that gives their tensors sizes and strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorbus.plugin import Array, Binding, DType, Operation, Step, Value
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.tensors import Order, Sizes, Storage, Tensor, View, dense_strides, plain_order


class Binder:
    """Turns a step's tensors into views, and so learns which parts of the workspace the step needs.

    Sizes may be `Traced`. Arithmetic on them holds for all shapes, and a comparison for those that give the
    same answer. Anything that needs the bare number, such as `range` or NumPy, binds the step again for
    each value of it.
    """

    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.sizes: dict[Storage, int] = {}

    def integers(self, value: Value | None) -> list[int] | None:
        """The elements of a parameter or a constant, or None for an input that is left out."""
        return None if value is None else self.binding.value(value).ravel().tolist()

    def value(self, value: Value | None) -> Array | None:
        """The contents of a parameter or a constant as an array of plain numbers, or None if left out."""
        return (
            None if value is None else np.asarray(self.binding.value(value), self.binding.info(value).dtype)
        )

    def view(self, tensor: Tensor) -> View:
        return self._view(tensor.storage, tensor.dtype, tensor.sizes(self.binding), tensor.order)

    def scratch(self, dtype: DType, shape: Sizes, order: Order | None = None) -> View:
        """Room in the workspace, for this step alone."""
        return self._view(Storage(), dtype, shape, plain_order(len(shape)) if order is None else order)

    def constant(self, array: Array) -> View:
        """A view of an array that the plan keeps alive."""
        return self.view(Tensor.of(array))

    def _view(self, storage: Storage, dtype: DType, shape: Sizes, order: Order) -> View:
        if storage.in_workspace:
            self.sizes[storage] = math.prod(shape) * dtype.itemsize
        return View(storage, dtype, shape, dense_strides(shape, order))


Bind: TypeAlias = Callable[[Binder], Iterable[Call]]


class NativeStep(NamedTuple):
    """A step that runs as generated code. `bind` gives its kernel calls for one set of shapes."""

    step: Step
    bind: Bind


@dataclass(frozen=True)
class Opaque:
    """A value that only NumPy kernels can read."""

    storage: Storage


class NumpyStep(NamedTuple):
    """A node without native code. Each result is kept in a slot of its own."""

    step: Step
    operation: Operation
    inputs: Sequence[Tensor | Opaque | None]
    outputs: Sequence[Tensor | Opaque]
