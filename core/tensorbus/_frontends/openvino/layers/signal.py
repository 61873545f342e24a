"""Converters for Fourier transforms and CTC decoding."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import INT64, LAST, LayerBuilder, Operand
from tensorbus._frontends.openvino.layers.reduction import top
from tensorbus._frontends.openvino.layers.sources import output_type
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dtype, integer, integers, rank


def _resized(b: LayerBuilder, x: Value, axis: int, length: Operand) -> Value:
    """`x`, cut or padded with zeros at the end of `axis` to `length`."""
    return b.op("Pad", x, b.join([0], b.op("Sub", length, b.extent(x, axis))), None, [axis])


def _inverse_real(b: LayerBuilder, half: Value, axis: int, count: int, length: Value) -> Value:
    """The real signal of a `length` from the first half of its spectrum, a tensor of rank `count`."""
    half = _resized(b, half, axis, b.op("Add", b.op("Div", length, 2), 1))
    bins = b.count_to(length)
    mirrored = b.op("Min", bins, b.op("Sub", length, bins))
    is_mirrored = b.op("Reshape", b.op("Less", mirrored, bins), [-1] + [1] * (count - axis - 1))
    conjugate = np.array([1, -1], dtype(half).numpy())
    whole = b.op(
        "Mul",
        b.op("Gather", half, mirrored, axis=axis),
        b.op("Where", is_mirrored, conjugate, abs(conjugate)),
    )
    return b.op("Gather", b.op("DFT", whole, None, axis, inverse=1), 0, axis=-1)


@converts("DFT", "IDFT", "RDFT", "IRDFT")
def _fourier(b: LayerBuilder, x: Value, axes: Value, sizes: Value | None = None) -> Value:
    kind = b.layer.kind
    count = rank(x) - (kind != "rdft")
    along = [axis % count for axis in integers(axes)]
    lengths = [-1] * len(along) if sizes is None else integers(sizes)
    steps = list(zip(along, lengths, strict=True))
    if kind == "rdft":
        x, steps = b.op("Unsqueeze", x, [-1]), steps[::-1]
    for axis, length in steps:
        if kind == "irdft" and axis == along[-1]:
            wanted = b.op("Mul", b.op("Sub", b.extent(x, axis), 1), 2) if length < 0 else b.value([length])
            return _inverse_real(b, x, axis, count + 1, wanted)
        x = x if length < 0 else _resized(b, x, axis, [length])
        x = b.op(
            "DFT",
            x,
            None,
            axis,
            inverse=int(kind[0] == "i"),
            onesided=int(kind == "rdft" and axis == along[-1]),
        )
    return x


def _centred(b: LayerBuilder, window: Value, frame: Value) -> Value:
    spare = b.op("Sub", b.vector(frame), b.extent(window, 0))
    before = b.op("Div", spare, 2)
    return b.op("Pad", window, b.join(before, b.op("Sub", spare, before)))


@converts("STFT")
def _stft(b: LayerBuilder, x: Value, window: Value, frame: Value, step: Value) -> Value:
    signal = b.op("Unsqueeze", x, [-1] if rank(x) == 2 else [0, 2])
    spectra = b.op("STFT", signal, b.scalar(b.cast(step, INT64)), _centred(b, window, frame), onesided=1)
    spectra = b.transpose(spectra, [0, 2, 1, 3]) if b.layer.flag("transpose_frames") else spectra
    return spectra if rank(x) == 2 else b.op("Squeeze", spectra, [0])


@converts("ISTFT")
def _istft(
    b: LayerBuilder, x: Value, window: Value, frame: Value, step: Value, length: Value | None = None
) -> Value:
    width, hop = integer(frame), integer(step)
    frames = _inverse_real(b, x if rank(x) == 4 else b.op("Unsqueeze", x, [0]), 1, 4, b.value([width]))
    if b.layer.flag("normalized"):
        frames = b.op("Mul", frames, math.sqrt(width))
    window = b.op("Reshape", _centred(b, window, frame), [1, -1, 1])
    covered = b.op("Add", b.op("Mul", b.op("Sub", b.extent(frames, 2), 1), hop), width)

    def overlapped(frames: Value) -> Value:
        return b.op(
            "Reshape", b.op("Col2Im", frames, b.join([1], covered), [1, width], strides=[1, hop]), [0, -1]
        )

    weight = overlapped(b.op("Expand", b.op("Mul", window, window), b.extent(frames, 2)))
    signal = b.op(
        "Div", overlapped(b.op("Mul", frames, window)), b.op("Where", b.op("Equal", weight, 0.0), 1.0, weight)
    )
    if margin := width // 2 * b.layer.flag("center"):
        signal = b.op("Slice", signal, [margin], [-margin if length is None else LAST], [1])
    signal = signal if length is None else _resized(b, signal, 1, b.vector(length))
    return signal if rank(x) == 4 else b.op("Squeeze", signal, [0])


def _decoded(
    b: LayerBuilder, scores: Value, lengths: Value, blank: Value | None, merges: bool
) -> tuple[Value, Value]:
    """Greedy CTC decoding: each row's best classes without blanks, padded with -1, and their counts."""
    best, count = b.op("ArgMax", scores, axis=2, keepdims=0), b.extent(scores, 1)
    blank = b.op("Sub", b.extent(scores, 2), 1) if blank is None else b.vector(blank)
    times = b.count_to(count)
    kept = b.op(
        "And", b.op("Less", times, b.op("Unsqueeze", lengths, [1])), b.op("Not", b.op("Equal", best, blank))
    )
    if merges:
        kept = b.op("And", kept, b.op("Not", b.op("Equal", best, b.op("Pad", best, [0, 1, 0, -1], -1))))
    _, order = top(b, b.op("Where", kept, times, b.op("Add", times, count)), count, largest=False)
    classes = b.op("GatherElements", b.op("Where", kept, best, -1), order, axis=1)
    return classes, b.op("ReduceSum", b.cast(kept, INT64), [1], keepdims=0)


@converts("CTCGreedyDecoderSeqLen")
def _decode_by_length(
    b: LayerBuilder, scores: Value, lengths: Value, blank: Value | None = None
) -> list[Value]:
    classes, counts = _decoded(b, scores, b.vector(lengths), blank, b.layer.flag("merge_repeated", True))
    return [
        b.cast(classes, output_type(b, "classes_index_type", "i32")),
        b.cast(counts, output_type(b, "sequence_length_type", "i32")),
    ]


@converts("CTCGreedyDecoder")
def _decode_by_mask(b: LayerBuilder, scores: Value, mask: Value) -> Value:
    gaps = b.op("CumSum", b.cast(b.op("Equal", mask, 0.0), INT64), 0)
    lengths = b.op("ReduceSum", b.cast(b.op("Equal", gaps, 0), INT64), [0], keepdims=0)
    classes, _ = _decoded(
        b, b.transpose(scores, [1, 0, 2]), lengths, None, b.layer.flag("ctc_merge_repeated", True)
    )
    return b.cast(b.op("Unsqueeze", classes, [2, 3]), dtype(scores))
