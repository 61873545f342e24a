"""Resize, and its predecessor Upsample."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Symbol, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import ANY, FLOATS, INTEGERS, NUMBERS, widen
from tensorbus._ops.nn.common import check_shape, inputs_of, shared_type
from tensorbus._ops.nn.resampling import Resampling, choice, resized, resized_axes
from tensorbus._ops.shapes import check_type, product, unknown_shape


def _is_empty(x: TensorInfo) -> bool:
    return x.shape is not None and product(x.shape) == 0


def _infer(
    x: TensorInfo,
    roi: TensorInfo | None = None,
    scales: TensorInfo | None = None,
    sizes: TensorInfo | None = None,
    **attributes: Any,
) -> TensorInfo:
    dtype = shared_type(x, types=ANY if choice(attributes, "mode") == "nearest" else NUMBERS)
    given = [found for found in (scales, sizes) if found is not None and not _is_empty(found)]
    if not given:
        raise ValueError("either scales or sizes must be given")
    for found in given:
        check_type(found, FLOATS if found is scales else INTEGERS, "scales" if found is scales else "sizes")
    shape = x.shape
    if shape is None and not attributes.get("axes") and len(given) == 1:
        count = given[0].shape
        shape = unknown_shape(count[0]) if count and isinstance(count[0], int) else None
    if shape is None:
        return TensorInfo(dtype, None)
    axes = resized_axes(attributes, len(shape))
    if choice(attributes, "coordinate_transformation_mode") == "tf_crop_and_resize":
        if roi is None:
            raise ValueError("tf_crop_and_resize needs a roi")
        check_shape(roi, (2 * len(axes),), "roi")
    contents = {found: found.partial if found.value is None else found.value for found in given}
    if any(values is None for values in contents.values()) or (scales in given and scales.value is None):
        return TensorInfo(dtype, tuple(Symbol() if axis in axes else dim for axis, dim in enumerate(shape)))
    known = [None if found is None else contents.get(found) for found in (scales, sizes)]
    return TensorInfo(dtype, resized(attributes, shape, *known)[0])


def _resample(x: Array, step: Resampling) -> Array:
    result: Array = x.take(step.indices[:, 0], step.axis)
    if step.weights is not None:
        weights = step.weights.astype(x.dtype).T.reshape(
            -1, len(step.weights), *(1,) * (x.ndim - step.axis - 1)
        )
        result *= weights[0]
        for tap in range(1, len(weights)):
            result += x.take(step.indices[:, tap], step.axis) * weights[tap]
    return result


def _resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    extrapolation_value: float = 0.0,
    **attributes: Any,
) -> Array:
    steps = Resampling.of(attributes, x.shape, roi, scales, sizes)
    interpolates = any(step.weights is not None for step in steps)
    rounds = interpolates and x.dtype in INTEGERS
    result = x.astype(np.float64) if rounds else widen(x) if interpolates else x
    # Shrink first, and otherwise begin with the innermost axis, which is the slowest to gather along.
    for step in sorted(steps, key=lambda step: (len(step.indices) >= x.shape[step.axis], -step.axis)):
        result = _resample(result, step)
    for step in steps:
        if step.outside is not None:
            np.moveaxis(result, step.axis, 0)[step.outside] = extrapolation_value
    if rounds:
        result = np.rint(result).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result.astype(x.dtype, copy=False)


def _asymmetric(
    builder: Builder, x: ir.Value, scales: ir.Value | Array, mode: str, rounding: str
) -> ir.Value:
    return builder.op(
        "Resize",
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=rounding,
    )


def _lower_upsample(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    (x, scales), given = inputs_of(node, 2), attributes(node)
    if scales is None:
        scales = np.array(given["scales"], np.float32)
    return _asymmetric(
        builder, x, scales, given.get("mode", "nearest").replace("bilinear", "linear"), "floor"
    )


def _upgrade_first_form(builder: Builder, node: ir.Node) -> ir.Value:
    """Rewrite opset 10's Resize, whose `nearest` rounds down on growing axes and up on shrinking ones."""
    x, scales = inputs_of(node, 2)
    mode, known = attributes(node).get("mode", "nearest"), info(scales).value
    if mode != "nearest" or (known is not None and (known >= 1).all()):
        return _asymmetric(builder, x, scales, mode, "floor")
    if known is not None and (known <= 1).all():
        return _asymmetric(builder, x, scales, mode, "ceil")
    one = np.ones((), np.float32)
    shrunk = _asymmetric(builder, x, builder.op("Min", scales, one), mode, "ceil")
    return _asymmetric(builder, shrunk, builder.op("Max", scales, one), mode, "floor")


def _upgrade(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Drop the inputs that play no part, which opset 11 could only give as empty tensors."""
    if opset < 11:
        return _upgrade_first_form(builder, node)
    (x, *controls), given = inputs_of(node, 4), attributes(node)
    needed = [None if value is None or _is_empty(info(value)) else value for value in controls]
    if given.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        needed[0] = None
    return None if needed == controls else builder.op("Resize", x, *needed, **given)


OPERATORS = [
    Operator("Resize", _infer, _resize, shape_inputs=(2, 3), upgrade=_upgrade),
    Operator.lowered("Upsample", _lower_upsample),
]
