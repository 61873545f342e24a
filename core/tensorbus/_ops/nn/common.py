"""Checks and helpers that the neural-network operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._graph import Array, Dim, DType, Shape, TensorInfo
from tensorbus._ops.dtypes import FLOATS, Types
from tensorbus._ops.shapes import check_type, same_shape, same_type


def shared_type(first: TensorInfo, *others: TensorInfo | None, types: Types = FLOATS) -> DType | None:
    """The one element type of all the inputs, which must be among `types`."""
    check_type(first, types)
    return same_type(first, *others)


def check_shape(x: TensorInfo | None, shape: Sequence[Dim], what: str) -> None:
    """Raise `ValueError` unless the input can have this shape. One that was left out passes."""
    if x is not None:
        same_shape(x.shape, tuple(shape), f"the given and the needed shape of {what}")


def check_min_rank(shape: Shape, rank: int, what: str = "the input") -> None:
    if len(shape) < rank:
        raise ValueError(f"{what} must have at least rank {rank}, not {len(shape)}")


def per_channel(values: Array, rank: int) -> Array:
    """A value for each channel, shaped to broadcast over a tensor [N, C, ...] of this rank."""
    return values.reshape(values.size, *(1,) * (rank - 2))


def inputs_of(node: ir.Node, count: int, required: int = 0) -> list[Any]:
    """Exactly `count` inputs, with None for each that is left out. The first `required` must be there."""
    if any(value is not None for value in node.inputs[count:]):
        raise ValueError(f"at most {count} inputs are supported")
    inputs = [*node.inputs, *[None] * count][:count]
    if None in inputs[:required]:
        raise ValueError(f"input {inputs.index(None)} is missing")
    return inputs


def has_output(node: ir.Node, index: int) -> bool:
    """Whether the node has an optional output."""
    return any(value.name for value in node.outputs[index : index + 1])
