"""A stage's shape rules, applied once to traced sizes, so that other sizes only evaluate formulas.

A rule that cannot be traced, since it computes in floats or is a plugin's, becomes one entry of the table.
It alone is then applied again for each shape, and the sizes that it gives are traced from there on.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from tensorbus._graph import RESHAPES, Array, TensorInfo, info
from tensorbus._ops import Operation
from tensorbus._tensors import FormulaTable, GuardFailed, Traced, evaluated, frozen
from tensorbus.errors import TensorbusError

_MOST_ELEMENTS = 64

# Operators that only move elements, and the inputs that those come from.
_MOVERS = {
    "Concat": slice(None),
    "Where": slice(1, None),
    **dict.fromkeys(("Gather", "Slice", "Split", "Expand", "Tile", "Transpose", *RESHAPES), slice(1)),
}


def _divide(a: int, b: int) -> int:
    return a // b if (a >= 0) == (b > 0) else -(-a // b)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Neg": operator.neg,
    "Cast": lambda a: a,
    "Equal": operator.eq,
}


class InexactRule(Exception):
    """A plugin's rule left a shape open although it knew all its inputs, so there is nothing to trace."""


class ShapeRule(NamedTuple):
    """A node's shape rule. If it `evaluates`, the node is shape-only and its contents are computed too.

    Built-in rules that are the same function of their inputs have the same `signature`. Others have None.
    """

    operation: Operation
    inputs: Sequence[ir.Value | None]
    outputs: Sequence[ir.Value]
    evaluates: bool
    signature: Hashable

    def apply(self, given: Sequence[TensorInfo | None]) -> Sequence[TensorInfo]:
        results = self.operation.infer(given)
        if not self.evaluates:
            return results
        arrays = self.operation.compute([None if found is None else found.value for found in given])
        return [TensorInfo.of(frozen(array)) for array in arrays]


class InfoFormula:
    """A value's `TensorInfo` as a formula of the stage's input sizes.

    Attributes:
        traced: the info, with traced dimensions. Traced contents are an array of objects.
        source: for contents that vary but are not traced, the table's entry that has them and their position.
    """

    __slots__ = ("has_traced_contents", "has_traced_shape", "source", "traced")

    def __init__(self, traced: TensorInfo, source: tuple[int, int] | None = None) -> None:
        self.traced, self.source = traced, source
        self.has_traced_shape = Traced in map(type, traced.shape or ())
        self.has_traced_contents = (
            traced.value is not None and traced.value.dtype.hasobject and np.dtype(traced.dtype).kind == "i"
        )

    @property
    def varies(self) -> bool:
        return self.has_traced_shape or self.has_traced_contents or self.source is not None

    def at(self, numbers: Sequence[Any]) -> TensorInfo:
        """The `TensorInfo` for one set of the table's numbers."""
        traced = self.traced
        if self.source is not None:
            return numbers[self.source[0]][self.source[1]]  # type: ignore[no-any-return]
        if self.has_traced_contents:
            assert traced.value is not None
            contents = np.array(evaluated(traced.value.flat, numbers), traced.dtype)
            return TensorInfo.of(frozen(contents.reshape(traced.value.shape)))
        if self.has_traced_shape:
            return TensorInfo(traced.dtype, evaluated(traced.shape or (), numbers))
        return traced


class RootSizes(NamedTuple):
    """A stage's inputs in flat form: their types and ranks, and their dimensions and keyed contents."""

    kinds: list[object]
    sizes: list[int]


class StageFormulas:
    """The shapes of a stage's values, for all sizes that take the same path through the rules.

    Sizes of 0 and 1 stay constants, since so much depends on them, and equal sizes become one variable.
    """

    def __init__(self, roots: RootSizes, is_open: Sequence[bool]) -> None:
        variables: dict[int, int] = {}
        self._sources = [
            variables.setdefault(size, position) if may_vary and size > 1 else None
            for position, (size, may_vary) in enumerate(zip(roots.sizes, is_open, strict=True))
        ]
        self._kinds = roots.kinds
        self._positions = list(variables.values())
        self.table = FormulaTable(len(variables))
        traced = dict(zip(self._positions, self.table.variables, strict=True))
        self._sizes: list[Any] = [
            size if source is None else traced[source]
            for size, source in zip(roots.sizes, self._sources, strict=True)
        ]
        self.infos: dict[ir.Value | None, InfoFormula | None] = {}

    def trace(
        self,
        sizes: RootSizes,
        roots: Mapping[ir.Value, TensorInfo],
        fixed: Mapping[ir.Value | None, TensorInfo | None],
        rules: Iterable[ShapeRule],
    ) -> list[Any]:
        """Fill in the formulas, and return the table's numbers. Raises what the rules do."""
        numbers = [sizes.sizes[position] for position in self._positions]
        tracer = _RuleTracer(self.table, self.infos, fixed)
        tracer.add_roots(roots, self._sizes)
        self.table.record(numbers, tracer.add_rules, rules)
        return numbers

    def evaluate(self, roots: RootSizes) -> list[Any] | None:
        """The table's numbers for these sizes, or None if the formulas do not hold for them."""
        if roots.kinds != self._kinds:
            return None
        numbers = [roots.sizes[position] for position in self._positions]
        if evaluated(self._sizes, numbers) != tuple(roots.sizes) or min(numbers, default=2) < 2:
            return None
        try:
            return self.table.evaluate(numbers)
        except (GuardFailed, TensorbusError, ArithmeticError):
            return None  # if the sizes are wrong, the rules themselves will say how


class _RuleTracer:
    """Traces shape rules into formulas. Equal formulas are one object, so repeated layers are traced once."""

    def __init__(
        self,
        table: FormulaTable,
        infos: dict[ir.Value | None, InfoFormula | None],
        fixed: Mapping[ir.Value | None, TensorInfo | None],
    ) -> None:
        self._table, self._infos, self._fixed = table, infos, fixed
        self._formulas: dict[Hashable, InfoFormula] = {}
        self._results: dict[Hashable, Sequence[InfoFormula]] = {}

    def add_roots(self, roots: Mapping[ir.Value, TensorInfo], sizes: Sequence[Any]) -> None:
        remaining = iter(sizes)
        for root, found in roots.items():
            shape = tuple([next(remaining) for _ in found.static_shape])
            elements = None if found.value is None else [next(remaining) for _ in range(found.size)]
            self._infos[root] = self._formula(found.dtype, shape, elements)

    def add_rules(self, rules: Iterable[ShapeRule]) -> None:
        for rule in rules:
            given = [self._input(rule, position, value) for position, value in enumerate(rule.inputs)]
            key = (rule.signature or rule.operation, *given)
            results = self._results.get(key)
            if results is None:
                results = self._results[key] = self._apply(rule, given)
                self._table.require()
            self._infos.update(zip(rule.outputs, results, strict=True))

    def _input(self, rule: ShapeRule, position: int, value: ir.Value | None) -> InfoFormula | None:
        if value in self._infos:
            return self._infos[value]
        found = self._fixed[value]
        if found is None:
            return None
        if found.value is None:
            return self._formula(found.dtype, found.static_shape)
        is_read = rule.evaluates or not rule.signature or position in rule.operation.operator.shape_inputs
        if is_read or found.value.dtype.kind == "i":
            return self._constant(found)
        return self._formula(found.dtype, found.static_shape)  # or each layer's bias would set it apart

    def _constant(self, found: TensorInfo) -> InfoFormula:
        assert found.value is not None
        if found.value.size > _MOST_ELEMENTS or found.value.dtype.hasobject:
            return InfoFormula(found)
        key = (found.dtype, found.shape, found.value.tobytes())
        return self._formulas.get(key) or self._formulas.setdefault(key, InfoFormula(found))

    def _formula(
        self, dtype: Any, shape: Sequence[Any], elements: Sequence[Any] | None = None
    ) -> InfoFormula:
        if elements is not None and Traced not in map(type, elements):
            return self._constant(TensorInfo.of(frozen(np.array(elements, dtype).reshape(shape))))
        key = (dtype, _identities(shape), None if elements is None else _identities(elements))
        if key not in self._formulas:
            contents = None if elements is None else np.fromiter(elements, object).reshape(shape)
            self._formulas[key] = InfoFormula(TensorInfo(dtype, tuple(shape), contents))
        return self._formulas[key]

    def _apply(self, rule: ShapeRule, given: Sequence[InfoFormula | None]) -> Sequence[InfoFormula]:
        table = self._table
        expected = _apply_at(rule, given, table.numbers)
        if not all(found.is_static for found in expected):
            raise InexactRule
        if not any(each.varies for each in given if each is not None):
            return [
                self._formula(found.dtype, found.static_shape)
                if found.value is None
                else self._constant(found)
                for found in expected
            ]
        pins = table.pins
        try:
            results = self._traced(rule, given, expected) if rule.signature else None
        except (TensorbusError, TypeError, ValueError, AttributeError):
            results = None  # it has just worked on plain numbers, so it only cannot take traced ones
        if results and table.pins == pins and all(map(self._agrees, results, expected)):
            return results
        table.guards.clear()
        entry = table.call(functools.partial(_apply_at, rule, given), expected)
        return [
            self._result_of_call(entry, position, found, info(value))
            for position, (found, value) in enumerate(zip(expected, rule.outputs, strict=True))
        ]

    def _agrees(self, formula: InfoFormula, expected: TensorInfo) -> bool:
        found = formula.at(self._table.numbers)
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return False
        return found.value is expected.value or _elements(found.value) == _elements(expected.value)

    def _traced(
        self, rule: ShapeRule, given: Sequence[InfoFormula | None], expected: Sequence[TensorInfo]
    ) -> list[InfoFormula] | None:
        name, present = rule.operation.operator.name, [each for each in given if each is not None]
        if any(each.source is not None and each.traced.value is None for each in present):
            return None
        if name in ("Shape", "Size"):
            return [self._measured(rule, present[0].traced, expected[0])]
        if not rule.evaluates:
            results = rule.operation.infer([None if each is None else each.traced for each in given])
            return [self._formula(found.dtype, found.static_shape) for found in results]
        if any(each.has_traced_shape for each in present) or max(x.size for x in expected) > _MOST_ELEMENTS:
            return None
        if name in _MOVERS:
            return self._moved(rule, given)
        if name in _ELEMENTWISE and all(np.dtype(each.traced.dtype).kind == "i" for each in present):
            return self._mapped(_ELEMENTWISE[name], present, expected[0])
        return None

    def _measured(self, rule: ShapeRule, source: TensorInfo, expected: TensorInfo) -> InfoFormula:
        shape = source.static_shape
        if rule.operation.operator.name == "Size":
            return self._formula(expected.dtype, (), [source.size])
        # Asked about a shape that counts its axes, the rule tells which of them it picks.
        [axes] = rule.operation.infer([TensorInfo(np.dtype(bool), (*range(len(shape)),))])
        return self._formula(expected.dtype, expected.static_shape, [shape[a] for a in _elements(axes.value)])

    def _moved(self, rule: ShapeRule, given: Sequence[InfoFormula | None]) -> list[InfoFormula] | None:
        """Trace an operator that only moves elements, by running its kernel on their serial numbers."""
        arrays = [None if each is None else each.traced.value for each in given]
        elements: list[Any] = []
        for position in range(len(given))[_MOVERS[rule.operation.operator.name]]:
            source = given[position]
            assert source is not None
            dtype, first = source.traced.dtype, len(elements)
            elements += _elements(source.traced.value)
            arrays[position] = np.arange(first, len(elements)).reshape(source.traced.static_shape)
        if any(array is not None and array.dtype.hasobject for array in arrays):
            return None
        return [
            self._formula(dtype, moved.shape, [elements[number] for number in _elements(moved)])
            for moved in rule.operation.compute(arrays)
        ]

    def _mapped(
        self, function: Callable[..., Any], given: Sequence[InfoFormula], expected: TensorInfo
    ) -> list[InfoFormula] | None:
        dtype, shape = np.dtype(expected.dtype), expected.static_shape
        columns = [_elements(np.broadcast_to(np.asarray(each.traced.value), shape)) for each in given]
        elements = list(map(function, *columns))
        if dtype.kind == "i":
            limits = np.iinfo(dtype.name)
            fits = all(limits.min <= each <= limits.max for each in elements)  # or NumPy would wrap around
        else:
            fits = function is operator.eq
        return [self._formula(dtype, shape, elements)] if fits else None

    def _result_of_call(
        self, entry: int, position: int, found: TensorInfo, declared: TensorInfo
    ) -> InfoFormula:
        """A result of an untraced rule, with new variables for its sizes and for few integer contents."""
        table = self._table
        is_small = found.value is not None and found.value.dtype.kind == "i" and found.size <= _MOST_ELEMENTS
        dims = declared.shape if declared.shape is not None and declared.rank == found.rank else None
        fixed = {axis: size for axis, size in enumerate(found.static_shape) if dims and dims[axis] == size}

        def is_alike(numbers: list[Any]) -> bool:
            other = numbers[entry][position]
            is_same_kind = (other.dtype, other.rank, other.is_static) == (found.dtype, found.rank, True)
            return is_same_kind and all(other.shape[axis] == size for axis, size in fixed.items())

        def size_at(axis: int, numbers: list[Any]) -> Any:
            return numbers[entry][position].shape[axis]

        def element_at(index: int, numbers: list[Any]) -> Any:
            return numbers[entry][position].value.item(index)

        table.guards.add(table.call(is_alike, True))
        table.require()
        shape: Any = tuple(
            fixed[axis] if axis in fixed else table.integer(functools.partial(size_at, axis))
            for axis in range(len(found.static_shape))
        )
        if found.value is None:
            return self._formula(found.dtype, shape)
        if is_small and len(fixed) == len(shape):
            elements = [table.integer(functools.partial(element_at, index)) for index in range(found.size)]
            return self._formula(found.dtype, shape, elements)
        return InfoFormula(TensorInfo(found.dtype, shape), (entry, position))


def _apply_at(
    rule: ShapeRule, given: Sequence[InfoFormula | None], numbers: Sequence[Any]
) -> Sequence[TensorInfo]:
    with np.errstate(all="ignore"):
        return rule.apply([None if each is None else each.at(numbers) for each in given])


def _elements(array: Array | None) -> list[Any]:
    return [] if array is None else array.ravel().tolist()


def _identities(numbers: Iterable[Any]) -> Hashable:
    """A hashable key for sizes. A traced one counts by its index, since hashing it would fix its value."""
    return tuple([(each.index,) if type(each) is Traced else each for each in numbers])
