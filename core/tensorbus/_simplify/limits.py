"""Limits on a model's node count and nesting. They are far above real use, and checked before inlining."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from tensorbus._graph import bodies
from tensorbus.errors import ModelError

MAX_DEPTH = 64
"""How deep bodies and function calls may nest."""

MAX_NODES = 2_000_000
"""How many nodes a model may have once its functions are inlined."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ModelError(f"the model nests bodies and function calls more than {MAX_DEPTH} deep")


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has more than {MAX_NODES:,} nodes once its functions are inlined")


def check_size(model: ir.Model) -> None:
    """Raise `ModelError` if the model would exceed the limits once its functions are inlined.

    Each function is counted once, so this takes time in proportion to the file.
    """
    sizes: dict[ir.Function, int | None] = {}

    def size_of_call(function: ir.Function, depth: int) -> int:
        if function not in sizes:
            sizes[function] = None
            sizes[function] = count(function, depth)
        size = sizes[function]
        if size is None:
            raise ModelError(f"function {function.name!r} calls itself, which ONNX does not allow")
        return size

    def count(nodes: Iterable[ir.Node], depth: int) -> int:
        check_depth(depth)
        total = 0
        for node in nodes:
            total += 1
            if (function := model.functions.get(node.op_identifier())) is not None:
                total += size_of_call(function, depth + 1)
            for body in bodies(node):
                total += 0 if body is None else count(body, depth + 1)  # None: a function's parameter
        check_nodes(total)
        return total

    count(model.graph, 0)
