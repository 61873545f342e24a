"""The operands of an integer product, in any of ONNX's three spellings: integer, QLinear and QDQ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorbus.plugin import Array, DType, Node, Value, attributes, constant, info, is_constant
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.constants import dequantizer, is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.llvm import U8, Type
from tensorbus_cpu._jit.lowerings.movement import Padder
from tensorbus_cpu._jit.lowerings.quantization import is_single, parameter, single, store
from tensorbus_cpu._jit.nodes import dtype_of, input_of, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.tensors import FLOAT32, Order, Tensor, View

WORD = 4
_DEEPEST = 2**31 // 255**2  # beyond this an int32 may overflow, where the floats of a QDQ model do not


class Quantized(NamedTuple):
    """One quantised operand of a product. `real` is its dequantised value, where the graph has one."""

    integers: Value | None
    scale: Value | None
    zero: Value | None
    real: Value | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape of weights."""
        assert self.integers is not None
        return info(self.integers).static_shape


def column_axis(node: Node) -> int:
    """The axis of the weights that becomes the result's channels."""
    return 0 if "Conv" in node.op_type or attributes(node).get("transB") else 1


def operands(node: Node) -> tuple[Quantized, Quantized] | None:
    """The activations and the weights, if they are bytes, with one scale and a scale for each column."""
    if node.op_type.endswith("Integer"):
        left, right = (Quantized(node.inputs[side], None, input_of(node, side + 2)) for side in (0, 1))
    elif node.op_type.startswith("QLinear"):
        left, right = Quantized(*node.inputs[:3]), Quantized(*node.inputs[3:6])
    elif found := _dequantized_operands(node):
        left, right = found
    else:
        return None
    fixed = [value for value in right[:3] if value is not None]
    if not (
        is_fixed(fixed[0])
        and all(map(is_constant, fixed[1:]))
        and is_single(left.scale)
        and is_single(left.zero)
    ):
        return None
    return (left, right) if info(fixed[0]).size and all(len(shape_of(v)) < 2 for v in fixed[1:]) else None


def _dequantized_operands(node: Node) -> list[Quantized] | None:
    sides = []
    for real in node.inputs[:2]:
        source = dequantizer(real)
        if source is None or real is None or attributes(source).get("block_size"):
            return None
        side = Quantized(source.inputs[0], source.inputs[1], input_of(source, 2), real)
        scale = constant(side.scale)
        if side.integers is None or info(side.integers).dtype not in (np.int8, np.uint8):
            return None
        if info(real).dtype != FLOAT32 or scale is None or not (np.isfinite(scale) & (scale != 0)).all():
            return None
        sides.append(side)
    weights, axis = sides[1], column_axis(node)
    if not (source and is_fixed(weights.real) and (sides[0].zero is None or is_constant(sides[0].zero))):
        return None
    shape = weights.sizes
    if len(shape) < 2 or math.prod(shape[:axis] + shape[axis + 1 :]) > _DEEPEST:
        return None
    by_column = attributes(source).get("axis", 1) % len(shape) == axis
    return sides if by_column or is_single(weights.scale) else None


def centred(program: Program, weights: Quantized, axis: int) -> Array:
    """The weights less their zero point, as int16, with `axis` last."""
    assert weights.integers is not None
    integers, zero = program.weights.contents(weights.integers), constant(weights.zero)
    return np.subtract(np.moveaxis(integers, axis, -1), 0 if zero is None else zero, dtype=np.int16)


def byte_shift(side: Quantized, dtype: DType) -> int:
    """The offset that moves the integers and their zero point into the range of int8 or uint8."""
    return int(np.iinfo(dtype).min - np.iinfo(dtype_of(side.integers)).min)


def converted(program: Program, node: Node, side: Quantized, dtype: DType) -> Tensor:
    """The activations as bytes of either sign, or in a wider type less their zero point."""
    source = dequantizer(side.real)
    at_hand = source is None or source in program.subgraph
    tensor, chain = program.tensor(side.integers if at_hand else side.real), Chain(program)
    if tensor.dtype == dtype and dtype.itemsize == 1:
        return tensor
    term, element = chain.load(tensor), Type.of(dtype)
    if not at_hand:  # another stage has dequantised them, which is undone exactly
        steps = chain.apply("Div", term, parameter(chain, side.scale))
        term = chain.apply(
            "quantize", steps, parameter(chain, side.zero), element=Type.of(dtype_of(side.integers))
        )
    term = chain.apply("convert", term, element=element)
    if dtype.itemsize == 1:
        term = chain.apply("Add", term, chain.constant(byte_shift(side, dtype), dtype))
    elif side.zero is not None:
        zero = chain.load(single(program.tensor(side.zero)))
        term = chain.apply("Sub", term, chain.apply("convert", zero, element=element))
    return store(chain, term, tensor, dtype, node)


class Words:
    """Activations as `IntegerGemm` reads them: the depth is innermost, and fills whole words."""

    def __init__(
        self, program: Program, node: Node, side: Quantized, source: Tensor, order: Order, padded: bool
    ) -> None:
        """`source` comes from `converted`. `padded` says that it needs a border, or more depth."""
        self._order, self._padder, self._joiner = order, None, None
        self._source = source if padded else program.arranged(source, order, node)
        if padded:
            self._padder = Padder(program, source, order, source.dtype)
            self._filler = self._padder.zero
            if source.dtype.itemsize == 1:
                self._filler = self._byte_filler(program, node, side)
                # An image's few planes are joined along their rows, not gathered pixel by pixel.
                depth = source.shape[order[-1]]
                if source.inner_axis == order[-2] and isinstance(depth, int) and 0 < depth <= WORD:
                    self._joiner = program.joiner("join", U8, depth)

    def _byte_filler(self, program: Program, node: Node, side: Quantized) -> Tensor:
        dtype, chain = self._source.dtype, Chain(program)
        if (zero := known_zero(side, dtype)) is not None:
            return Tensor.of(np.array(zero, dtype))
        term = chain.apply("convert", shifted_zero(chain, side, dtype), element=Type.of(dtype))
        return store(chain, term, self._filler, dtype, node)

    def bind(self, binder: Binder, before: Sequence[int], after: Sequence[int]) -> tuple[View, list[Call]]:
        """The words, and the calls that make them. The border, given for every axis, stands for zero."""
        view, calls = binder.view(self._source), []
        depth, per_word = self._order[-1], WORD // view.dtype.itemsize
        shape = list(map(sum, zip(before, view.shape, after, strict=True)))
        shape[depth] += -shape[depth] % per_word
        source = view
        if self._padder is not None:
            view = binder.scratch(view.dtype, tuple(shape), self._order)
            filler = binder.view(self._filler)
            if self._joiner is None:
                calls = list(self._padder.calls(source, view, before, filler))
            else:
                calls = [self._padder.filling(view, filler)]
        shape[depth] //= per_word
        strides = tuple(1 if axis == depth else step // per_word for axis, step in enumerate(view.strides))
        words = View(view.storage, FLOAT32, tuple(shape), strides)
        if self._joiner is not None:
            planes = [source.sliced(depth, plane, 1) for plane in range(source.shape[depth])]
            inside = words
            for axis, size in enumerate(planes[0].shape):
                inside = inside.sliced(axis, before[axis], size)
            calls.append(self._joiner.call(inside, planes, self._order[-2]))
        return words, calls


def known_zero(side: Quantized, dtype: DType) -> int | None:
    """The zero point of activations that were converted to a type of byte, if it is constant."""
    zero = np.zeros(1, int) if side.zero is None else constant(side.zero)
    return None if zero is None else int(zero.item()) + byte_shift(side, dtype)


def shifted_zero(chain: Chain, side: Quantized, dtype: DType) -> int:
    """The zero point of such activations as a float32 term, whether or not it is constant."""
    zero, shift = parameter(chain, side.zero), byte_shift(side, dtype)
    return chain.apply("Add", zero, chain.constant(shift)) if shift else zero
