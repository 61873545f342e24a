"""MatMul, Gemm and Gather on weights of 4 or 8 bits, which stay packed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorbus.plugin import BlockWeights, Node, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.constants import dequantizer, is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.block_format import SHORTEST_BLOCK, BlockFormat, pack_blocks
from tensorbus_cpu._jit.kernels.block_product import (
    BlockGather,
    BlockProduct,
    ByteBlockProduct,
    RoundRows,
    piece_of,
)
from tensorbus_cpu._jit.kernels.integer_gemm import ByteSums
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.lowerings import gathering  # noqa: F401 - registered first, so tried last
from tensorbus_cpu._jit.lowerings.matmul import product_chain
from tensorbus_cpu._jit.lowerings.reshaping import transpose
from tensorbus_cpu._jit.nodes import all_axes, dtype_of, on_floats
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, View, plain_order


def _weights_of(node: Node) -> BlockWeights | None:
    given = attributes(node)
    if node.op_type == "Gather":
        found = BlockWeights.of(node.inputs[0], 1) if given.get("axis", 0) in (0, -2) else None
    else:
        found = BlockWeights.of(node.inputs[1], 1 if given.get("transB") else 0)
    return found if found is not None and found.block % SHORTEST_BLOCK == 0 else None


def _has_block_weights(node: Node) -> bool:
    return on_floats(node) and _weights_of(node) is not None


def _packed(program: Program, weights: BlockWeights) -> tuple[BlockFormat, View]:
    form, panels = pack_blocks(weights, program.target)
    return form, View(program.weights.shared(panels), np.dtype(np.uint8), (), ())


@lowers("MatMul", "Gemm", accepts=_has_block_weights, fixed_axes=all_axes)
def _product(program: Program, unit: Unit) -> None:
    node, weights = unit.node, _weights_of(unit.node)
    assert weights is not None
    left = program.tensor(node.inputs[0])
    left = left.transposed((1, 0)) if attributes(node).get("transA") else left
    left = program.arranged(left, plain_order(left.rank), node, FLOAT32)
    form, panels = _packed(program, weights)
    chain = product_chain(program, unit)
    target = program.define(unit.result)
    in_bytes = weights.allows_int8_activations and ByteSums.can_multiply(program.target, form.bits)
    kind = ByteBlockProduct if in_bytes else BlockProduct
    kernel = program.load(kind(form, chain.expression(unit.result, target.rank - 1)))
    zero = 1 if form.zero is None else form.zero
    rounding = program.load(RoundRows(form.length, piece_of(form), zero)) if in_bytes else None

    @program.step(f"{node.op_type}(int{form.bits} x {'int8' if in_bytes else 'float32'})", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        rows = binder.view(left)
        if rounding is not None:
            reals, rows = rows, binder.scratch(FLOAT32, (math.prod(rows.shape[:-1]), kernel.row_words))
            yield rounding.call(reals, rows)
        yield kernel.call(rows, panels, chain.views(binder, target))


@lowers("Gather", accepts=_has_block_weights)
def _gather(program: Program, unit: Unit) -> None:
    node, weights = unit.node, _weights_of(unit.node)
    assert weights is not None
    indices = program.tensor(node.inputs[1])
    indices = program.arranged(indices, plain_order(indices.rank), node)
    (form, panels), lines = _packed(program, weights), weights.lines
    target = program.define(unit.result)
    kernel = program.load(BlockGather(form, Type.of(indices.dtype), Type.of(dtype_of(unit.result))))
    add = program.step(f"Gather(int{form.bits})", [node])
    add(lambda binder: [kernel.call(panels, binder.view(indices), binder.view(target), lines)])


@lowers("Transpose", accepts=lambda node: bool(dequantizer(node.inputs[0])) and is_fixed(node.inputs[0]))
def _transpose_on_demand(program: Program, unit: Unit) -> None:
    """Put off a Transpose of dequantised weights, since a product may read the integers instead."""
    program.postponed[unit.result] = lambda: transpose(program, unit)
