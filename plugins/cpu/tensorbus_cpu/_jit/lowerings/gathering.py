"""Operators that pick along an axis: Gather, Resize, and a Pad that repeats its input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from tensorbus.plugin import Node, Resampling, attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.gather import Blend, Gather
from tensorbus_cpu._jit.llvm import I64, Type
from tensorbus_cpu._jit.lowerings.movement import pad_widths
from tensorbus_cpu._jit.nodes import input_of, on_floats
from tensorbus_cpu._jit.program import Program, raw_type
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import FLOAT32, Order, Sizes, plain_order


def _around(shape: Sizes, order: Order, axis: int) -> tuple[int, int, int]:
    """The sizes of a dense tensor, seen as [outer, axis, inner]."""
    sizes, position = [shape[each] for each in order], order.index(axis)
    return math.prod(sizes[:position]), shape[axis], math.prod(sizes[position + 1 :])


@lowers("Gather")
def _gather(program: Program, unit: Unit) -> None:
    node = unit.node
    source, indices = map(program.tensor, node.inputs)
    indices = program.arranged(indices, plain_order(indices.rank), node)
    axis = attributes(node).get("axis", 0) % source.rank
    # The axes of the indices take the place of the gathered one, wherever that lies.
    becomes = {old: [old if old < axis else old + indices.rank - 1] for old in source.order}
    becomes[axis] = list(range(axis, axis + indices.rank))
    target = program.define(unit.result, tuple(new for old in source.order for new in becomes[old]))
    kernel = program.load(Gather(raw_type(source.dtype), Type.of(indices.dtype)))

    @program.step("Gather", [node])
    def bind(binder: Binder) -> Iterator[Call]:
        table = binder.view(source)
        yield kernel.call(
            table, binder.view(indices), binder.view(target), *_around(table.shape, source.order, axis)
        )


def _stays_inside(node: Node) -> bool:
    given = attributes(node)
    crops = given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return not crops and (given.get("mode", "nearest") == "nearest" or on_floats(node))


@lowers("Resize", accepts=_stays_inside)
def _resize(program: Program, unit: Unit) -> None:
    node, given = unit.node, attributes(unit.node)

    def passes(binder: Binder, shape: Sizes) -> list[Resampling]:
        return Resampling.of(given, shape, None, *(binder.value(input_of(node, index)) for index in (2, 3)))

    _resample(program, unit, passes, blends=given.get("mode", "nearest") != "nearest")


@lowers("Pad", accepts=lambda node: attributes(node).get("mode", "constant") != "constant")
def _repeating_pad(program: Program, unit: Unit) -> None:
    mode = attributes(unit.node)["mode"]

    def passes(binder: Binder, shape: Sizes) -> list[Resampling]:
        found = []
        for axis, (before, after) in enumerate(pad_widths(binder, unit.node, len(shape))):
            if before or after:
                kept = np.arange(max(-before, 0), shape[axis] + min(after, 0), dtype=np.int64)
                found.append(Resampling(axis, np.pad(kept, (max(before, 0), max(after, 0)), mode)[:, None]))
        return found

    _resample(program, unit, passes, blends=False)


def _resample(
    program: Program, unit: Unit, passes: Callable[[Binder, Sizes], list[Resampling]], *, blends: bool
) -> None:
    """Add a step that resamples a tensor, in one pass for each axis that changes."""
    source = program.tensor(unit.node.inputs[0])
    order, dtype = source.order, source.dtype
    target = program.define(unit.result, order)
    copy, pick = program.copier(dtype, dtype, "contiguous"), program.load(Gather(raw_type(dtype), I64))
    blend = program.load(Blend(Type.of(dtype))) if blends else None

    @program.step(unit.node.op_type, unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        current, result = binder.view(source), binder.view(target)
        if 0 in result.shape:
            return
        # Shrink first. Otherwise begin with the innermost axis, which is the slowest to pick along.
        shape = tuple(map(int, current.shape))  # the tables of indices hold for one shape alone
        todo = sorted(
            passes(binder, shape), key=lambda p: (len(p.indices) >= shape[p.axis], -order.index(p.axis))
        )
        if not todo:
            yield copy.call(result, [current], source.inner_axis)
        for each in todo:
            grown = (*current.shape[: each.axis], len(each.indices), *current.shape[each.axis + 1 :])
            following = result if each is todo[-1] else binder.scratch(dtype, grown, order)
            indices, sizes = binder.constant(each.indices), _around(current.shape, order, each.axis)
            if blend is None or each.weights is None:
                yield pick.call(current, indices, following, *sizes)
            else:
                yield blend.call(
                    current, indices, binder.constant(each.weights.astype(FLOAT32)), following, *sizes
                )
            current = following
