"""Products and convolutions of bytes with constant weights (integer, QLinear and QDQ), and their pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from tensorbus.plugin import Array, Node, Window, attributes, constant, op_name
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.constants import is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.gemm import Tile
from tensorbus_cpu._jit.kernels.integer_gemm import IntegerGemm, ShortGemm
from tensorbus_cpu._jit.kernels.pack import pack_panels
from tensorbus_cpu._jit.llvm import F32, I32, Type
from tensorbus_cpu._jit.lowerings import block_weights  # noqa: F401 - registered first, so tried last
from tensorbus_cpu._jit.lowerings.convolution import PixelProduct, tap_offsets
from tensorbus_cpu._jit.lowerings.elementwise import lower_chain
from tensorbus_cpu._jit.lowerings.integer_operands import (
    WORD,
    Quantized,
    Words,
    centred,
    column_axis,
    converted,
    known_zero,
    operands,
    shifted_zero,
)
from tensorbus_cpu._jit.lowerings.matmul import with_last_innermost
from tensorbus_cpu._jit.lowerings.quantization import can_dequantize, is_single, parameter
from tensorbus_cpu._jit.lowerings.sliding import lower_sliding
from tensorbus_cpu._jit.lowerings.winograd import lower_winograd, suits_integers, transformed_panels
from tensorbus_cpu._jit.nodes import all_axes, dtype_of, input_of, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers, rule_for
from tensorbus_cpu._jit.tensors import FLOAT32, Storage, Tensor, View, channels_last

_MATRIX_PRODUCTS = ("MatMulInteger", "QLinearMatMul", "MatMul", "Gemm")
_CONVOLUTIONS = ("ConvInteger", "QLinearConv", "Conv")
_INT32 = np.dtype(np.int32)


def _sides(node: Node) -> tuple[Quantized, Quantized]:
    found = operands(node)
    assert found is not None
    return found


def _is_matrix_product(node: Node) -> bool:
    found = operands(node)
    if found is None or len(shape_of(node.inputs[0])) < 2 or len(found[1].sizes) != 2:
        return False
    return all(map(is_single, node.inputs[6:8]))


def _is_convolution(node: Node) -> bool:
    """Whether the node is an integer convolution in which each group starts at a 32-bit word."""
    found = operands(node)
    if found is None:
        return False
    return attributes(node).get("group", 1) == 1 or found[1].sizes[1] % WORD == 0


def _is_depthwise(node: Node) -> bool:
    """Whether the node is a depthwise integer convolution whose sums float32 holds exactly."""
    found = operands(node)
    if found is None:
        return False
    filters, channels, *taps = found[1].sizes
    exact = math.prod(taps) * 255**2 <= 2**24
    return exact and len(taps) <= 2 and channels == 1 and 1 < filters == attributes(node).get("group", 1)


def _feeds_product(node: Node) -> bool:
    readers = [reader for reader, index in node.outputs[0].uses() if index == 0]
    products = [reader for reader in readers if op_name(reader) in _MATRIX_PRODUCTS + _CONVOLUTIONS]
    rules = [getattr(rule_for(product), "lower", None) for product in products]
    in_integers = _matrix_product in rules or _convolution in rules
    return in_integers and can_dequantize(node) and not is_fixed(node.outputs[0])


@lowers("DequantizeLinear", accepts=_feeds_product)
def _dequantize_on_demand(program: Program, unit: Unit) -> None:
    """Put off a DequantizeLinear. Products and chains read its integers, so only others need floats."""
    program.inlined[unit.result] = unit.node
    program.postponed[unit.result] = lambda: lower_chain(program, unit)


def _pack(
    program: Program, node: Node, weights: Array, kind: type[IntegerGemm], groups: int, width: int
) -> Storage:
    """Panels of words, from centred weights that are shaped [*taps, depth, columns]."""

    def pack(_: Array) -> Array:
        *taps, depth, columns = weights.shape
        rows = np.zeros((columns, *taps, depth + -depth % (WORD // kind.right.itemsize)), kind.right)
        rows[..., :depth] = np.moveaxis(weights, -1, 0)
        words = rows.view(FLOAT32).reshape(groups, columns // groups, -1)
        return pack_panels(words.transpose(0, 2, 1), width, program.weights)

    return _packed(program, node, (kind, column_axis(node), groups, width), pack)


def _packed(program: Program, node: Node, layout: Hashable, pack: Callable[[Array], Array]) -> Storage:
    side = _sides(node)[1]
    zero = constant(side.zero)
    assert side.integers is not None
    return program.weights.packed(side.integers, (layout, None if zero is None else zero.tobytes()), pack)


def _total(chain: Chain, node: Node, weights: Array, kind: type[IntegerGemm], trailing_axes: int) -> int:
    """The int32 sum of products, with both zero points taken off."""
    left, term = _sides(node)[0], chain.apply("view", chain.accumulator(), element=I32)
    if kind.left.itemsize > 1 or (known := known_zero(left, kind.left)) == 0:
        return term
    sums = weights.reshape(-1, weights.shape[-1]).sum(0, _INT32).reshape(-1, *[1] * trailing_axes)
    if known is not None:
        return chain.apply("Sub", term, chain.constant(sums * known, _INT32))
    zero = chain.apply("convert", shifted_zero(chain, left, kind.left), element=I32)
    return chain.apply("Sub", term, chain.apply("Mul", zero, chain.constant(sums, _INT32)))


def _finish(chain: Chain, unit: Unit, total: int, trailing_axes: int) -> None:
    """Add the terms that turn the int32 sum into the node's result, and then its epilogue."""
    node, given, term = unit.node, attributes(unit.node), total
    left, right = _sides(node)

    def per_column(tensor: Tensor) -> int:
        return chain.load(tensor.with_trailing_ones(trailing_axes))

    if node.op_type.startswith("QLinear"):
        if (bias := input_of(node, 8)) is not None:
            term = chain.apply("Add", term, per_column(chain.program.tensor(bias)))
        scales = [constant(value) for value in (left.scale, right.scale, node.inputs[6])]
        if all(scale is not None for scale in scales):
            first, second, last = (np.asarray(scale, FLOAT32).reshape(-1) for scale in scales)
            with np.errstate(all="ignore"):
                factor = per_column(Tensor.of(first * second / last))
        else:
            both = [parameter(chain, side.scale, trailing_axes) for side in (left, right)]
            factor = chain.apply("Div", chain.apply("Mul", *both), parameter(chain, node.inputs[6]))
        steps = chain.apply("Mul", chain.apply("convert", term, element=F32), factor)
        element = Type.of(dtype_of(node.outputs[0]))
        term = chain.apply("quantize", steps, parameter(chain, node.inputs[7]), element=element)
    elif left.real is not None:
        first, second = (np.asarray(constant(side.scale), FLOAT32).reshape(-1) for side in (left, right))
        factor = per_column(Tensor.of(first * second * np.float32(given.get("alpha", 1))))
        term = chain.apply("Mul", chain.apply("convert", term, element=F32), factor)
        if (bias := input_of(node, 2)) is not None and (beta := given.get("beta", 1)) != 0:
            addend = per_column(chain.program.tensor(bias))
            addend = addend if beta == 1 else chain.apply("Mul", addend, chain.constant(beta))
            term = chain.apply("Add", term, addend)
    chain.define(node.outputs[0], term)
    chain.extend(unit.epilogue)


@lowers(*_MATRIX_PRODUCTS, accepts=_is_matrix_product, fixed_axes=lambda _: (-1,))
def _matrix_product(program: Program, unit: Unit) -> None:
    node, (left, right) = unit.node, _sides(unit.node)
    weights = centred(program, right, column_axis(node))
    kind = IntegerGemm.for_weights(program.target, weights)
    (depth, columns), per_word = weights.shape, WORD // kind.left.itemsize
    tile, run = Tile.choose(program.target, columns), -(-depth // per_word)
    panels = View(_pack(program, node, weights, kind, 1, tile.width), FLOAT32, (), ())

    source = converted(program, node, left, kind.left)
    source = source.transposed((1, 0)) if attributes(node).get("transA") else source
    last, no_border = source.rank - 1, [0] * source.rank
    words = Words(program, node, left, source, with_last_innermost(source.order), depth % per_word != 0)

    chain = Chain(program)
    _finish(chain, unit, _total(chain, node, weights, kind, 0), 0)
    target = program.define(unit.result)
    kernel = program.load(kind.of(tile, run, columns, chain.expression(unit.result, last)))

    @program.step(f"{node.op_type}(int8)", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        (rows, calls), results = words.bind(binder, no_border, no_border), chain.views(binder, target)
        starts = rows.restrided(rows.shape[:-1], rows.strides[:-1]).broadcast(results[0].shape[:-1])
        yield from calls
        yield kernel.call(starts, [0], run, panels, results, 0)


@lowers(*_CONVOLUTIONS, accepts=_is_convolution, fixed_axes=lambda _: (1,))
def _convolution(program: Program, unit: Unit) -> None:
    node, given, (left, right) = unit.node, attributes(unit.node), _sides(unit.node)
    weights = np.moveaxis(centred(program, right, 0), 0, -2)
    *kernel_shape, channels, filters = weights.shape
    weight_shape, groups, rank = (filters, channels, *kernel_shape), given.get("group", 1), weights.ndim
    kind = IntegerGemm.for_weights(program.target, weights)
    keeps_shape = shape_of(unit.result) == shape_of(node.outputs[0])  # its epilogue cannot broadcast
    if kind is ShortGemm and keeps_shape and suits_integers(program, node, weights):
        return _winograd(program, unit, weights)
    tile, per_word = Tile.choose(program.target, filters // groups), WORD // kind.left.itemsize
    panels = _pack(program, node, weights, kind, groups, tile.width)

    source = converted(program, node, left, kind.left)
    window = Window.of(given, source.shape, weight_shape)
    padded = any(window.begin + window.end) or channels % per_word != 0
    words = Words(program, node, left, source, channels_last(rank), padded)
    # Taps that are neighbours in memory make one run.
    apart = len(kernel_shape) - (window.dilations[-1] == 1 and groups == 1)
    run = -(-channels // per_word) * math.prod(kernel_shape[apart:])

    chain = Chain(program)
    _finish(chain, unit, _total(chain, node, weights, kind, rank - 2), rank - 2)
    target = program.define(unit.result, channels_last(rank))
    kernel = program.load(kind.of(tile, run, filters // groups, chain.expression(unit.result, 1)))
    product = PixelProduct(kernel, groups, run)

    @program.step(f"{node.op_type}(int8)", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        window = Window.of(given, source.sizes(binder.binding), weight_shape)
        image, calls = words.bind(binder, (0, 0, *window.begin), (0, 0, *window.overhang))
        gaps = [stride * gap for stride, gap in zip(image.strides[2:], window.dilations, strict=True)]
        taps = tap_offsets(kernel_shape[:apart], gaps[:apart])
        yield from calls
        yield product.call(image, window.strides, window.output, taps, panels, chain.views(binder, target))


def _winograd(program: Program, unit: Unit, weights: Array) -> None:
    """A 3 x 3 convolution in int16, which has room for Winograd's transforms. So they are exact."""
    node, (left, right), dtype = unit.node, _sides(unit.node), ShortGemm.left
    filters_first = weights.transpose(3, 2, 0, 1)
    panels = _packed(
        program, node, "winograd", lambda _: transformed_panels(program, filters_first, 2, dtype)
    )
    source = program.arranged(converted(program, node, left, dtype), channels_last(4), node)
    chain = Chain(program)
    _finish(chain, unit, _total(chain, node, weights, ShortGemm, 2), 2)
    lower_winograd(program, unit, source, Tensor.of(np.zeros(1, dtype)), right.sizes, panels, chain, 2, dtype)


@lowers("ConvInteger", "QLinearConv", accepts=_is_depthwise, fixed_axes=all_axes)
def _depthwise(program: Program, unit: Unit) -> None:
    node, (left, right) = unit.node, _sides(unit.node)
    _, *kernel_shape, filters = (weights := centred(program, right, 0)).shape
    packed = View(Storage(np.ascontiguousarray(weights, FLOAT32)), FLOAT32, (), ())
    source, chain = converted(program, node, left, FLOAT32), Chain(program)
    _finish(chain, unit, chain.apply("convert", chain.accumulator(), element=I32), len(kernel_shape))
    lower_sliding(program, unit, "weighted", chain, packed, (filters, 1, *kernel_shape), source)


def _pools_bytes(node: Node) -> bool:
    source = node.inputs[0]
    return dtype_of(source).itemsize == 1 and len(node.outputs) == 1 and len(shape_of(source)) in (3, 4)


@lowers("MaxPool", accepts=_pools_bytes, fixed_axes=all_axes)
def _max_pool(program: Program, unit: Unit) -> None:
    node, chain = unit.node, Chain(program)
    source = converted(program, node, Quantized(node.inputs[0], None, None), FLOAT32)
    element = Type.of(dtype_of(node.outputs[0]))
    chain.define(node.outputs[0], chain.apply("convert", chain.accumulator(), element=element))
    chain.extend(unit.epilogue)
    lower_sliding(program, unit, "max", chain, source=source)
