"""How far a simulator's estimated times can be trusted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorbus._model.usage import StepRecord


class EstimatedTime(NamedTuple):
    seconds: float
    spread: tuple[float, float] | None


def estimates_by_device(steps: Iterable[StepRecord]) -> dict[str, EstimatedTime]:
    """Each simulator's total time. It has a spread only if the steps that have one take nine tenths of it."""
    timed: dict[str, list[EstimatedTime]] = defaultdict(list)
    for step in steps:
        if step.estimate and step.estimate.seconds is not None:
            timed[step.device].append(EstimatedTime(step.estimate.seconds, step.estimate.spread))
    totals = {}
    for device, parts in timed.items():
        total = sum(seconds for seconds, _ in parts)
        is_checked = sum(seconds for seconds, spread in parts if spread) > 0.9 * total
        widest = max(spread for _, spread in parts if spread) if is_checked else None
        totals[device] = EstimatedTime(total, widest)
    return totals


def spread_notes(steps: Iterable[StepRecord]) -> Iterator[str]:
    """For each simulator, a sentence on how far its estimates have been from a real chip's times."""
    for device, total in estimates_by_device(steps).items():
        if total.spread is None:
            yield f"The error of {device}'s estimate has not been measured for this chip and this model."
        else:
            mean, worst = total.spread
            yield (
                f"Against a real chip, {device}'s estimates for whole models were off by a factor of "
                f"{mean:g} on average, and {worst:g} at worst."
            )
