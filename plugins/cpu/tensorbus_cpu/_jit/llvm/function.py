"""A function under construction, and its control flow.

A generated loop is a Python `for` whose body runs once, to write the loop's body. A Python loop over a plain
`range` therefore unrolls. Never `break` or `return` out of a generated loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorbus_cpu._jit.llvm.pointers import Count, Pointer
from tensorbus_cpu._jit.llvm.types import I64, Type
from tensorbus_cpu._jit.llvm.values import Instructions, Operand, Value, maximum, minimum, select
from tensorbus_cpu._jit.target import Target


class Variable:
    """A value that changes in a loop or a branch. It ends up in a register."""

    def __init__(self, function: Function, initial: Value) -> None:
        self._function = function
        self._type = initial.type
        self._slot = function.allocate(str(initial.type))
        self.value = initial

    @property
    def value(self) -> Value:
        return self._function.value(self._type, f"load {self._type}, ptr {self._slot}")

    @value.setter
    def value(self, value: Value) -> None:
        if value.type != self._type:
            raise TypeError(f"cannot assign {value.type!r} to a variable of {self._type!r}")
        self._function.emit(f"store {value}, ptr {self._slot}")


class Function(Instructions):
    """A function whose `parameters` and result are 64-bit integers, addresses included."""

    def __init__(self, target: Target, parameters: int) -> None:
        super().__init__(target)
        self._allocations: list[str] = []
        self.parameters = [Value(self, I64, f"%p{index}") for index in range(parameters)]

    def module(self, name: str) -> str:
        """The finished function as the text of a module."""
        header = f"define i64 @{name}({', '.join(map(str, self.parameters))}) nounwind {{"
        body = [*self._allocations, *self._lines, "ret i64 0"]
        return "\n".join([*self._declarations.values(), header, *body, "}"])

    # Values and memory

    def vector(self, element: Type, number: float) -> Value:
        """A constant vector of the target's width, with this number in every lane."""
        return self.constant(element.times(self.lanes), number)

    def variable(self, initial: Value | int) -> Variable:
        return Variable(self, initial if isinstance(initial, Value) else self.index(initial))

    def fill(self, value: Value, count: Count, filler: Operand) -> Value:
        """Replace the lanes past `count`."""
        return value if count is None else select(self.mask(value.type.lanes, count), value, filler)

    def at(self, address: Value, element: Type) -> Pointer:
        """A pointer to elements of a type at an integer address."""
        return Pointer(self, element, self.assign(f"inttoptr {address} to ptr"))

    def allocate(self, what: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._allocations.append(f"{name} = alloca {what}")
        return name

    def stack(self, element: Type, size: int | Value) -> Pointer:
        """Uninitialised scratch for this thread. Keep it to some tens of kilobytes."""
        if isinstance(size, Value):
            return Pointer(self, element, self.assign(f"alloca {element}, {size}, align 64"))
        return Pointer(self, element, self.allocate(f"[{size} x {element}], align 64"))

    # Control flow

    def finish(self, result: Value | int = 0) -> None:
        """Return from the generated function."""
        self._lines += [f"ret {self.index(result)}", f"{self._labels(1)[0]}:"]

    def branch(self, condition: Value | bool) -> Iterator[bool]:
        """Write both sides of an `if`: yields True, then False. A plain bool needs only its own side."""
        if isinstance(condition, bool):
            yield condition
            return
        taken, otherwise, after = self._labels(3)
        self._fork(condition, taken, otherwise)
        yield True
        self._jump(after, otherwise)
        yield False
        self._jump(after, after)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = self._labels(3)
        self._jump(test, test)
        self._fork(condition(), body, after)
        yield
        self._jump(test, after)

    def range(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """A generated counting loop. Yields its index once, to write the body."""
        counter = self.variable(start)
        body, after = self._labels(2)
        self._fork(counter.value < stop, body, after)
        index = counter.value
        yield index
        counter.value = following = index + step
        self._lines += [f"br {following < stop}, label %{body}, label %{after}", f"{after}:"]

    def vectors(self, length: Value, *, ragged: bool = True) -> Iterator[tuple[Value, Count]]:
        """Cover `length` elements with whole vectors, then a partial one. Yields start and count."""
        whole = length & -self.lanes
        for start in self.range(0, whole, self.lanes):
            yield start, None
        if ragged:
            with self.when(whole < length):
                yield whole, length - whole

    def runs(self, begin: Value, end: Value, width: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Cut the cells `begin` to `end` of a grid by rows. Yields a row, and where it starts and stops."""
        for row in self.range(begin // width, (end + width - 1) // width):
            first = row * width
            yield row, maximum(begin - first, 0), minimum(end - first, width)
