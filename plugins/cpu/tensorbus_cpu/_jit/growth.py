"""Key-value caches that are held as state, and grow in place.

Such a cache lies in a buffer with spare rows after each head. Native code takes the buffer in place of the
input, and adds the new rows there. Those of the old state are never written to, so a failure loses nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorbus.plugin import Array, ExecutionError, GrowingArray, Launch, Plan, aligned_bytes
from tensorbus_cpu._jit.tensors import FLOAT32, Sizes, Storage, View, dense_strides, plain_order

_ROWS = 256  # a buffer has a multiple of these, and is copied to a larger one when they are used up
_HEADER = 16  # floats before the rows. As an int64, the first two count the rows that must not change.


def _with_room(shape: Sizes) -> Sizes:
    """The shape of the buffer for a cache of this shape."""
    return (*shape[:2], (shape[2] // _ROWS + 1) * _ROWS, shape[3])


def header_view(storage: Storage) -> View:
    """A view of the header at the start of a cache's buffer."""
    return View(storage, FLOAT32, (_HEADER,), (1,))


def rows_view(storage: Storage, shape: Sizes) -> View:
    """A view of a cache of this shape inside its buffer."""
    return View(storage, FLOAT32, shape, dense_strides(_with_room(shape), plain_order(4)), _HEADER)


class _Buffer(NamedTuple):
    """A cache's allocation, `whole`, with views of its count of `protected` rows and of all its `rows`."""

    whole: Array
    protected: Array
    rows: Array

    @classmethod
    def holding(cls, past: Array, shape: Sizes) -> _Buffer:
        whole = aligned_bytes(4 * (_HEADER + math.prod(shape))).view(FLOAT32)
        buffer = cls(whole, whole[:2].view(np.int64), whole[_HEADER:].reshape(shape))
        buffer.protected[0] = 0
        buffer.rows[:, :, : past.shape[2]] = past
        return buffer


class GrowingPlan(Plan):
    """Gives an inner plan the buffers of some inputs, and adds their used parts to its outputs.

    Each of `caches` has the position of an input, the position of its output, and that output's shape.
    They are in the order of the outputs.
    """

    def __init__(self, inner: Plan, caches: Sequence[tuple[int, int, Sizes]]) -> None:
        self._inner = inner
        self._caches = caches
        self._rooms = {shape: _with_room(shape) for shape in {shape for _, _, shape in caches}}
        self.workspace_bytes, self.steps = inner.workspace_bytes, inner.steps
        self.growing_inputs = {position for position, _, _ in caches}

    def launch(self, inputs: Sequence[Any], launch: Launch) -> Sequence[Any]:
        given, grown, is_shared = list(inputs), [], False
        for position, _, shape in self._caches:
            past, room = inputs[position], self._rooms[shape]
            buffer = past.claim() if type(past) is GrowingArray else None
            if buffer is not None and buffer.rows.shape == room:
                buffer.protected[0], is_shared = past.shape[2], True
            else:
                buffer = _Buffer.holding(past, room)
            given[position] = buffer.whole
            grown.append(GrowingArray.of(buffer.rows[:, :, : shape[2]], buffer))
        try:
            outputs = list(self._inner.launch(given, launch))
        except ExecutionError:
            if not is_shared:
                raise
            # A sequence may have to overwrite old rows. The buffers are claimed now, so this copies them.
            return self.launch(inputs, launch)
        for (_, position, _), cache in zip(self._caches, grown, strict=True):
            outputs.insert(position, cache)
        return outputs
