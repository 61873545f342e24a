"""A 3 x 3 convolution by Winograd's method, a batch of tiles at a time so that they stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorbus.plugin import Array, Node, Window, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.expression import ACCUMULATOR, Expression, Term
from tensorbus_cpu._jit.kernels.gemm import Gemm, Tile
from tensorbus_cpu._jit.kernels.winograd import TAPS, Tiling, WinogradInput, WinogradOutput, matrices
from tensorbus_cpu._jit.llvm import F32, Type
from tensorbus_cpu._jit.lowerings.convolution import biased_chain, convolution, has_fixed_weights, weights_of
from tensorbus_cpu._jit.nodes import all_axes, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Tensor, View, channels_last

_FEWEST_CHANNELS = 16  # with fewer, the transforms cost what the products save
_FEWEST_TILES = 16  # with fewer, fetching the larger weights does
_MOST_WEIGHTS = {4: 3 << 20, 2: 32 << 20}  # bytes once transformed: they grow 4 and 1.8 times
_BATCH_TILES = 48
_BATCH_BYTES = 384 << 10
_MOST_BATCHES = 256
_LINE = 16


def _tile_size(node: Node) -> int | None:
    """The largest tile that pays, going by the channels and, where it is known, the size of the result."""
    given = attributes(node)
    if not has_fixed_weights(node) or given.get("group", 1) != 1:
        return None
    filters, channels, *taps = weights_of(node)[1]
    steps = {*given.get("strides", ()), *given.get("dilations", ())}
    if taps != [TAPS, TAPS] or steps - {1} or min(filters, channels) < _FEWEST_CHANNELS:
        return None
    batch, _, *pixels = shape_of(node.outputs[0])
    for size, most in _MOST_WEIGHTS.items():
        tiles = math.prod(-(-dim // size) if isinstance(dim, int) else _FEWEST_TILES for dim in pixels)
        thin = any(isinstance(dim, int) and dim < size for dim in pixels)
        enough = tiles * (batch if isinstance(batch, int) else 1) >= _FEWEST_TILES
        if enough and not thin and (size + TAPS - 1) ** 2 * channels * filters * FLOAT32.itemsize <= most:
            return size
    return None


def _staggered(binder: Binder, points: int, tiles: int, channels: int) -> View:
    """Scratch whose rows are whole cache lines, and whose points do not fall in the same cache sets."""
    row = -(-channels // _LINE) * _LINE
    stride = tiles * row | _LINE
    return binder.scratch(FLOAT32, (points, stride)).restrided((points, tiles, channels), (stride, row, 1))


@lowers("Conv", accepts=lambda node: _tile_size(node) is not None, fixed_axes=all_axes)
def _winograd(program: Program, unit: Unit) -> None:
    node, given, size = unit.node, attributes(unit.node), _tile_size(unit.node)
    if size is None or not program.winograd:
        return convolution(program, unit)
    weights, weight_shape = weights_of(node)
    filters, channels = weight_shape[:2]
    points, lanes = (size + TAPS - 1) ** 2, program.target.lanes
    tile = Tile.choose(program.target, filters)
    columns = -(-filters // lanes) * lanes

    def pack(array: Array) -> Array:
        both_ways = np.kron(matrices(size).weights, matrices(size).weights).astype(FLOAT32)
        padded = np.pad(array, [(0, -filters % tile.width), *[(0, 0)] * 3]) if filters % tile.width else array
        taps = padded.reshape(-1, tile.width, channels, TAPS**2).transpose(0, 2, 1, 3).reshape(-1, TAPS**2)
        packed = program.weights.allocate((points, len(taps)))  # each point's panels
        with np.errstate(all="ignore"):
            np.matmul(both_ways, taps.T, out=packed)
        return packed

    storage = program.weights.packed(weights, ("winograd", size, tile.width), pack)
    assert storage.array is not None
    panels = View(storage, FLOAT32, (points,), (storage.array.size // points,))
    source = program.arranged(program.tensor(node.inputs[0]), channels_last(4), node, FLOAT32)
    plain_weights, padding = (
        Tensor.of(program.weights.contents(weights)),
        Tensor.of(np.zeros(channels, FLOAT32)),
    )
    chain = biased_chain(program, unit)
    target = program.define(unit.result, channels_last(4))
    evaluate = program.load(WinogradInput(size, channels % lanes != 0))
    multiply = program.load(Gemm.of(tile, channels, columns, Expression((Term(ACCUMULATOR),), (), F32)))
    interpolate = program.load(
        WinogradOutput(
            size, filters % lanes != 0, Type.of(plain_weights.dtype), chain.expression(unit.result, 1)
        )
    )

    @program.step("WinogradConv", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        image, results, zeros = binder.view(source), chain.views(binder, target), binder.view(padding)
        window = Window.of(given, image.shape, weight_shape)
        grid = [-(-dim // size) for dim in window.output]
        tiles = image.shape[0] * math.prod(grid)
        if not tiles:
            return
        fitting = _BATCH_BYTES * program.threads // (points * (channels + filters) * FLOAT32.itemsize)
        batches = min(max(tiles // max(fitting, _BATCH_TILES), 1), _MOST_BATCHES)
        most = min(-(-tiles // (batches * tile.rows)) * tile.rows, tiles)
        rooms = [_staggered(binder, points, most, width) for width in (channels, columns)]
        for first in (batch * most for batch in range(-(-tiles // most))):
            tiling = Tiling(image, window.begin, grid, first)
            patches, products = (room.sliced(1, 0, min(tiles - first, most)) for room in rooms)
            rows = patches.restrided(patches.shape[:2], patches.strides[:2])
            yield evaluate.call(tiling, zeros, patches)
            yield multiply.call(rows, [0], channels, panels, [products], 1)
            yield interpolate.call(tiling, zeros, binder.view(plain_weights), products, results)
