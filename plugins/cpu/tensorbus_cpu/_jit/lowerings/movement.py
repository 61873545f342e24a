"""Operators that copy boxes of elements: Concat, Split, Slice, Expand, Tile and constant Pad."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensorbus.plugin import DType, Node, attributes, info
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.map import Map
from tensorbus_cpu._jit.lowerings.elementwise import leading_order
from tensorbus_cpu._jit.nodes import input_of, shape_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import Order, Tensor, View


def _copier(program: Program, source: Tensor, axis: int | None, dtype: DType | None = None) -> Map:
    """Copies boxes of a tensor, in vectors along `axis`."""
    plain = axis is None or axis == source.inner_axis or source.shape[axis] == 1
    return program.copier(source.dtype, dtype or source.dtype, "contiguous" if plain else "strided")


def pad_widths(binder: Binder, node: Node, rank: int) -> list[tuple[int, int]]:
    """What each axis of a Pad gains before and after."""
    pads, axes = binder.integers(node.inputs[1]) or [], binder.integers(input_of(node, 3))
    widths = [(0, 0)] * rank
    for position, axis in enumerate(range(rank) if axes is None else axes):
        widths[axis] = (pads[position], pads[position + len(pads) // 2])
    return widths


class Padder:
    """Copies a tensor into the middle of a larger one with the given order and type, and fills the rest."""

    def __init__(self, program: Program, source: Tensor, order: Order, dtype: DType) -> None:
        self._order, self._dtype = order, dtype
        self._axis = order[-1] if order else None
        self._copy = _copier(program, source, self._axis, dtype)
        self._fill = program.copier(dtype, dtype, "broadcast")
        self.zero = Tensor.of(np.zeros((), dtype))

    def filling(self, target: View, filler: View) -> Call:
        return self._fill.call(target, [filler], self._axis)

    def calls(self, source: View, target: View, before: Sequence[int], filler: View) -> Iterator[Call]:
        for axis in self._order:
            start, end = before[axis], before[axis] + source.shape[axis]
            for first, count in ((0, start), (end, target.shape[axis] - end)):
                if count:
                    yield self.filling(target.sliced(axis, first, count), filler)
            target = target.sliced(axis, start, end - start)
        yield self._copy.call(target, [source], self._axis)

    def bordered(
        self, binder: Binder, image: View, before: Sequence[int], after: Sequence[int]
    ) -> tuple[View, list[Call]]:
        """A scratch copy of an [N, C, ...] with zeros round its spatial axes, and the calls that make it."""
        shape = (*image.shape[:2], *map(sum, zip(before, image.shape[2:], after, strict=True)))
        target = binder.scratch(self._dtype, shape, self._order)
        return target, list(self.calls(image, target, (0, 0, *before), binder.view(self.zero)))


@lowers("Pad", accepts=lambda node: attributes(node).get("mode", "constant") == "constant")
def _pad(program: Program, unit: Unit) -> None:
    node, source = unit.node, program.tensor(unit.node.inputs[0])
    target = program.define(unit.result, source.order)
    padder = Padder(program, source, source.order, source.dtype)
    filler = padder.zero if input_of(node, 2) is None else program.tensor(node.inputs[2])

    @program.step("Pad", [node])
    def bind(binder: Binder) -> Iterator[Call]:
        kept, result, starts = binder.view(source), binder.view(target), []
        for axis, (before, after) in enumerate(pad_widths(binder, node, source.rank)):
            kept = kept.sliced(
                axis, max(-before, 0), max(kept.shape[axis] + min(before, 0) + min(after, 0), 0)
            )
            starts.append(min(max(before, 0), result.shape[axis]))
        return padder.calls(kept, result, starts, binder.view(filler).restrided((), ()))


@lowers("Concat")
def _concat(program: Program, unit: Unit) -> None:
    parts = [program.tensor(value) for value in unit.node.inputs]
    target = program.define(unit.result, leading_order(parts, parts[0].rank))
    axis, inner = attributes(unit.node)["axis"] % target.rank, target.inner_axis
    kernels = [_copier(program, part, inner) for part in parts]

    @program.step("Concat", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        whole, start = binder.view(target), 0
        for kernel, part in zip(kernels, map(binder.view, parts), strict=True):
            yield kernel.call(whole.sliced(axis, start, part.shape[axis]), [part], inner)
            start += part.shape[axis]


@lowers("Split")
def _split(program: Program, unit: Unit) -> None:
    source = program.tensor(unit.node.inputs[0])
    parts = [program.define(value, source.order) for value in unit.node.outputs]
    axis = attributes(unit.node).get("axis", 0) % source.rank
    kernels = [_copier(program, source, part.inner_axis) for part in parts]

    @program.step("Split", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        whole, start = binder.view(source), 0
        for kernel, part in zip(kernels, parts, strict=True):
            view = binder.view(part)
            yield kernel.call(view, [whole.sliced(axis, start, view.shape[axis])], part.inner_axis)
            start += view.shape[axis]


@lowers("Slice")
def _slice(program: Program, unit: Unit) -> None:
    node, source = unit.node, program.tensor(unit.node.inputs[0])
    target = program.define(unit.result, source.order)
    inner, steps = target.inner_axis, input_of(node, 4)
    unit_steps = steps is None or ((known := info(steps).value) is not None and bool((known == 1).all()))
    kernel = (
        _copier(program, source, inner)
        if unit_steps
        else program.copier(source.dtype, source.dtype, "strided")
    )

    @program.step("Slice", [node])
    def bind(binder: Binder) -> Iterator[Call]:
        box, result = binder.view(source), binder.view(target)
        starts, axes, steps = (binder.integers(input_of(node, index)) for index in (1, 3, 4))
        for position, start in enumerate(starts or ()):
            axis = position if axes is None else axes[position] % source.rank
            size, count = box.shape[axis], result.shape[axis]
            first = min(max(start + size if start < 0 else start, 0), size - 1)
            box = box.sliced(axis, first, count, steps[position] if steps and count > 1 else 1)
        yield kernel.call(result, [box], inner)


@lowers("Expand")
def _expand(program: Program, unit: Unit) -> None:
    source, rank = program.tensor(unit.node.inputs[0]), len(shape_of(unit.result))
    target = program.define(unit.result, leading_order([source], rank))
    inner = target.inner_axis
    own = -1 if inner is None else inner - rank + source.rank
    spread = own < 0 or source.shape[own] == 1
    kernel = program.copier(source.dtype, source.dtype, "broadcast" if spread else "strided")
    program.step("Expand", unit.nodes)(lambda b: [kernel.call(b.view(target), [b.view(source)], inner)])


@lowers("Tile")
def _tile(program: Program, unit: Unit) -> None:
    source = program.tensor(unit.node.inputs[0])
    target = program.define(unit.result, source.order)
    inner = source.order[-1] if source.rank else None
    kernel = _copier(program, source, inner)

    @program.step("Tile", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        pattern, result = binder.view(source), binder.view(target)
        if 0 not in result.shape:
            for axis in reversed(range(source.rank)):
                result = result.split(axis, result.shape[axis] // pattern.shape[axis])
                pattern = pattern.unsqueezed(axis)
            yield kernel.call(result, [pattern], None if inner is None else 2 * inner + 1)
