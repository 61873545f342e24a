"""A chain of elementwise nodes: the first one here, and the rest as its epilogue."""

from __future__ import annotations

import math

from tensorbus.plugin import Node, Value, op_name
from tensorbus_webgpu._formulas import NAMES, formula
from tensorbus_webgpu._kernels.kernel import Kernel
from tensorbus_webgpu._shader import Work
from tensorbus_webgpu._types import type_name


def _elementwise(work: Work) -> None:
    shader = work.shader()
    known: dict[Value, str] = {}
    statements = shader.evaluate(work.node, known)
    shader.run(math.prod(work.result_shape), f"{statements} put(i, {known[work.node.outputs[0]]});")


def _objection(node: Node) -> str | None:
    if formula(node):
        return None
    given, made = (", ".join(map(type_name, filter(None, values))) for values in (node.inputs, node.outputs))
    return f"has no {op_name(node)} from {given} to {made}"


KERNELS = dict.fromkeys(NAMES, Kernel(_elementwise, _objection))
