"""QuantizeLinear and DequantizeLinear as terms of a chain, and DynamicQuantizeLinear."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from tensorbus.plugin import DType, Node, TensorInfo, Value, attributes, constant, info, set_info
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain, elementwise
from tensorbus_cpu._jit.constants import is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.dynamic_range import PIECE, ByteRange, Extremes
from tensorbus_cpu._jit.kernels.map import Map
from tensorbus_cpu._jit.llvm import F32, U8, Type
from tensorbus_cpu._jit.nodes import dtype_of, input_of, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Storage, Tensor

_FLOATS = ("float32", "float16")


def is_single(value: Value | None) -> bool:
    """Whether a scale or zero point, which may be left out, serves a whole tensor."""
    return value is None or (info(value).is_static and info(value).size == 1)


def single(tensor: Tensor) -> Tensor:
    return dataclasses.replace(tensor, shape=(), order=(), sizes=lambda _: ())


def parameter(chain: Chain, value: Value | None, trailing_axes: int = 0) -> int:
    """A scale or zero point in float32. If it is a vector, `trailing_axes` follow the one that it serves."""
    if value is None:
        return chain.constant(0)
    known = constant(value)
    tensor = chain.program.tensor(value) if known is None else Tensor.of(known.astype(FLOAT32))
    tensor = single(tensor) if is_single(value) else tensor.with_trailing_ones(trailing_axes)
    return chain.apply("convert", chain.load(tensor), element=F32)


def store(chain: Chain, term: int, like: Tensor, dtype: DType, node: Node) -> Tensor:
    """Add a step that computes a term which is no value of the graph, shaped and ordered like a tensor."""
    program, result = chain.program, Value()
    set_info(result, TensorInfo(dtype, like.shape))
    chain.define(result, term)
    target = dataclasses.replace(like, storage=Storage(), dtype=dtype)
    kernel = program.load(Map(chain.expression(result, axis := target.inner_axis)))
    add = program.step("quantize", [node])
    add(lambda b: [kernel.call(b.view(target), [b.view(operand) for operand in chain.operands], axis)])
    return target


def is_linear(node: Node) -> bool:
    """Whether a QuantizeLinear or DequantizeLinear has one scale, or one for each slice along an axis."""
    scale, given = node.inputs[1], attributes(node)
    if given.get("block_size") or given.get("precision", 0) > 1:
        return False
    return is_single(scale) or (scale is not None and info(scale).is_static and info(scale).rank == 1)


def _parameters(chain: Chain, node: Node) -> list[int]:
    rank = len(shape_of(node.inputs[0]))
    trailing_axes = (-1 - attributes(node).get("axis", 1)) % max(rank, 1)
    return [parameter(chain, input_of(node, index), trailing_axes) for index in (1, 2)]


def _can_quantize(node: Node) -> bool:
    result = dtype_of(node.outputs[0])
    return is_linear(node) and dtype_of(node.inputs[0]).name in _FLOATS and result.itemsize <= 2


def can_dequantize(node: Node) -> bool:
    return is_linear(node) and dtype_of(node.outputs[0]).name in _FLOATS


@elementwise("QuantizeLinear", accepts=_can_quantize)
def _quantize(chain: Chain, node: Node) -> int:
    scale, zero = _parameters(chain, node)
    steps = chain.apply("Div", chain.term(node.inputs[0]), scale)
    return chain.apply("quantize", steps, zero, element=Type.of(dtype_of(node.outputs[0])))


@elementwise("DequantizeLinear", accepts=can_dequantize)
def _dequantize(chain: Chain, node: Node) -> int:
    scale, zero = _parameters(chain, node)
    steps = chain.as_float(chain.term(node.inputs[0]))
    return chain.apply("Mul", chain.apply("Sub", steps, zero), scale)


@lowers("QuantizeLinear", "DequantizeLinear", accepts=lambda node: is_fixed(node.outputs[0]))
def _of_constants(program: Program, unit: Unit) -> None:
    """Put off a node on constants until a reader wants its result as it is, and then compute it once."""

    def compute() -> None:
        storage = program.weights.packed(unit.result, "dense", lambda array: np.require(array, None, "C"))
        assert storage.array is not None
        tensor = dataclasses.replace(Tensor.of(storage.array), storage=storage)
        program.alias(unit.result, tensor, tensor.order)

    program.postponed[unit.result] = compute


@lowers("DynamicQuantizeLinear")
def _quantize_dynamically(program: Program, unit: Unit) -> None:
    node, source = unit.node, program.tensor(unit.node.inputs[0])
    scale, zero = map(program.define, node.outputs[1:])
    find, spread = program.load(Extremes()), program.load(ByteRange())

    @program.step("DynamicQuantizeLinear", [node])
    def bind(binder: Binder) -> Iterator[Call]:
        reals = binder.view(source)
        extremes = binder.scratch(FLOAT32, (-(-math.prod(reals.shape) // PIECE), 2))
        yield find.call(reals, extremes)
        yield spread.call(extremes, binder.view(scale), binder.view(zero))

    chain = Chain(program)
    steps = chain.apply("Div", chain.load(source), chain.load(scale))
    term = chain.apply("quantize", steps, parameter(chain, node.outputs[2]), element=U8)
    program.alias(unit.result, store(chain, term, source, dtype_of(unit.result), node), source.order)
