"""Checks a node against a chip's operators, types and limits."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorbus.plugin import Node, TensorInfo, Value, attributes, info, op_name
from tensorbus_npu_sim._chip import Chip
from tensorbus_npu_sim._operators import FLOAT_PRODUCTS, KNOWN

FLOATS = ("float32", "float16", "bfloat16")


def refusal(node: Node, chip: Chip) -> str | None:
    """The reason why the chip cannot take a node, or None if it can."""
    name = op_name(node)
    if not chip.has(name):
        key = "without" if name in chip.without else "operators"
        return f"has no {name}: see its option `{key}`" if name in KNOWN else f"does not model {name}"
    for value in filter(None, (*node.inputs, *node.outputs)):
        dtype = info(value).dtype
        if dtype is None or info(value).kind != "tensor":
            return "takes only tensors whose type is known"
        if (
            dtype.kind in "OUSc"
            or dtype.name == "float64"
            or (name in FLOAT_PRODUCTS and dtype.name not in FLOATS)
        ):
            return f"does not compute {name} in {'strings' if dtype.kind == 'O' else dtype.name}"
    return broken_limit(node, chip, info)


def broken_limit(node: Node, chip: Chip, info_of: Callable[[Value], TensorInfo]) -> str | None:
    """Describe the entry of `limits` that a node exceeds, or return None.

    Sizes that are not known yet pass, so the task checks again at bind.
    """
    name = op_name(node)
    if name not in chip.limits:
        return None
    given = attributes(node)
    shapes = [info_of(value).shape or () for value in filter(None, (*node.inputs, *node.outputs))]
    filters = shapes[3 if name == "QLinearConv" else 1][2:] if "Conv" in name else ()
    found = {
        "kernel": given.get("kernel_shape") or filters,
        "stride": given.get("strides") or (),
        "dilation": given.get("dilations") or (),
        "groups": [given.get("group")],
        "rank": map(len, shapes),
        "dimension": [size for shape in shapes for size in shape],
        "elements": [math.prod(size if isinstance(size, int) else 0 for size in shape) for shape in shapes],
    }
    for key, sizes in found.items():
        limit = getattr(chip.limits[name], key)
        largest = max((size for size in sizes if isinstance(size, int)), default=0)
        if limit is not None and largest > limit:
            return f"its `limits.{name}.{key}` is {limit:,}, and this node needs {largest:,}"
    return None
