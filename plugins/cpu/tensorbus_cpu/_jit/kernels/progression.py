"""The kernel of Range: integers that are a fixed step apart."""

from __future__ import annotations

from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.tensors import View


@dataclass(frozen=True)
class Progression(Kernel):
    element: Type

    def call(self, target: View, start: int, step: int) -> Call:
        return Call(self, target.shape[0], target.shape[0], [target, start, step])

    def emit(self, k: KernelFunction) -> None:
        target, start, step = k.pointer(self.element), k.integer(), k.integer()
        for position in k.range(k.begin, k.end):
            target[position] = (start + position * step).to(self.element)
