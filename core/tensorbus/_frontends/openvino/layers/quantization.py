"""Converters for casts and quantisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import FLOAT, LayerBuilder
from tensorbus._frontends.openvino.document import Dims
from tensorbus._frontends.openvino.elements import computed_as, element_type
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dims, dtype, fixed, is_float, rank, stored
from tensorbus._graph import Array

_QUANTISED = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT4, ir.DataType.UINT4)
_WHOLE = 4e-7  # how far float32 rounding of the limits can move a zero point, as a share of the levels
_FINER_THAN_FLOAT32 = 1 << 24  # steps, as in the 32-bit sums of models for GNA


@converts("Convert")
def _convert(b: LayerBuilder, x: Value) -> Value:
    to = element_type(b.layer.text("destination_type"))
    if x.dtype in _QUANTISED and computed_as(to) == FLOAT and (dequantised := _dequantise(b, x)):
        return dequantised
    return _converted(b, x, to)


@converts("ConvertLike")
def _convert_like(b: LayerBuilder, x: Value, like: Value) -> Value:
    return _converted(b, x, dtype(like))


@converts("ConvertPromoteTypes")
def _promote(b: LayerBuilder, *inputs: Value) -> list[Value]:
    return [_converted(b, x, element_type(b.layer.outputs[0].precision)) for x in inputs]


def _converted(b: LayerBuilder, x: Value, to: ir.DataType) -> Value:
    if is_float(x) and to.is_integer() and to.bitwidth <= 16:  # OpenVINO saturates; ONNX leaves it open
        x = b.op("Clip", x, float(to.min), float(to.max))
    source = stored(x)
    if to != computed_as(to) and (source is None or dtype(source).bitwidth > 16):
        x = b.cast(x, to)
    return b.cast(x, computed_as(to))


def _varying_axis(x: Value, shapes: Sequence[Dims]) -> tuple[int | None, int] | None:
    """The one axis of `x` along which these shapes vary, and its length; (None, 1) if there is none."""
    varying = {(axis - len(shape), dim) for shape in shapes for axis, dim in enumerate(shape) if dim != 1}
    if len(varying) > 1 or any(len(shape) > len(dims(x)) for shape in shapes):
        return None
    if not varying:
        return None, 1
    axis, length = varying.pop()
    return (axis + rank(x), length) if length and dims(x)[axis] in (length, None) else None


def _flat(array: Array, axis: int | None, length: int) -> Array:
    return array.reshape(()) if axis is None else np.broadcast_to(array.reshape(-1), length).copy()


def _dequantise(b: LayerBuilder, x: Value) -> Value | None:
    """Absorb an optional Subtract and a Multiply after a Convert into a DequantizeLinear, or return None."""
    subtract = b.follower("subtract")
    multiply = b.follower("multiply", subtract[0] if subtract else None)
    steps = [step for step in (subtract, multiply) if step]
    layout = _varying_axis(x, [dims(constant) for _, constant in steps])
    if multiply is None or layout is None:
        return None
    zero = fixed(subtract[1]) if subtract else np.zeros((), np.float32)
    if (zero != np.clip(np.rint(zero), dtype(x).min, dtype(x).max)).any():
        return None
    b.layers += [layer for layer, _ in steps]
    scale, zero = _flat(fixed(multiply[1]), *layout), _flat(zero, *layout).astype(dtype(x).numpy())
    return _dequantize_linear(b, x, scale, zero, layout[0])


def _dequantize_linear(b: LayerBuilder, x: Value, scale: Array, zero: Array, axis: int | None) -> Value:
    result = b.op("DequantizeLinear", x, scale, zero, axis=axis)
    result.dtype = FLOAT
    return result


@converts("FakeQuantize")
def _fake_quantize(
    b: LayerBuilder, x: Value, low: Value, high: Value, out_low: Value, out_high: Value
) -> Value:
    steps = b.layer.integer("levels") - 1
    if steps < 1:
        raise ValueError(f"expected at least 2 levels, but got {steps + 1}")
    if linear := _as_linear(b, x, (low, high, out_low, out_high), steps):
        return linear
    fraction = b.op("Div", b.op("Sub", x, low), b.op("Sub", high, low))
    level = b.op("Round", b.op("Mul", fraction, float(steps)))
    # The step is worked out first, so that whole numbers stay whole for a Convert that follows.
    step = b.op("Div", b.op("Sub", out_high, out_low), float(steps))
    inside = b.op("Add", b.op("Mul", level, step), out_low)
    capped = b.op("Where", b.op("Greater", x, b.op("Max", low, high)), out_high, inside)
    return b.op("Where", b.op("LessOrEqual", x, b.op("Min", low, high)), out_low, capped)


def _as_linear(b: LayerBuilder, x: Value, limits: Sequence[Value], steps: int) -> Value | None:
    """A FakeQuantize as QuantizeLinear and DequantizeLinear, or None if they cannot express it.

    If zero is not one of the levels, the values are shifted before and after.
    """
    layout = _varying_axis(x, [dims(limit) for limit in limits])
    if x.dtype != FLOAT or layout is None or not all(map(stored, limits)):
        return None
    low, high, out_low, out_high = (_flat(fixed(limit), *layout).astype(np.float64) for limit in limits)
    spans = np.array([high - low, out_high - out_low])
    if not np.all(np.isfinite(spans) & (spans > 1e-30)):
        return None
    axis = layout[0]

    def spread(values: Array) -> Array:
        return np.asarray(values, np.float32).reshape(
            [] if axis is None else [-1] + [1] * (rank(x) - axis - 1)
        )

    if steps >= _FINER_THAN_FLOAT32:
        clipped, gain = b.op("Max", b.op("Min", x, spread(high)), spread(low)), spans[1] / spans[0]
        return b.op("Add", b.op("Mul", clipped, spread(gain)), spread(out_low - low * gain))
    (scale, zero, shift), (out_scale, out_zero, out_shift) = (
        _grid(low, high, steps),
        _grid(out_low, out_high, steps),
    )
    is_shifted = shift.any() or out_shift.any()
    if steps > 65535 or (is_shifted and (axis is not None or stored(x))):
        return None
    element = ir.DataType.UINT8 if steps <= 255 else ir.DataType.UINT16
    # ONNX rounds ties to even before it adds the zero point, and OpenVINO after.
    zero, shift = zero - zero % 2, shift + scale * (zero % 2)
    inside = b.op("Min", x, spread(high)) if steps < element.max else x
    inside = b.op("Add", inside, spread(shift)) if shift.any() else inside
    levels = b.op("QuantizeLinear", inside, scale, np.asarray(zero, element.numpy()), axis=axis)
    levels.dtype = element
    result = _dequantize_linear(b, levels, out_scale, np.asarray(out_zero, element.numpy()), axis)
    return b.op("Sub", result, spread(out_shift)) if out_shift.any() else result


def _grid(low: Array, high: Array, steps: int) -> tuple[Array, Array, Array]:
    """The scale of evenly spaced levels, the level nearest to zero, and what to add to make that one zero."""
    scale = (high - low) / steps
    exact = -low / scale
    zero = np.rint(exact).clip(0, steps)
    is_whole = abs(exact - zero) <= _WHOLE * max(steps, 255)
    return np.asarray(scale, np.float32), zero, np.where(is_whole, 0, (exact - zero) * scale)


@converts("FakeConvert")
def _fake_convert(b: LayerBuilder, x: Value, scale: Value, shift: Value | None = None) -> Value:
    scaled = b.op("Mul", x, scale)
    narrow = element_type(b.layer.text("destination_type", "f8e4m3"))
    rounded = b.cast(b.cast(scaled if shift is None else b.op("Sub", scaled, shift), narrow), dtype(x))
    return b.op("Div", rounded if shift is None else b.op("Add", rounded, shift), scale)
