"""Weights in the layout that a kernel wants, shared by all tasks of a model."""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from tensorbus.plugin import (
    Array,
    DType,
    Operation,
    Operator,
    Value,
    aligned_bytes,
    constant,
    fork_safe_lock,
    release_pages,
)
from tensorbus_cpu._jit.tensors import FLOAT32, Storage

_LARGEST_SLAB = 64 << 20


class Weights:
    """A model's packed weights. They lie in order of use in large slabs, for huge pages and prefetching."""

    def __init__(self, operators: Mapping[str, Operator]) -> None:
        self._operators = operators
        self._packed: weakref.WeakValueDictionary[Hashable, Storage] = weakref.WeakValueDictionary()
        self._lock = fork_safe_lock()
        self._slab = aligned_bytes(0)
        self._allocated = 0

    def contents(self, value: Value) -> Array:
        """The contents of a value that `is_fixed`."""
        array = constant(value)
        if array is None and (node := value.producer()) is not None:
            inputs = [None if each is None else self.contents(each) for each in node.inputs]
            with np.errstate(all="ignore"):
                array = np.asarray(Operation(node, self._operators[node.op_type]).compute(inputs)[0])
        assert array is not None
        return array

    def packed(self, value: Value, layout: Hashable, pack: Callable[[Array], Array]) -> Storage:
        """The result of `pack` on a constant, made once for each `layout`."""
        owner = value if value.const_value is None else value.const_value
        key = (id(owner), layout)
        with self._lock:
            storage = self._packed.get(key)
            if storage is None:
                source = self.contents(value)
                storage = self._packed[key] = Storage(pack(source), owner=owner)
                release_pages(source)
            return storage

    def shared(self, packed: Array) -> Storage:
        """A copy of an array, or an equal one that is here already, as when embeddings are tied."""
        key = (packed.shape, packed.dtype, zlib.crc32(packed.data))
        with self._lock:
            storage = self._packed.get(key)
            if storage is None or storage.array is None or not np.array_equal(storage.array, packed):
                copy = self.allocate(packed.shape, packed.dtype)
                copy[...] = packed
                storage = self._packed[key] = Storage(copy)
            return storage

    def allocate(self, shape: tuple[int, ...], dtype: DType = FLOAT32) -> Array:
        """Uninitialised room for `pack` to fill."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        rounded = -(-nbytes // 64) * 64
        with self._lock:
            if rounded > self._slab.size:
                self._slab = aligned_bytes(max(rounded, min(4 * self._allocated, _LARGEST_SLAB)))
            block, self._slab = self._slab[:nbytes], self._slab[rounded:]
            self._allocated += rounded
        return block.view(dtype).reshape(shape)
