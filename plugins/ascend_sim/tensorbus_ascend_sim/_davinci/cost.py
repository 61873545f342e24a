"""Estimates a task's time on the chip, and what bounds it.

A core's pipes work at once, so the slowest mostly decides: `cube`, `vector`, `l1` (feeding L0A and L0B) or
`l2`. Beside them runs the `memory` that all cores share. A very small task is bound by its `launch`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from tensorbus.plugin import Estimate, MatrixProduct
from tensorbus_ascend_sim._davinci.tasks import FRACTAL
from tensorbus_ascend_sim._davinci.work import Work
from tensorbus_ascend_sim._hardware.chips import Chip


class FittedConstants(NamedTuple):
    """The constants that no data sheet gives, as `python -m benchmarks.ascend fit` fits them.

    Attributes:
        run_microseconds, launch_microseconds: the time to start a task list, and each of its tasks.
        cube_slowdown: the cube's time, over that at its peak.
        l2_share: half of a task's reads miss L2 when its tensors take this share of it.
        write_share: how much of a write that misses L2 holds the task up.
        serial_share: how much of the other pipes' time does not hide behind the slowest.
        transcendental_passes and the rest: the vector unit's passes over those bytes of a `Work`.
    """

    run_microseconds: float = 72.1
    launch_microseconds: float = 2.92
    cube_slowdown: float = 1.03
    l2_share: float = 0.311
    write_share: float = 0.203
    serial_share: float = 0.2
    transcendental_passes: float = 33.6
    normalising_passes: float = 21.1
    rearranging_passes: float = 14.7
    ragged_passes: float = 44.7


FITTED = FittedConstants()

SPREAD = (1.2, 2.0)
"""The mean and the worst factor by which the unfitted rows are off. All are float16 on one chip."""
_CHECKED_CHIP, _CHECKED_MODE = "Ascend310P3", "force_fp16"

# Assumed: nothing is published for the AI CPU.
_AICPU_LAUNCH_SECONDS = 20e-6
_AICPU_OPERATIONS_PER_SECOND = 1e9

_FRACTAL_BYTES = 512
_ACCUMULATOR_BYTES = 1024
_L0A_RATE, _L0B_RATE = 512, 256
_VECTOR_BYTES = 256
_TILE_SIDES = (1, 2, 3, 4, 6, 8, 12, 16)


def estimate(
    work: Work, chip: Chip, precision_mode: str = _CHECKED_MODE, fitted: FittedConstants = FITTED
) -> Estimate:
    """Estimate a task's time: its launch, its slowest pipe, and a share of the other pipes' time."""
    hertz = chip.clock_mhz * 1e6
    times = {"memory": _memory_traffic(work, chip, fitted) / (chip.memory_gb_per_s * 1e9)}
    launch = work.starts_run * fitted.run_microseconds * 1e-6
    if work.unit == "aicpu":
        elements = (work.computed + work.transcendental + work.normalised + work.rearranged) / 4
        operations = elements + (work.product.multiplications if work.product else 0)
        launch += _AICPU_LAUNCH_SECONDS
        times["aicpu"] = operations / _AICPU_OPERATIONS_PER_SECOND / chip.ai_cpus
    else:
        launch += work.launches * fitted.launch_microseconds * 1e-6
        times |= {pipe: cycles / hertz for pipe, cycles in _core_cycles(work, chip, fitted).items()}
    bound = max(times, key=times.__getitem__)
    seconds = launch + times[bound] + fitted.serial_share * (sum(times.values()) - times[bound])
    is_checked = (chip.name, precision_mode) == (_CHECKED_CHIP, _CHECKED_MODE)
    return Estimate(
        seconds,
        round(seconds * hertz),
        work.read + work.weights + work.written,
        bound if times[bound] > launch else "launch",
        SPREAD if is_checked and work.unit != "aicpu" and not work.is_int8 else None,
    )


def accuracy_note(chip: Chip) -> str:
    """A sentence that tells the user how accurate the estimates are for this chip."""
    if chip.name != _CHECKED_CHIP:
        return "Their accuracy on this chip is not known."
    mean, worst = SPREAD
    return f"With {_CHECKED_MODE} they were off by a factor of {mean:g} on average, and {worst:g} at worst."


def _memory_traffic(work: Work, chip: Chip, fitted: FittedConstants) -> float:
    """The bytes of a task that miss the L2 cache.

    The larger its tensors, the more of them miss. A weight hits only if it stays cached for a whole run.
    """
    room, own = chip.l2_mib * 2**20 * fitted.l2_share, work.read + work.weights + work.written

    def missed(footprint: float) -> float:
        return footprint**2 / (footprint**2 + room**2) if footprint else 0

    maps = work.read - work.border + fitted.write_share * work.written
    return work.border + maps * missed(own) + work.weights * missed(own + work.all_weights)


def _core_cycles(work: Work, chip: Chip, fitted: FittedConstants) -> dict[str, float]:
    """The cycles of each pipe of a core, with the work spread over all cores."""
    cores = chip.ai_cores if work.product else max(chip.vector_cores, chip.ai_cores)
    passed = (
        work.computed
        + work.transcendental * fitted.transcendental_passes
        + work.normalised * fitted.normalising_passes
        + work.rearranged * fitted.rearranging_passes
        + work.ragged * fitted.ragged_passes
    )
    cycles = {
        "vector": passed / _VECTOR_BYTES / cores,
        "l2": max((work.read + work.weights) / chip.l2_read_rate, work.written / chip.l2_write_rate) / cores,
    }
    if work.product:
        tiled = _tiled(work.product, chip, work.is_int8)
        slower = "l1" if tiled["l1"] > tiled["cube"] else "cube"  # one feeds the other
        cycles[slower] = tiled[slower] * fitted.cube_slowdown
        cycles["l2"] = max(cycles["l2"], tiled["l2"])
    return cycles


@functools.lru_cache(maxsize=1024)
def _tiled(product: MatrixProduct, chip: Chip, is_int8: bool) -> Mapping[str, float]:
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
