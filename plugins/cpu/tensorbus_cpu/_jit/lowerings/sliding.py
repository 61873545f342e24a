"""Depthwise convolution and pooling, in one or two dimensions."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorbus.plugin import Array, Binding, Node, Window, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.chain import Chain
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.sliding import Combine, Sliding
from tensorbus_cpu._jit.lowerings.convolution import biased_chain, has_fixed_weights, weights_of
from tensorbus_cpu._jit.nodes import all_axes, on_floats, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Storage, Tensor, View, channels_last, plain_order


def _is_pool(node: Node) -> bool:
    return on_floats(node) and len(node.outputs) == 1 and len(shape_of(node.inputs[0])) in (3, 4)


def _is_depthwise(node: Node) -> bool:
    if not (_is_pool(node) and has_fixed_weights(node)):
        return False
    filters, channels = weights_of(node)[1][:2]
    return channels == 1 and 1 < filters == attributes(node).get("group", 1)


@lowers("Conv", accepts=_is_depthwise, fixed_axes=all_axes)
def _depthwise(program: Program, unit: Unit) -> None:
    def pack(array: Array) -> Array:
        packed = program.weights.allocate((*array.shape[2:], len(array)))
        packed[...] = np.moveaxis(array[:, 0], 0, -1)
        return packed

    weights, shape = weights_of(unit.node)
    packed = View(program.weights.packed(weights, "depthwise", pack), FLOAT32, (), ())
    lower_sliding(program, unit, "weighted", biased_chain(program, unit), packed, shape)


@lowers("MaxPool", "AveragePool", accepts=_is_pool, fixed_axes=all_axes)
def _pool(program: Program, unit: Unit) -> None:
    node, chain = unit.node, Chain(program)
    term = chain.accumulator()
    if node.op_type == "AveragePool":
        term = chain.apply("Div", term, chain.load(_taps_counted(program.tensor(node.inputs[0]), node)))
    chain.define(node.outputs[0], term)
    chain.extend(unit.epilogue)
    lower_sliding(program, unit, "max" if node.op_type == "MaxPool" else "sum", chain)


def _taps_counted(source: Tensor, node: Node) -> Tensor:
    """An average's divisor at each output pixel."""
    given, shape = attributes(node), shape_of(node.outputs[0])[2:]

    def counts(binding: Binding) -> Array:
        return Window.of(given, source.sizes(binding)).taps_counted(bool(given.get("count_include_pad")))

    def sizes(binding: Binding) -> tuple[int, ...]:
        return binding.shape(node.outputs[0])[2:]

    return Tensor(Storage(contents=counts), FLOAT32, shape, plain_order(len(shape)), sizes)


def lower_sliding(
    program: Program,
    unit: Unit,
    combine: Combine,
    chain: Chain,
    weights: View | None = None,
    weight_shape: tuple[int, ...] | None = None,
    source: Tensor | None = None,
) -> None:
    """Add the step of a depthwise convolution or a pooling, with `chain` as its epilogue."""
    node, given = unit.node, attributes(unit.node)
    source = source or program.tensor(node.inputs[0])
    order, channels = channels_last(source.rank), shape_of(node.outputs[0])[1]
    source = program.arranged(source, order, node, FLOAT32)
    target = program.define(unit.result, order)
    ragged = not isinstance(channels, int) or channels % program.target.lanes != 0
    window = Window.of(given, source.shape, weight_shape)
    kernel = program.load(Sliding.of(combine, window, ragged, chain.expression(unit.result, 1)))

    @program.step("DepthwiseConv" if weights else node.op_type, unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        image = binder.view(source)
        yield kernel.call(
            image, weights, chain.views(binder, target), Window.of(given, image.shape, weight_shape)
        )
