"""A 3 x 3 convolution by Winograd's method, a batch of tiles at a time so that they stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorbus.plugin import Array, DType, Node, Window, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.expression import ACCUMULATOR, Expression, Term
from tensorbus_cpu._jit.kernels.gemm import Tile, gemm_for, labelled
from tensorbus_cpu._jit.kernels.integer_gemm import ShortGemm
from tensorbus_cpu._jit.kernels.winograd import (
    TAPS,
    WHOLE_SCALE,
    Tiling,
    WinogradInput,
    WinogradOutput,
    matrices,
)
from tensorbus_cpu._jit.llvm import F32, Type
from tensorbus_cpu._jit.lowerings.convolution import biased_chain, convolution, has_fixed_weights, weights_of
from tensorbus_cpu._jit.nodes import all_axes, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Storage, Tensor, View, channels_last, per_word

_FEWEST_CHANNELS = 16  # with fewer, the transforms cost what the products save
_FEWEST_TILES = 16  # with fewer, fetching the larger weights does
_MOST_WEIGHTS = {4: 3 << 20, 2: 32 << 20}  # bytes once transformed: they grow 4 and 1.8 times
_BATCH_TILES = 48
_BATCH_BYTES = 384 << 10
_MOST_BATCHES = 256
_LINE_BYTES = 64


def _pays(node: Node, weight_shape: Sequence[int], size: int, itemsize: int) -> bool:
    """Whether a size of tile pays, going by the channels and, where it is known, the size of the result."""
    given, (filters, channels, *taps) = attributes(node), weight_shape
    steps = {given.get("group", 1), *given.get("strides", ()), *given.get("dilations", ())}
    if taps != [TAPS, TAPS] or steps != {1} or min(filters, channels) < _FEWEST_CHANNELS:
        return False
    batch, _, *pixels = shape_of(node.outputs[0])
    tiles = math.prod(-(-dim // size) if isinstance(dim, int) else _FEWEST_TILES for dim in pixels)
    thin = any(isinstance(dim, int) and dim < size for dim in pixels)
    enough = tiles * (batch if isinstance(batch, int) else 1) >= _FEWEST_TILES
    return (
        enough and not thin and (size + TAPS - 1) ** 2 * channels * filters * itemsize <= _MOST_WEIGHTS[size]
    )


def _tile_size(node: Node) -> int | None:
    """The largest tile that pays for floats."""
    sizes = _MOST_WEIGHTS if has_fixed_weights(node) else ()
    return next((size for size in sizes if _pays(node, weights_of(node)[1], size, FLOAT32.itemsize)), None)


def suits_integers(program: Program, node: Node, weights: Array) -> bool:
    """Whether tiles of 2 x 2 pay, and no sum can overflow. `weights` are [*taps, channels, filters]."""
    *taps, channels, filters = weights.shape
    return (
        program.winograd
        and channels % 2 == 0
        and _pays(node, (filters, channels, *taps), 2, weights.itemsize)
        and int(np.abs(weights).sum((0, 1, 2), np.int64).max()) * 255 * WHOLE_SCALE < 2**31
    )


def _staggered(binder: Binder, dtype: DType, points: int, tiles: int, channels: int) -> View:
    """Scratch whose rows are whole cache lines, and whose points do not fall in the same cache sets."""
    line = _LINE_BYTES // dtype.itemsize
    row = -(-channels // line) * line
    stride = tiles * row | line
    return binder.scratch(dtype, (points, stride)).restrided((points, tiles, channels), (stride, row, 1))


def transformed_panels(program: Program, weights: Array, size: int, dtype: DType) -> Array:
    """Each point's panels, from weights that are [filters, channels, *taps]."""
    filters, channels = weights.shape[:2]
    width, sharing = Tile.choose(program.target, filters).width, per_word(dtype)
    both_ways = np.kron(matrices(size).weights, matrices(size).weights).astype(FLOAT32)
    padded = np.pad(weights, [(0, -filters % width), *[(0, 0)] * 3]) if filters % width else weights
    words = padded.reshape(-1, width, channels // sharing, sharing, TAPS**2)
    taps = words.transpose(0, 2, 1, 3, 4).reshape(-1, TAPS**2)
    packed = program.weights.allocate((len(both_ways), len(taps) // sharing))
    factors = both_ways * WHOLE_SCALE if dtype.kind == "i" else both_ways
    with np.errstate(all="ignore"):
        np.matmul(factors, taps.T, out=packed.view(dtype), dtype=FLOAT32, casting="unsafe")
    return packed


@lowers("Conv", accepts=lambda node: _tile_size(node) is not None, fixed_axes=all_axes)
def _winograd(program: Program, unit: Unit) -> None:
    node, size = unit.node, _tile_size(unit.node)
    if size is None or not program.winograd:
        return convolution(program, unit)
    weights, weight_shape = weights_of(node)
    # Larger tiles would magnify bfloat16's rounding too much, and in float32 they save as many products.
    factors = program.factor_type(weight_shape[1]) if size == 2 else FLOAT32
    layout = ("winograd", size, factors)
    panels = program.weights.packed(weights, layout, lambda w: transformed_panels(program, w, size, factors))
    source = program.arranged(program.tensor(node.inputs[0]), channels_last(4), node, FLOAT32)
    contents, chain = Tensor.of(program.weights.contents(weights)), biased_chain(program, unit)
    lower_winograd(program, unit, source, contents, weight_shape, panels, chain, size, factors)


def lower_winograd(
    program: Program,
    unit: Unit,
    source: Tensor,
    plain_weights: Tensor,
    weight_shape: tuple[int, ...],
    storage: Storage,
    chain: Chain,
    size: int,
    factors: DType,
) -> None:
    """Add a Winograd step. `source` is channels last, and `storage` holds the `transformed_panels`.

    `plain_weights` are read only for a tile that is not finite, so for integers any array of them will do.
    """
    given, in_integers = attributes(unit.node), factors.kind == "i"
    filters, channels = weight_shape[:2]
    points, lanes = (size + TAPS - 1) ** 2, program.target.lanes
    tile = Tile.choose(program.target, filters)
    columns = -(-filters // lanes) * lanes
    assert storage.array is not None
    panels = View(storage, FLOAT32, (points,), (storage.array.size // points,))
    padding = Tensor.of(np.zeros(channels, source.dtype))
    target = program.define(unit.result, channels_last(4))
    run = channels // per_word(factors)
    evaluate = program.load(WinogradInput(size, channels % lanes != 0, Type.of(factors)))
    kind = ShortGemm if in_integers else gemm_for(factors)
    multiply = program.load(kind.of(tile, run, columns, Expression((Term(ACCUMULATOR),), (), F32)))
    interpolate = program.load(
        WinogradOutput(
            size, filters % lanes != 0, Type.of(plain_weights.dtype), chain.expression(unit.result, 1)
        )
    )

    @program.step(
        f"Winograd{unit.node.op_type}(int8)" if in_integers else labelled("WinogradConv", factors), unit.nodes
    )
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
        rooms = [
            _staggered(binder, dtype, points, most, width)
            for dtype, width in ((factors, channels), (FLOAT32, columns))
        ]
        for first in (batch * most for batch in range(-(-tiles // most))):
            tiling = Tiling(image, window.begin, grid, first)
            patches, products = (room.sliced(1, 0, min(tiles - first, most)) for room in rooms)
            rows = patches.restrided(patches.shape[:2], patches.strides[:2]).as_words()
            yield evaluate.call(tiling, zeros, patches)
            yield multiply.call(rows, [0], run, panels, [products], 1)
            yield interpolate.call(tiling, zeros, binder.view(plain_weights), products, results)
