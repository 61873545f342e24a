"""Builds an `Expression` from elementwise nodes, by a table of how each operator adds its terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorbus.plugin import Array, DType, Node, Value, info
from tensorbus_cpu._jit.binder import Binder
from tensorbus_cpu._jit.kernels.expression import ACCUMULATOR, LOAD, Access, Expression, Source, Term
from tensorbus_cpu._jit.llvm import Type
from tensorbus_cpu._jit.nodes import Accepts, dtype_of
from tensorbus_cpu._jit.program import Program
from tensorbus_cpu._jit.tensors import FLOAT32, Tensor, View


class Chain:
    """Builds one fused elementwise computation, term by term.

    A term is known by its index. Operands broadcast against the result, as in NumPy.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.operands: list[Tensor] = []
        self._terms: list[Term] = []
        self._known: dict[Value, int] = {}

    def apply(self, formula: str, *arguments: int, **keywords: Any) -> int:
        """Add a term that applies one of `FORMULAS` to earlier terms."""
        self._terms.append(Term(formula, arguments, tuple(sorted(keywords.items()))))
        return len(self._terms) - 1

    def as_float(self, term: int) -> int:
        """A term as float32. One that was just quantised need not go through its narrow type and back."""
        formula, arguments, keywords = self._terms[term]
        if formula == "quantize":
            return self.apply("quantize_as_float", *arguments, **dict(keywords))
        return self.apply("convert", term, element=Type.of(FLOAT32))

    def accumulator(self) -> int:
        """Add the term for the host kernel's own float32 result, when this chain is its epilogue."""
        return self.apply(ACCUMULATOR)

    def load(self, tensor: Tensor) -> int:
        self.operands.append(tensor)
        return self.apply(LOAD, len(self.operands) - 1)

    def constant(self, contents: Array | float, dtype: DType = FLOAT32) -> int:
        """Add a constant. It is an operand, so chains that differ only in numbers share a kernel."""
        return self.load(Tensor.of(np.asarray(contents, dtype)))

    def term(self, value: Value | None) -> int:
        """The term for a value of the graph, which is loaded or computed on first use."""
        assert value is not None
        if value not in self._known and value in self.program.inlined:
            self.extend([self.program.inlined[value]])
        if value not in self._known:
            self._known[value] = self.load(self.program.tensor(value))
        return self._known[value]

    def define(self, value: Value, term: int) -> None:
        """Make a term stand for a value. Registers hold float16 as float32, so that is rounded here."""
        self._known[value] = self.apply("round_to_half", term) if dtype_of(value) == np.float16 else term

    def extend(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.define(node.outputs[0], ELEMENTWISE[node.op_type].build(self, node))

    def expression(self, result: Value, axis: int | None) -> Expression:
        """The expression for a result that is computed in vectors along `axis`."""
        shape = info(result).shape
        assert shape is not None
        terms = self._terms[: self._known[result] + 1]
        if terms[-1].formula == "round_to_half" and terms[-1].arguments == (len(terms) - 2,):
            terms = [*terms[:-1], Term("convert", terms[-1].arguments, (("element", Type.of(FLOAT32)),))]
        sources = []
        for tensor in self.operands:
            own = -1 if axis is None else axis - len(shape) + tensor.rank
            access: Access = "strided"
            if axis is None or own < 0 or tensor.shape[own] == 1:
                access = "broadcast"
            elif own == tensor.inner_axis and (
                type(tensor.shape[own]) is int or tensor.shape[own] == shape[axis]
            ):
                access = "contiguous"  # any other symbol may yet turn out to be 1
            sources.append(Source(Type.of(tensor.dtype), access, set(tensor.significant()) <= {own}))
        return Expression(tuple(terms), tuple(sources), Type.of(dtype_of(result)))

    def views(self, binder: Binder, target: Tensor) -> list[View]:
        """The target, and the operands broadcast to it."""
        first = binder.view(target)
        return [first, *(binder.view(operand).broadcast(first.shape) for operand in self.operands)]


Build: TypeAlias = Callable[[Chain, Node], int]


class Elementwise(NamedTuple):
    """How an elementwise operator joins a chain, and which of its nodes can."""

    build: Build
    accepts: Accepts


ELEMENTWISE: dict[str, Elementwise] = {}


def elementwise(*names: str, accepts: Accepts = lambda _: True) -> Callable[[Build], Build]:
    """Register a function that adds a node's terms to a chain, and returns the last."""

    def register(build: Build) -> Build:
        ELEMENTWISE.update(dict.fromkeys(names, Elementwise(build, accepts)))
        return build

    return register
