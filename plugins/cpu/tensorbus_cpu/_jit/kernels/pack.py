"""The right side of a product in `Gemm`'s panels: weights once in NumPy, activations natively in each run."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensorbus.plugin import Array, DType
from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import F32, Type, minimum
from tensorbus_cpu._jit.tensors import FLOAT32, View, per_word
from tensorbus_cpu._jit.weights import Weights


def pack_panels(matrices: Array, width: int, weights: Weights, dtype: DType = FLOAT32) -> Array:
    """From [batch, *depth, columns], with any strides, to [batch, panels, *depth, width].

    With a narrower `dtype`, neighbours along the last axis of depth share a word.
    """
    batch, *taps, depth, columns = matrices.shape
    sharing = per_word(dtype)
    packed = weights.allocate((batch, -(-columns // width), *taps, depth // sharing, width))
    source = matrices.reshape(batch, *taps, depth // sharing, sharing, columns)
    target = packed.view(dtype).reshape(*packed.shape, sharing).swapaxes(-1, -2)
    if columns % width:
        packed[:, -1] = 0
    for panel, start in enumerate(range(0, columns, width)):
        target[:, panel, ..., : min(width, columns - start)] = source[..., start : start + width]
    return packed


@dataclass(frozen=True)
class Pack(Kernel):
    """Packs an activation into `Gemm`'s panels in each run. An item is one panel."""

    element: Type
    width: int

    def call(self, source: View, target: View) -> Call:
        """From [*batch, depth, columns], with any strides, to a dense [*batch, panels, depth, width]."""
        *batch, depth, columns = source.shape
        panels = -(-columns // self.width)
        items = math.prod(batch) * panels
        sizes = (panels, depth, columns, *source.strides[-2:])
        return Call(
            self,
            items,
            items * depth * self.width,
            [source, target, space([source], range(len(batch))), *sizes],
        )

    def emit(self, k: KernelFunction) -> None:
        source, target, batches = k.pointer(self.element), k.pointer(F32), Space(k, 1)
        panels, depth, columns, row_stride, column_stride = k.integers(5)
        for item in k.range(k.begin, k.end):
            matrix = source + batches.offsets(item // panels)[0]
            for at in k.range(0, self.width, k.lanes):
                # Spare columns repeat the last one. Their products are never stored.
                column = minimum(item % panels * self.width + at, columns - 1)
                for plain in k.branch(column_stride.eq(1) & (column + k.lanes <= columns)):
                    for row in k.range(0, depth):
                        start = matrix + (row * row_stride + column * column_stride)
                        vector = (
                            start.load(k.lanes)
                            if plain
                            else start.gather(k.lanes, column_stride, columns - column)
                        )
                        (target + ((item * depth + row) * self.width + at)).store(vector)
