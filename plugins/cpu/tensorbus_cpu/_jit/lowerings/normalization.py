"""Operators that normalise rows: Softmax, LogSoftmax, LayerNormalization and RMSNormalization."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tensorbus.plugin import Node, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.layer_norm import LayerNorm
from tensorbus_cpu._jit.kernels.softmax import Softmax
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.nodes import dtype_of, on_floats, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import Tensor, plain_order


def _first_axis(node: Node) -> int:
    return int(attributes(node).get("axis", -1) % len(shape_of(node.inputs[0])))


def _rows(program: Program, unit: Unit, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The input and the result, with `axes` innermost."""
    source = program.tensor(unit.node.inputs[0])
    order = (*(axis for axis in source.order if axis not in axes), *axes)
    return program.arranged(source, order, unit.node), program.define(unit.result, order)


@lowers("Softmax", "LogSoftmax", accepts=on_floats)
def _softmax(program: Program, unit: Unit) -> None:
    node, axis = unit.node, _first_axis(unit.node)
    source, target = _rows(program, unit, [axis])
    kernel = program.load(Softmax(Type.of(source.dtype), node.op_type == "LogSoftmax"))

    @program.step(node.op_type, [node])
    def bind(binder: Binder) -> Iterator[Call]:
        view = binder.view(source)
        yield kernel.call(view, binder.view(target), view.shape[axis])


def _scales_whole_rows(node: Node) -> bool:
    """Whether the scale and the bias each have one element for each of a row's."""
    if not on_floats(node) or len(node.outputs) > 1:
        return False
    row = shape_of(node.inputs[0])[_first_axis(node) :]
    for value in (*node.inputs[1:], *node.outputs):
        if value is not None and dtype_of(value) != dtype_of(node.inputs[0]):
            return False
    for shape in (shape_of(value) for value in node.inputs[1:] if value is not None):
        outside, own = shape[: -len(row)], ((1,) * len(row) + shape)[-len(row) :]
        whole = all(a == b or (type(a) is int and a != 1) for a, b in zip(own, row, strict=True))
        if not whole or any(dim != 1 for dim in outside):
            return False
    return True


@lowers("LayerNormalization", "RMSNormalization", accepts=_scales_whole_rows)
def _layer_norm(program: Program, unit: Unit) -> None:
    node, first, epsilon = unit.node, _first_axis(unit.node), attributes(unit.node)["epsilon"]
    source, target = _rows(program, unit, range(first, len(shape_of(unit.result))))
    affine = [program.tensor(value) for value in node.inputs[1:] if value is not None]
    affine = [program.arranged(tensor, plain_order(tensor.rank), node) for tensor in affine]
    kernel = program.load(
        LayerNorm(Type.of(source.dtype), node.op_type == "LayerNormalization", len(affine) > 1)
    )

    @program.step(node.op_type, [node])
    def bind(binder: Binder) -> Iterator[Call]:
        view, factors = binder.view(source), [binder.view(tensor) for tensor in affine]
        yield kernel.call(view, binder.view(target), factors, math.prod(view.shape[first:]), epsilon)
