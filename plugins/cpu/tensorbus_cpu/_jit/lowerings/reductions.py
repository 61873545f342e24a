"""Reductions and global pooling."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorbus.plugin import Node, attributes, info
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.reduce import REDUCTIONS, Reduce
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.nodes import input_of, on_floats, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers

_NAMES = {f"Reduce{name}": name for name in REDUCTIONS} | {
    "GlobalAveragePool": "Mean",
    "GlobalMaxPool": "Max",
}


def _reduced_axes(node: Node) -> set[int] | None:
    """The axes that a node reduces, or None if they are not known before a run."""
    rank = len(shape_of(node.inputs[0]))
    if node.op_type.startswith("Global"):
        return set(range(2, rank))
    if (axes := input_of(node, 1)) is not None:
        known = info(axes).value
        if known is None:
            return None
        if known.size:
            return {axis % rank for axis in known.ravel().tolist()}
    return set() if attributes(node).get("noop_with_empty_axes") else set(range(rank))


@lowers(*_NAMES, accepts=lambda node: on_floats(node) and bool(_reduced_axes(node)))
def _reduce(program: Program, unit: Unit) -> None:
    node, source = unit.node, program.tensor(unit.node.inputs[0])
    reduced = _reduced_axes(node) or set()
    # The reduced axes must lie together: gather them where the innermost of them is.
    last = max(map(source.order.index, reduced))
    outer = [axis for axis in source.order[:last] if axis not in reduced]
    middle, inner = [axis for axis in source.order if axis in reduced], source.order[last + 1 :]
    source = program.arranged(source, (*outer, *middle, *inner), node)
    order = source.order
    if len(shape_of(unit.result)) < source.rank:
        kept = sorted((*outer, *inner))
        order = tuple(kept.index(axis) for axis in (*outer, *inner))
    target = program.define(unit.result, order)
    kernel = program.load(Reduce(Type.of(source.dtype), _NAMES[node.op_type]))

    @program.step(node.op_type, [node])
    def bind(binder: Binder) -> Iterator[Call]:
        view = binder.view(source)
        sizes = (math.prod(view.shape[axis] for axis in axes) for axes in (outer, middle, inner))
        yield kernel.call(view, binder.view(target), *sizes)
