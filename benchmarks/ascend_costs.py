"""The Ascend cost model against published throughputs: its errors, and the fit of its constants."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from unittest import mock

import numpy as np

import tensorbus
from benchmarks.ascend_networks import network
from benchmarks.ascend_published import FITTED, UNFITTED, Published
from tensorbus_ascend_sim._davinci import cost, plan
from tensorbus_ascend_sim._davinci.work import Work
from tensorbus_ascend_sim._executor.known_subgraph import KnownNodeTask
from tensorbus_ascend_sim._hardware.chips import find_chip

MOST_MEAN_FACTOR, MOST_FACTOR = 1.2, 1.5

# Where the fit starts, and is drawn back to where the rows say little.
_FIRST_GUESS = cost.FittedConstants(30, 3, 1.2, 1, 1, 0.2, 8, 8, 2, 2)
_PULL = 0.1
_OUTLIER = 0.2  # an error in the logarithm beyond this counts linearly, since some recipes were tuned by hand


def works(row: Published) -> Counter[Work]:
    """Estimates need no weights and no kernels, so the step that loads those is left out."""
    source, options = network(row.network, row.batch, row.aipp), {"ascend_sim": {"soc": row.soc}}
    with (
        mock.patch.object(KnownNodeTask, "init_davinci_model"),
        mock.patch.object(plan, "estimate", wraps=cost.estimate) as spy,
        tensorbus.load(source, "ascend_sim", options) as model,
    ):
        assert len(model.steps) == spy.call_count
        return Counter(call.args[0] for call in spy.call_args_list)


def ratio(row: Published, tasks: Counter[Work], constants: cost.FittedConstants = cost.FITTED) -> float:
    """The estimated throughput over the published one."""
    chip = find_chip(row.soc)
    seconds = sum(
        count * cost.estimate(work, chip, fitted=constants).seconds for work, count in tasks.items()
    )
    return row.batch / seconds / row.throughput


def spread(ratios: Sequence[float]) -> tuple[float, float]:
    """The geometric mean and the largest of the factors by which they differ from 1."""
    errors = np.abs(np.log(ratios))
    return float(np.exp(errors.mean())), float(np.exp(errors.max()))


def costs() -> bool:
    for title, rows in (("Fitted", FITTED), ("Unfitted", UNFITTED)):
        ratios = {row: ratio(row, works(row)) for row in rows}
        print(f"| {title} network | Chip | Batch | Published | Estimated over published |")
        print("| --- | --- | --: | --: | --: |")
        for (name, soc), group in itertools.groupby(rows, lambda row: row[:2]):
            cells = zip(*((row.batch, row.throughput, f"{ratios[row]:.2f}") for row in group), strict=True)
            print(f"| {name} | {soc} | {' | '.join('; '.join(map(str, cell)) for cell in cells)} |")
        mean, worst = spread(list(ratios.values()))
        print(f"\n{len(rows)} rows are off by a factor of {mean:.2f} on average, and {worst:.2f} at worst.\n")
    return mean <= MOST_MEAN_FACTOR and worst <= MOST_FACTOR


def fit(rounds: int = 12) -> cost.FittedConstants:
    """Robust least squares on the logarithms of the fitted rows, by damped Gauss-Newton steps."""
    tasks = {row: works(row) for row in FITTED}

    def errors(logarithms: np.ndarray) -> np.ndarray:
        constants = cost.FittedConstants(*np.exp(logarithms).tolist())
        return np.log([ratio(row, each, constants) for row, each in tasks.items()])

    point = start = np.log(_FIRST_GUESS)
    identity = np.eye(len(start))
    for _ in range(rounds):
        found = errors(point)
        slopes = np.stack([(errors(point + 1e-3 * axis) - found) / 1e-3 for axis in identity], axis=1)
        weighted = slopes.T * _OUTLIER / np.maximum(np.abs(found), _OUTLIER)
        step = np.linalg.solve(
            weighted @ slopes + _PULL**2 * identity, _PULL**2 * (start - point) - weighted @ found
        )
        point = point + 0.7 * step.clip(-1, 1)
    return cost.FittedConstants(*(float(f"{each:.3g}") for each in np.exp(point)))
