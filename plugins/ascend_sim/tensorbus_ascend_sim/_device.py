"""The `ascend_sim` device, which picks an executor for each subgraph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorbus.plugin import (
    Device,
    InvalidParameterError,
    Node,
    Offer,
    Session,
    SimulatedMemory,
    Subgraph,
    Task,
    Tolerance,
    fork_safe_lock,
    has_reference,
    op_name,
)
from tensorbus_ascend_sim._davinci.lowering import quantised_operands
from tensorbus_ascend_sim._davinci.units import assign
from tensorbus_ascend_sim._executor.hybrid_model import HybridModel
from tensorbus_ascend_sim._executor.known_subgraph import KnownNodeTask
from tensorbus_ascend_sim._executor.unknown_node import CustomNodeTask, NodeTask
from tensorbus_ascend_sim._hardware.aicpu import AiCpu
from tensorbus_ascend_sim._hardware.chips import Chip, find_chip
from tensorbus_ascend_sim._offline.machine_code import MachineCodeTask, TwinNodeTask
from tensorbus_ascend_sim._offline.vendor import MACHINE_CODE
from tensorbus_ascend_sim._om.description import padded
from tensorbus_ascend_sim._options import AscendOptions

if TYPE_CHECKING:
    from tensorbus.plugin import Model


class AscendDevice(Device):
    """One simulated Ascend card. Each model picks the chip on it with the option `soc`.

    Attributes:
        aicpu: its custom AI CPU kernels and sessions.
    """

    name = "ascend_sim"
    description = "A simulated Ascend NPU: float16 numerics, bounded memory and estimated times"
    Options = AscendOptions
    takes_parts = False  # what the AI Core lacks goes whole to the AI CPU
    concurrency = None

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.aicpu = AiCpu()
        self._memories: dict[int, SimulatedMemory] = {}
        self._models: dict[int, HybridModel] = {}
        self._lock = fork_safe_lock()

    @property
    def memory(self) -> SimulatedMemory:  # type: ignore[override]
        """The memory of the default chip."""
        return self.memory_of(find_chip())

    def memory_of(self, chip: Chip) -> SimulatedMemory:
        """The card's memory when it simulates this chip. Models and direct allocations share it."""
        with self._lock:
            return self._memories.setdefault(chip.memory_bytes, SimulatedMemory(chip.memory_bytes))

    def hybrid_model(self, model: Model) -> HybridModel:
        """The device's state for a loaded model. Raises `InvalidParameterError` if it is not loaded here."""
        for hybrid in list(self._models.values()):
            if hybrid.variables is model.variables:
                return hybrid
        raise InvalidParameterError(f"model {model.name!r} is not loaded on {self.name}:{self.index}")

    def open(self, session: Session) -> None:
        options: AscendOptions = session.options
        session.memory = memory = self.memory_of(options.chip())
        hybrid = HybridModel(session, self.index, memory, self.aicpu.launch(context=options.context))
        self._models[id(session)] = session.data[HybridModel] = hybrid
        self.aicpu.create_session(id(session))

    def supports(self, node: Node, session: Session) -> bool | str:
        if op_name(node) in session.operators or has_reference(node):
            return True
        return f"has no kernel for {op_name(node)}"

    def claim(self, offer: Offer) -> None:
        """Claim each product with its dequantisers, which could otherwise land in an earlier stage."""
        for node in offer.nodes:
            if group := quantised_operands(node, offer):
                offer.take(*group, node)
        super().claim(offer)

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        hybrid = HybridModel.of(session)
        if subgraph.known:
            return KnownNodeTask.load(subgraph, hybrid)
        (node,) = subgraph.nodes
        if op_name(node) == MACHINE_CODE:
            return (MachineCodeTask if hybrid.options.twin is None else TwinNodeTask)(subgraph, hybrid)
        return (CustomNodeTask if assign(node, hybrid).is_custom else NodeTask)(subgraph, hybrid)

    def tolerance(self, options: AscendOptions) -> Tolerance:
        if options.precision_mode == "must_keep_origin_dtype":
            return Tolerance()
        keeps_infinity = options.chip().overflow == "infinity"
        return Tolerance(relative=2e-3, of_peak=2e-3, absolute=1e-4, limit=100, non_finite=keeps_infinity)

    def buffer_size(self, nbytes: int) -> int:
        return padded(nbytes)

    def release(self, session: Session) -> None:
        self._models.pop(id(session), None)
        self.aicpu.destroy_session(id(session))
