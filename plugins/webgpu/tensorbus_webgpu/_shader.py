"""Writes one WGSL kernel. Sizes are its arguments and never in its text, so one text fits all shapes."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tensorbus.plugin import (
    Array,
    Binding,
    Node,
    Refusal,
    Value,
    attributes,
    info,
    is_constant,
    op_name,
)
from tensorbus_webgpu._formulas import FUNCTIONS, formula
from tensorbus_webgpu._types import TYPES, type_name

WORKGROUP_SIZE = 64

MOST_OPERANDS = 6
"""WebGPU promises a kernel eight tensors. One is the result, and one is kept for a table or the status."""

MOST_ITERATIONS = 60_000
"""Mesa's software driver silently ends a thread's loops after 65,535 iterations in all."""

STATUS = "status"
"""Stands for the tensor in which a launch's kernels report a bad value."""

_MOST_WORKGROUPS = 65_535


def is_inlined(value: Value) -> bool:
    """Whether an elementwise node gets this operand as an argument, and not as a tensor."""
    return is_constant(value) and info(value).size == 1 and type_name(value) == "float32"


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass
class Work:
    """A node and its epilogue, for one set of shapes. Its kernel adds the `shaders` that compute them.

    Attributes:
        errors: the messages of the plan's status codes, from 1 on.
    """

    node: Node
    epilogue: Sequence[Node]
    binding: Binding
    tile: int
    errors: list[str]
    shaders: list[Shader] = field(default_factory=list)

    def input(self, index: int) -> Any:
        """The node's input, or None if it is omitted."""
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def contents(self, index: int) -> Array | None:
        """The contents of an input that is known at bind, or None if it is omitted."""
        return None if self.input(index) is None else self.binding.value(self.input(index))

    def shape(self, index: int) -> tuple[int, ...]:
        return self.binding.shape(self.input(index))

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.binding.shape(self.node.outputs[0])

    def shader(self, output: int = 0) -> Shader:
        self.shaders.append(Shader(self, self.node.outputs[output]))
        return self.shaders[-1]


class Shader:
    """Collects what a kernel's text refers to. Most methods return a WGSL expression.

    Attributes:
        tensors: the name in the text of each value, table or `STATUS` that it binds, in order.
        arguments: the contents of its uniform buffer.
    """

    def __init__(self, work: Work, result: Value) -> None:
        self.tensors: dict[Any, str] = {}
        self.arguments = bytearray()
        self.source, self.workgroups = "", (0, 0)
        self._work, self._binding, self._result = work, work.binding, result
        self._members: list[str] = []
        self._declarations: list[str] = []

    def uint(self, number: int) -> str:
        """An argument. Arithmetic wraps round, so a negative stride works too."""
        return self._argument("u32", struct.pack("I", number % (1 << 32)))

    def float(self, number: float) -> str:
        return self._argument("f32", struct.pack("f", number))

    def tensor(self, value: Value) -> str:
        return self._bind(value, TYPES[type_name(value)].stored)

    def table(self, array: Array) -> str:
        """A tensor of int32 or float32 that lasts as long as the plan."""
        return self._bind(self._binding.upload(array), TYPES[array.dtype.name].stored)

    def load(self, value: Value, index: str) -> str:
        return TYPES[type_name(value)].load.format(t=self.tensor(value), i=index)

    def fail(self, message: str) -> str:
        """A statement that makes the request fail."""
        self._work.errors.append(message)
        return f"{self._bind(STATUS, 'u32')}[0] = {self.uint(len(self._work.errors))};"

    def coordinate(self, index: str, shape: Sequence[int], axis: int) -> str:
        """Where the element with a flat index lies along an axis."""
        if axis < len(shape) - 1:
            index = f"{index} / {self.uint(math.prod(shape[axis + 1 :]))}"
        return f"({index} % {self.uint(shape[axis])})" if axis else f"({index})"

    def offset(self, index: str, shape: Sequence[int], strides: Sequence[int | None]) -> str:
        """Where the element with a flat index lies under other strides. None is a stride that is always 0."""
        terms = [
            f"{self.coordinate(index, shape, axis)} * {self.uint(stride)}"
            for axis, stride in enumerate(strides)
            if stride is not None
        ]
        return f"({' + '.join(terms) or '0u'})"

    def broadcast(
        self, index: str, value: Value, onto: Value, axes: slice = slice(None), shift: int = 0
    ) -> str:
        """The index in `value` for an index in `onto`, over `axes` of both. `shift` appends axes of 1."""
        dims, wanted = (list(info(each).shape or ())[axes] for each in (value, onto))
        sizes, target = (list(self._binding.shape(each))[axes] for each in (value, onto))
        missing = [1] * (len(target) - len(sizes) - shift)
        dims, sizes = [*missing, *dims, *[1] * shift], [*missing, *sizes, *[1] * shift]

        def kind(axis: int) -> object:
            # Neighbours merge only if they are alike for every shape. Divisions are dear.
            if dims[axis] == 1:
                return "repeated"
            return "whole" if dims[axis] == wanted[axis] or isinstance(dims[axis], int) else axis

        runs = [(key, list(run)) for key, run in groupby(range(len(target)), kind)]
        own = [math.prod(sizes[axis] for axis in run) for _, run in runs]
        strides = [
            None if key == "repeated" else stride * (size > 1)
            for (key, _), size, stride in zip(runs, own, strides_of(own), strict=True)
        ]
        return self.offset(index, [math.prod(target[axis] for axis in run) for _, run in runs], strides)

    def evaluate(self, node: Node, known: dict[Value, str]) -> str:
        """Statements that compute element `i` of an elementwise node, whose variable joins `known`."""
        result, lines, operands = node.outputs[0], [], []
        name = f"v{len(known)}"
        for position, value in enumerate(node.inputs):
            operands.append(f"{name}_{position}")
            if value is None:
                continue
            if value in known:
                found = known[value]
            elif is_inlined(value):
                found = self.float(self._binding.value(value).item())
            else:
                by_channel = position and op_name(node) == "BatchNormalization"
                shift = max(len(self._binding.shape(result)) - 2, 0) if by_channel else 0
                found = self.load(value, self.broadcast("i", value, result, shift=shift))
            lines.append(f"let {operands[-1]} = {found};")
        numbers = {key: self.float(each) for key, each in attributes(node).items() if isinstance(each, float)}
        known[result] = name
        return "\n".join([*lines, f"let {name} = {(formula(node) or '').format(*operands, **numbers)};"])

    def run(self, threads: int, body: str, *, iterations: int = 0, declarations: str = "") -> None:
        """Finish the kernel. `body` runs for each `i` below `threads`, and gives its results to `put`.

        `put(index, element)` applies the epilogue and stores the outcome. `iterations` is how often one
        thread's loops turn in all.
        """
        if iterations > MOST_ITERATIONS:
            reason = f"a thread may loop {MOST_ITERATIONS:,} times, and this size needs {iterations:,}"
            raise Refusal(reason, [self._work.node])
        known = {self._result: "v0"}
        epilogue = "\n".join(self.evaluate(node, known) for node in self._work.epilogue)
        last, variable = known.popitem()
        store = TYPES[type_name(last)].store.format(t=self.tensor(last), i="i", v=variable)
        last_thread = self.uint(threads - 1)
        groups = -(-threads // WORKGROUP_SIZE)
        rows = -(-groups // _MOST_WORKGROUPS)
        self.workgroups = (-(-groups // max(rows, 1)), rows)
        # Spare threads repeat the last one's work. To return early would keep them from barriers.
        self.source = f"""
            struct Arguments {{ {", ".join(self._members)} }}
            @group(0) @binding(0) var<uniform> arguments: Arguments;
            {"".join(self._declarations)} {declarations} {FUNCTIONS}
            fn put(i: u32, v0: {TYPES[type_name(self._result)].variable}) {{ {epilogue} {store} }}
            @compute @workgroup_size({WORKGROUP_SIZE})
            fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {{
                let i = min(id.y * groups.x * {WORKGROUP_SIZE} + id.x, {last_thread});
                {body}
            }}"""

    def _argument(self, wgsl_type: str, data: bytes) -> str:
        self._members.append(f"a{len(self._members)}: {wgsl_type}")
        self.arguments += data
        return f"arguments.a{len(self._members) - 1}"

    def _bind(self, key: Any, stored: str) -> str:
        if key not in self.tensors:
            slot = len(self.tensors) + 1
            self.tensors[key] = f"t{slot}"
            self._declarations.append(
                f"@group(0) @binding({slot}) var<storage, read_write> t{slot}: array<{stored}>;\n"
            )
        return self.tensors[key]
