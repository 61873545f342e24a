"""How weights of 4 or 8 bits lie in memory, and reading them in a kernel.

A panel holds `width` lines side by side, block after block. A block is rows of 32-bit words, one word for
each line, then the lines' scales, and then their zero points. A word's bytes are four neighbours in a line,
as the integer dot product wants them. With 4 bits, the high halves of those bytes are the next four.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import Array, BlockWeights
from tensorbus_cpu._jit.llvm import F16, F32, U8, U32, Pointer, Type, Value
from tensorbus_cpu._jit.target import Target

SHORTEST_BLOCK = 16
_LONGEST_BLOCK = 256


class BlockFormat(NamedTuple):
    """The layout of one matrix of packed weights, with methods that generate loads from it.

    `zero` is the zero point of every block, or None if each has its own. The integers are unsigned.
    """

    bits: int
    block: int
    length: int
    width: int
    scale: Type
    zero: int | None

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def block_bytes(self) -> int:
        """The size of a packed block, rounded up so that no vector of words straddles two cache lines."""
        used = self._zeros_at + self.width * (self.zero is None)
        return used + -used % (2 * self.width)

    @property
    def panel_bytes(self) -> int:
        return self.length // self.block * self.block_bytes

    @property
    def _scales_at(self) -> int:
        return self.block * self.bits // 8 * self.width

    @property
    def _zeros_at(self) -> int:
        return self._scales_at + self.scale.bits // 8 * self.width

    def scales(self, block: Pointer, line: Value | int, lanes: int) -> Value:
        return ((block + self._scales_at).cast(self.scale) + line).load(lanes)

    def zeros(self, block: Pointer, line: Value | int, lanes: int) -> Value:
        if self.zero is not None:
            return block.function.constant(U8.times(lanes), self.zero)
        return (block + self._zeros_at + line).load(lanes)

    def centred(self, words: Value, zeros: Value, index: int) -> Value:
        """Element `index` of each word, less its zero point, as a float.

        The field is left where it is, under an exponent that makes its lowest bit worth 1.
        """
        position = index % 4 * 8 + index // 4 * 4
        half, shift = words >> 16 if position >= 16 else words, position % 16
        field = (half & ((1 << self.bits) - 1 << shift)) | (127 + 23 - shift << 23)
        return field.view(F32) - (zeros + 2.0 ** (23 - shift))

    def quads(self, words: Value) -> list[Value]:
        """The words as one or two vectors, with four elements in the bytes of each lane."""
        return [words] if self.bits == 8 else [words & 0x0F0F0F0F, (words >> 4) & 0x0F0F0F0F]

    def words(self, block: Pointer, row: Value | int, line: Value | int, lanes: int) -> Value:
        return (block.cast(U32) + (row * self.width + line)).load(lanes)


def pack_blocks(weights: BlockWeights, target: Target) -> tuple[BlockFormat, Array]:
    """The weights in the narrowest format that holds them exactly, as bytes [panels, blocks, block]."""
    integers, scales, zeros = weights.read()
    lowest, highest = (int(pick([pick(integers), pick(zeros)])) for pick in (np.min, np.max))
    bits = 4 if (lowest >= 0 and highest < 16) or (lowest >= -8 and highest < 8) else 8
    if lowest < 0:
        integers, zeros = (x.view(np.uint8) + np.uint8(1 << bits - 1) for x in (integers, zeros))
    with np.errstate(over="ignore"):
        halves = scales.astype(np.float16)
    is_half = target.converts_half and np.array_equal(halves, scales)
    zero = int(zeros[0, 0]) if (zeros == zeros[0, 0]).all() else None
    block, width = math.gcd(weights.block, _LONGEST_BLOCK), 2 * target.lanes
    form = BlockFormat(bits, block, weights.length, width, F16 if is_half else F32, zero)

    words: Array = integers.view(np.uint32)
    if bits == 4:
        words = words[:, ::2] | words[:, 1::2] << 4
    tables = [halves if is_half else scales, *([zeros] if zero is None else [])]
    panels, blocks = -(-weights.lines // width), weights.length // block
    packed, at = np.zeros((panels, blocks, form.block_bytes), np.uint8), 0
    for part in (words, *(table.repeat(weights.block // block, 1) for table in tables)):
        lines = np.pad(part, ((0, -len(part) % width), (0, 0))).reshape(panels, width, blocks, -1)
        data = np.ascontiguousarray(lines.transpose(0, 2, 3, 1)).reshape(panels, blocks, -1).view(np.uint8)
        packed[..., at : at + data.shape[2]] = data
        at += data.shape[2]
    return form, packed
