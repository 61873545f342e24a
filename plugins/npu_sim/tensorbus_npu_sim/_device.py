"""The device, which chooses the nodes that the chip takes and fuses them into steps."""

from __future__ import annotations

from tensorbus.plugin import (
    Device,
    Node,
    NumberFormat,
    Offer,
    Session,
    SimulatedMemory,
    Subgraph,
    Task,
    Tolerance,
    op_name,
)
from tensorbus_npu_sim._chip import FLOAT32, Chip, LayerFormats
from tensorbus_npu_sim._operators import ELEMENTWISE, MOVES, PRODUCTS, REORDERINGS, ROW_PASSES
from tensorbus_npu_sim._options import NpuOptions
from tensorbus_npu_sim._precision import Precision, finfo, is_weight
from tensorbus_npu_sim._support import refusal
from tensorbus_npu_sim._task import NpuTask


class NpuDevice(Device):
    """A simulated accelerator. Each model's options describe its own chip, whose DRAM it does not share."""

    name = "npu_sim"
    description = "An accelerator described by its options: array, memories, number formats and operators"
    Options = NpuOptions
    reads_host_memory = True
    concurrency = None

    def __init__(self) -> None:
        self.memory = SimulatedMemory(Chip.dram_mib << 20)

    def open(self, session: Session) -> None:
        if session.options.dram_mib != Chip.dram_mib:
            session.memory = SimulatedMemory(session.options.dram_mib << 20)
        session.data[Precision] = Precision(session)

    def supports(self, node: Node, session: Session) -> bool | str:
        return refusal(node, session.options) or True

    def claim(self, offer: Offer) -> None:
        usable = {}
        for node in offer.nodes:
            reason = refusal(node, offer.session.options)
            if reason or not offer.is_known(node):
                offer.refuse(node, reason or "needs shapes that follow from those of the inputs")
            else:
                usable[node] = True
        for node in usable:
            if node in offer:
                chain = [node]
                while (following := _follower(chain[-1], offer)) is not None and following in usable:
                    chain.append(following)
                offer.take(*chain, kernel="array" if op_name(node) in PRODUCTS else "vector")

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        return NpuTask(subgraph, session)

    def tolerance(self, options: NpuOptions) -> Tolerance:
        layers = (LayerFormats(), *options.layers.values())
        formats = [
            each for layer in layers for each in (*options.formats(layer), options.vector_format(layer))
        ]
        narrow = [each for each in formats if each.element != FLOAT32.element]
        if not narrow:
            return Tolerance()
        error = max(map(_rounding_error, narrow)) * (1 if options.rounding.startswith("nearest") else 2)
        plain = [each for each in narrow if not each.is_integer and each.scaling is None]
        largest = min((each.code_range[1] for each in plain), default=None)
        # A float with no scale has a fixed range, and loses what lies below it.
        limit = None if largest is None or largest > 1e30 else min(largest / 64, 100)
        absolute = max((4 * float(finfo(each.dtype).smallest_subnormal) for each in plain), default=0) + 1e-7
        return Tolerance(
            of_peak=min(6 * error + 1e-5, 0.45), absolute=absolute, limit=limit, non_finite=False
        )


def _rounding_error(number_format: NumberFormat) -> float:
    """The relative error of rounding to a format. For integers it is one step over the largest value."""
    if number_format.is_integer:
        return 2.0 ** (1 - number_format.element_bits)
    return float(finfo(number_format.dtype).eps) / 2


def _follower(last: Node, offer: Offer) -> Node | None:
    """The next node to fuse into the step that ends with `last`, or None if there is none.

    A step computes first, element by element or row by row, and then reorders what it writes.
    """
    result = last.outputs[0]
    # The value's own consumers include those that read its shape, which a later node could depend on.
    if len(last.outputs) > 1 or offer.escapes(result) or len(result.consumers()) > 1:
        return None
    if len(offer.consumers(result)) != 1:
        return None
    (reader,) = offer.consumers(result)
    if reader not in offer or op_name(last) == "DequantizeLinear" or is_weight(result):
        return None
    if op_name(reader) in REORDERINGS:
        return reader
    computes = op_name(reader) in ELEMENTWISE or op_name(reader) in ROW_PASSES
    return (
        reader if computes and op_name(last) not in MOVES and op_name(reader) != "DequantizeLinear" else None
    )
