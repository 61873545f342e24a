"""Values in registers, with Python's operators. Numbers and scalars widen to match a vector."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from tensorbus_cpu._jit.llvm.types import BOOL, I32, I64, Type
from tensorbus_cpu._jit.target import Target

Operand: TypeAlias = "Value | float"
_Method: TypeAlias = "Callable[[Value, Operand], Value]"


def _arithmetic(floats: str, signed: str, unsigned: str = "", *, reflected: bool = False) -> _Method:
    def method(self: Value, other: Operand) -> Value:
        left, right = unify(other, self) if reflected else unify(self, other)
        opcode = {"f": floats, "i": signed}.get(left.type.kind, unsigned or signed)
        return self.function.value(left.type, f"{opcode} {left}, {right.name}")

    return method


def _comparison(floats: str, signed: str, unsigned: str) -> _Method:
    def method(self: Value, other: Operand) -> Value:
        left, right = unify(self, other)
        test = {"f": f"fcmp {floats}", "i": f"icmp {signed}"}.get(left.type.kind, f"icmp {unsigned}")
        return self.function.value(BOOL.times(left.type.lanes), f"{test} {left}, {right.name}")

    return method


class Value:
    """A scalar or a vector. Integer `//` and `%` round towards zero, and trap on a zero divisor."""

    __slots__ = ("function", "name", "type")

    def __init__(self, function: Instructions, type: Type, name: str) -> None:
        self.function = function
        self.type = type
        self.name = name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth yet: use `when`, `branch` or `select`")

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", reflected=True)
    __floordiv__ = _arithmetic("", "sdiv", "udiv")
    __mod__ = _arithmetic("frem", "srem", "urem")
    __and__ = _arithmetic("", "and")
    __or__ = _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr", "lshr")
    __lt__ = _comparison("olt", "slt", "ult")
    __le__ = _comparison("ole", "sle", "ule")
    __gt__ = _comparison("ogt", "sgt", "ugt")
    __ge__ = _comparison("oge", "sge", "uge")
    eq = _comparison("oeq", "eq", "eq")
    ne = _comparison("une", "ne", "ne")

    def __neg__(self) -> Value:
        return self.function.value(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.type.is_float else select(self < 0, -self, self)

    def is_nan(self) -> Value:
        return self.ne(self)

    def like(self, number: float) -> Value:
        """A constant of this value's type."""
        return self.function.constant(self.type, number)

    def apply(self, intrinsic: str, *others: Operand) -> Value:
        """Call an intrinsic such as `sqrt`, whose operands and result have one type."""
        operands = unify(self, *others)
        type = operands[0].type
        return self.function.call(f"llvm.{intrinsic}.{type.suffix}", type, *operands)

    def to(self, element: Type) -> Value:
        """Convert each lane as C would. A float that the integer type cannot hold gives any value."""
        source, target = self.type, element.times(self.type.lanes)
        if source == target:
            return self
        if target.kind == "b":
            return self.ne(0)
        if source.is_float and target.is_float:
            opcode = "fpext" if target.bits > source.bits else "fptrunc"
        elif target.is_float:
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif source.is_float:
            # Through a wider signed type, so that small types wrap round as they do in C.
            wide = target if target.bits == 64 else Type("i", 64 if target[:2] == ("u", 32) else 32)
            whole = self._convert("fptosi" if wide.kind == "i" else "fptoui", wide.times(source.lanes))
            return self.function.value(whole.type, f"freeze {whole}").to(target)
        elif source.bits == target.bits:
            return Value(self.function, target, self.name)
        else:
            opcode = "trunc" if target.bits < source.bits else "sext" if source.kind == "i" else "zext"
        return self._convert(opcode, target)

    def view(self, element: Type) -> Value:
        """The same bits as lanes of another type."""
        return self._convert("bitcast", element.times(self.type.lanes * self.type.bits // element.bits))

    def _convert(self, opcode: str, target: Type) -> Value:
        return self.function.value(target, f"{opcode} {self} to {target}")

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        return Value(self.function, self.type.times(lanes), "poison").with_lane(0, self).shuffle([0] * lanes)

    def lane(self, index: int) -> Value:
        return self.function.value(self.type.scalar, f"extractelement {self}, i32 {index}")

    def with_lane(self, index: int, scalar: Value) -> Value:
        return self.function.value(self.type, f"insertelement {self}, {scalar}, i32 {index}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes. Those of `other` are numbered after this vector's."""
        second = f"{self.type} poison" if other is None else other
        picks = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.function.value(self.type.times(len(lanes)), f"shufflevector {self}, {second}, {picks}")

    def any(self) -> Value:
        """Whether any lane of a comparison is true."""
        return self.function.call(f"llvm.vector.reduce.or.{self.type.suffix}", BOOL, self)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine all lanes into a scalar, by halves."""
        value = self
        while (half := value.type.lanes // 2) > 1:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return combine(value.lane(0), value.lane(1))


class Instructions:
    """The lines of a function, to which values and pointers add their instructions."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lanes = target.lanes
        self._numbers = itertools.count()
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, type: Type, instruction: str) -> Value:
        return Value(self, type, self.assign(instruction))

    def call(self, callee: str | Value, result: Type, *arguments: object) -> Value:
        """Call an intrinsic by name, or a function by address. A missing intrinsic aborts the process."""
        return self.value(result, self._call(callee, str(result), arguments))

    def run(self, callee: str | Value, *arguments: object) -> None:
        """Like `call`, with no result."""
        self.emit(self._call(callee, "void", arguments))

    def _call(self, callee: str | Value, result: str, arguments: tuple[object, ...]) -> str:
        texts = list(map(str, arguments))
        if isinstance(callee, Value):
            address = self.assign(f"inttoptr {callee} to ptr")
            return f"call {result} {address}({', '.join(texts)})"
        types = [str(a.type) if isinstance(a, Value) else str(a).split()[0] for a in arguments]
        self._declarations[callee] = f"declare {result} @{callee}({', '.join(types)})"
        return f"call {result} @{callee}({', '.join(texts)})"

    def constant(self, type: Type, number: float) -> Value:
        return Value(self, type, type.literal(number))

    def index(self, number: Value | int) -> Value:
        return number.to(I64) if isinstance(number, Value) else self.constant(I64, number)

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self, I32.times(lanes), f"<{', '.join(f'i32 {lane}' for lane in range(lanes))}>")

    def mask(self, lanes: int, count: Value) -> Value:
        """True in the first `count` lanes."""
        return self.lane_numbers(lanes) < count.to(I32)

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def _jump(self, label: str, then_start: str) -> None:
        self._lines += [f"br label %{label}", f"{then_start}:"]

    def _fork(self, condition: Value, taken: str, otherwise: str) -> None:
        self._lines += [f"br {condition}, label %{taken}, label %{otherwise}", f"{taken}:"]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._labels(2)
        self._fork(condition, body, after)
        yield
        self._jump(after, after)


def unify(*operands: Operand) -> list[Value]:
    """Bring operands to one type: that of the values among them, with the most lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    widest = max(values, key=lambda value: value.type.lanes)
    if any(value.type[:2] != widest.type[:2] for value in values):
        raise TypeError(f"operands differ in type: {', '.join(repr(value.type) for value in values)}")
    return [
        operand.splat(widest.type.lanes) if isinstance(operand, Value) else widest.like(operand)
        for operand in operands
    ]


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, by swapping ever larger blocks across its diagonal."""
    square, size, step = list(rows), len(rows), 1
    while step < size:
        low = [size + lane - step if lane & step else lane for lane in range(size)]
        high = [size + lane if lane & step else lane + step for lane in range(size)]
        for row in range(size):
            if not row & step:
                upper, lower = square[row], square[row + step]
                square[row], square[row + step] = upper.shuffle(low, lower), upper.shuffle(high, lower)
        step *= 2
    return square


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    first, second = unify(chosen, otherwise)
    lanes = max(condition.type.lanes, first.type.lanes)
    first, second = first.splat(lanes), second.splat(lanes)
    return condition.function.value(first.type, f"select {condition}, {first}, {second}")


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    """`left * right + addend`, with one rounding where the processor can."""
    first, *rest = unify(left, right, addend)
    return first.apply("fmuladd", *rest)


def maximum(value: Value, bound: Operand) -> Value:
    """The greater of two, in one instruction. A NaN in `value` stays, and one in `bound` is ignored."""
    return select(value < bound, bound, value)


def minimum(value: Value, bound: Operand) -> Value:
    """The lesser of two, in one instruction. A NaN in `value` stays, and one in `bound` is ignored."""
    return select(value > bound, bound, value)
