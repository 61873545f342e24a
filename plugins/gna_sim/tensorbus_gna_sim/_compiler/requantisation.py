"""Lowers the model's own quantisation: QuantizeLinear, DequantizeLinear, and the clamp and shift before."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorbus.plugin import Array, Node, Refusal, Value, constant, info, op_name
from tensorbus_gna_sim._compiler.layers import Grid
from tensorbus_gna_sim._compiler.network import Network, Tensor

_WHOLE = 1e-3  # of a step


def lead_in(quantiser: Node, is_private: Callable[[Value], bool]) -> list[Node]:
    """Find the Min and Add of scalars that OpenVINO's FakeQuantize becomes before its QuantizeLinear."""
    nodes: list[Node] = []
    value = quantiser.inputs[0]
    for name in ("Add", "Min"):
        node = value.producer() if value is not None and is_private(value) else None
        if node is not None and op_name(node) == name and len(node.inputs) == 2:
            operand = constant(node.inputs[1])
            if operand is not None and operand.ndim == 0 and np.isfinite(operand):
                nodes.append(node)
                value = node.inputs[0]
    return nodes


def _levels(scale: Array, zero_point: Array | None) -> tuple[float, int]:
    if not 0 < scale.item() < math.inf:
        raise Refusal(f"takes a scale above 0, not {scale.item()}")
    return scale.item(), 0 if zero_point is None else zero_point.item()


class Requantisation:
    """Lowers one QuantizeLinear and the DequantizeLinear nodes that read it.

    The device has no zero points, so a quantised tensor holds its number of steps from zero.
    """

    def __init__(
        self, node: Node, before: Sequence[Node], scale: Array, zero_point: Array | None = None
    ) -> None:
        operands = {op_name(each): np.asarray(constant(each.inputs[1])).item() for each in before}
        self._step, zero = _levels(scale, zero_point)
        shift, limits = operands.get("Add", 0.0), np.iinfo(str(info(node.outputs[0]).dtype))
        whole_steps = round(shift / self._step)
        is_whole = abs(shift / self._step - whole_steps) < _WHOLE
        self._zero = zero + whole_steps * is_whole
        self._shift = 0.0 if is_whole else shift
        low, high = ((level - self._zero) * self._step for level in (limits.min, limits.max))
        ceiling = operands.get("Min", math.inf) + self._shift
        if ceiling < high:
            high = max(round(ceiling / self._step) * self._step, low)
        self._grid = Grid(low, high, 1 / self._step)

    def quantised(self, network: Network, x: Tensor) -> Tensor:
        if self._shift:
            if x.layer is None:  # an input learns its range, and is not rounded yet
                x = network.quantise(
                    x, Grid(self._grid.low - self._shift, self._grid.high - self._shift, math.inf)
                )
            x = network.scale(x, offset=self._shift)
        return network.quantise(x, self._grid)

    def dequantised(
        self, network: Network, x: Tensor, scale: Array, zero_point: Array | None = None
    ) -> Tensor:
        step, zero = _levels(scale, zero_point)
        if (step, zero) == (self._step, self._zero):
            return x
        return network.scale(x, step / self._step, (self._zero - zero) * step)
