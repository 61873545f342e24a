"""The device and its options. It decides which nodes the chip takes."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from tensorbus.plugin import (
    Calibration,
    Device,
    Node,
    Offer,
    Session,
    Subgraph,
    Task,
    Tolerance,
    constant,
    fold_batch_norm,
    info,
    is_constant,
    match_chain,
    op_name,
)
from tensorbus_int8_sim.chip import DEEPEST, Chip
from tensorbus_int8_sim.task import ChipTask


@dataclass(frozen=True)
class Int8Options:
    calibration: Calibration | None = field(
        default=None, metadata={"help": "typical inputs, from which each tensor's range is learnt"}
    )


class Int8Sim(Device):
    """Takes each calibrated Conv, fused with the BatchNormalization and Relu that follow it."""

    name = "int8_sim"
    description = "an int8 convolution engine, simulated in C"
    Options = Int8Options
    memory: Chip
    static_shapes = True
    concurrency = 1  # the default: the core makes one call at a time, so the C code needs no lock

    def __init__(self, capacity: int = 256 << 20) -> None:
        self.memory = Chip(capacity)

    def open(self, session: Session) -> None:
        self.memory.power_on()

    def claim(self, offer: Offer) -> None:
        for node in offer.nodes:
            if op_name(node) != "Conv":
                offer.refuse(node, "runs only Conv, with the BatchNormalization and Relu that follow it")
            elif reason := _beyond_the_chip(node) or _uncalibrated(node, offer.session):
                offer.refuse(node, reason)
            elif found := match_chain(node, offer, "Conv", "BatchNormalization?", "Relu?"):
                norm = found.node("BatchNormalization")
                nodes = found.nodes if norm is None or fold_batch_norm(node, norm) else (node,)
                offer.take(*nodes, kernel="+".join(map(op_name, nodes)))

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        return ChipTask(self.memory, subgraph, session)

    def tolerance(self, options: Int8Options) -> Tolerance:
        return Tolerance(of_peak=0.05, non_finite=False)

    def close(self) -> None:
        self.memory.power_off()


def _beyond_the_chip(node: Node) -> str | None:
    """The reason why the chip cannot run a Conv, or None if it can."""
    x, *parameters = (value for value in node.inputs if value is not None)
    if is_constant(x) or not all(map(is_constant, parameters)):
        return "needs constant weights and bias, and an input that is not constant"
    weight = info(parameters[0])
    if weight.dtype != np.float32:
        return f"quantises from float32, not from {weight.dtype}"
    if weight.rank not in (3, 4):
        return f"convolves over one or two axes, not {len(weight.static_shape) - 2}"
    if not 0 < (depth := math.prod(weight.static_shape[1:])) <= DEEPEST:
        return f"sums from 1 to {DEEPEST:,} products for an output, not {depth:,}"
    if not all(np.isfinite(np.asarray(constant(value))).all() for value in parameters):
        return "cannot quantise weights that hold NaN or infinity"
    return None


def _uncalibrated(node: Node, session: Session) -> str | None:
    """The reason why a Conv's input or output has no calibrated range, or None if both have one."""
    if session.options.calibration is None:
        reason = "takes nothing without the option `calibration`, an .npz file of typical inputs"
        session.warn(reason)
        return reason
    ranges = session.host.ranges(session.options.calibration)
    for value in (node.inputs[0], node.outputs[0]):
        if value is not None and value.name not in ranges:
            return f"no calibration sample gives {value.name!r} a finite value"
    return None
