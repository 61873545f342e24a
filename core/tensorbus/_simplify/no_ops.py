"""Recognises no-ops: nodes whose first output is just their first input."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from tensorbus._graph import info, op_name
from tensorbus._ops.shapes import dims_of


def is_no_op(node: ir.Node) -> bool:
    """Whether a canonical node passes its first input on unchanged. Its outputs must have their `info`."""
    test = _TESTS.get(op_name(node))
    return test is not None and test(node)


def _keeps_shape(node: ir.Node) -> bool:
    assert node.inputs[0] is not None
    shape = info(node.inputs[0]).shape
    return shape is not None and shape == info(node.outputs[0]).shape


def _expands_nothing(node: ir.Node) -> bool:
    """Whether an Expand's target is known to fit its input already.

    Equal shapes are not enough: the shape rule trusts a computed size to fit a fixed one, and only running
    the node checks that it does.
    """
    source, target = node.inputs
    assert source is not None and target is not None
    shape, wanted = info(source).shape, dims_of(info(target))
    if shape is None or wanted is None or len(wanted) > len(shape):
        return False
    return all(dim in (1, own) for dim, own in zip(reversed(wanted), reversed(shape), strict=False))


def _keeps_type(node: ir.Node) -> bool:
    assert node.inputs[0] is not None
    before, after = info(node.inputs[0]).dtype, info(node.outputs[0]).dtype
    # A cast to an 8-bit float may saturate infinities, even from the same type.
    return before is not None and after is not None and before == after and "float8" not in before.name


def _keeps_axes(node: ir.Node) -> bool:
    order = node.attributes.get_ints("perm")
    return order is not None and list(order) == list(range(len(order))) and _keeps_shape(node)


def _slices_everything(node: ir.Node) -> bool:
    return _keeps_shape(node) and _absent_or_always(node, 4, 1)


def _absent_or_always(node: ir.Node, index: int, expected: int) -> bool:
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None:
        return True
    contents = info(value).value
    return contents is not None and bool((contents == expected).all())


_TESTS: dict[str, Callable[[ir.Node], bool]] = {
    "Cast": _keeps_type,
    "Concat": lambda node: len(node.inputs) == 1,
    "Dropout": lambda node: _absent_or_always(node, 2, False),
    "Expand": _expands_nothing,
    "Identity": lambda node: True,
    "Slice": _slices_everything,
    "Transpose": _keeps_axes,
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Tile"), _keeps_shape),
}
