"""What a task is estimated to cost on the chip, and what bounds it.

A core's pipes work at once, so the slowest decides: `cube`, `vector`, `l1` (feeding L0A and L0B) or `l2`.
Beside them runs the `memory` that all cores share. A very small task is bound by its `launch`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tensorbus.plugin import Binding, Estimate, attributes, op_name
from tensorbus_ascend_sim._davinci.products import Product, product_of
from tensorbus_ascend_sim._davinci.tasks import FRACTAL, HeldTensor, KernelTask, Op
from tensorbus_ascend_sim._davinci.units import ARITHMETIC, ELEMENTWISE, MOVES, ROWS, Unit
from tensorbus_ascend_sim._hardware.chips import Chip

# Fitted, by least squares on logarithms, to the published throughputs of the 310P3 in benchmarks/ascend.py.
LAUNCH_SECONDS = 3.2e-6
EFFICIENCY = 0.79

# Assumed: nothing is published for the AI CPU, nor for the start of a transfer.
_AICPU_LAUNCH_SECONDS = 20e-6
_AICPU_OPERATIONS_PER_SECOND = 1e9
_CYCLES_TO_FILL_UB = 50

_FRACTAL_BYTES = 512
_ACCUMULATOR_BYTES = 1024
_L0A_RATE, _L0B_RATE = 512, 256
_VECTOR_BYTES = 256
_TILE_SIDES = (1, 2, 3, 4, 6, 8, 12, 16)


@dataclass(frozen=True)
class Work:
    """What a task asks of the chip, in bytes.

    Attributes:
        read, written: of feature maps.
        border: how much of those are the subgraph's own inputs and outputs, which never start or end in L2.
        weights: that it reads. `all_weights` are the model's, which stay in L2 only if all of them fit.
        computed: through the vector unit or the AI CPU, counted once for each instruction.
        batch: into how many independent slices it could be cut.
        launches: 0 for a task that rides on the one before it.
    """

    unit: Unit
    read: int
    written: int
    border: int = 0
    weights: int = 0
    all_weights: int = 0
    computed: int = 0
    product: Product | None = None
    is_int8: bool = False
    batch: int = 1
    launches: int = 1


def task_work(task: KernelTask, binding: Binding, all_weights: int) -> Work:
    def nbytes(tensors: Iterable[HeldTensor]) -> int:
        return sum(tensor.chip_bytes(binding.shape(tensor.value)) for tensor in tensors)

    maps = [tensor for tensor in task.inputs if not tensor.is_constant and not task.is_epilogue]
    read, written = nbytes(maps), nbytes(task.outputs)
    weights = nbytes(tensor for tensor in task.inputs if tensor.is_constant)
    border = nbytes(t for t in (*maps, *task.outputs) if t.storage.place != "feature map" and not t.copy)
    ops = [op for op in task.ops if not op.converts]
    if ops and op_name(ops[0].node).startswith(("Gather", "Slice")):  # they read only what they give
        weights, read, border = min(weights, written), min(read, written), min(border, written)
    products = {op: found for op in ops if not task.is_custom and (found := product_of(op.node, binding))}
    others = [op for op in ops if op not in products and not (task.is_int8 and op.as_declared)]
    return Work(
        task.unit,
        read,
        written,
        border,
        weights,
        all_weights,
        computed=sum(_vector_bytes(op, binding) for op in others) if ops else written,
        product=next(iter(products.values()), None),
        is_int8=task.is_int8,
        batch=(*binding.shape(task.outputs[0].value), 1)[0],
        launches=0 if task.is_epilogue else 1,
    )


def estimate(work: Work, chip: Chip) -> Estimate:
    hertz = chip.clock_mhz * 1e6
    times = {"memory": _memory_traffic(work, chip) / (chip.memory_gb_per_s * 1e9) / EFFICIENCY}
    if work.unit == "aicpu":
        operations = work.computed / 4 + (work.product.multiplications if work.product else 0)
        launch = _AICPU_LAUNCH_SECONDS
        times["aicpu"] = operations / _AICPU_OPERATIONS_PER_SECOND / chip.ai_cpus
    else:
        launch = work.launches * LAUNCH_SECONDS
        times |= {pipe: cycles / hertz / EFFICIENCY for pipe, cycles in _core_cycles(work, chip).items()}
    bound = max(times, key=times.__getitem__)
    seconds, moved = launch + times[bound], work.read + work.weights + work.written
    return Estimate(seconds, round(seconds * hertz), moved, bound if times[bound] > launch else "launch")


def _memory_traffic(work: Work, chip: Chip) -> float:
    """Feature maps too large for L2 spill, unless it is cheaper to slice the batch and reread the weights."""
    l2, maps = chip.l2_mib * 2**20 / 2, work.read + work.written  # half for maps, and half for weights
    weights = work.weights if work.all_weights > l2 else 0
    spilling = weights + maps
    if maps > l2 * work.batch:
        return spilling
    return min(spilling, work.border + weights * (math.ceil(maps / l2) if maps else 1))


def _core_cycles(work: Work, chip: Chip) -> dict[str, float]:
    cores = chip.ai_cores if work.product else max(chip.vector_cores, chip.ai_cores)
    loaded = work.read + work.weights
    fills = (loaded + work.written) / (chip.ub_kib * 1024 / 2)  # UB is double-buffered
    cycles = {
        "vector": (work.computed / _VECTOR_BYTES + fills * _CYCLES_TO_FILL_UB) / cores,
        "l2": max(loaded / chip.l2_read_rate, work.written / chip.l2_write_rate) / cores,
    }
    for pipe, count in (_tiled(work.product, chip, work.is_int8) if work.product else {}).items():
        cycles[pipe] = max(count, cycles.get(pipe, 0))
    return cycles


@functools.lru_cache(maxsize=1024)
def _tiled(product: Product, chip: Chip, is_int8: bool) -> Mapping[str, float]:
    """Each pipe's cycles under the best tiling. The cube multiplies one pair of fractals in a cycle."""
    rows, columns = (math.ceil(size / FRACTAL) for size in (product.rows, product.columns))
    depth = math.ceil(product.depth / (2 * FRACTAL if is_int8 else FRACTAL)) * product.taps
    tilings = []
    for height in {max(min(side, rows), 1) for side in _TILE_SIDES}:
        for width in {max(min(side, columns), 1) for side in _TILE_SIDES}:
            if 2 * height * width * _ACCUMULATOR_BYTES > chip.l0c_kib * 1024:  # L0C is double-buffered
                continue
            down = math.ceil(rows / height)
            rounds = math.ceil(product.repeats * down * math.ceil(columns / width) / chip.ai_cores)
            left, right = height * depth * _FRACTAL_BYTES, width * depth * _FRACTAL_BYTES
            # A core keeps its columns of the right side in L1 while it walks down the rows, if they fit.
            loads = math.ceil(rounds / max(down, 1)) if right <= chip.l1_kib * 512 else rounds
            tilings.append(
                {
                    "cube": rounds * height * width * depth,
                    "l1": rounds * max(left / _L0A_RATE, right / _L0B_RATE),
                    "l2": (rounds * left / product.overlap + loads * right) / chip.l2_read_rate,
                }
            )
    return min(tilings, key=lambda cycles: max(cycles.values()))


def _vector_bytes(op: Op, binding: Binding) -> int:
    """The bytes of its largest tensor, once for each instruction that passes over them."""
    name = op_name(op.node)
    tensors = op.outputs if name in MOVES else (*op.outputs, *filter(None, op.inputs[:1]))
    nbytes = max(math.prod(binding.shape(tensor.value)) * tensor.dtype.itemsize for tensor in tensors)
    if window := attributes(op.node).get("kernel_shape"):
        return int(
            math.prod(window) * math.prod(binding.shape(op.outputs[0].value)) * op.outputs[0].dtype.itemsize
        )
    is_compound = (name in ELEMENTWISE and name not in ARITHMETIC) or (
        name in ROWS and not name.startswith("Reduce")
    )
    return nbytes * (6 if is_compound else 1)


def accuracy_note(chip: Chip) -> str:
    return ""
