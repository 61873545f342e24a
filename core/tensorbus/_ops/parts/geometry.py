"""Computes the padding and output size of a sliding window, for inputs whose sizes may be dynamic."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from tensorbus._graph import Array, Dim, Symbol, TensorInfo, info
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import INT64
from tensorbus._ops.nn.lowering import Size
from tensorbus._ops.nn.window import Window
from tensorbus._ops.partial import with_elements
from tensorbus._ops.parts.writer import Writer, rank_of
from tensorbus._ops.shapes import dims_of, int_array

_ATTRIBUTES = ("auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides")


class Travel(NamedTuple):
    """A window's padding and output size along one axis. `overhang` is how far it reaches past the input."""

    begin: Size
    end: Size
    overhang: Size
    output: Size


def travels(graph: Writer, x: ir.Value, given: dict[str, Any], *, pooling: bool) -> list[Travel]:
    """The `Travel` of the window with these attributes along each spatial axis of `x`."""
    chosen = {name: given[name] for name in _ATTRIBUTES if name in given}
    count = len(Travel._fields)
    values = graph.ops(
        GEOMETRY.name, count * (rank_of(x) - 2), graph.op("Shape", x), pooling=int(pooling), **chosen
    )
    sizes = [value if (known := info(value).value) is None else int(known[0]) for value in values]
    return [Travel(*sizes[start : start + count]) for start in range(0, len(sizes), count)]


def _sizes(shape: Sequence[Dim], pooling: int, given: dict[str, Any]) -> list[Dim]:
    window = Window.of(given, shape, None if pooling else (1, 1, *given["kernel_shape"]))
    sizes: list[Dim] = []
    for axis, size in enumerate(window.input):
        alone = Window(*((field[axis],) for field in dataclasses.astuple(window)))
        overhang = alone.overhang[0] if isinstance(size, int) else Symbol()
        sizes += [window.begin[axis], window.end[axis], overhang, window.output[axis]]
    return sizes


def _infer(shape: TensorInfo, *, pooling: int, **given: Any) -> list[TensorInfo]:
    sizes = _sizes(dims_of(shape) or (), pooling, given)
    return [with_elements(TensorInfo(INT64, (1,)), [size]) for size in sizes]


def _compute(shape: Array, *, pooling: int, **given: Any) -> tuple[Array, ...]:
    sizes: list[Any] = _sizes(shape.tolist(), pooling, given)
    return tuple(int_array([size]) for size in sizes)


GEOMETRY = Operator("tensorbus.Window", _infer, _compute)
"""The operator that gives the `Travel`s for a shape. The core evaluates it, so no device sees it."""
