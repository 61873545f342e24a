"""An ensemble of decision trees, walked for all rows and trees at once."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tensorbus._graph import Array

COMPARISONS = {  # in the order of TreeEnsemble's codes
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
MEMBER = len(COMPARISONS)
AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}  # likewise

_BLOCK = 1 << 20  # the most leaf weights to hold at a time


@dataclass(frozen=True)
class Forest:
    """A tree ensemble as flat arrays.

    The arrays up to `if_false` have an entry for each branching node. A link, as in `if_true` and `roots`, is
    the index of such a node, or `~leaf`.

    `weights` has a row for each leaf and a column for each target. For MIN and MAX it holds NaN
    where a leaf says nothing of a target.
    """

    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    roots: Array
    weights: Array
    aggregate: str
    members: dict[int, Array] = field(default_factory=dict)

    def scores(self, rows: Array) -> Array:
        """The aggregated leaf weights [rows, targets] for rows of features."""
        if self.features.size and not 0 <= self.features.min() <= self.features.max() < rows.shape[1]:
            raise ValueError(
                f"the trees read {self.features.max() + 1} features, but there are {rows.shape[1]}"
            )
        result = np.empty((len(rows), self.weights.shape[1]))
        step = max(1, _BLOCK // max(1, len(self.roots) * result.shape[1]))
        for start in range(0, len(rows), step):
            reached = self.weights[self._leaves(rows[start : start + step])]
            result[start : start + step] = AGGREGATES[self.aggregate].reduce(reached, 1)
        if self.aggregate in ("MIN", "MAX"):
            result[np.isnan(result)] = 0
        return result / len(self.roots) if self.aggregate == "AVERAGE" else result

    def _leaves(self, rows: Array) -> Array:
        links = np.tile(self.roots, len(rows))
        walking = np.flatnonzero(links >= 0)
        for _ in range(len(self.modes) + 1):
            if not walking.size:
                return ~links.reshape(len(rows), len(self.roots))
            nodes = links[walking]
            passed = self._test(nodes, rows[walking // len(self.roots), self.features[nodes]])
            links[walking] = following = np.where(passed, self.if_true[nodes], self.if_false[nodes])
            walking = walking[following >= 0]
        raise ValueError("a tree has a cycle")

    def _test(self, nodes: Array, values: Array) -> Array:
        passed: Array = np.isnan(values) & self.missing_is_true[nodes]
        modes, thresholds = self.modes[nodes], self.thresholds[nodes]
        for mode, compare in self._comparisons:
            passed |= (modes == mode) & compare(values, thresholds)
        for node in np.unique(nodes[modes == MEMBER]).tolist() if self.members else ():
            here = nodes == node
            passed[here] |= np.isin(values[here], self.members[node])
        return passed

    @cached_property
    def _comparisons(self) -> list[tuple[int, np.ufunc]]:
        return [(mode, compare) for mode, compare in enumerate(COMPARISONS.values()) if mode in self.modes]


def leaf_weights(
    shape: tuple[int, int], leaves: Array, targets: Array, weights: Array, aggregate: str
) -> Array:
    """The table of `Forest.weights`, from its entries."""
    if targets.size and not 0 <= targets.min() <= targets.max() < shape[1]:
        raise ValueError(f"a leaf names a target outside 0 to {shape[1] - 1}")
    table = np.full(shape, np.nan if aggregate in ("MIN", "MAX") else 0.0)
    AGGREGATES[aggregate].at(table, (leaves, targets), weights)
    return table
