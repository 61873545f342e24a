"""Conv and ConvTranspose of any rank, as products whose rows are pixels. Results are channels last."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import Array, DType, Node, Value, Window, attributes, info
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.constants import is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.dot import Dot, is_narrow, product_kernel
from tensorbus_cpu._jit.kernels.gemm import Gemm, labelled
from tensorbus_cpu._jit.kernels.pack import pack_panels
from tensorbus_cpu._jit.lowerings.movement import Padder
from tensorbus_cpu._jit.nodes import all_axes, input_of, on_floats, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Storage, View, channels_last, per_word, plain_order

_FEWEST_CHANNELS_LAST = 8  # an image with fewer is read plane by plane, as it comes
_FEWEST_IN_PLACE = 1 << 16  # elements of an image whose edges alone are padded
_MOST_PHASES = 4096  # of a ConvTranspose, each of which is packed and called by itself


def has_fixed_weights(node: Node) -> bool:
    weights = node.inputs[1]
    return on_floats(node) and weights is not None and is_fixed(weights) and info(weights).size > 0


def biased_chain(program: Program, unit: Unit) -> Chain:
    """The chain that adds a convolution's bias, and then applies its epilogue."""
    node, chain = unit.node, Chain(program)
    term = chain.accumulator()
    if (bias := input_of(node, 2)) is not None:
        per_channel = program.tensor(bias).with_trailing_ones(len(shape_of(node.inputs[0])) - 2)
        term = chain.apply("Add", term, chain.load(per_channel))
    chain.define(node.outputs[0], term)
    chain.extend(unit.epilogue)
    return chain


def weights_of(node: Node) -> tuple[Value, tuple[int, ...]]:
    """A convolution's weights, and their shape."""
    weights = node.inputs[1]
    assert weights is not None
    return weights, info(weights).static_shape


def _factor_type(program: Program, channels: int, filters: int) -> DType:
    """The type that a group of these sizes is multiplied in, if its source is channels last."""
    return FLOAT32 if is_narrow(program.target, filters) else program.factor_type(channels)


class PixelProduct(NamedTuple):
    """A convolution as a matrix product, whose rows start at the pixels of a padded image."""

    kernel: Gemm | Dot
    groups: int
    run: int

    def call(
        self,
        source: View,
        steps: Sequence[int],
        pixels: Sequence[int],
        taps: list[int],
        panels: Storage,
        results: list[View],
    ) -> Call:
        """The kernel call. Rows start at every `steps`th pixel of `source`, `pixels` along each axis."""
        batch, channels = source.shape[:2]
        strides = (channels // self.groups * source.strides[1], source.strides[0])
        starts = source.restrided(
            (self.groups, batch, *pixels), (*strides, *map(operator.mul, source.strides[2:], steps))
        )
        axes = (1, 0, *range(3, len(source.shape) + 1), 2)
        results = [view.split(1, self.groups).transposed(axes) for view in results]
        assert panels.array is not None
        packed = View(panels, FLOAT32, (self.groups,), (panels.array.size // self.groups,))
        starts, sharing = starts.as_words().broadcast(results[0].shape[:-1]), per_word(source.dtype)
        return self.kernel.call(
            starts, [tap // sharing for tap in taps], self.run // sharing, packed, results, 1
        )


def tap_offsets(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The offset of each position in a window of these sizes and strides."""
    offsets = [0]
    for size, stride in zip(sizes, strides, strict=True):
        offsets = [offset + index * stride for offset in offsets for index in range(size)]
    return offsets


@lowers("Conv", accepts=has_fixed_weights, fixed_axes=lambda _: (1,))
def convolution(program: Program, unit: Unit) -> None:
    """Lower a Conv to a matrix product that reads the image in place, with no im2col copy."""
    node, given = unit.node, attributes(unit.node)
    weights, weight_shape = weights_of(node)
    source, groups = program.tensor(node.inputs[0]), given.get("group", 1)
    filters, channels, *kernel_shape = weight_shape
    window = Window.of(given, source.shape, weight_shape)
    planar = channels * groups < _FEWEST_CHANNELS_LAST and source.lies_in(plain_order(source.rank))
    order = plain_order(source.rank) if planar else channels_last(source.rank)
    factors = FLOAT32 if planar else _factor_type(program, channels, filters // groups)
    padder = Padder(program, source, order, factors) if any(window.begin + window.end) else None
    if padder is None:
        source = program.arranged(source, order, node, factors)
    readable = source.lies_in(order) and source.dtype == factors
    if readable:
        source = program.arranged(source, order, node)

    # The depth follows the source's order, and as many of its last axes as are contiguous make one run.
    depth_axes = order[1:]
    dense_row = window.dilations[-1] == 1
    joined = int(dense_row) if planar else 1 + (dense_row and groups == 1)
    tap_axes = depth_axes[: len(depth_axes) - joined]
    run = math.prod(weight_shape[axis] for axis in depth_axes[len(tap_axes) :])
    chain = biased_chain(program, unit)
    kernel = product_kernel(program.target, run, filters // groups, chain.expression(unit.result, 1), factors)
    tile = kernel.tile

    def pack(array: Array) -> Array:
        grouped = array.reshape(groups, filters // groups, channels, *kernel_shape)
        return pack_panels(
            grouped.transpose(0, *(axis + 1 for axis in depth_axes), 1), tile.width, program.weights, factors
        )

    panels = program.weights.packed(weights, ("convolution", groups, planar, tile.width, factors), pack)
    target = program.define(unit.result, channels_last(source.rank))
    product = PixelProduct(program.load(kernel), groups, run)

    @program.step(labelled("Conv", factors), unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        image, results = binder.view(source), chain.views(binder, target)
        window = Window.of(given, image.shape, weight_shape)
        gaps = (0, 1, *window.dilations)
        # Copying a large image costs more than another pass over the weights for each of its edges.
        large = math.prod(image.shape) >= max(
            _FEWEST_IN_PLACE, 2 * len(kernel_shape) * math.prod(weight_shape)
        )
        for box in _boxes(window) if large and readable else [_whole(window)]:
            part, before, after = _input_of(box, image, window)
            if padder is not None and (any(before + after) or not readable):
                part, calls = padder.bordered(binder, part, before, after)
                yield from calls
            taps = tap_offsets(
                [weight_shape[a] for a in tap_axes], [part.strides[a] * gaps[a] for a in tap_axes]
            )
            views = results
            for axis, span in enumerate(box, start=2):
                if span.length != window.output[axis - 2]:
                    views = [view.sliced(axis, span.start, span.length) for view in views]
            yield product.call(part, window.strides, [span.length for span in box], taps, panels, views)


class _Span(NamedTuple):
    """A range of positions along an axis. Unlike a `range`, it can hold traced sizes."""

    start: int
    length: int


def _whole(window: Window) -> list[_Span]:
    return [_Span(0, size) for size in window.output]


def _boxes(window: Window) -> Iterator[list[_Span]]:
    """The outputs in boxes: the edges, whose windows reach into the padding, and last the inside."""
    box = _whole(window)
    for axis, size in enumerate(window.output):
        begin, stride = window.begin[axis], window.strides[axis]
        first = min(-(-begin // stride), size)
        last = min(max((window.input[axis] + begin - window.extents[axis]) // stride + 1, first), size)
        for edge in (_Span(0, first), _Span(last, size - last)):
            if edge.length:
                yield [*box[:axis], edge, *box[axis + 1 :]]
        box[axis] = _Span(first, last - first)
    yield box


def _input_of(box: Sequence[_Span], image: View, window: Window) -> tuple[View, list[int], list[int]]:
    """What a box of outputs reads of the image, and of the padding before and after it."""
    before, after = [], []
    for axis, span in enumerate(box):
        start = span.start * window.strides[axis] - window.begin[axis]
        length = (span.length - 1) * window.strides[axis] + window.extents[axis] if span.length else 0
        before.append(min(max(-start, 0), length))
        inside = max(min(start + length, window.input[axis]) - max(start, 0), 0)
        after.append(length - before[-1] - inside)
        image = image.sliced(axis + 2, max(start, 0), inside)
    return image, before, after


def _has_few_phases(node: Node) -> bool:
    return has_fixed_weights(node) and math.prod(attributes(node).get("strides", ())) <= _MOST_PHASES


@lowers("ConvTranspose", accepts=_has_few_phases, fixed_axes=all_axes)
def _transposed_convolution(program: Program, unit: Unit) -> None:
    """Lower a ConvTranspose to one convolution for each phase: the outputs that lie a stride apart."""
    node, given = unit.node, attributes(unit.node)
    weights, weight_shape = weights_of(node)
    source, groups = program.tensor(node.inputs[0]), given.get("group", 1)
    order = channels_last(source.rank)
    channels, filters = weight_shape[0] // groups, weight_shape[1]
    factors = _factor_type(program, channels, filters)
    source = program.arranged(source, order, node, factors)
    padder = Padder(program, source, order, factors)
    window = Window.of(given, source.shape, weight_shape, transposed=True)
    geometry = list(zip(window.kernel, window.strides, window.dilations, strict=True))
    chain = biased_chain(program, unit)
    kernel = product_kernel(program.target, channels, filters, chain.expression(unit.result, 1), factors)
    tile = kernel.tile

    def phase_of(residues: tuple[int, ...]) -> tuple[list[list[int]], Storage]:
        taps = [
            [tap for tap in range(size) if tap * gap % stride == residue]
            for (size, stride, gap), residue in zip(geometry, residues, strict=True)
        ]

        def pack(array: Array) -> Array:
            chosen = array
            for axis, kept in enumerate(taps, start=2):
                chosen = chosen.take(kept, axis)
            grouped = chosen.reshape(groups, channels, *chosen.shape[1:])
            return pack_panels(np.moveaxis(grouped, (1, 2), (-2, -1)), tile.width, program.weights, factors)

        layout = ("phase", groups, tile.width, factors, tuple(map(tuple, taps)))
        return taps, program.weights.packed(weights, layout, pack)

    phases = {residues: phase_of(residues) for residues in itertools.product(*map(range, window.strides))}
    target = program.define(unit.result, order)
    product = PixelProduct(program.load(kernel), groups, channels)

    @program.step(labelled("ConvTranspose", factors), unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        image, whole = binder.view(source), chain.views(binder, target)
        window = Window.of(given, image.shape, weight_shape, transposed=True)
        # Output `o` meets tap `t` at input `(o + begin - t * dilation) / stride`.
        axes = list(
            zip(window.begin, window.strides, window.extents, window.input, window.output, strict=True)
        )
        before = [max((extent - 1 - begin) // stride, 0) for begin, stride, extent, _, _ in axes]
        after = [max((out - 1 + begin) // stride + 1 - size, 0) for begin, stride, _, size, out in axes]
        if any(before + after):
            image, calls = padder.bordered(binder, image, before, after)
            yield from calls
        for residues, (taps, panels) in phases.items():
            results, shifts = whole, []
            for axis, (begin, stride, _, _, size) in enumerate(axes):
                first, gap = (residues[axis] - begin) % stride, window.dilations[axis]
                results = [
                    view.sliced(axis + 2, first, -((first - size) // stride), stride) for view in results
                ]
                inputs = (before[axis] + (first + begin - tap * gap) // stride for tap in taps[axis])
                shifts.append([position * image.strides[axis + 2] for position in inputs])
            offsets = [sum(parts) for parts in itertools.product(*shifts)]
            yield product.call(image, [1] * len(axes), results[0].shape[2:], offsets, panels, results)
