"""Upgrades that many operators share, which rewrite a node of an old opset in canonical form."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, attributes, info
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.shapes import int_array, normalize_axis


def first_input(node: ir.Node) -> ir.Value:
    if not node.inputs or node.inputs[0] is None:
        raise ValueError("its first input is missing")
    return node.inputs[0]


def dropping(*names: str) -> Upgrade:
    """An upgrade that drops attributes which other versions have, and which change no result."""

    def upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
        if not any(name in node.attributes for name in names):
            return None
        kept = {name: value for name, value in attributes(node).items() if name not in names}
        return builder.op(node.op_type, *node.inputs, **kept)

    return upgrade


drop_legacy = dropping("consumed_inputs")


def attributes_to_inputs(since: int, *names: str) -> Upgrade:
    """The upgrade of an operator whose integer attributes `names` are inputs from opset `since` on."""

    def upgrade(builder: Builder, node: ir.Node, opset: int) -> Sequence[ir.Value] | None:
        given = attributes(node)
        if opset >= since or not any(name in given for name in names):
            return None
        given.pop("consumed_inputs", None)
        moved = [int_array(given.pop(name)).ravel() if name in given else None for name in names]
        while moved and (moved[-1] is None or not moved[-1].size):
            moved.pop()
        return builder.ops(node.op_type, len(node.outputs), first_input(node), *moved, **given)

    return upgrade


def scalar_like(builder: Builder, number: float | None, x: ir.Value) -> ir.Value | Array | None:
    """A scalar of `x`'s type, for a float attribute that became an input."""
    if number is None:
        return None
    dtype = info(x).dtype
    if dtype is None:
        return builder.op("CastLike", np.array(number, np.float32), x)
    with np.errstate(all="ignore"):
        return np.array(number).astype(dtype)


def aligned_at(builder: Builder, y: ir.Value | None, x: ir.Value | None, axis: int) -> ir.Value:
    """`y`, shaped so that its first dimension meets `x`'s at `axis`, as broadcasting was before opset 7."""
    if x is None or y is None:
        raise ValueError("an input is missing")
    rank, own_rank = info(x).rank, info(y).rank
    if rank is None or own_rank is None:
        raise ValueError("before opset 7, broadcasting needs inputs of known rank")
    trailing = range(own_rank, rank - normalize_axis(axis, rank)) if own_rank < rank else ()
    return builder.op("Unsqueeze", y, int_array(list(trailing))) if trailing else y
