"""Whether products may use bfloat16. The processor's instruction is tried on known numbers first."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import numpy as np

from tensorbus_cpu._jit.library import Library, Routine
from tensorbus_cpu._jit.llvm import F32, Function, bfloat16
from tensorbus_cpu._jit.target import Target
from tensorbus_cpu._jit.tensors import BFLOAT16, FLOAT32


@dataclass(frozen=True)
class TrialProduct(Routine):
    """A self-test of the bfloat16 instruction.

    It takes the address of three vectors, and adds the products of the first two to the last.
    """

    def generate(self, target: Target) -> Function:
        function = Function(target, 1)
        vectors = [function.at(function.parameters[0], F32) + row * target.lanes for row in range(3)]
        vectors[2].store(bfloat16.multiply_add(*(vector.load(target.lanes) for vector in vectors)))
        return function


def bfloat16_obstacle(library: Library) -> str | None:
    """Why products cannot use bfloat16, or None if they can."""
    target = library.target
    if bfloat16.instruction(target) is None:
        return f"there are no bfloat16 instructions in this processor's {target.isa} set"
    # Every sum is exact in float32 but not in bfloat16, and any mix-up of halves or lanes changes it.
    left = np.arange(2 * target.lanes, dtype=FLOAT32) * 3 - 17
    right, totals = left[::-1] / 4 + 2, np.arange(target.lanes, dtype=FLOAT32) + 4096.125
    vectors = np.stack([*(side.astype(BFLOAT16).view(FLOAT32) for side in (left, right)), totals])
    ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.address(TrialProduct()))(vectors.ctypes.data)
    if not np.array_equal(vectors[2], totals + (left * right).reshape(-1, 2).sum(1)):
        return "this processor's bfloat16 instruction gave a wrong sum in a trial"
    return None
