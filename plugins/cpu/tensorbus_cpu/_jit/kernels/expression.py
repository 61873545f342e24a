"""A fused elementwise computation: the whole of a `Map`, or the epilogue of another kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tensorbus_cpu._jit.kernel import Argument, KernelFunction
from tensorbus_cpu._jit.kernels.formulas import FORMULAS, LONG
from tensorbus_cpu._jit.llvm import F16, Count, Pointer, Type, Value
from tensorbus_cpu._jit.tensors import View

Access = Literal["contiguous", "broadcast", "strided"]
LOAD = "load"
ACCUMULATOR = "accumulator"
_CACHE_LINE_BITS = 512
_SHORT_TERMS = 12


class Term(NamedTuple):
    """A formula over earlier terms, or the `LOAD` of an operand, or the host kernel's `ACCUMULATOR`."""

    formula: str
    arguments: tuple[int, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()


class Source(NamedTuple):
    """How an operand is read along the vector axis. A `uniform` one varies along no other axis."""

    element: Type
    access: Access
    uniform: bool = False


class Expression(NamedTuple):
    """A list of terms over some operands. The last is stored as `result`, along the vector axis."""

    terms: tuple[Term, ...]
    sources: tuple[Source, ...]
    result: Type

    @property
    def is_short(self) -> bool:
        """Whether a kernel can afford a copy of its code for each register of a tile."""
        gathers = any(source.access == "strided" for source in self.sources)
        halves = F16 in (self.result, *(source.element for source in self.sources))
        formulas = [term.formula for term in self.terms]
        return not (gathers or halves) and len(formulas) <= _SHORT_TERMS and LONG.isdisjoint(formulas)


def expression_arguments(views: Sequence[View], steps: Sequence[int]) -> list[Argument]:
    """What `Evaluator` reads: the target and then the operands, with their strides along the vector axis."""
    return [*views, *steps[1:]]


class Evaluator:
    """Emits an expression. A row is a list of pointers: the target's, then each operand's."""

    def __init__(self, k: KernelFunction, expression: Expression) -> None:
        self._k = k
        self._expression = expression
        self.origin = [k.pointer(expression.result), *(k.pointer(s.element) for s in expression.sources)]
        self._steps = k.integers(len(expression.sources))
        self.varying = [0, *(index + 1 for index, s in enumerate(expression.sources) if not s.uniform)]
        self._scalars: dict[int, Value] = {}

    def read_scalars(self) -> None:
        """Read the operands that are single numbers now, so that no later loop needs their pointers."""
        for index, source in enumerate(self._expression.sources):
            if source.access == "broadcast" and source.uniform:
                self._scalars[index] = self.origin[index + 1][0]

    def moved(self, row: Sequence[Pointer], offsets: Sequence[Value]) -> list[Pointer]:
        return [pointer + offset for pointer, offset in zip(row, offsets, strict=True)]

    def moved_varying(self, row: Sequence[Pointer], offsets: Sequence[Value]) -> list[Pointer]:
        """Like `moved`, with offsets for the pointers in `varying` only."""
        moved = list(row)
        for index, offset in zip(self.varying, offsets, strict=True):
            moved[index] += offset
        return moved

    def prefetch(self, row: Sequence[Pointer], column: Value, width: int) -> None:
        """Ask for a stretch of the row that will soon be computed."""
        sources = self._expression.sources
        for index in self.varying:
            if index == 0 or sources[index - 1].access == "contiguous":
                for at in range(0, width, _CACHE_LINE_BITS // max(row[index].element.bits, 8)):
                    (row[index] + (column + at)).prefetch(level=2)

    def store(
        self, row: Sequence[Pointer], column: Value, count: Count, accumulator: Value | None = None
    ) -> None:
        """Compute one vector of the result."""
        (row[0] + column).store(self.evaluate(row, column, count, accumulator), count)

    def evaluate(
        self, row: Sequence[Pointer], column: Value, count: Count, accumulator: Value | None = None
    ) -> Value:
        """The same without storing it. The vector is as wide as the accumulator, if there is one."""
        lanes = self._k.lanes if accumulator is None else accumulator.type.lanes
        values: list[Value] = []
        for formula, arguments, keywords in self._expression.terms:
            if formula == LOAD:
                values.append(self._load(row, arguments[0], column, count, lanes))
            elif formula == ACCUMULATOR:
                assert accumulator is not None
                values.append(accumulator)
            else:
                values.append(FORMULAS[formula](*(values[index] for index in arguments), **dict(keywords)))
        return values[-1]

    def _load(self, row: Sequence[Pointer], operand: int, column: Value, count: Count, lanes: int) -> Value:
        k, pointer, step = self._k, row[operand + 1], self._steps[operand]
        access = self._expression.sources[operand].access
        if access == "broadcast":
            return (self._scalars[operand] if operand in self._scalars else pointer[0]).splat(lanes)
        if access == "contiguous":
            return (pointer + column).load(lanes, count)
        loaded = None
        for contiguous in k.branch(step.eq(1)):
            start = pointer + column * step
            value = start.load(lanes, count) if contiguous else start.gather(lanes, step, count)
            loaded = loaded or k.variable(value)
            loaded.value = value
        assert loaded is not None
        return loaded.value
