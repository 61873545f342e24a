"""Estimates each step's time, as the slowest of the array, the vector unit and the DRAM."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorbus.plugin import (
    Binding,
    Estimate,
    MatrixProduct,
    Node,
    Refusal,
    Subgraph,
    Value,
    attributes,
    describe,
    op_name,
)
from tensorbus_npu_sim import _operators as kinds
from tensorbus_npu_sim._chip import Chip
from tensorbus_npu_sim._layer import Layer
from tensorbus_npu_sim._precision import is_weight
from tensorbus_npu_sim._storage import Storage, is_view
from tensorbus_npu_sim._tiling import Engine, Tiling, Widths, best_tiling

_SHARES_FOR_ACTIVATIONS = (0.5, 0.75, 0.9)


class Timing:
    """The estimates for one subgraph at one set of shapes."""

    def __init__(
        self, subgraph: Subgraph, layers: Sequence[Layer], storage: Storage, binding: Binding, chip: Chip
    ) -> None:
        self._layers, self._storage, self._binding, self._chip = layers, storage, binding, chip
        self._hertz = chip.clock_mhz * 1e6
        self._bytes_per_cycle = chip.dram_gb_per_s * 1e9 / self._hertz
        self._leaving = {storage.home(value) for value in subgraph.outputs}
        self._last_reader = {
            storage.home(read.value): layer for layer in layers for read in layer.reads.values()
        }
        self._products = {layer: MatrixProduct.of(layer.main, binding) for layer in layers}
        self._vector_cycles = {layer: math.ceil(self._lane_cycles(layer) / chip.lanes) for layer in layers}

    def estimates(self) -> list[Estimate]:
        """Estimate each step, with the share of the SRAM for activations that gives the fewest cycles.

        Activations that stay on the chip save traffic but take room from tiles, so a few shares are tried.
        """
        schedules = [self._schedule(0)]
        for share in _SHARES_FOR_ACTIVATIONS if self._chip.keeps_activations else ():
            try:
                schedules.append(self._schedule(share * self._chip.sram_bytes))
            except Refusal:
                break
        return min(
            schedules,
            key=lambda steps: (sum(s.cycles or 0 for s in steps), sum(s.memory_bytes or 0 for s in steps)),
        )

    def _schedule(self, budget: float) -> list[Estimate]:
        """Estimate each step when activations may take `budget` bytes of the SRAM.

        A result that fits the budget when it is made stays there until its last reader has run.
        """
        resident: dict[Value, float] = {}
        estimates = []
        for layer in self._layers:
            for value in () if is_view(layer) else layer.results:
                if value not in self._leaving and sum(resident.values()) + self._bytes(value) <= budget:
                    resident[value] = self._bytes(value)
            estimates.append(self._estimate(layer, resident))
            resident = {
                v: size for v, size in resident.items() if self._last_reader.get(v, layer) is not layer
            }
        return estimates

    def _estimate(self, layer: Layer, resident: dict[Value, float]) -> Estimate:
        if is_view(layer):
            return Estimate(0, 0, 0)
        chip, product = self._chip, self._products[layer]
        sides = [(layer.main, 0), (layer.main, 3 if op_name(layer.main).startswith("QLinear") else 1)]
        loads = {key: self._load(layer, key, resident) for key in layer.reads}
        others = {
            layer.reads[key].value: size for key, size in loads.items() if not product or key not in sides
        }
        traffic = sum(others.values()) + sum(self._bytes(v) for v in layer.results if v not in resident)
        tiling = Tiling(0, 0)
        if product:
            left, right = (layer.reads[key].value for key in sides)
            if is_weight(left) and not is_weight(right):
                sides.reverse()
                product = product._replace(rows=product.columns, columns=product.rows)
            left_bits, right_bits = (self._storage.read_bits(layer.reads[key]) for key in sides)
            widths = Widths(left_bits / 8, right_bits / 8, layer.sum_bits / 8)
            engine = Engine(
                chip.array, chip.dataflow, chip.sram_bytes - sum(resident.values()), self._bytes_per_cycle
            )
            found = best_tiling(product, widths, (loads[sides[0]], loads[sides[1]]), traffic, engine)
            if found is None:
                raise Refusal(
                    f"no tile of {describe(layer.main)} fits the SRAM. Raise `sram_kib`.", layer.nodes
                )
            tiling = found
        traffic += tiling.traffic
        times = {
            "array": tiling.cycles,
            "vector": self._vector_cycles[layer],
            "memory": math.ceil(traffic / self._bytes_per_cycle),
        }
        bound = max(times, key=times.__getitem__)
        cycles, cells = times[bound], math.prod(chip.array)
        multiplications = product.multiplications if product else 0
        return Estimate(
            seconds=cycles / self._hertz,
            cycles=cycles,
            memory_bytes=math.ceil(traffic),
            bound=bound if cycles else "",
            multiplications=multiplications,
            utilization=multiplications / (cells * cycles) if cycles else 0,
            roof=(cells * self._hertz, chip.dram_gb_per_s * 1e9)
            if math.isfinite(chip.dram_gb_per_s)
            else None,
        )

    def _load(self, layer: Layer, key: tuple[Node, int], resident: dict[Value, float]) -> float:
        """The bytes that come from DRAM to read an input once."""
        (node, index), read = key, layer.reads[key]
        if self._storage.home(read.value) in resident or (
            layer.folds_norm and node is layer.nodes[1] and index != 2
        ):
            return 0
        elements = self._size(read.value)
        if op_name(node) in kinds.SELECTIONS and not index:
            elements = min(elements, self._size(node.outputs[0]))
        return elements * self._storage.read_bits(read) / 8

    def _lane_cycles(self, layer: Layer) -> int:
        """The cycles that a step's vector work would take on a single lane."""
        nodes = list(layer.nodes[layer.is_product :])
        while layer.is_product and nodes and op_name(nodes[0]) in kinds.AT_THE_ACCUMULATORS:
            del nodes[0]
        return sum(map(self._node_lane_cycles, nodes))

    def _node_lane_cycles(self, node: Node) -> int:
        name, slow = op_name(node), self._chip.transcendental_cycles
        results = sum(map(self._size, node.outputs))
        first = self._size(node.inputs[0]) if node.inputs and node.inputs[0] else 0
        if name in kinds.RESHAPES:
            return 0
        if name in kinds.ROW_PASSES:
            return first * (kinds.ROW_PASSES[name] + slow * (name in kinds.SOFTMAXES))
        if name in kinds.POOLS:
            return self._size(node.outputs[0]) * int(math.prod(attributes(node)["kernel_shape"]))
        if name == "Resize":
            return results * {"linear": 4, "cubic": 16}.get(attributes(node).get("mode", ""), 1)
        return first if name in kinds.REDUCTIONS else results * (slow if name in kinds.TRANSCENDENTAL else 1)

    def _size(self, value: Value) -> int:
        return math.prod(self._binding.shape(value))

    def _bytes(self, value: Value) -> float:
        return self._size(value) * self._storage.bits(value) / 8
