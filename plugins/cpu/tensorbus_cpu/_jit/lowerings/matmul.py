"""MatMul and Gemm."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from tensorbus.plugin import Array, Dim, DType, Node, Value, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.constants import is_fixed
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.gemm import Tile, gemm_for, labelled
from tensorbus_cpu._jit.kernels.pack import Pack, pack_panels
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.lowerings.reshaping import permutation
from tensorbus_cpu._jit.nodes import all_axes, input_of, on_floats, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Order, View, dense_strides, per_word, plain_order

_Panels = Callable[[Binder], tuple[View, list[Call]]]
"""Gives the packed right side, shaped [*batch], and the calls that fill it."""


def _fixed_axes(node: Node) -> Sequence[int]:
    return (-1,) if all(len(shape_of(value)) > 1 for value in node.inputs[:2]) else all_axes(node)


def _known(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None


@lowers("MatMul", "Gemm", accepts=on_floats, fixed_axes=_fixed_axes)
def _product(program: Program, unit: Unit) -> None:
    node, given = unit.node, attributes(unit.node)
    left, right = program.tensor(node.inputs[0]), node.inputs[1]
    assert right is not None
    left = left.transposed((1, 0)) if given.get("transA") else left
    flipped = bool(given.get("transB"))
    right_shape = shape_of(right)[:: -1 if flipped else 1]
    has_rows, has_columns = left.rank > 1, len(right_shape) > 1

    # An activation's size is left open even where it is known, so that no kernel is made for one shape.
    fixed = is_fixed(right)
    columns = (_known(right_shape[-1]) if has_columns else 1) if fixed else None
    depth = _known(right_shape[-2 if has_columns else 0]) if fixed else None
    tile = Tile.choose(program.target, _known(right_shape[-1]) if has_columns else 1)
    factors = program.factor_type(depth)
    left = program.arranged(left, with_last_innermost(left.order), node, factors)
    if fixed:
        panels = _packed_weights(program, right, flipped, tile.width, factors)
    else:
        panels = _packed_activations(program, right, flipped, tile.width)

    chain = product_chain(program, unit)
    target = program.define(unit.result, result_order(program, unit.result))
    epilogue = chain.expression(unit.result, target.rank - 1 if has_columns else None)
    kernel = program.load(gemm_for(factors).of(tile, depth and depth // per_word(factors), columns, epilogue))

    @program.step(labelled(node.op_type, factors), unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        rows, results = binder.view(left), chain.views(binder, target)
        if not has_columns:
            results = [view.unsqueezed(len(view.shape)) for view in results]
        if not has_rows:
            results = [view.unsqueezed(len(view.shape) - 1) for view in results]
        shape = results[0].shape
        starts = rows.restrided(rows.shape[:-1], rows.strides[:-1]).as_words().broadcast(shape[:-1])
        packed, packing = panels(binder)
        batch_rank = len(shape) - 2 if math.prod(packed.shape) != 1 else 0
        yield from packing
        packed = packed.broadcast(shape[:batch_rank]) if batch_rank else packed
        yield kernel.call(starts, [0], rows.shape[-1] // per_word(factors), packed, results, batch_rank)


def product_chain(program: Program, unit: Unit) -> Chain:
    """The chain that applies Gemm's `alpha` and addend, and then the epilogue."""
    node, given, chain = unit.node, attributes(unit.node), Chain(program)
    term = chain.accumulator()
    if given.get("alpha", 1) != 1:
        term = chain.apply("Mul", term, chain.constant(given["alpha"]))
    if (addend := input_of(node, 2)) is not None and given["beta"] != 0:
        term = chain.apply("multiply_add", chain.term(addend), chain.constant(given["beta"]), term)
    chain.define(node.outputs[0], term)
    chain.extend(unit.epilogue)
    return chain


def with_last_innermost(order: Order) -> Order:
    last = len(order) - 1
    return (*(axis for axis in order if axis != last), last)


def result_order(program: Program, result: Value) -> Order:
    """The order to store a result in, so that a Transpose after it, as of attention's heads, is free."""
    rank, readers = len(shape_of(result)), program.subgraph.consumers(result)
    if rank and len(readers) == 1 and readers[0].op_type == "Transpose" and not readers[0].domain:
        wanted = permutation(readers[0])
        if wanted[-1] == rank - 1:
            return wanted
    return plain_order(rank)


def _packed_weights(program: Program, right: Value, flipped: bool, width: int, dtype: DType) -> _Panels:
    def pack(array: Array) -> Array:
        matrices = array[:, None] if array.ndim == 1 else array.T if flipped else array
        batch = matrices.shape[:-2]
        matrices = matrices.reshape(math.prod(batch), *matrices.shape[-2:])
        packed = pack_panels(matrices, width, program.weights, dtype)
        return packed.reshape(*batch, *packed.shape[1:])

    storage = program.weights.packed(right, ("matrix", flipped, width, dtype), pack)
    assert storage.array is not None
    shape = storage.array.shape
    view = View(storage, FLOAT32, shape[:-3], dense_strides(shape, plain_order(len(shape)))[:-3])
    return lambda _: (view, [])


def _packed_activations(program: Program, right: Value, flipped: bool, width: int) -> _Panels:
    tensor = program.tensor(right).transposed((1, 0)) if flipped else program.tensor(right)
    kernel = program.load(Pack(Type.of(tensor.dtype), width))

    def panels(binder: Binder) -> tuple[View, list[Call]]:
        source = binder.view(tensor).unsqueezed(1) if tensor.rank == 1 else binder.view(tensor)
        *batch, depth, columns = source.shape
        packed = binder.scratch(FLOAT32, (*batch, -(-columns // width), depth, width))
        return packed.restrided(batch, packed.strides[:-3]), [kernel.call(source, packed)]

    return panels
