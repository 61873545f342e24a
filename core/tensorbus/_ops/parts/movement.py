"""Recipes for operators that only move elements."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from tensorbus._ops.nn.lowering import Size
from tensorbus._ops.parts.windows import ones
from tensorbus._ops.parts.writer import Writer, contents, rank_of, recipes, require, shape_of
from tensorbus._ops.shapes import normalize_axes


def _flatten(graph: Writer, x: ir.Value, *, axis: int) -> ir.Value:
    dims = graph.dims(x)
    return graph.reshape(x, graph.product(dims[:axis]), graph.product(dims[axis:]))


def _squeeze(graph: Writer, x: ir.Value, axes: ir.Value | None = None) -> ir.Value:
    dims = graph.dims(x)
    given = [] if axes is None else contents(axes).ravel().tolist()
    dropped = normalize_axes(given, len(dims)) or [axis for axis, dim in enumerate(dims) if dim == 1]
    require(len(dims) - len(dropped) == rank_of(graph.node.outputs[0]))
    require(all(dims[axis] == 1 for axis in dropped))
    return graph.reshape(x, *(dim for axis, dim in enumerate(dims) if axis not in dropped))


def _unsqueeze(graph: Writer, x: ir.Value, axes: ir.Value) -> ir.Value:
    dims, added = graph.dims(x), contents(axes).ravel().tolist()
    for axis in sorted(normalize_axes(added, len(dims) + len(added))):
        dims.insert(axis, 1)
    return graph.reshape(x, *dims)


def _split(graph: Writer, x: ir.Value, *_: ir.Value | None, axis: int, **__: int) -> list[ir.Value]:
    lengths = [shape_of(value)[axis] for value in (x, *graph.node.outputs)]
    sizes = [length for length in lengths if isinstance(length, int)]
    require(sizes == lengths)
    bounds = itertools.pairwise(itertools.accumulate(sizes[1:], initial=0))
    return [graph.slice(x, axis, start, end) for start, end in bounds]


def _expand(graph: Writer, x: ir.Value, shape: ir.Value) -> ir.Value:
    (rank,) = shape_of(shape)
    if not isinstance(rank, int) or not rank:
        raise ValueError("the rank of the result is not known")
    sizes: list[Size] = [graph.slice(shape, 0, axis, axis + 1) for axis in range(rank)]
    return graph.mul(x, ones(graph, sizes, x))


RECIPES = {
    "Expand": recipes(_expand),
    "Flatten": recipes(_flatten),
    "Identity": recipes(lambda graph, x: graph.apply("Mul", x, 1)),
    "Split": recipes(_split),
    "Squeeze": recipes(_squeeze),
    "Unsqueeze": recipes(_unsqueeze),
}
