"""A compiled subgraph's memory: every buffer and constant, requested from one arena."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import numpy as np

from tensorbus.plugin import Array, DType
from tensorbus_gna_sim._arena import Arena, Handle, round_up
from tensorbus_gna_sim._compiler.layers import Buffer, Operand, Region
from tensorbus_gna_sim._compiler.lowering import Lowered
from tensorbus_gna_sim._hardware import ALIGNMENT, INPUT_MULTIPLE, PAGE

_WRITABLE_REGIONS: tuple[Region, ...] = ("inputs", "outputs", "scratch", "states")
# A concatenation lies in the first of these that any of its parts belongs to.
_PRECEDENCE: tuple[Region, ...] = ("states", "inputs", "outputs", "scratch", "read-only")


class Image:
    """The memory image of a subgraph: its buffers and constants, as requests to one arena.

    `encode` gives the stored contents of a constant buffer. Without `integers`, all buffers hold float32.
    """

    def __init__(self, lowered: Lowered, integers: bool, encode: Callable[[Buffer], Array]) -> None:
        self.arena = Arena(page=PAGE)
        self._integers = integers
        self._handles = {buffer.whole: Handle() for buffer in lowered.buffers}
        self._stored: dict[bytes, Handle] = {}
        regions = {buffer: buffer.region for buffer in lowered.buffers}
        for buffer in reversed(lowered.buffers):
            if buffer.inside is not None:
                outer, offset = buffer.inside
                regions[outer] = min(regions[outer], regions.pop(buffer), key=_PRECEDENCE.index)
                self._bind(Operand(outer, offset, buffer.size), self._handles[buffer.whole])
            elif buffer.contents is not None:
                self._handles[buffer.whole] = self.store(encode(buffer))
        first_use: dict[Buffer, int] = {}
        for step, layer in enumerate(lowered.layers):
            for operand in (*layer.operands, layer.output.whole):
                self._handles.setdefault(operand, self._bind(operand, lifetime=(step, step)))
                first_use.setdefault(operand.buffer, step)
        for region in _WRITABLE_REGIONS:
            for buffer in (buffer for buffer, where in regions.items() if where == region):
                step = first_use.get(buffer, len(lowered.layers))
                self.arena.reserve(
                    buffer.size * self.dtype(buffer).itemsize,
                    handle=self._handles[buffer.whole],
                    alignment=ALIGNMENT,
                    region=region,
                    lifetime=(step, step) if region == "scratch" else None,
                )

    def dtype(self, buffer: Buffer) -> DType:
        return np.dtype((np.int32 if buffer.wide else np.int16) if self._integers else np.float32)

    def store(self, array: Array) -> Handle:
        """Queue a constant, unless the same bytes are there already."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        key = hashlib.blake2b(data.data).digest()
        if key not in self._stored:
            self._stored[key] = self.arena.push(data, alignment=ALIGNMENT, read_only=True, region="read-only")
        return self._stored[key]

    def view(self, operand: Operand) -> Array:
        """A view of an operand's elements in the arena, which must be committed."""
        return self.arena.view(self._handles[operand], self.dtype(operand.buffer))[: operand.size]

    def _bind(
        self, operand: Operand, handle: Handle | None = None, lifetime: tuple[int, int] | None = None
    ) -> Handle:
        """Request an alias for an operand, padded to the whole groups of 8 that layers read."""
        width = self.dtype(operand.buffer).itemsize
        offset, nbytes = operand.offset * width, round_up(operand.size, INPUT_MULTIPLE) * width
        return self.arena.bind(
            self._handles[operand.buffer.whole], offset, nbytes, handle=handle, lifetime=lifetime
        )
