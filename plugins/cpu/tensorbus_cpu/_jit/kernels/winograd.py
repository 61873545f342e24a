"""Winograd's transforms, which turn a 3 x 3 convolution into products with fewer multiplications.

For a tile of m x m outputs, the (m + 2) x (m + 2) patch of inputs and the weights are seen as polynomials
and evaluated at a few points. Each point is then one matrix product over the channels, which `Gemm` does.

The transforms for a tile of 2 x 2 only add and subtract. So they suit bfloat16, and are exact on integers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import Array
from tensorbus_cpu._jit.kernel import Argument, Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.llvm import F32, I32, I64, Count, Pointer, Type, Value, fma, minimum, select
from tensorbus_cpu._jit.tensors import View

TAPS = 3
# Infinity is the last point. Those for 4 lie closer to 1 than the usual 1 and 2, which halves the error.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.625, -0.625, 1.5, -1.5)}
_I16 = Type("i", 16)
WHOLE_SCALE = 4
"""What makes the transformed weights for a tile of 2 x 2 whole numbers, if the weights are."""


class Matrices(NamedTuple):
    """Winograd's three transforms.

    In one dimension, the outputs are `outputs @ ((weights @ taps) * (inputs @ patch))`.
    """

    inputs: Array
    weights: Array
    outputs: Array


@functools.cache
def matrices(size: int) -> Matrices:
    """Toom and Cook's construction, for a tile of `size` outputs."""
    points = np.array(_POINTS[size])
    others = [np.delete(points, index) for index in range(len(points))]
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.array([*([*np.poly(rest)[::-1], 0] for rest in others), np.poly(points)[::-1]])
    return Matrices(inputs, powers(TAPS) / np.array([*scales, 1])[:, None], powers(size).T)


def _combined(factors: Sequence[float], values: Sequence[Value]) -> Value:
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=True) if factor]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in rest:
        total = total + value if factor == 1 else total - value if factor == -1 else fma(value, factor, total)
    return total


def _transformed(matrix: Array, square: Iterator[list[Value]]) -> Iterator[Value]:
    """`matrix @ square @ matrix.T` in row-major order, of a square that is given column by column."""
    columns = [[_combined(factors, column) for factors in matrix] for column in square]
    for row in zip(*columns, strict=True):
        yield from (_combined(factors, row) for factors in matrix)


class Tiling(NamedTuple):
    """An image, channels last, and the tiles of its result from number `first` on."""

    image: View
    padding: Sequence[int]
    grid: Sequence[int]
    first: int

    def arguments(self) -> list[Argument]:
        return [self.image, *self.image.shape[1:], *self.padding, *self.grid, self.first]


class _Tiles:
    """Reads a `Tiling`."""

    def __init__(self, k: KernelFunction, size: int, element: Type = F32) -> None:
        self._k, self._size = k, size
        self._image = k.pointer(element)
        self.channels, self._height, self._width, self._top, self._left = k.integers(5)
        self._down, self._across, self._first = k.integers(3)

    def walk(self) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Yields an item, its image's number, and the row and column of its first output."""
        k = self._k
        for row, start, stop in k.runs(self._first + k.begin, self._first + k.end, self._across):
            image, y = row // self._down, row % self._down * self._size
            for column in k.range(start, stop):
                yield row * self._across + column - self._first, image, y, column * self._size

    def pixel(self, image: Value, y: Value, x: Value, zeros: Pointer) -> Value:
        """The address of a pixel of the padded image."""
        y, x = y - self._top, x - self._left
        inside = (y >= 0) & (y < self._height) & (x >= 0) & (x < self._width)
        found = self._image + ((image * self._height + y) * self._width + x) * self.channels
        return select(inside, found.address(), zeros.address())


@dataclass(frozen=True)
class WinogradInput(Kernel):
    """Transforms patches of the image. An item is one tile.

    An item is a tile. The image is int16 if the `result` is, and otherwise float32.
    """

    size: int
    ragged_channels: bool
    result: Type = F32

    def call(self, tiling: Tiling, zeros: View, target: View) -> Call:
        """`zeros` is one pixel of padding, and `target` is [points, tiles, channels]."""
        arguments = [*tiling.arguments(), zeros, target, *target.strides[:2]]
        return Call(self, target.shape[1], math.prod(target.shape) / 2, arguments)

    def emit(self, k: KernelFunction) -> None:
        element = _I16 if self.result == _I16 else F32
        tiles, zeros, target = _Tiles(k, self.size, element), k.pointer(element), k.pointer(self.result)
        point_stride, tile_stride = k.integers(2)
        span = self.size + TAPS - 1
        patch = k.stack(I64, span * span)
        for item, image, y, x in tiles.walk():
            for down in k.range(0, span):
                for across in range(span):
                    patch[down * span + across] = tiles.pixel(image, y + down, x + across, zeros)
            for channel, count in k.vectors(tiles.channels, ragged=self.ragged_channels):
                square = (
                    [
                        (k.at(patch[at], element) + channel).load(k.lanes, count)
                        for at in range(left, span**2, span)
                    ]
                    for left in range(span)
                )
                for row, column in itertools.product(range(TAPS - 1, span), repeat=2):  # new to the next tile
                    pixel = k.at(patch[row * span + column], element)
                    (pixel + (channel + tiles.channels * self.size)).prefetch(level=2)
                point = target + (item * tile_stride + channel)
                for value in _transformed(matrices(self.size).inputs, square):
                    point.store(value)  # the target's rows are whole vectors
                    point += point_stride


@dataclass(frozen=True)
class WinogradOutput(Kernel):
    """Transforms products back into pixels, and applies the epilogue. An item is one tile.

    The transforms would spread a NaN or an infinity over the tile, so one that has any is computed again
    from the definition. Only that reads the model's own weights, whose type is `element`. If that is an
    integer, the products are int32 and `WHOLE_SCALE` times too large, and the epilogue gets an int32's bits.
    """

    size: int
    ragged_filters: bool
    element: Type
    epilogue: Expression

    def call(
        self, tiling: Tiling, zeros: View, weights: View, products: View, results: Sequence[View]
    ) -> Call:
        """`products` is [points, tiles, filters], and `results` the target and the epilogue's operands."""
        arguments: list[Argument] = [
            *tiling.arguments(),
            *(zeros, weights, products),
            *(*products.strides[:2], *results[0].shape[1:]),
            *expression_arguments(results, [view.strides[1] for view in results]),
            *(view.strides[axis] for axis in (0, 2, 3) for view in results),
        ]
        return Call(self, products.shape[1], math.prod(products.shape) / 2, arguments)

    def emit(self, k: KernelFunction) -> None:
        size, span = self.size, self.size + TAPS - 1
        tiles, zeros, weights = _Tiles(k, size), k.pointer(F32), k.pointer(self.element)
        products = k.pointer(F32 if self.element.is_float else I32)
        point_stride, tile_stride, filters, height, width = k.integers(5)
        epilogue = Evaluator(k, self.epilogue)
        image_strides, row_strides, pixel_strides = (k.integers(len(epilogue.origin)) for _ in range(3))
        sums = k.stack(F32, size * size * k.lanes)

        def from_definition(image: Value, y: Value, x: Value, first: Value, count: Count) -> Value:
            total, depth = k.variable(k.vector(F32, 0)), tiles.channels * TAPS**2
            for tap in k.range(0, TAPS**2):
                pixel = k.at(tiles.pixel(image, y + tap // TAPS, x + tap % TAPS, zeros), F32)
                for channel in k.range(0, tiles.channels):
                    factors = (weights + (first * depth + channel * TAPS**2 + tap)).gather(
                        k.lanes, depth, count
                    )
                    total.value = fma(pixel[channel], factors, total.value)
            return total.value

        for item, image, y, x in tiles.walk():
            rows, columns = minimum(height - y, size), minimum(width - x, size)
            for first, count in k.vectors(filters, ragged=self.ragged_filters):
                start = products + (item * tile_stride + first)
                square = (
                    [(start + point_stride * at).load(k.lanes) for at in range(left, span**2, span)]
                    for left in range(span)
                )
                values = list(_transformed(matrices(size).outputs, square))
                if not self.element.is_float:
                    values = [(value >> WHOLE_SCALE.bit_length() - 1).view(F32) for value in values]
                for index, value in enumerate(values):
                    (sums + index * k.lanes).store(value)
                if self.element.is_float:
                    # Every input of the patch reaches one of the corners.
                    corners = (values[a * size + b] for a, b in itertools.product((0, size - 1), repeat=2))
                    spoilt = k.fill(functools.reduce(Value.__add__, corners) * 0.0, count, 0.0).is_nan()
                    with k.when(spoilt.any()):
                        for at in k.range(0, size * size):
                            value = from_definition(image, y + at // size, x + at % size, first, count)
                            (sums + at * k.lanes).store(value)
                for down in k.range(0, rows):
                    offsets = [
                        image * image_strides[n] + (y + down) * row_strides[n] for n in epilogue.varying
                    ]
                    line = epilogue.moved_varying(epilogue.origin, offsets)
                    for across in k.range(0, columns):
                        offsets = [(x + across) * pixel_strides[n] for n in epilogue.varying]
                        value = (sums + (down * size + across) * k.lanes).load(k.lanes)
                        epilogue.store(epilogue.moved_varying(line, offsets), first, count, value)
