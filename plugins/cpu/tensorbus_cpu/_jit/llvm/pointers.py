"""Typed pointers. No access assumes alignment, since weights may lie anywhere in a mapped file."""

from __future__ import annotations

from typing import TypeAlias

from tensorbus_cpu._jit.llvm import bfloat16, half
from tensorbus_cpu._jit.llvm.types import BF16, BOOL, F16, I64, U8, U16, Type
from tensorbus_cpu._jit.llvm.values import Instructions, Operand, Value, minimum, select

Count: TypeAlias = Value | None
"""How many lanes of a vector lie inside the tensor: at least one, or None for all."""

_STORED = {BOOL: U8, F16: U16, BF16: U16}


class Pointer:
    """A pointer in generated code. Offsets count elements.

    float16 is loaded and stored as float32, and a byte of bool as one bit.

    bfloat16 is stored from float32, and is only read as words of two, through a pointer to float32.
    """

    __slots__ = ("_stored", "element", "function", "name")

    def __init__(self, function: Instructions, element: Type, name: str) -> None:
        self.function = function
        self.element = element
        self.name = name
        self._stored = _STORED.get(element, element)

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        index = self.function.index(offset)
        name = self.function.assign(f"getelementptr {self._stored}, {self}, {index}")
        return Pointer(self.function, self.element, name)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load(1)

    def __setitem__(self, offset: Value | int, value: Operand) -> None:
        (self + offset).store(value if isinstance(value, Value) else self._number(value))

    def cast(self, element: Type) -> Pointer:
        return Pointer(self.function, element, self.name)

    def address(self) -> Value:
        return self.function.value(I64, f"ptrtoint {self} to i64")

    def load(self, lanes: int, count: Count = None) -> Value:
        """Load consecutive elements. Lanes past `count` are zero, and their memory is not touched."""
        function, type = self.function, self._stored.times(lanes)
        if count is None:
            return self._from_memory(function.value(type, f"load {type}, {self}, align 1"))
        mask, zeros = function.mask(lanes, count), function.constant(type, 0)
        loaded = function.call(f"llvm.masked.load.{type.suffix}.p0", type, self, "i32 1", mask, zeros)
        return self._from_memory(loaded)

    def gather(self, lanes: int, stride: Value, count: Count = None) -> Value:
        """Load elements that lie `stride` apart. Lanes past `count` repeat the last."""
        raw = self.cast(self._stored)
        vector = Value(self.function, self._stored.times(lanes), "poison")
        for lane in range(lanes):
            vector = vector.with_lane(
                lane, raw[stride * (lane if count is None else minimum(count - 1, lane))]
            )
        return self._from_memory(vector)

    def store(self, value: Value, count: Count = None) -> None:
        """Store a scalar or a vector, or only its first `count` lanes."""
        value = half.narrow(value) if self.element == F16 else value.to(U8) if self.element == BOOL else value
        value = bfloat16.narrow(value) if self.element == BF16 else value
        if value.type.scalar != self._stored:
            raise TypeError(f"cannot store {value.type!r} through a pointer to {self.element!r}")
        if count is None:
            self.function.emit(f"store {value}, {self}, align 1")
        elif "avx512bw" in self.function.target.features:
            mask = self.function.mask(value.type.lanes, count)
            self.function.run(f"llvm.masked.store.{value.type.suffix}.p0", value, self, "i32 1", mask)
        else:
            self.cast(self._stored)._store_by_halves(value, count)

    def _store_by_halves(self, value: Value, count: Value) -> None:
        """One store for each bit of the count. Without mask registers, a masked store is slow or absent."""
        size = value.type.lanes
        while size:
            taken = (count & size).ne(0)
            with self.function.when(taken):
                (self + (count & -2 * size)).store(value.shuffle(range(size)) if size > 1 else value.lane(0))
            if value.type.lanes > size:
                value = (
                    select(taken, value.shuffle(range(size, 2 * size)), value.shuffle(range(size)))
                    if size > 1
                    else value
                )
            size //= 2

    def prefetch(self, *, level: int) -> None:
        """Ask for a cache line in L1 or L2. Any address will do."""
        self.function.run("llvm.prefetch.p0", self, "i32 0", f"i32 {4 - level}", "i32 1")

    def atomic_load(self) -> Value:
        return self.function.value(self.element, f"load atomic {self.element}, {self} seq_cst, align 8")

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Apply `add`, `xchg` or the like, and return the old contents."""
        operand = operand if isinstance(operand, Value) else self._number(operand)
        return self.function.value(self.element, f"atomicrmw {operation} {self}, {operand} seq_cst")

    def compare_and_swap(self, old: Value, new: Value) -> Value:
        """Return whether the contents were `old`, and so are now `new`."""
        pair = self.function.assign(f"cmpxchg {self}, {old}, {new} seq_cst seq_cst")
        return self.function.value(BOOL, f"extractvalue {{{self.element}, i1}} {pair}, 1")

    def _number(self, number: float) -> Value:
        return self.function.constant(self.element, number)

    def _from_memory(self, value: Value) -> Value:
        return half.widen(value) if self.element == F16 else value.to(self.element)
