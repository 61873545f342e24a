"""Fit a case to the range of inputs that a device promises something for."""

from __future__ import annotations

import numpy as np

from tensorbus._ops import builtin_operators
from tensorbus.testing.conformance._comparison import is_float, peak
from tensorbus.testing.conformance.cases._case import Case, operator_of

_MARGIN = 0.99  # so that rounding to the input's type stays inside


def within_limit(case: Case, limit: float | None) -> Case:
    """The case with each float input that is too large scaled down, unless it decides a shape."""
    if limit is None:
        return case
    operators = builtin_operators()
    settings = {
        name
        for node in case.model.graph.node
        if (operator := operators.get(operator_of(node)))
        for index, name in enumerate(node.input)
        if index in operator.shape_inputs
    }
    factors = {
        name: _MARGIN * limit / largest
        for name, item in case.feeds[0].items()
        if is_float(item) and name not in settings
        if (largest := max(peak(feed[name]) for feed in case.feeds)) > limit
    }
    if not factors:
        return case
    with np.errstate(all="ignore"):
        feeds = [
            {
                **feed,
                **{
                    name: np.asarray(feed[name] * np.float64(by)).astype(feed[name].dtype)
                    for name, by in factors.items()
                },
            }
            for feed in case.feeds
        ]
    return Case(case.name, case.model, feeds)
