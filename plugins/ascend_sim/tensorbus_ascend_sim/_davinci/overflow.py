"""Detects values beyond float16's range, and saturates them as the chip does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorbus.plugin import Array, Launch, Node, Step, op_name, origins
from tensorbus_ascend_sim._davinci.context import ModelContext
from tensorbus_ascend_sim._davinci.units import FLOAT16

LARGEST = 65504.0
ROUNDS_TO_INFINITY = 65520.0
INFINITY_BITS = 0x7C00

_INT16, _UINT16 = np.dtype(np.int16), np.dtype(np.uint16)
_SIGN = 0x8000
_greatest = np.maximum.reduce


def peak_bits(half: Array) -> int:
    """The bit pattern of the largest magnitude in a float16 array.

    It compares integers, since NumPy has quick loops for those and none for float16.
    """
    if not half.size:
        return 0
    return max(int(_greatest(half.view(_INT16), None)), int(_greatest(half.view(_UINT16), None)) - _SIGN)


def limited(
    exact: Array, inputs: Sequence[Array], node: Node, label: str, context: ModelContext, launch: Launch
) -> Array:
    """Count and report a result's float16 overflow, and saturate the result if the chip does.

    An infinity that the node only passes on from its inputs is no overflow.
    """
    beyond = np.abs(exact) >= (np.inf if exact.dtype == FLOAT16 else ROUNDS_TO_INFINITY)
    if beyond.any() and not all(map(_is_finite, inputs)):
        beyond &= np.isfinite(exact)
    count = int(np.count_nonzero(beyond))
    if not count:
        return exact
    launch.count(Step(label, origins(node)[:1]), "overflow", count)
    saturates = context.chip.overflow == "saturate"
    if context.overflowed_request != launch.request:
        context.overflowed_request = launch.request
        effect = f"saturate at {LARGEST:.0f}" if saturates else "become infinite"
        context.session.warn(
            f"float16 overflow, first at node {origins(node)[0]!r} ({op_name(node)}): "
            f"on {context.chip.name} such values {effect}. "
            "List it and the nodes that read it in `keep_dtype`, or change `precision_mode`."
        )
    return np.where(beyond, np.copysign(exact.dtype.type(LARGEST), exact), exact) if saturates else exact


def _is_finite(array: Array) -> bool:
    if not array.size:  # the maximum of nothing is minus infinity, by definition
        return False
    if array.dtype == FLOAT16:
        return peak_bits(array) < INFINITY_BITS
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
