"""The base class of kernels, and the calling convention by which they get their arguments."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

from tensorbus.plugin import Array
from tensorbus_cpu._jit.library import Routine
from tensorbus_cpu._jit.llvm import F32, F64, I64, Function, Pointer, Type, Value
from tensorbus_cpu._jit.target import Target
from tensorbus_cpu._jit.tensors import View

Argument: TypeAlias = int | float | View | list[int]

# A launch's table of bases: an address is one of these plus an offset, so a plan can run anywhere.
FAILED, ABSOLUTE, WORKSPACE, FIRST_ARRAY = range(4)


class KernelFunction(Function):
    """A kernel's function under construction, which computes the work items `begin` to `end`.

    Its methods read the arguments, and must be called in the order in which the `Call` lists them.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target, 4)
        arguments, bases, self.begin, self.end = self.parameters
        self._arguments = self.at(arguments, I64)
        self._bases = self.at(bases, I64)
        self._position = 0

    def integer(self) -> Value:
        self._position += 1
        return self._arguments[self._position - 1]

    def integers(self, count: int) -> list[Value]:
        return [self.integer() for _ in range(count)]

    def real(self) -> Value:
        return self.integer().view(F64).to(F32)

    def pointer(self, element: Type) -> Pointer:
        """Read a `View` argument, as a pointer to its first element."""
        return self.at(self._bases[self.integer()] + self.integer(), element)

    def table(self) -> Pointer:
        """Read a list argument, as a pointer to its integers."""
        return self._arguments + self.integer()

    def fail(self) -> None:
        """Stop here, and end the launch with the call's `failure`."""
        self._bases[FAILED] = 1
        self.finish()


class Kernel(Routine):
    """A routine that computes a range of independent work items, so that threads can share a call.

    Its fields are what is compiled in. Sizes that depend on the model's inputs are arguments instead.
    """

    @abstractmethod
    def emit(self, k: KernelFunction) -> None: ...

    def shared_by(self, threads: int) -> Self:
        """The same code, with calls that are cut into items to suit this many threads."""
        return self

    def generate(self, target: Target) -> Function:
        function = KernelFunction(target)
        self.emit(function)
        return function


class Call(NamedTuple):
    """One use of a kernel.

    Attributes:
        items: how many independent pieces of work there are. With none, the kernel is not called.
        cycles: roughly what they cost together, which decides whether threads share them.
        failure: words the error if the kernel fails, given a way to read views.
    """

    kernel: Kernel
    items: int
    cycles: float
    arguments: Sequence[Argument]
    failure: Callable[[Callable[[View], Array]], str] | None = None


def encode(arguments: Sequence[Argument], locate: Callable[[View, int], tuple[int, int]]) -> list[int]:
    """Encode a call's arguments as the 64-bit words that `KernelFunction` reads.

    `locate` gives a view's base and its offset in bytes, and is told the position of that offset.
    """
    words: list[int] = []
    tables = []
    for argument in arguments:
        if type(argument) is int:
            words.append(argument)
        elif isinstance(argument, View):
            words += locate(argument, len(words) + 1)
        elif isinstance(argument, list):
            tables.append((len(words), argument))
            words.append(0)
        elif isinstance(argument, float):
            words += struct.unpack("q", struct.pack("d", argument))
        else:
            words.append(argument)
    for position, table in tables:
        words[position] = len(words)
        words += table
    return words
