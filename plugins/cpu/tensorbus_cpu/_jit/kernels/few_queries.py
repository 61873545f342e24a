"""Attention for a few queries, as in decoding. It is `Attention` with the lanes of a vector along the keys.

The heads that share a key take each block of keys in turn, so memory is read once for all of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.attention import LOWEST, Horizon
from tensorbus_cpu._jit.kernels.decoding import fixed_vectors
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import F32, Count, Function, Pointer, Value, fma, maths, maximum, minimum, select
from tensorbus_cpu._jit.tensors import View

_KEYS = 64
_LINE = 16


@dataclass(frozen=True)
class FewQueryAttention(Kernel):
    """Fused attention for a few queries, with vectors along the keys.

    An item is one query of each of the `heads` that share their keys. The rest is as in `Attention`.
    """

    heads: int
    depth: int
    columns: int
    scores: Expression
    zeroes_nan: bool
    window: int | None = None

    def call(
        self,
        queries: View,
        keys: View,
        values: View,
        target: View,
        operands: Sequence[View],
        bounds: Sequence[View] = (),
    ) -> Call:
        """As `Attention.call`. The last axis of the batch counts the heads."""
        *batch, _, count, _ = target.shape
        views, length = [queries, keys, values, target, *operands], keys.shape[-2]
        arguments = [
            *views[:3],
            *expression_arguments(views[3:], [view.strides[-1] for view in views[3:]]),
            *bounds,
            space([*views, *bounds[:1]], range(len(batch))),
            *(view.strides[-2] for view in views[1:3]),
            *(stride for view in (queries, *views[3:]) for stride in view.strides[-3:-1]),
            *(count, length),
        ]
        items = math.prod(batch) * count
        return Call(
            self, items, items * length * ((self.heads + 4) * (self.depth + self.columns) // 16), arguments
        )

    def emit(self, k: KernelFunction) -> None:
        matrices = [k.pointer(F32) for _ in range(3)]
        scores = Evaluator(k, self.scores)
        horizon = Horizon(k, self.window)
        batches = Space(k, 3 + len(scores.origin) + horizon.is_causal)
        key_stride, value_stride = k.integers(2)
        strides = [k.integers(2) for _ in range(1 + len(scores.origin))]
        count, length = k.integers(2)
        room = self.columns + -self.columns % k.lanes
        results, weights = k.stack(F32, self.heads * room), k.stack(F32, _KEYS)
        peaks, totals = k.stack(F32, self.heads), k.stack(F32, self.heads)

        for group, first, last in k.runs(k.begin, k.end, count):
            offsets = horizon.enter(batches.offsets(group))
            queries, keys, values, *origin = scores.moved([*matrices, *scores.origin], offsets)
            for query in k.range(first, last):
                for head in k.range(0, self.heads):
                    peaks[head], totals[head] = LOWEST, 0.0
                for at in k.range(0, self.heads * room, k.lanes):
                    (results + at).store(k.vector(F32, 0))
                low, high = horizon.keys(query, query + 1, length)

                for start in k.range(low, high, _KEYS):
                    block = minimum(high - start, _KEYS)
                    key_rows, value_rows = keys + start * key_stride, values + start * value_stride
                    for head in k.range(0, self.heads):
                        own, *row = scores.moved(
                            [queries, *origin], [head * a + query * b for a, b in strides]
                        )
                        earlier = peaks[head]
                        highest = k.variable(earlier.splat(k.lanes))
                        for at, present in k.vectors(block):
                            products = self._products(k, own, key_rows + at * key_stride, key_stride, present)
                            score = k.fill(
                                scores.evaluate(row, start + at, present, products), present, -math.inf
                            )
                            (weights + at).store(score)
                            highest.value = maximum(highest.value, score)  # a NaN spreads through the sum
                        peaks[head] = peak = highest.value.fold(maximum)
                        fading = maths.exp_of_negative((earlier - peak).splat(k.lanes))
                        total = k.variable(k.vector(F32, 0))
                        for at in k.range(0, block, k.lanes):
                            (weights + at).store(
                                power := maths.exp_of_negative((weights + at).load(k.lanes) - peak)
                            )
                            total.value += power
                        totals[head] = fma(totals[head], fading.lane(0), total.value.fold(Value.__add__))
                        self._add_values(
                            k, weights, value_rows, value_stride, block, results + head * room, fading
                        )

                for head in k.range(0, self.heads):
                    target = origin[0] + (head * strides[1][0] + query * strides[1][1])
                    valid = totals[head] > 0.0 if self.zeroes_nan else length > 0
                    for column, lanes in fixed_vectors(k, 0, self.columns):
                        mean = (results + (head * room + column)).load(k.lanes) / totals[head]
                        (target + column).store(select(valid, mean, 0.0), lanes)

    def _products(self, k: Function, query: Pointer, keys: Pointer, stride: Value, present: Count) -> Value:
        """The query times a vector's worth of keys. Spare lanes repeat the last key."""
        parts = [
            (at, count, (query + at).load(k.lanes, count)) for at, count in fixed_vectors(k, 0, self.depth)
        ]
        sums = []
        for lane in range(k.lanes):
            key, total = keys + stride * (lane if present is None else minimum(present - 1, lane)), None
            for at, count, factor in parts:
                if at % _LINE == 0 and present is None:
                    (key + stride * _KEYS + at).prefetch(level=2)
                vector = (key + at).load(k.lanes, count)
                total = vector * factor if total is None else fma(vector, factor, total)
            assert total is not None
            sums.append(total)
        even, odd = (range(first, 2 * k.lanes, 2) for first in (0, 1))
        while len(sums) > 1:  # each round halves the lanes that one key has
            sums = [
                a.shuffle(even, b) + a.shuffle(odd, b) for a, b in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    def _add_values(
        self,
        k: Function,
        weights: Pointer,
        values: Pointer,
        stride: Value,
        rows: Value,
        sums: Pointer,
        kept: Value,
    ) -> None:
        """`sums` becomes the weighted sum of the values, plus its old contents times `kept`."""
        vectors = list(fixed_vectors(k, 0, self.columns))
        for first in range(0, len(vectors), 8):
            group = vectors[first : first + 8]
            totals = [k.variable((sums + at).load(k.lanes) * kept) for at, _ in group]
            for row in k.range(0, rows):
                value, weight = values + row * stride, weights[row]
                for (at, count), total in zip(group, totals, strict=True):
                    if at % _LINE == 0:
                        (value + stride * _KEYS + at).prefetch(level=2)
                    total.value = fma(weight, (value + at).load(k.lanes, count), total.value)
            for (at, _), total in zip(group, totals, strict=True):
                (sums + at).store(total.value)
