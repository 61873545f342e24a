"""Quantises a subgraph, lays it out in the chip's memory, and runs it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tensorbus.plugin import (
    Array,
    Binding,
    Buffer,
    Claim,
    Launch,
    Lifetime,
    NumberFormat,
    Plan,
    Refusal,
    Session,
    Step,
    Subgraph,
    Task,
    Value,
    Window,
    attributes,
    constant,
    fold_batch_norm,
    info,
    is_constant,
    op_name,
    plan_memory,
)
from tensorbus_int8_sim.chip import Chip, Conversion, Convolution

WEIGHTS = NumberFormat.named("int8_channel")
ACTIVATIONS = NumberFormat.named("int8", scale_rule="asymmetric")


@dataclass(frozen=True)
class Layer:
    """One fused convolution. `fields` holds the arguments of its `Convolution`, except `x` and `y`."""

    step: Step
    x: Value
    y: Value
    fields: dict[str, Any]


class ChipTask(Task, Plan):
    """A subgraph compiled for the chip. Its inputs and outputs are float32, and all between is int8.

    Shapes are static, so the task is its own plan.
    """

    def __init__(self, chip: Chip, subgraph: Subgraph, session: Session) -> None:
        self._chip = chip
        self._subgraph = subgraph
        self._ranges = session.host.ranges(session.options.calibration)
        self._weights: list[Buffer] = []
        self._layers = [self._layer(claim, session) for claim in subgraph.claims]
        self.steps = [layer.step for layer in self._layers]

        born = dict.fromkeys(subgraph.inputs, 0) | {layer.y: at for at, layer in enumerate(self._layers)}
        last_read = born | {layer.x: at for at, layer in enumerate(self._layers)}
        lifetimes = {value: Lifetime(info(value).size, at, last_read[value]) for value, at in born.items()}
        self._offsets, size = plan_memory(lifetimes)
        self.workspace_bytes = max(size, 1)  # even an empty tensor needs an address

    def bind(self, binding: Binding) -> Plan:
        return self

    def launch(self, inputs: Sequence[Buffer], launch: Launch) -> list[Buffer]:
        address = {value: launch.workspace.handle + offset for value, offset in self._offsets.items()}
        clipped = {
            value: self._convert("quantize", value, buffer.handle, address[value])
            for value, buffer in zip(self._subgraph.inputs, inputs, strict=True)
        }
        outputs = {}
        for layer in self._layers:
            start, y = time.perf_counter_ns(), layer.y
            job = Convolution(x=address[layer.x], y=address[y], **layer.fields)
            saturated = clipped.pop(layer.x, 0) + self._chip.execute("convolve", job)
            launch.count(layer.step, "saturation", saturated)
            if self._subgraph.escapes(y):
                outputs[y] = launch.allocate(np.dtype(np.float32), info(y).static_shape)
                self._convert("dequantize", y, address[y], outputs[y].handle)
            if launch.timed:
                launch.record(layer.step, start, time.perf_counter_ns())
        return [outputs[value] for value in self._subgraph.outputs]

    def _convert(self, instruction: str, value: Value, source: int, target: int) -> int:
        scale, zero = self._encoding(value)
        job = Conversion(source, target, info(value).size, zero, scale)
        return self._chip.execute(instruction, job)

    def _encoding(self, value: Value) -> tuple[float, int]:
        """The scale and the zero point: real = scale * (code - zero)."""
        scale, zero = ACTIVATIONS.scale_for(*self._ranges[value.name or ""])
        return float(scale), int(zero)

    def _layer(self, claim: Claim, session: Session) -> Layer:
        """Quantise a claim's weights, upload them, and describe its convolution."""
        conv, last = claim.nodes[0], claim.nodes[-1]
        x, y = cast(Value, conv.inputs[0]), last.outputs[0]
        if is_constant(x):  # it followed from shapes alone
            raise Refusal("needs an input that is not constant", claim.nodes)

        weight, bias = _parameters(claim)
        rows = WEIGHTS.quantize(weight.reshape(len(weight), -1))
        (x_scale, x_zero), (y_scale, y_zero) = self._encoding(x), self._encoding(y)
        tables = {
            "weights": session.upload(rows.codes),
            "gains": session.upload((rows.scales[:, 0] * (x_scale / y_scale)).astype(np.float32)),
            "offsets": session.upload((bias / y_scale).astype(np.float32)),
        }
        self._weights += tables.values()

        shape = info(x).static_shape
        window = Window.of(attributes(conv), shape, weight.shape)
        fields: dict[str, Any] = {name: buffer.handle for name, buffer in tables.items()}
        fields.update(x_zero=x_zero, y_zero=y_zero, relu=op_name(last) == "Relu")
        fields.update(batch=shape[0], channels=shape[1], filters=len(weight))
        fields.update(groups=attributes(conv)["group"], pads=(0, *window.begin)[-2:])
        for name in ("input", "output", "kernel", "strides", "dilations"):
            fields[name] = (1, *getattr(window, name))[-2:]  # one axis is an image one pixel high
        return Layer(Step.of(claim.kernel, claim.nodes), x, y, fields)


def _parameters(claim: Claim) -> tuple[Array, Array]:
    """The float weights and bias, with the claim's BatchNormalization folded in."""
    conv, *following = claim.nodes
    if following and (folded := fold_batch_norm(conv, following[0])):
        return folded
    weight = np.asarray(constant(conv.inputs[1]))
    bias = constant(conv.inputs[2]) if len(conv.inputs) > 2 else None
    return weight, np.zeros(len(weight)) if bias is None else bias
