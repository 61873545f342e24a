"""The type of a kernel, and the reasons to refuse a node that several kernels share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorbus.plugin import Node, op_name
from tensorbus_webgpu._shader import Work
from tensorbus_webgpu._types import type_name


class Kernel(NamedTuple):
    """How one operator runs on the GPU.

    `write` adds the shaders for a node. `objection` says why it cannot run one, or returns None.
    """

    write: Callable[[Work], None]
    objection: Callable[[Node], str | None] = lambda node: None


def one_float_result(node: Node) -> str | None:
    """Why a node is not float32 with a single output, or None if it is."""
    if (found := type_name(node.inputs[0])) != "float32":
        return f"computes {op_name(node)} in float32, not {found}"
    return f"gives only the first output of {op_name(node)}" if len(node.outputs) > 1 else None
