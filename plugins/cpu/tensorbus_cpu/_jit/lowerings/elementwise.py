"""Elementwise operators, as terms of a chain."""

from __future__ import annotations

import numpy as np

from tensorbus.plugin import Node, attributes, constant, info, is_constant
from tensorbus_cpu._jit.chain import Chain, elementwise
from tensorbus_cpu._jit.kernels.formulas import ANY_TYPE, SINGLE_PRECISION
from tensorbus_cpu._jit.kernels.map import Map
from tensorbus_cpu._jit.llvm import F32, Type
from tensorbus_cpu._jit.nodes import dtype_of, input_of, on_floats, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit
from tensorbus_cpu._jit.tensors import Order, Tensor, plain_order


def lower_chain(program: Program, unit: Unit) -> None:
    """Lower a chain of elementwise nodes that is no other kernel's epilogue."""
    chain = Chain(program)
    chain.extend(unit.nodes)
    target = program.define(unit.result, leading_order(chain.operands, len(shape_of(unit.result))))
    axis = target.inner_axis
    kernel = program.load(Map(chain.expression(unit.result, axis)))
    add = program.step("+".join(dict.fromkeys(node.op_type for node in unit.nodes)), unit.nodes)
    add(lambda b: [kernel.call(b.view(target), [b.view(operand) for operand in chain.operands], axis)])


def leading_order(tensors: list[Tensor], rank: int) -> Order:
    """The order of the fullest tensor. In a tie, one that a kernel chose wins over the model's own."""
    plain = plain_order(rank)
    candidates = [(len(t.significant()), t.order != plain, t.order) for t in tensors if t.rank == rank]
    return max(candidates)[2] if candidates else plain


@elementwise(*ANY_TYPE)
@elementwise(*SINGLE_PRECISION, accepts=on_floats)
def _formula(chain: Chain, node: Node) -> int:
    return chain.apply(node.op_type, *map(chain.term, node.inputs), **attributes(node))


def _cannot_fail(node: Node) -> bool:
    """Whether a division cannot fail. An integer divisor that may be zero is left to NumPy to report."""
    if dtype_of(node.inputs[0]).kind == "f":
        return node.op_type == "Div"
    divisor = constant(node.inputs[1])
    return divisor is not None and bool(divisor.all())


elementwise("Div", "Mod", accepts=_cannot_fail)(_formula)


def _rounds_once(node: Node) -> bool:
    return (dtype_of(node.inputs[0]).name, dtype_of(node.outputs[0]).name) != ("float64", "float16")


@elementwise("Cast", accepts=_rounds_once)
def _cast(chain: Chain, node: Node) -> int:
    dtype = dtype_of(node.outputs[0])
    return chain.apply(
        "convert", chain.term(node.inputs[0]), element=F32 if dtype == np.float16 else Type.of(dtype)
    )


def _bounds_are_scalars(node: Node) -> bool:
    return all(
        len(shape_of(bound)) <= len(shape_of(node.inputs[0]))
        for bound in node.inputs[1:]
        if bound is not None
    )


@elementwise("Clip", accepts=_bounds_are_scalars)
def _clip(chain: Chain, node: Node) -> int:
    term = chain.term(node.inputs[0])
    for index, quick, careful in ((1, "at_least", "Max"), (2, "at_most", "Min")):
        if (bound := input_of(node, index)) is not None:
            known = constant(bound)
            term = chain.apply(
                careful if known is None or np.isnan(known).any() else quick, term, chain.term(bound)
            )
    return term


@elementwise("Pow", accepts=on_floats)
def _power(chain: Chain, node: Node) -> int:
    base, exponent = node.inputs
    assert exponent is not None
    x, known = chain.term(base), info(exponent).value
    if known is not None and known.size == 1 and known.item() in (2, 3, 4):
        square = chain.apply("Mul", x, x)
        return square if known.item() == 2 else chain.apply("Mul", square, x if known.item() == 3 else square)
    return chain.apply("Pow", x, chain.apply("convert", chain.term(exponent), element=F32))


def _has_fixed_statistics(node: Node) -> bool:
    frozen = len(node.outputs) == 1 and not attributes(node).get("training_mode")
    return frozen and on_floats(node) and all(map(is_constant, node.inputs[1:]))


@elementwise("BatchNormalization", accepts=_has_fixed_statistics)
def _batch_norm(chain: Chain, node: Node) -> int:
    scale, bias, mean, variance = (np.asarray(constant(value), np.float64) for value in node.inputs[1:])
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + attributes(node)["epsilon"])
        shift = bias - mean * factor
    rank = len(shape_of(node.inputs[0]))
    shape = (-1, *[1] * (rank - 2)) if rank > 1 else ()
    return chain.apply(
        "multiply_add",
        chain.term(node.inputs[0]),
        *(chain.constant(a.reshape(shape)) for a in (factor, shift)),
    )
