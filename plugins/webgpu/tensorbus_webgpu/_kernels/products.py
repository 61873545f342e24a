"""Matrix products, and convolutions as products whose right side is gathered from the image as it is read.

Each thread keeps a tile of the result in registers, so that one load serves several sums. A tile's columns
lie apart, which makes neighbouring threads read neighbouring elements.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from tensorbus.plugin import Window, attributes, info, op_name
from tensorbus_webgpu._kernels.kernel import Kernel, one_float_result
from tensorbus_webgpu._shader import Shader, Work, strides_of


def _matmul(work: Work) -> None:
    shader, a, b, result = work.shader(), work.input(0), work.input(1), work.node.outputs[0]
    left, right = work.shape(0), work.shape(1)
    depth, rows, columns = left[-1], math.prod(left[-2:-1]), right[-1] if len(right) > 1 else 1
    known_rows = _known(a, slice(-2, -1))
    if len(right) <= 2:  # all matrices on the left meet the same one, so they count as one
        batches, rows, known_rows = 1, math.prod(left[:-1]), _known(a, slice(-1))
        a_matrix = b_matrix = "0u"
    elif len(left) == 1:
        batches, a_matrix, b_matrix = math.prod(right[:-2]), "0u", "batch"
    else:
        batches = math.prod(work.result_shape[:-2])
        a_matrix, b_matrix = (shader.broadcast("batch", each, result, slice(-2)) for each in (a, b))
    k, n = shader.uint(depth), shader.uint(columns)
    _tiled(
        work,
        shader,
        sizes=(batches, rows, columns, depth, 1),
        known=(known_rows, _known(b, slice(-1, None)) if len(right) > 1 else 1),
        left=(a, f"({a_matrix} * rows + row) * {k}", "1u"),
        right=(b, f"return {b_matrix} * {k} * {n} + column;", n),
    )


def _gemm(work: Work) -> None:
    shader, given, result = work.shader(), attributes(work.node), work.node.outputs[0]
    rows, columns = work.result_shape
    depth = work.shape(0)[0 if given["transA"] else 1]
    row_stride, a_step = map(shader.uint, (1, rows) if given["transA"] else (depth, 1))
    column_stride, b_step = map(shader.uint, (depth, 1) if given["transB"] else (1, columns))
    element = f"{shader.float(given['alpha'])} * sum"
    if (bias := work.input(2)) and given["beta"]:
        element += (
            f" + {shader.float(given['beta'])} * {shader.load(bias, shader.broadcast('at', bias, result))}"
        )
    _tiled(
        work,
        shader,
        sizes=(1, rows, columns, depth, 1),
        known=(_known(result, slice(1)), _known(result, slice(1, 2))),
        left=(work.input(0), f"row * {row_stride}", a_step),
        right=(work.input(1), f"return column * {column_stride};", b_step),
        element=element,
    )


def _conv(work: Work) -> None:
    """Convolve as one product for each group of each image: output channels by positions."""
    shader, given, transposed = work.shader(), attributes(work.node), op_name(work.node) == "ConvTranspose"
    window = Window.of(given, work.shape(0), work.shape(1), transposed=transposed)
    groups, taps, area = given["group"], math.prod(window.kernel), math.prod(window.input)
    rows, depth = work.result_shape[1] // groups, work.shape(0)[1] // groups
    group = f"batch % {shader.uint(groups)}"
    row_stride, step = (taps, rows * taps) if transposed else (depth * taps, taps)
    weight = f"{group} * {shader.uint(rows * depth * taps)} + row * {shader.uint(row_stride)} + tap"
    pixel = f"var at = vec4u(batch * {shader.uint(depth * area)}); var inside = vec4(true);"
    for axis, pitch in enumerate(strides_of(window.input)):
        position, stride = shader.coordinate("column", window.output, axis), shader.uint(window.strides[axis])
        reach = f"{shader.coordinate('tap', window.kernel, axis)} * {shader.uint(window.dilations[axis])}"
        shift = f"({reach} - {shader.uint(window.begin[axis])})"
        if transposed:
            place = f"let q = {position} - {shift}; let p = q / {stride}; inside &= p * {stride} == q;"
            place += "inside &= vec4i(q) >= vec4i();"
        else:
            place = f"let p = {position} * {stride} + {shift};"
        # A position before the image has wrapped round, so one comparison finds both borders.
        pixel += f"""{{ {place}
            inside &= p < vec4u({shader.uint(window.input[axis])}); at += p * {shader.uint(pitch)}; }}"""
    channels = _known(work.node.outputs[0], slice(1, 2))
    _tiled(
        work,
        shader,
        sizes=(work.shape(0)[0] * groups, rows, math.prod(window.output), depth, taps),
        known=(channels and channels // groups, _known(work.node.outputs[0], slice(2, None))),
        left=(work.input(1), weight, shader.uint(step)),
        right=(work.input(0), f"{pixel} return select(vec4u(PADDING), at, inside);", shader.uint(area)),
        element=f"sum + {shader.load(work.input(2), f'{group} * rows + row')}" if work.input(2) else "sum",
    )


def _known(value: Any, axes: slice) -> int | None:
    """How many elements some axes span, if that is the same for every request."""
    dims: list[Any] = list(info(value).shape or ())[axes]
    return math.prod(dims) if all(isinstance(dim, int) for dim in dims) else None


def _tiled(
    work: Work,
    shader: Shader,
    *,
    sizes: tuple[int, int, int, int, int],
    known: tuple[int | None, int | None],
    left: tuple[Any, str, str],
    right: tuple[Any, str, str],
    element: str = "sum",
) -> None:
    """Sum `left * right` over taps and depth, for each row and column of each batch.

    Args:
        sizes: the batches, rows, columns, depth and taps.
        known: the rows and columns, where they never change. A small product gets a small tile.
        left: the tensor, where a `row` starts for a `batch` and a `tap`, and its stride along the depth.
        right: the same, but statements that return the starts of the four in `column`, or `PADDING`.
        element: the result, from `sum` and its `batch`, `row` and index `at`.
    """
    batches, rows, columns, depth, taps = sizes
    height, width = (min(work.tile, 1 << ((size or work.tile) - 1).bit_length()) for size in known)
    width = max(width, 4)
    down, across = -(-rows // height), -(-columns // width)
    m, n, tiles_down, tiles_across = map(shader.uint, (rows, columns, down, across))
    declarations = f"""
        const PADDING = 0x80000000u;
        fn left(batch: u32, row: u32, tap: u32) -> u32 {{ let rows = {m}; return {left[1]}; }}
        fn right(batch: u32, column: vec4u, tap: u32) -> vec4u {{ {right[1]} }}"""
    body = f"""
        let rows = {m}; let columns = {n}; let across = {tiles_across};
        let taps = {shader.uint(taps)}; let depth = {shader.uint(depth)};
        let a_step = {left[2]}; let b_step = {right[2]};
        let batch = i / across / {tiles_down};
        let first_row = i / across % {tiles_down} * {height}; let first_column = i % across;
        {_sums(height, width // 4, shader.tensor(left[0]), shader.tensor(right[0]))}
        for (var row = first_row; row < min(first_row + {height}, rows); row++) {{
            {_next_row(height, width // 4)}
            for (var j = 0u; j < {width}; j++) {{
                let column = first_column + j * across; let sum = line[j / 4][j % 4];
                let at = (batch * rows + row) * columns + column;
                if column < columns {{ put(at, {element}); }}
            }}
        }}"""
    iterations = taps * (depth + 2) + height * (width + 2)
    shader.run(batches * down * across, body, iterations=iterations, declarations=declarations)


@functools.cache
def _sums(height: int, vectors: int, a: str, b: str) -> str:
    """The loops that add up a tile. Past an edge, the tile repeats the last row or column."""
    rows, quads = range(height), range(vectors)
    lines = [f"var s{r}_{q} = vec4f();" for r in rows for q in quads]
    for q in quads:
        lines.append(
            f"let c{q} = min(first_column + (vec4u(0, 1, 2, 3) + {4 * q}) * across, vec4u(columns - 1));"
        )
    lines.append("for (var tap = 0u; tap < taps; tap++) {")
    lines += [f"let a{r} = left(batch, min(first_row + {r}, rows - 1), tap);" for r in rows]
    lines += [f"let b{q} = right(batch, c{q}, tap); let in{q} = b{q} != vec4u(PADDING);" for q in quads]
    lines.append("for (var k = 0u; k < depth; k++) {")
    for q in quads:
        loads = ", ".join(f"{b}[at{q}.{lane}]" for lane in "xyzw")
        lines.append(f"let at{q} = select(vec4u(), b{q} + k * b_step, in{q});")
        lines.append(f"let y{q} = select(vec4f(), vec4f({loads}), in{q});")
    for r in rows:
        lines.append(f"let x{r} = {a}[a{r} + k * a_step];")
        lines += [f"s{r}_{q} += x{r} * y{q};" for q in quads]
    return "\n".join([*lines, "} }"])


@functools.cache
def _next_row(height: int, vectors: int) -> str:
    """Take the top row off the tile. Indexing a whole tile would take a driver many seconds to compile."""
    shifts = (f"s{r - 1}_{q} = s{r}_{q};" for r in range(1, height) for q in range(vectors))
    return f"var line = array({', '.join(f's0_{q}' for q in range(vectors))}); {' '.join(shifts)}"


KERNELS = {
    "MatMul": Kernel(_matmul, one_float_result),
    "Gemm": Kernel(_gemm, one_float_result),
    "Conv": Kernel(_conv, one_float_result),
    "ConvTranspose": Kernel(_conv, one_float_result),
}
