"""Pooling and resizing: each thread makes one element from a window of the input."""

from __future__ import annotations

import math

import numpy as np

from tensorbus.plugin import Node, Resampling, Window, attributes, op_name
from tensorbus_webgpu._kernels.kernel import Kernel, one_float_result
from tensorbus_webgpu._shader import Work, strides_of


def _pool(work: Work) -> None:
    shader, given = work.shader(), attributes(work.node)
    window, is_max = Window.of(given, work.shape(0)), op_name(work.node) == "MaxPool"
    taps, place = math.prod(window.kernel), ""
    for axis, pitch in enumerate(strides_of(window.input)):
        place += f"""{{
            let p = {shader.coordinate("position", window.output, axis)} * {shader.uint(window.strides[axis])}
                + {shader.coordinate("tap", window.kernel, axis)} * {shader.uint(window.dilations[axis])}
                - {shader.uint(window.begin[axis])};
            inside &= p < {shader.uint(window.input[axis])}; at += p * {shader.uint(pitch)}; }}"""
    x, area, result = shader.load(work.input(0), "at"), shader.uint(math.prod(window.output)), "total"
    if not is_max:
        result += f" / {shader.table(window.taps_counted(given['count_include_pad']))}[position]"
    body = f"""
        let position = i % {area};
        var total = {shader.float(-math.inf if is_max else 0)};
        for (var tap = 0u; tap < {shader.uint(taps)}; tap++) {{
            var at = i / {area} * {shader.uint(math.prod(window.input))}; var inside = true;
            {place}
            if inside {{ total = {f"larger(total, {x})" if is_max else f"total + {x}"}; }}
        }}
        put(i, {result});"""
    shader.run(math.prod(work.result_shape), body, iterations=taps)


def _resize(work: Work) -> None:
    """Resize by a table of each tap's offset and weight, which the core's `Resampling` gives."""
    shader, shape, result = work.shader(), work.shape(0), work.result_shape
    changed = {
        each.axis: each
        for each in Resampling.of(attributes(work.node), shape, None, *map(work.contents, (2, 3)))
    }
    # An image's axes are always looked up, or a size that happens to stay would need another kernel.
    axes = [axis for axis in range(len(shape)) if axis in changed or axis >= 2]
    strides, entries, lookups, taps = strides_of(shape), [np.zeros((0, 2), np.int32)], [], []
    for axis in axes:
        found = changed.get(axis) or Resampling(axis, np.arange(shape[axis])[:, None])
        weights = np.ones(found.indices.shape) if found.weights is None else found.weights
        pairs = ((found.indices * strides[axis]).astype(np.int32), weights.astype(np.float32).view(np.int32))
        lookups.append((axis, sum(map(len, entries))))
        entries.append(np.stack(pairs, axis=-1).reshape(-1, 2))
        taps.append(found.indices.shape[1])
    table, place = shader.table(np.concatenate(entries)), ""
    for index, (axis, first) in enumerate(lookups):
        place += f"""{{
            let entry = 2 * ({shader.uint(first)} + {shader.coordinate("tap", taps, index)}
                + {shader.coordinate("i", result, axis)} * {shader.uint(taps[index])});
            at += u32({table}[entry]); weight *= bitcast<f32>({table}[entry + 1]); }}"""
    start = shader.offset("i", result, [None if axis in axes else each for axis, each in enumerate(strides)])
    body = f"""
        var total = 0.0;
        for (var tap = 0u; tap < {shader.uint(math.prod(taps))}; tap++) {{
            var at = {start}; var weight = 1.0;
            {place}
            total += weight * {shader.load(work.input(0), "at")};
        }}
        put(i, total);"""
    shader.run(math.prod(result), body, iterations=math.prod(taps))


def _resize_objection(node: Node) -> str | None:
    if attributes(node)["coordinate_transformation_mode"] == "tf_crop_and_resize":
        return "has no tf_crop_and_resize"
    return one_float_result(node)


KERNELS = {
    "MaxPool": Kernel(_pool, one_float_result),
    "AveragePool": Kernel(_pool, one_float_result),
    "Resize": Kernel(_resize, _resize_objection),
}
