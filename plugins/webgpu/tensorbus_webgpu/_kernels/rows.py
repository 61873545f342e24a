"""Reductions, softmax and norms. A row is the elements that are reduced together, wherever they lie."""

from __future__ import annotations

import math
from collections.abc import Container
from itertools import groupby

from tensorbus.plugin import Node, attributes, is_constant, op_name
from tensorbus_webgpu._kernels.kernel import Kernel, one_float_result
from tensorbus_webgpu._shader import WORKGROUP_SIZE, Work, strides_of

_ELEMENTS_A_THREAD = 64
_SUM, _MAX, _MIN = ("{} + {}", 0.0), ("larger({}, {})", -math.inf), ("smaller({}, {})", math.inf)
_REDUCTIONS = {
    "ReduceSum": (_SUM, "total"),
    "ReduceMean": (_SUM, "total / f32(length)"),
    "ReduceMax": (_MAX, "total"),
    "ReduceMin": (_MIN, "total"),
    "GlobalAveragePool": (_SUM, "total / f32(length)"),
    "GlobalMaxPool": (_MAX, "total"),
}


class _Rows:
    """Writes a kernel in which up to a workgroup's threads, the lanes, share each row."""

    def __init__(self, work: Work, axes: Container[int]) -> None:
        self.shader = shader = work.shader()
        shape = work.shape(0)
        runs = [(key, list(run)) for key, run in groupby(range(len(shape)), axes.__contains__)]
        sizes = [math.prod(shape[axis] for axis in run) for _, run in runs]
        strides = strides_of(sizes)

        def side(index: str, reduced: bool) -> tuple[int, str]:
            own = [at for at, (key, _) in enumerate(runs) if key == reduced]
            extents = [sizes[at] for at in own]
            return math.prod(extents), shader.offset(index, extents, [strides[at] for at in own])

        (self._count, start), (self._length, step) = side("row", False), side("j", True)
        self._lanes = min(1 << (self._length // (2 * _ELEMENTS_A_THREAD)).bit_length(), WORKGROUP_SIZE)
        self._passes = 0
        self._element = f"let at = start + {step}; let x = {shader.load(work.input(0), 'at')};"
        self._body = f"""
            let lanes = {shader.uint(self._lanes)}; let length = {shader.uint(self._length)};
            let slot = id.x % {WORKGROUP_SIZE}; let lane = slot % lanes;
            let row = i / lanes; let start = {start};"""

    def each(self, statement: str) -> None:
        """Run a statement for each element `x` of the row, whose index is `at`."""
        self._passes += 1
        self._body += f"for (var j = lane; j < length; j += lanes) {{ {self._element} {statement} }}"

    def reduce(self, name: str, how: tuple[str, float], term: str = "x") -> None:
        """Give every lane the variable `name`: the terms of the whole row, combined."""
        combine, identity = how
        self._body += f"var {name} = {self.shader.float(identity)};"
        self.each(f"{name} = {combine.format(name, term)};")
        self._body += f"""
            for (var gap = lanes / 2; gap > 0; gap /= 2) {{
                partial[slot] = {name};
                workgroupBarrier();
                {name} = {combine.format(name, "partial[slot ^ gap]")};
                workgroupBarrier();
            }}"""

    def run(self, ending: str = "") -> None:
        self.shader.run(
            self._count * self._lanes,
            self._body + ending,
            iterations=self._passes * (self._length // self._lanes + 8),
            declarations=f"var<workgroup> partial: array<f32, {WORKGROUP_SIZE}>;",
        )


def _reduce(work: Work) -> None:
    name, rank = op_name(work.node), len(work.shape(0))
    if name.startswith("Global"):
        axes = set(range(2, rank))
    elif (given := work.contents(1)) is not None and given.size:
        axes = {axis % rank for axis in given.ravel().tolist()}
    else:
        axes = set() if attributes(work.node)["noop_with_empty_axes"] else set(range(rank))
    how, result = _REDUCTIONS[name]
    rows = _Rows(work, axes)
    rows.reduce("total", how)
    rows.run(f"if lane == 0 {{ put(row, {result}); }}")


def _softmax(work: Work) -> None:
    rows = _Rows(work, [attributes(work.node)["axis"] % len(work.shape(0))])
    rows.reduce("peak", _MAX)
    rows.reduce("total", _SUM, "exp(x - peak)")
    is_log = op_name(work.node) == "LogSoftmax"
    rows.each("put(at, x - peak - log(total));" if is_log else "put(at, exp(x - peak) / total);")
    rows.run()


def _norm(work: Work) -> None:
    name, given, rank = op_name(work.node), attributes(work.node), len(work.shape(0))
    by_channel = name == "InstanceNormalization"
    rows = _Rows(work, range(2 if by_channel else given["axis"] % rank, rank))
    shader, centred = rows.shader, "x"
    if name != "RMSNormalization":
        rows.reduce("total", _SUM)
        centred = "(x - total / f32(length))"
    rows.reduce("squares", _SUM, f"{centred} * {centred}")
    result = f"{centred} * inverseSqrt(squares / f32(length) + {shader.float(given['epsilon'])})"
    for sign, value in zip("*+", work.node.inputs[1:], strict=False):
        if value is not None:
            index = shader.broadcast("at", value, work.input(0), shift=rank - 2 if by_channel else 0)
            result += f" {sign} {shader.load(value, index)}"
    rows.each(f"put(at, {result});")
    rows.run()


def _fixed_axes(node: Node) -> str | None:
    if not all(is_constant(value) for value in node.inputs[1:] if value):
        return "needs constant axes"
    return one_float_result(node)


KERNELS = {
    **dict.fromkeys(_REDUCTIONS, Kernel(_reduce, _fixed_axes)),
    **dict.fromkeys(["Softmax", "LogSoftmax"], Kernel(_softmax, one_float_result)),
    **dict.fromkeys(
        ["LayerNormalization", "RMSNormalization", "InstanceNormalization"], Kernel(_norm, one_float_result)
    ),
}
