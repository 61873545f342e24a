"""Name the cause of a wrong result, by changing one thing at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from tensorbus.errors import TensorbusError
from tensorbus.testing.conformance._comparison import is_float
from tensorbus.testing.conformance._oracle import Oracle
from tensorbus.testing.conformance._outcome import (
    IGNORED_ATTRIBUTE,
    NON_FINITE,
    STALE,
    WRONG_BROADCAST,
    WRONG_RESULT,
)
from tensorbus.testing.conformance.cases._case import Case
from tensorbus.testing.conformance.checks._shrink import without_each_attribute

_BROADCASTING = {
    "Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean",
    "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Sum", "Where", "Xor",
}  # fmt: skip


def diagnose(case: Case, passes: Callable[[Case], bool]) -> tuple[str, str]:
    """The kind of fault behind a shrunk case's wrong result, and the evidence for it."""
    if not case.is_plain:
        return WRONG_RESULT, ""
    if len(case.feeds) > 1:
        alone = all(passes(case.rebuilt(feeds=[feed])) for feed in case.feeds)
        return (STALE, "each request alone is right") if alone else (WRONG_RESULT, "")
    feed, constants = case.feeds[0], case.constants
    if any(is_float(array) and not np.isfinite(array).all() for array in feed.values()):
        finite = {
            n: np.where(np.isfinite(a), a, a.dtype.type(1)) if is_float(a) else a for n, a in feed.items()
        }
        if passes(case.rebuilt(feeds=[finite])):
            return NON_FINITE, "finite inputs give the right result"
    for name, bare in without_each_attribute(case):
        try:
            expected = Oracle(bare.model).exact(bare.feeds[0]).outputs
        except TensorbusError:
            continue
        if passes(dataclasses.replace(case, expected=expected)):
            return IGNORED_ATTRIBUTE, f"the result is what it would be without {name!r}"
    shapes = {array.shape for array in (*feed.values(), *constants.values())}
    if len(case.model.graph.node) == 1 and case.operators <= _BROADCASTING and len(shapes) > 1:
        shape = np.broadcast_shapes(*shapes)
        full = [
            {n: np.broadcast_to(a, shape).copy() for n, a in arrays.items()} for arrays in (feed, constants)
        ]
        if passes(case.rebuilt(feeds=full[:1], constants=full[1])):
            return WRONG_BROADCAST, "operands of one shape give the right result"
    return WRONG_RESULT, ""
