"""A window that slides over each channel alone, channels last: depthwise convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tensorbus.plugin import Window
from tensorbus_cpu._jit.kernel import Call, Kernel, KernelFunction
from tensorbus_cpu._jit.kernels.expression import Evaluator, Expression, expression_arguments
from tensorbus_cpu._jit.kernels.space import Space, space
from tensorbus_cpu._jit.llvm import (
    F32,
    U64,
    Count,
    Pointer,
    Value,
    Variable,
    fma,
    maths,
    maximum,
    minimum,
    select,
)
from tensorbus_cpu._jit.tensors import View

Combine = Literal["weighted", "sum", "max"]
_MOST_UNROLLED_TAPS = 7
_PIXELS = 8


@dataclass(frozen=True)
class Sliding(Kernel):
    """Depthwise convolution or pooling.

    An item is a few neighbouring pixels of one output row, which share their loads.

    `taps`, `stride` and `dilation` are the window's along the row. A wide window is taken a tap at a time.
    """

    combine: Combine
    taps: int
    stride: int
    dilation: int
    ragged_channels: bool
    epilogue: Expression

    @classmethod
    def of(cls, combine: Combine, window: Window, ragged_channels: bool, epilogue: Expression) -> Sliding:
        taps = window.kernel[-1] if window.kernel[-1] <= _MOST_UNROLLED_TAPS else 1
        return cls(combine, taps, window.strides[-1], window.dilations[-1], ragged_channels, epilogue)

    def call(self, source: View, weights: View | None, results: Sequence[View], window: Window) -> Call:
        """A call on views of [N, C, W] or [N, C, H, W], with dense `weights` of [*taps, C]."""
        vertical = (window.kernel[0], window.strides[0], window.dilations[0], window.begin[0])
        if len(source.shape) == 3:
            source, results = source.unsqueezed(2), [view.unsqueezed(2) for view in results]
            vertical = (1, 1, 1, 0)
        batch, channels, height, width = results[0].shape
        arguments = [
            source,
            weights or source,
            *expression_arguments(results, [view.strides[1] for view in results]),
            space(results, (0, 2)),
            *(view.strides[3] for view in results),
            *(source.strides[0], *source.strides[2:], *source.shape[2:], channels, height, width),
            *(*vertical, window.kernel[-1], window.begin[-1]),
        ]
        items = batch * height * -(-width // _PIXELS) if channels else 0
        return Call(self, items, items * channels * (math.prod(window.kernel) + 4), arguments)

    def emit(self, k: KernelFunction) -> None:
        source, weights = k.pointer(F32), k.pointer(F32)
        epilogue = Evaluator(k, self.epilogue)
        result_rows = Space(k, len(epilogue.origin))
        pixel_strides = k.integers(len(epilogue.origin))
        image_stride, row_stride, column_stride, in_height, in_width, channels, height, width = k.integers(8)
        taps_down, stride_down, dilation_down, pad_top, taps_across, pad_left = k.integers(6)
        sums, padding = k.stack(F32, _PIXELS * k.lanes), k.stack(F32, k.lanes)
        padding.store(k.vector(F32, self._neutral))

        for row, first, last in k.runs(k.begin, k.end, (width + _PIXELS - 1) // _PIXELS):
            top = row % height * stride_down - pad_top
            first_down = (maximum(-top, 0) + dilation_down - 1) // dilation_down
            last_down = minimum((in_height - top + dilation_down - 1) // dilation_down, taps_down)
            window = source + (row // height * image_stride + top * row_stride)
            origin = epilogue.moved(epilogue.origin, result_rows.offsets(row))
            for pixel in k.range(first * _PIXELS, last * _PIXELS, _PIXELS):
                left, present = pixel * self.stride - pad_left, minimum(width - pixel, _PIXELS)
                reach = left + (_PIXELS - 1) * self.stride + (taps_across - 1) * self.dilation
                for inside in k.branch((left >= 0) & (reach < in_width)):
                    border = None if inside else (in_width, padding)
                    for channel, count in k.vectors(channels, ragged=self.ragged_channels):
                        totals = [k.variable(k.vector(F32, self._neutral)) for _ in range(_PIXELS)]
                        for down in k.range(first_down, last_down):
                            line = window + (down * dilation_down * row_stride + channel)
                            for across in [k.index(0)] if self.taps > 1 else k.range(0, taps_across):
                                factors = weights + ((down * taps_across + across) * channels + channel)
                                x = left + across * self.dilation
                                self._add_taps(
                                    k, totals, line, x, column_stride, border, factors, channels, count
                                )
                        for index, total in enumerate(totals):
                            (sums + index * k.lanes).store(total.value)
                        for done in k.range(0, present):
                            offsets = [
                                (pixel + done) * pixel_strides[operand] for operand in epilogue.varying
                            ]
                            pointers = epilogue.moved_varying(origin, offsets)
                            epilogue.store(pointers, channel, count, (sums + done * k.lanes).load(k.lanes))

    @property
    def _neutral(self) -> float:
        return -math.inf if self.combine == "max" else 0.0

    def _add_taps(
        self,
        k: KernelFunction,
        totals: list[Variable],
        line: Pointer,
        left: Value,
        column_stride: Value,
        border: tuple[Value, Pointer] | None,
        weights: Pointer,
        tap_stride: Value,
        count: Count,
    ) -> None:
        """Load each column once, for every pixel that it is a tap of.

        At a `border`, it gives the row's width and the vector that stands for a column outside it.
        """
        uses: dict[int, list[tuple[Variable, int]]] = {}
        for pixel, total in enumerate(totals):
            for tap in range(self.taps):
                uses.setdefault(pixel * self.stride + tap * self.dilation, []).append((total, tap))
        weighted = self.combine == "weighted"
        factors = [(weights + tap_stride * tap).load(k.lanes, count) for tap in range(self.taps * weighted)]
        start = line + left * column_stride
        for column in sorted(uses):
            place = start + column_stride * column
            if border is not None:
                width, padding = border
                inside = (left + column).to(U64) < width.to(U64)  # a negative column wraps round
                place = k.at(select(inside, place.address(), padding.address()), F32)
            value = place.load(k.lanes, count)
            for total, tap in uses[column]:
                if weighted:
                    total.value = fma(value, factors[tap], total.value)
                else:
                    total.value = (
                        total.value + value if self.combine == "sum" else maths.greater_of(total.value, value)
                    )
