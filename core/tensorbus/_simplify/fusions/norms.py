"""The fusion rules for layer normalisation and RMS normalisation."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Match, Pattern, constant, info, op_name
from tensorbus._graph.patterns import Operand
from tensorbus._simplify.folding import LARGE
from tensorbus._simplify.fusions.rule import Fused, Rule, square

_SCALE = Pattern.constant("scale")
_BIAS = Pattern.constant("bias")


def _root_and_inverse(operand: Operand) -> tuple[Pattern, Pattern]:
    """sqrt(mean(operand^2) + epsilon), and one over it."""
    shifted = Pattern("Add", Pattern("ReduceMean", square(operand)), Pattern.scalar("epsilon"))
    root = Pattern("Sqrt", shifted) | Pattern("Pow", shifted, 0.5)
    return root, Pattern("Reciprocal", root) | Pattern("Div", 1, root) | Pattern("Pow", shifted, -0.5)


def _normalised(operand: Operand) -> Pattern:
    root, inverse = _root_and_inverse(operand)
    plain = Pattern("Div", operand, root) | Pattern("Mul", operand, inverse)
    return Pattern("Mul", plain, _SCALE) | Pattern("Mul", operand, Pattern("Mul", inverse, _SCALE)) | plain


def _layer_norm() -> Pattern:
    mean = Pattern("ReduceMean", "x", name="mean")
    centred = Pattern("Sub", "x", mean, name="centred")
    unbiased = _normalised(centred)
    # TensorFlow writes x * gain + (bias - mean * gain).
    gain = Pattern("Mul", _root_and_inverse(centred)[1], _SCALE, name="gain")
    offset = Pattern("Sub", _BIAS, Pattern("Mul", mean, gain))
    return Pattern("Add", unbiased, _BIAS) | Pattern("Add", Pattern("Mul", "x", gain), offset) | unbiased


def _rewrite(match: Match) -> Fused | None:
    x = info(match["x"])
    if x.shape is None or x.dtype == np.float64:  # the single operators keep their statistics in float32
        return None
    first_axes = {_first_axis(node, len(x.shape)) for node in match.nodes if op_name(node) == "ReduceMean"}
    axis = first_axes.pop()
    if axis is None or first_axes:
        return None
    shape = tuple(dim for dim in x.shape[axis:] if isinstance(dim, int))
    if len(shape) != -axis or not math.prod(shape):
        return None
    inputs: list[ir.Value | Array] = [match["x"]]
    for name in ("scale", "bias") if "bias" in match else ("scale",):
        parameter = _parameter(match.values.get(name), match["x"], shape)
        if parameter is None:
            return None
        inputs.append(parameter)
    return Fused(tuple(inputs), {"axis": axis, "epsilon": match.number("epsilon")})


def _first_axis(mean: ir.Node, rank: int) -> int | None:
    """The first reduced axis, counted from the end, if the mean is over the last axes and keeps them."""
    axes = constant(mean.inputs[1]) if len(mean.inputs) > 1 else None
    if axes is None or not 0 < axes.size <= rank or not mean.attributes.get_int("keepdims"):
        return None
    from_end = sorted(axis if axis < 0 else axis - rank for axis in axes.ravel().tolist())
    return -axes.size if from_end == list(range(-axes.size, 0)) else None


def _parameter(value: ir.Value | None, x: ir.Value, shape: tuple[int, ...]) -> ir.Value | Array | None:
    """A scale or bias in exactly the normalised shape, or None if it varies along any other axis."""
    if value is not None and info(value).shape == shape:
        return value
    if math.prod(shape) > LARGE:
        return None
    array = constant(value)
    if array is None:
        return np.ones(shape, info(x).dtype)
    outer, inner = array.shape[: -len(shape)], array.shape[-len(shape) :]
    fits = all(dim in (1, wanted) for dim, wanted in zip(inner[::-1], shape[::-1], strict=False))
    if not fits or math.prod(outer) != 1 or array.ndim > (info(x).rank or 0):
        return None
    return np.broadcast_to(array.reshape(inner), shape).copy()


RULES = (
    Rule("LayerNormalization", ("ReduceMean",), _layer_norm(), _rewrite),
    Rule("RMSNormalization", ("ReduceMean",), _normalised("x"), _rewrite),
)
