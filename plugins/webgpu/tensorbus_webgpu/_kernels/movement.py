"""Operators that only move elements, of any type. Each thread copies one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorbus.plugin import Node, attributes, describe
from tensorbus_webgpu._kernels.kernel import Kernel
from tensorbus_webgpu._shader import Work, strides_of
from tensorbus_webgpu._types import TYPES, type_name


def _integers(work: Work, index: int, default: Sequence[int] = ()) -> list[int]:
    found = work.contents(index)
    return list(default if found is None else found.ravel().tolist())


def _copy(work: Work, strides: Sequence[int], start: int = 0, output: int = 0) -> None:
    """Fill an output from a strided view of the first input."""
    shader, shape = work.shader(output), work.binding.shape(work.node.outputs[output])
    at = f"{shader.uint(start)} + {shader.offset('i', shape, strides)}"
    shader.run(math.prod(shape), f"put(i, {shader.load(work.input(0), at)});")


def _transpose(work: Work) -> None:
    strides = strides_of(work.shape(0))
    order = attributes(work.node).get("perm") or range(len(strides))[::-1]
    _copy(work, [strides[axis] for axis in order])


def _slice(work: Work) -> None:
    shape, starts = work.shape(0), _integers(work, 1)
    axes, steps = _integers(work, 3, range(len(starts))), _integers(work, 4, [1] * len(starts))
    strides, offset = strides_of(shape), 0
    for axis, start, step in zip(axes, starts, steps, strict=True):
        offset += min(max(start + shape[axis] if start < 0 else start, 0), shape[axis] - 1) * strides[axis]
        strides[axis] *= step
    _copy(work, strides, offset)


def _split(work: Work) -> None:
    axis, strides, start = attributes(work.node)["axis"], strides_of(work.shape(0)), 0
    for index, part in enumerate(work.node.outputs):
        _copy(work, strides, start * strides[axis], index)
        start += work.binding.shape(part)[axis]


def _expand(work: Work) -> None:
    shader = work.shader()
    at = shader.broadcast("i", work.input(0), work.node.outputs[0])
    shader.run(math.prod(work.result_shape), f"put(i, {shader.load(work.input(0), at)});")


def _concat(work: Work) -> None:
    axis, start = attributes(work.node)["axis"], 0
    whole = math.prod(work.result_shape[axis:])
    for index in range(len(work.node.inputs)):
        shader, block = work.shader(), math.prod(work.shape(index)[axis:])
        at = f"{shader.uint(start)} + {shader.offset('i', (0, block), (whole, 1))}"
        shader.run(math.prod(work.shape(index)), f"put({at}, {shader.load(work.input(index), 'i')});")
        start += block


_PAD_MODES = {
    "constant": "inside &= p >= 0 && p < size;",
    "edge": "p = clamp(p, 0, size - 1);",
    "reflect": "p = abs(p) % max(2 * size - 2, 1); p = min(p, 2 * size - 2 - p);",
    "wrap": "p = select(p % size, size - 1 - (-p - 1) % size, p < 0);",
}


def _pad(work: Work) -> None:
    shader, shape, result, pads = work.shader(), work.shape(0), work.result_shape, _integers(work, 1)
    widths = [(0, 0)] * len(shape)
    for index, axis in enumerate(_integers(work, 3, range(len(shape)))):
        widths[axis] = (pads[index], pads[index + len(pads) // 2])
    body = "var at = 0u; var inside = true;"
    for axis, ((before, after), stride) in enumerate(zip(widths, strides_of(shape), strict=True)):
        # A negative width crops first.
        body += f"""{{
            var p = i32({shader.coordinate("i", result, axis)}) - i32({shader.uint(max(before, 0))});
            let size = i32({shader.uint(max(shape[axis] + min(before, 0) + min(after, 0), 0))});
            {_PAD_MODES[attributes(work.node)["mode"]]}
            at += (u32(p) + {shader.uint(max(-before, 0))}) * {shader.uint(stride)}; }}"""
    zero = f"{TYPES[type_name(work.input(0))].variable}()"
    filler = shader.load(work.input(2), "0u") if work.input(2) else zero
    body += f"if inside {{ put(i, {shader.load(work.input(0), 'at')}); }} else {{ put(i, {filler}); }}"
    shader.run(math.prod(result), body)


def _gather(work: Work) -> None:
    shader, shape = work.shader(), work.shape(0)
    axis = attributes(work.node)["axis"] % len(shape)
    sizes = (math.prod(shape[:axis]), math.prod(work.shape(1)), math.prod(shape[axis + 1 :]))
    outer, which, inner = (shader.coordinate("i", sizes, each) for each in range(3))
    index = shader.load(work.input(1), which)
    is_wide = type_name(work.input(1)) == "int64"
    at = f"({outer} * size + index) * {shader.uint(sizes[2])} + {inner}"
    message = f"{describe(work.node)}: an index is out of range for an axis of size {shape[axis]}"
    body = f"""
        let size = {shader.uint(shape[axis])};
        let given = {index if is_wide else f"vec2i({index}, {index} >> 31)"};
        let index = u32(given.x) + select(0, size, given.x < 0);
        if index >= size || given.y != (given.x >> 31) {{ {shader.fail(message)} return; }}
        put(i, {shader.load(work.input(0), at)});"""
    shader.run(math.prod(sizes), body)


def _pad_objection(node: Node) -> str | None:
    mode = attributes(node)["mode"]
    return None if mode in _PAD_MODES else f"has no Pad in the mode {mode!r}"


KERNELS = {
    "Transpose": Kernel(_transpose),
    "Slice": Kernel(_slice),
    "Split": Kernel(_split),
    "Expand": Kernel(_expand),
    "Concat": Kernel(_concat),
    "Pad": Kernel(_pad, _pad_objection),
    "Gather": Kernel(_gather),
}
