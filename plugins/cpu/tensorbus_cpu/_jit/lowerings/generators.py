"""Operators that make a tensor from a few numbers: ConstantOfShape, and Range over integers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorbus.plugin import attributes
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernel import Call
from tensorbus_cpu._jit.kernels.progression import Progression
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.nodes import dtype_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.registry import Unit, lowers
from tensorbus_cpu._jit.tensors import Tensor


@lowers("ConstantOfShape")
def _fill(program: Program, unit: Unit) -> None:
    target = program.define(unit.result)
    filler = Tensor.of(np.asarray(attributes(unit.node).get("value", 0), target.dtype).reshape(1))
    kernel = program.copier(target.dtype, target.dtype, "broadcast")
    add = program.step("ConstantOfShape", unit.nodes)
    add(lambda b: [kernel.call(b.view(target), [b.view(filler).restrided((), ())], target.inner_axis)])


@lowers("Range", accepts=lambda node: dtype_of(node.outputs[0]).kind == "i")
def _range(program: Program, unit: Unit) -> None:
    target = program.define(unit.result)
    kernel = program.load(Progression(Type.of(target.dtype)))

    @program.step("Range", unit.nodes)
    def bind(binder: Binder) -> Iterator[Call]:
        [start], _, [step] = (binder.integers(value) or [] for value in unit.node.inputs)
        yield kernel.call(binder.view(target), start, step)
