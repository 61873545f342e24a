"""Symbolic tracing of size arithmetic, so that code which computes with sizes runs once for all of them.

Ordinary Python computes with a `Traced` as with an int. Arithmetic adds an operation to a table. A comparison
gives the plain answer for the present sizes, and records a *guard*: a condition that other sizes must meet
for the code to take the same path. Any other use needs the bare number, which can only be had by *pinning*
it: a guard that it is just that number. A `Traced` is no subclass of int, so not even C code can read it
unseen. Hence, wherever all guards hold, evaluating the table gives what running the code again would.

Integers are kept as polynomials, so that equal sizes are one entry, however each layer works them out.
"""

from __future__ import annotations

import bisect
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorbus._locks import fork_safe_lock

Result = TypeVar("Result")
Binary: TypeAlias = Callable[[Any, Any], Any]
Terms: TypeAlias = dict[tuple[int, ...], int]
"""A polynomial: for each product of entries of the table, its coefficient."""

_MOST_TERMS = 16
_HIGHEST_DEGREE = 12  # repeated squaring must not make numbers that take for ever to compute
_FIRST = operator.itemgetter(0)


class GuardFailed(Exception):
    """A table was evaluated for sizes that break one of its requirements."""


def _total(divide: Binary) -> Binary:
    """Make a division give 0 for a divisor of 0.

    A table is also evaluated where the guard against such a divisor fails. Nobody uses that result.
    """
    return lambda a, b: divide(a, b) if b else 0


def _require(holds: bool, _: object) -> None:
    if not holds:
        raise GuardFailed


_TOTAL = {each: _total(each) for each in (operator.floordiv, operator.mod, operator.truediv)}


def _arithmetic(function: Binary, *, reflected: bool = False) -> Binary:
    """Make an arithmetic method of `Traced`, which adds the operation to the table once."""
    divides = function in _TOTAL

    def method(self: Traced, other: Any) -> Any:
        kind = type(other)
        if kind is int:
            key: Hashable = (function, reflected, other)
        elif kind is Traced:
            key = (function, reflected, other.index, None)
        elif kind is float:
            key = (function, reflected, other.hex())
        else:
            if isinstance(other, int | np.integer):
                return method(self, int(other))
            return function(other, self.pinned()) if reflected else function(self.pinned(), other)
        if divides and not (self if reflected else other):  # which guards against a divisor of 0
            raise ZeroDivisionError("division by zero")
        found = self.results.get(key)
        if found is None:
            a, b = (other, self) if reflected else (self, other)
            if kind is Traced and function is operator.mul and self.degree + other.degree > _HIGHEST_DEGREE:
                return self.pinned() * other.pinned()
            found = self.results[key] = self.table.apply(function, a, b)
        return found

    return method


def _comparison(function: Binary, opposite: Binary) -> Binary:
    """Make a comparison method of `Traced`, which answers for the present sizes and records a guard."""

    def method(self: Traced, other: Any) -> Any:
        table, kind = self.table, type(other)
        if kind is int or kind is float:
            outcome = function(table.numbers[self.index], other)
            key: Hashable = (function, outcome, other)
        elif kind is Traced:
            if other is self:
                return function(0, 0)
            outcome = function(table.numbers[self.index], table.numbers[other.index])
            key = (function, outcome, other.index, None)
        elif isinstance(other, int | np.integer):
            return method(self, int(other))
        elif isinstance(other, np.generic | np.ndarray | float):
            return function(self.pinned(), other)
        else:
            return NotImplemented
        guard = self.results.get(key)
        if guard is None:
            guard = self.results[key] = table.add(function if outcome else opposite, self, other)
        table.guards.add(guard)
        return outcome

    return method


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method of `Traced` that pins the number, and applies `function` to it."""
    return lambda self, *arguments: function(self.pinned(), *arguments)


class Traced:
    """A traced number: entry `index` of a table. It passes for an int, or a float if it has no `terms`."""

    __slots__ = ("degree", "index", "results", "table", "terms")
    __array_ufunc__ = None  # NumPy's scalars then leave arithmetic to the methods below

    def __init__(self, table: FormulaTable, index: int, terms: Terms | None, degree: int) -> None:
        self.table, self.index, self.terms, self.degree = table, index, terms, degree
        self.results: dict[Hashable, Any] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int if self.terms else float

    def pinned(self) -> Any:
        """The plain number. This records a guard that it stays the same."""
        number = self.table.numbers[self.index]
        self.table.pins += self == number
        return number

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, reflected=True)
    __or__ = __ror__ = _arithmetic(operator.or_)
    __and__ = __rand__ = _arithmetic(operator.and_)
    __eq__, __ne__ = _comparison(operator.eq, operator.ne), _comparison(operator.ne, operator.eq)
    __lt__, __ge__ = _comparison(operator.lt, operator.ge), _comparison(operator.ge, operator.lt)
    __gt__, __le__ = _comparison(operator.gt, operator.le), _comparison(operator.le, operator.gt)
    __index__, __int__, __float__ = _pinning(operator.index), _pinning(int), _pinning(float)
    __hash__, __repr__, __format__ = _pinning(hash), _pinning(repr), _pinning(format)
    __pow__, __lshift__, __rshift__ = _pinning(pow), _pinning(operator.lshift), _pinning(operator.rshift)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


class FormulaTable:
    """The traced operations, in an order in which they can be evaluated. Entries are only ever added.

    Attributes:
        variables: the first entries.
        numbers: the value of each entry for the sizes that are being traced.
        guards: the entries that must be true for the code being traced to take the same path.
        pins: how many times a number has been pinned.
    """

    numbers: list[Any]
    guards: set[int]

    def __init__(self, variables: int) -> None:
        self.pins = 0
        self._lock = fork_safe_lock()
        self._constants: list[Any] = [None] * variables  # with a gap for each entry that is computed
        self._constant_at: dict[Hashable, int] = {}
        self._operations: list[tuple[int, Callable[..., Any], int, int | None]] = []
        self._entries: dict[Hashable, Traced] = {}
        self._required: set[int] = set()
        self._atoms = {index: Traced(self, index, {(index,): 1}, 1) for index in range(variables)}
        self.variables = list(self._atoms.values())

    def evaluate(self, numbers: list[Any]) -> list[Any]:
        """Extend a list that starts with the variables' values to all entries, or raise `GuardFailed`."""
        with self._lock:
            done = len(numbers)
            if done < len(self._constants):
                numbers += self._constants[done:]
                first = bisect.bisect_left(self._operations, done, key=_FIRST)
                for entry, function, a, b in self._operations[first:]:
                    numbers[entry] = function(numbers) if b is None else function(numbers[a], numbers[b])
        return numbers

    def record(
        self, numbers: list[Any], function: Callable[..., Result], *arguments: Any
    ) -> tuple[Result, set[int]]:
        """Trace a call at these sizes, and return its result and guards. A `Traced` works only in here."""
        with self._lock:
            self.numbers, self.guards = self.evaluate(numbers), set()
            try:
                return function(*arguments), self.guards
            finally:
                del self.numbers, self.guards

    def require(self) -> None:
        """Turn the guards so far into requirements, at which evaluation stops if they fail."""
        for guard in sorted(self.guards - self._required):
            self._append(None, (_require, guard, guard))
        self._required |= self.guards
        self.guards.clear()

    def call(self, function: Callable[[list[Any]], Any], result: Any) -> int:
        """Add an entry that a pure function computes from the earlier ones. `result` is its present value."""
        return self._append(result, (function, 0, None))

    def integer(self, function: Callable[[list[Any]], int]) -> Traced:
        """Add an integer that a pure function computes from the earlier entries, and return it traced."""
        return self._atom(self.call(function, function(self.numbers)), 1)

    def add(self, function: Binary, a: Any, b: Any) -> int:
        """Add an operation on traced or plain numbers, and return its entry."""
        first, second = self._entry_of(a), self._entry_of(b)
        return self._append(function(self.numbers[first], self.numbers[second]), (function, first, second))

    def apply(self, function: Binary, a: Any, b: Any) -> Any:
        """The result of an operation. It is a plain int if the variables cancel out."""
        left, right = _terms_of(a), _terms_of(b)
        is_integer = left is not None and right is not None and function is not operator.truediv
        terms = _polynomial(function, left, right) if left is not None and right is not None else None
        if terms is not None and len(terms) <= _MOST_TERMS:
            # Cancelling holds where the divisor is 0 too, so it must not be evaluated by dividing.
            if function is operator.floordiv and type(b) is Traced:
                return sum(self._product(factors, count) for factors, count in terms.items())
            return self._with_terms(terms, function, a, b)
        key = (function, self._entry_of(a), self._entry_of(b))
        if key not in self._entries:
            index = self.add(_TOTAL.get(function, function) if type(b) is Traced else function, a, b)
            degree = _degree(function, a, b)
            self._entries[key] = (
                self._atom(index, degree) if is_integer else Traced(self, index, None, degree)
            )
        return self._entries[key]

    def _with_terms(self, terms: Terms, function: Binary, a: Any, b: Any) -> Any:
        if not any(terms):
            return terms.get((), 0)
        if len(terms) == 1:
            [(factors, count)] = terms.items()
            if count == len(factors) == 1:
                return self._atoms[factors[0]]
        key = frozenset(terms.items())
        if key not in self._entries:
            self._entries[key] = Traced(self, self.add(function, a, b), terms, _degree(function, a, b))
        return self._entries[key]

    def _product(self, factors: Iterable[int], result: Any) -> Any:
        for factor in factors:
            result = result * self._atoms[factor]
        return result

    def _atom(self, index: int, degree: int) -> Traced:
        self._atoms[index] = Traced(self, index, {(index,): 1}, degree)
        return self._atoms[index]

    def _entry_of(self, number: Any) -> int:
        if type(number) is Traced:
            return number.index
        key = number if type(number) is int else repr(number)
        if key not in self._constant_at:
            self._constant_at[key] = self._append(number, None)
        return self._constant_at[key]

    def _append(self, number: Any, operation: tuple[Callable[..., Any], int, int | None] | None) -> int:
        index = len(self._constants)
        self._constants.append(None if operation else number)
        self.numbers.append(number)
        if operation:
            self._operations.append((index, *operation))
        return index


def evaluated(items: Iterable[Any], numbers: Sequence[Any]) -> tuple[Any, ...]:
    """The plain values of some numbers, traced or not."""
    return tuple([numbers[item.index] if type(item) is Traced else item for item in items])


def _terms_of(number: Any) -> Terms | None:
    if type(number) is Traced:
        return number.terms
    return ({(): number} if number else {}) if type(number) is int else None


def _degree(function: Binary, *operands: Any) -> int:
    degrees = [operand.degree for operand in operands if type(operand) is Traced]
    return sum(degrees) if function is operator.mul else max(degrees)


def _polynomial(function: Binary, a: Terms, b: Terms) -> Terms | None:
    """The result of an operation on two polynomials, if that is one."""
    terms: Terms = {}
    if function is operator.mul:
        for left, m in a.items():
            for right, n in b.items():
                factors = tuple(sorted(left + right))
                terms[factors] = terms.get(factors, 0) + m * n
    elif function is operator.add or function is operator.sub:
        terms.update(a)
        for factors, count in b.items():
            terms[factors] = function(terms.get(factors, 0), count)
    elif function is operator.floordiv or function is operator.mod:
        quotient = _exact_quotient(a, b)
        return {} if function is operator.mod and quotient is not None else quotient
    else:
        return None
    return {factors: count for factors, count in terms.items() if count}


def _exact_quotient(a: Terms, b: Terms) -> Terms | None:
    """`a / b`, if `b` equals `a` or is a single term that divides every term of `a`."""
    if a == b and b:
        return {(): 1}
    if len(b) != 1:
        return None
    [(removed, divisor)] = b.items()
    if any(count % divisor for count in a.values()):
        return None
    if not removed:
        return {factors: count // divisor for factors, count in a.items()}
    if any(Counter(removed) - Counter(factors) for factors in a):
        return None
    return {tuple((Counter(each) - Counter(removed)).elements()): n // divisor for each, n in a.items()}
