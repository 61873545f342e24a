"""RNN, GRU and LSTM: the loop over time, after the inputs' share of every gate has been computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorbus_cpu._jit.kernel import Argument, Call, Kernel, KernelFunction
from tensorbus_cpu._jit.llvm import F32, Pointer, Type, Value, fma, maths, minimum
from tensorbus_cpu._jit.tensors import View

Cell = Literal["RNN", "GRU", "GRU, linear before reset", "LSTM"]

GATES: dict[Cell, int] = {"RNN": 1, "GRU": 3, "GRU, linear before reset": 3, "LSTM": 4}
PANEL_VECTORS = 4
ROWS = 3
"""Sequences that advance together, and so share each load of the weights."""


class _Sequences(NamedTuple):
    """One item's data. `hidden`, `memory` and each gate are `padded` wide: `size` and more, in whole panels.

    Attributes:
        weights: panels of [size, panel width], gate after gate.
        carried: the hidden state's share of each gate, by row.
        memory: an LSTM's cell state, or a GRU's hidden state after the reset.
    """

    weights: Pointer
    hidden: Pointer
    memory: Pointer
    carried: Pointer
    rows: Value
    size: Value
    padded: Value


class _Strided:
    """A view whose last axis is contiguous. Reads its arguments."""

    def __init__(self, k: KernelFunction, element: Type, rank: int) -> None:
        self._start, self.strides = k.pointer(element), k.integers(rank - 1)

    def __call__(self, *position: Value) -> Pointer:
        pointer = self._start
        for index, stride in zip(position, self.strides, strict=True):
            pointer += index * stride
        return pointer


@dataclass(frozen=True)
class Recurrence(Kernel):
    """Runs a recurrent cell over time. An item is up to `ROWS` sequences in one direction."""

    cell: Cell
    element: Type

    def call(
        self,
        inputs: View,
        weights: View,
        candidate_bias: View,
        scratch: View,
        sequence: View,
        states: Sequence[View],
        reverse: bool,
    ) -> Call:
        """Run in each direction. `states` are each state's first value and then its last.

        Args:
            inputs: their share of the gates with the biases, [time, directions, batch, gates * padded].
            candidate_bias: what a GRU that is linear before the reset adds first, [directions, padded].
            scratch: [directions * batch, gates + 2, padded].
            sequence: the hidden state at every time, [time, directions, batch, size].
            states: [directions, batch, size].
        """
        (time, directions, batch, size), padded = sequence.shape, scratch.shape[-1]
        arguments: list[Argument] = [weights, candidate_bias, scratch]
        for view in (inputs, sequence, *states):
            arguments += [view, *view.strides[:-1]]
        groups = -(-batch // ROWS)
        arguments += [time, batch, groups, size, padded, int(reverse)]
        cycles = time * directions * batch * GATES[self.cell] * padded * (size + 30) / 8
        return Call(self, directions * groups, cycles, arguments)

    def emit(self, k: KernelFunction) -> None:
        gates = GATES[self.cell]
        weights, candidate_bias, scratch = k.pointer(F32), k.pointer(F32), k.pointer(F32)
        inputs, sequence = _Strided(k, F32, 4), _Strided(k, self.element, 4)
        states = [[_Strided(k, self.element, 3) for _ in "ab"] for _ in range(1 + (self.cell == "LSTM"))]
        steps, batch, groups, size, padded, reverse = k.integers(6)

        for item in k.range(k.begin, k.end):
            direction, first = item // groups, item % groups * ROWS
            rows = minimum(batch - first, ROWS)
            hidden = scratch + (direction * batch + first) * (gates + 2) * padded
            memory, carried = hidden + rows * padded, hidden + 2 * rows * padded
            own_weights = weights + direction * gates * padded * size
            own_bias = candidate_bias + direction * padded
            data = _Sequences(own_weights, hidden, memory, carried, rows, size, padded)

            for at in k.range(0, 2 * rows * padded, k.lanes):
                (hidden + at).store(k.vector(F32, 0))
            for row in k.range(0, rows):
                for (initial, _), state in zip(states, (hidden, memory), strict=False):
                    _copy(k, initial(direction, first + row), state + row * padded, size)
            for step in k.range(0, steps):
                time = step + (direction | reverse) * (steps - 1 - 2 * step)
                self._advance(k, data, inputs(time, direction, first), inputs.strides[-1], own_bias)
                for row in k.range(0, rows):
                    _copy(k, hidden + row * padded, sequence(time, direction, first + row), size)
            for row in k.range(0, rows):
                for (_, final), state in zip(states, (hidden, memory), strict=False):
                    _copy(k, state + row * padded, final(direction, first + row), size)

    def _advance(
        self, k: KernelFunction, data: _Sequences, inputs: Pointer, stride: Value, candidate_bias: Pointer
    ) -> None:
        """One step in time. A row's `inputs` lie `stride` after those of the row before."""
        gates, lanes = GATES[self.cell], k.lanes

        def units() -> Iterator[tuple[Value, list[Value], list[Value], Pointer, Pointer]]:
            """Each vector of units: its position, both shares of its gates, and its states."""
            for row in k.range(0, data.rows):
                for at in k.range(0, data.size, lanes):
                    starts = (inputs + row * stride, data.carried + row * gates * data.padded)
                    x, h = ([(p + (g * data.padded + at)).load(lanes) for g in range(gates)] for p in starts)
                    yield (
                        at,
                        x,
                        h,
                        data.hidden + (row * data.padded + at),
                        data.memory + (row * data.padded + at),
                    )

        if self.cell == "GRU":
            self._multiply(k, data, data.hidden, 0, 2)
            for _, x, h, hidden, memory in units():
                memory.store(maths.sigmoid(x[1] + h[1]) * hidden.load(lanes))
            self._multiply(k, data, data.memory, 2, 3)
        else:
            self._multiply(k, data, data.hidden, 0, gates)

        for at, x, h, hidden, memory in units():
            if self.cell == "RNN":
                hidden.store(maths.tanh(x[0] + h[0]))
            elif self.cell == "LSTM":
                admit, emit, keep = (maths.sigmoid(x[gate] + h[gate]) for gate in range(3))
                kept = fma(keep, memory.load(lanes), admit * maths.tanh(x[3] + h[3]))
                memory.store(kept)
                hidden.store(emit * maths.tanh(kept))
            else:
                carried = h[2]
                if self.cell != "GRU":
                    carried = maths.sigmoid(x[1] + h[1]) * (carried + (candidate_bias + at).load(lanes))
                update, candidate = maths.sigmoid(x[0] + h[0]), maths.tanh(x[2] + carried)
                hidden.store(fma(update, hidden.load(lanes), (1.0 - update) * candidate))

    def _multiply(self, k: KernelFunction, data: _Sequences, state: Pointer, first: int, last: int) -> None:
        """A state's share of the gates `first` to `last`."""
        width, row_length = PANEL_VECTORS * k.lanes, GATES[self.cell] * data.padded
        vectors = range(0, width, k.lanes)
        for rows in range(1, ROWS + 1):
            with k.when(data.rows.eq(rows)):
                for column in k.range(first * data.padded, last * data.padded, width):
                    totals = [[k.variable(k.vector(F32, 0)) for _ in vectors] for _ in range(rows)]
                    for unit in k.range(0, data.size):
                        weights = data.weights + (column * data.size + unit * width)
                        for row, line in enumerate(totals):
                            element = state[row * data.padded + unit]
                            for total, at in zip(line, vectors, strict=True):
                                total.value = fma(element, (weights + at).load(k.lanes), total.value)
                    for row, line in enumerate(totals):
                        for total, at in zip(line, vectors, strict=True):
                            (data.carried + (row * row_length + column + at)).store(total.value)


def _copy(k: KernelFunction, source: Pointer, target: Pointer, length: Value) -> None:
    for at, count in k.vectors(length):
        (target + at).store((source + at).load(k.lanes, count), count)
