"""Search for the sites to leave in float, so that a budget is met with the most arithmetic in integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tensorbus._tools.evaluation import Row
from tensorbus._tools.fix import LEAST_KEPT
from tensorbus._tools.quantization.layers import LookupTable, RoundedResult, Site, WeightedLayer
from tensorbus._tools.quantization.preparation import CalibratedModel

_RESULT_COST = 0.25  # of its layer's, since only some runtimes lose the integer product with it
_TABLE_COST = 0.1  # of its share of the weights, since it saves memory and no arithmetic
_LEAST_COST = 1e-4
_CLOSE_ENOUGH = 0.01


@dataclass(frozen=True)
class Trial:
    """A model with some sites `left` in float, its figures, and the bounds that it `missed`."""

    left: frozenset[Site]
    row: Row
    missed: list[str]


def site_costs(prepared: CalibratedModel) -> dict[Site, float]:
    """What is lost by leaving each site in float, as a share of the model's arithmetic."""
    sizes = {site: site.rows().size for site in prepared.sites if isinstance(site, LookupTable)}
    total = sum(sizes.values()) + sum(
        s.filters().size for s in prepared.sites if isinstance(s, WeightedLayer)
    )

    def cost(site: Site) -> float:
        if isinstance(site, LookupTable):
            return _TABLE_COST * sizes[site] / total
        return prepared.share(site.node) * (_RESULT_COST if isinstance(site, RoundedResult) else 1)

    return {site: max(cost(site), _LEAST_COST) for site in prepared.sites}


def search(
    first: Trial,
    errors: Mapping[Site, float],
    costs: Mapping[Site, float],
    attempt: Callable[[frozenset[Site]], Trial],
) -> Trial:
    """The cheapest trial that meets the budget, or else the one that leaves most in float.

    The sites' noises are independent, so their squared errors add up. So the sites are ranked by squared
    error for their cost, and bisection finds how far down that list to go. The last one taken may be large
    enough to make smaller ones needless, so those are offered back.
    """
    ranked = _ranked(errors, costs)
    layers = [site for site in costs if isinstance(site, WeightedLayer)]

    def cost(left: Collection[Site]) -> float:
        return sum(costs[site] for site in left)

    def is_pointless(left: Collection[Site]) -> bool:
        return cost([layer for layer in layers if layer not in left]) < LEAST_KEPT * cost(layers)

    steps: list[frozenset[Site]] = [frozenset()]
    for group in ranked:
        if not is_pointless(longer := steps[-1].union(group)) and longer != steps[-1]:
            steps.append(longer)
    low, high = 0, len(steps) - 1
    best = attempt(steps[high]) if high else first
    while not best.missed and high - low > 1 and cost(steps[high] - steps[low]) > _CLOSE_ENOUGH:
        middle = min(
            range(low + 1, high),
            key=lambda i: abs(_middle(cost(steps[low]), cost(steps[high])) - cost(steps[i])),
        )
        if (trial := attempt(steps[middle])).missed:
            low = middle
        else:
            high, best = middle, trial
    if not best.missed and cost(last := steps[high] - steps[high - 1]) > _CLOSE_ENOUGH:
        for count in (0, high // 2):
            if count < high - 1 and not (trial := attempt(steps[count] | last)).missed:
                return trial
    return best


def _middle(low: float, high: float) -> float:
    """Nearer to the low end than the mean, since the first few sites do most."""
    return ((math.sqrt(low) + math.sqrt(high)) / 2) ** 2


def _ranked(errors: Mapping[Site, float], costs: Mapping[Site, float]) -> list[Sequence[Site]]:
    """Groups of sites, the best to leave in float first. A layer takes its rounded result along."""
    results = {site.layer: site for site in costs if isinstance(site, RoundedResult)}

    def worth(group: Sequence[Site]) -> float:
        return sum(errors[site] ** 2 for site in group) / sum(costs[site] for site in group)

    groups: list[tuple[float, Sequence[Site]]] = []
    for site in costs:
        group: list[Site] = (
            [site, results[site]] if isinstance(site, WeightedLayer) and site in results else [site]
        )
        groups.append((min(worth(group), worth([site])), group))
    return [group for _, group in sorted(groups, key=lambda each: (-each[0], costs[each[1][0]]))]
