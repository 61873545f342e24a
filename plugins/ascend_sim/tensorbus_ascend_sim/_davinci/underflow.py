"""Reports values that are too small for float16. Some always are, so only those that spoil a result count."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorbus.plugin import Array, Launch, Node, Step, op_name, origins
from tensorbus_ascend_sim._davinci.context import ModelContext

# Below this float16 has four bits or fewer. Its bits, read as an integer, are `FAINT_BITS`.
FAINT, FAINT_BITS = 2.0**-20, 16

# These fade to zero by design.
FADING = frozenset({"Exp", "Gelu", "HardSigmoid", "Mish", "Sigmoid", "Softmax", "Softplus", "Swish"})
# These scale their result by a constant, so nothing is left of it if the constant is lost.
SCALING = frozenset({"Conv", "ConvTranspose", "Div", "Gemm", "MatMul", "Mul"})

_DIVISORS = {"Div": 1, "Log": 0, "Reciprocal": 0}
_ADVICE = "List the nodes concerned in `keep_dtype`, or change `precision_mode`."


def faint_peak(exact: Array) -> float:
    """The largest magnitude, if it is too small for float16. Otherwise 0."""
    peak = float(np.abs(exact).max(initial=0))
    return peak if peak < FAINT else 0


def report_constant(name: str | None, peak: float, scales: bool, context: ModelContext) -> None:
    """Warn of a constant that is too small for float16, if it scales a result.

    One that is only added, as an epsilon is, is just remembered. It does no harm until something divides by
    the sum.
    """
    if scales:
        context.session.warn(f"float16 underflow: constant {name!r} holds at most {peak:.3g}. {_ADVICE}")
    else:
        context.lost_constants.setdefault(name, peak)


def report_result(exact: Array, node: Node, label: str, context: ModelContext, launch: Launch) -> None:
    """Report a result if all its values are too small for float16."""
    if op_name(node) not in FADING and faint_peak(exact):
        what = f"its whole result is smaller than {FAINT:.0e}"
        _report(what, int(np.count_nonzero(exact)), node, label, context, launch)


def report_divisor(
    inputs: Sequence[Array | None], node: Node, label: str, context: ModelContext, launch: Launch
) -> None:
    """Report a division by zero, if a constant that may have guarded against it was lost."""
    position = _DIVISORS.get(op_name(node))
    divisor = inputs[position] if position is not None and context.lost_constants else None
    if divisor is not None and (zeros := np.count_nonzero(divisor == 0)):
        name, peak = next(iter(context.lost_constants.items()))
        what = f"it is given a zero, and constants such as {name!r} ({peak:.3g}) were rounded away"
        _report(what, int(zeros), node, label, context, launch)


def _report(what: str, count: int, node: Node, label: str, context: ModelContext, launch: Launch) -> None:
    launch.count(Step(label, origins(node)[:1]), "underflow", count)
    if context.underflowed_request != launch.request:
        context.underflowed_request = launch.request
        where = f"node {origins(node)[0]!r} ({op_name(node)})"
        context.session.warn(f"float16 underflow, first at {where}: {what}. {_ADVICE}")
