"""The geometry of the sliding window of a convolution or a pooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus._graph import Array, Dim, Symbol

_SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """A sliding window, with one entry in each field for each spatial axis.

    Along an axis, output position `o` and tap `k` meet input position `o * stride + k * dilation - begin`.
    In a transposed window, input and output swap places in that formula, and `end` is negative where the
    output goes on past the last tap. `begin`, `end`, `input` and `output` are ints for a static shape;
    otherwise they hold a `Symbol` wherever they depend on one.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    begin: tuple[Any, ...]
    end: tuple[Any, ...]
    input: tuple[Any, ...]
    output: tuple[Any, ...]

    @classmethod
    def of(
        cls,
        attributes: Mapping[str, Any],
        shape: Sequence[Dim],
        weight_shape: Sequence[Dim] | None = None,
        *,
        transposed: bool = False,
    ) -> Window:
        """Resolve a node's attributes against its input's whole shape, [N, C, ...].

        Convolutions also pass the shape of their weights, and ConvTranspose `transposed`.
        Raises `ValueError` if the window does not fit.
        """
        sizes = tuple(shape[2:])
        rank = len(sizes)
        if not rank:
            raise ValueError("the input needs a batch axis, a channel axis and at least one spatial axis")
        kernel = _kernel(attributes, weight_shape, rank)
        strides = _ints(attributes, "strides", rank, 1)
        dilations = _ints(attributes, "dilations", rank, 1)
        auto_pad = attributes.get("auto_pad") or "NOTSET"
        if auto_pad not in ("NOTSET", "VALID", *_SAME):
            raise ValueError(f"auto_pad cannot be {auto_pad!r}")
        pads = _ints(attributes if auto_pad == "NOTSET" else {}, "pads", 2 * rank, 0)
        extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
        axes = zip(sizes, extents, strides, pads[:rank], pads[rank:], strict=True)
        if transposed:
            extra = _ints(attributes, "output_padding", rank, 0)
            wanted = tuple(attributes.get("output_shape") or (None,) * rank)[-rank:]
            if len(wanted) != rank:
                raise ValueError(f"output_shape needs {rank} values")
            resolved = [_spread(*axis, auto_pad, extra[i], wanted[i]) for i, axis in enumerate(axes)]
        else:
            ceil_mode, pooling = bool(attributes.get("ceil_mode")), weight_shape is None
            resolved = [_slide(*axis, auto_pad, ceil_mode, pooling) for axis in axes]
        begin, end, output = zip(*resolved, strict=True)
        return cls(kernel, strides, dilations, begin, end, sizes, output)

    @property
    def extents(self) -> tuple[int, ...]:
        """How many positions the dilated kernel spans."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations, strict=True))

    @property
    def overhang(self) -> tuple[int, ...]:
        """How far the last window reaches past the input. With `ceil_mode` that can be more than `end`."""
        axes = zip(self.output, self.strides, self.extents, self.begin, self.input, strict=True)
        return tuple(max((n - 1) * step + extent - begin - size, 0) for n, step, extent, begin, size in axes)

    def taps_counted(self, with_padding: bool) -> Array:
        """The divisor of an average at each output position. What `ceil_mode` adds never counts."""
        counts = np.ones((), np.float32)
        for axis, (size, begin, end) in enumerate(zip(self.input, self.begin, self.end, strict=True)):
            starts = np.arange(self.output[axis]) * self.strides[axis] - begin
            first, last = (
                (-((starts - border) // self.dilations[axis])).clip(0, self.kernel[axis])
                for border in ((-begin, size + end) if with_padding else (0, size))
            )
            counts = np.multiply.outer(counts, (last - first).astype(np.float32))
        return counts


def _ints(attributes: Mapping[str, Any], name: str, count: int, least: int) -> tuple[int, ...]:
    values = tuple(attributes.get(name) or (least,) * count)
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name} needs {count} values of at least {least}, not {list(values)}")
    return values


def _kernel(attributes: Mapping[str, Any], weight_shape: Sequence[Dim] | None, rank: int) -> tuple[int, ...]:
    stated = attributes.get("kernel_shape")
    actual = None if weight_shape is None else tuple(weight_shape[2:])
    if not stated and not actual:
        raise ValueError("kernel_shape is missing")
    kernel = _ints({"kernel_shape": stated or actual}, "kernel_shape", rank, 1)
    if actual is not None and actual != kernel:
        clash = any(isinstance(dim, int) and dim != taps for dim, taps in zip(actual, kernel, strict=False))
        if clash or len(actual) != rank:
            raise ValueError(f"kernel_shape is {list(kernel)}, but the weights have {list(actual)}")
    return kernel


def _split(total: int, auto_pad: str) -> tuple[int, int]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def _slide(
    size: Dim, extent: int, stride: int, begin: int, end: int, auto_pad: str, ceil_mode: bool, pooling: bool
) -> tuple[Dim, Dim, Dim]:
    """The padding before and after, and the output's size, along one axis."""
    if auto_pad in _SAME:
        output = (size + (stride - 1)) // stride
        if stride == 1 or extent == 1:
            return *_split(extent - 1, auto_pad), output
        if isinstance(size, Symbol):
            return Symbol(), Symbol(), output
        return *_split(max(extent - 1 - (size - 1) % stride, 0), auto_pad), output
    if isinstance(size, Symbol):
        return begin, end, size if stride == 1 and begin + end + 1 == extent else Symbol()
    room = size + begin + end - extent
    if room < 0:
        if size == 0 or (pooling and room == -stride):
            return begin, end, 0
        # A pooling window that overshoots by less than a stride still counts, as in ONNX's shape inference.
        if pooling and room > -stride:
            return begin, end, 1
        raise ValueError(f"a window of {extent} is larger than the padded input of {size + begin + end}")
    if not ceil_mode:
        return begin, end, room // stride + 1
    last = -(-room // stride)
    return begin, end, last if last * stride >= size + begin else last + 1


def _spread(
    size: Dim, extent: int, stride: int, begin: int, end: int, auto_pad: str, extra: int, wanted: int | None
) -> tuple[Dim, Dim, Dim]:
    """The padding before and after, and the output's size, along one axis of a transposed window."""
    if wanted is not None:
        if isinstance(size, Symbol):
            return Symbol(), Symbol(), wanted
        surplus = (size - 1) * stride + extent - wanted
    elif auto_pad in _SAME:
        surplus = extent - stride
    else:
        surplus = begin + end - extra
    if wanted is not None or auto_pad in _SAME:
        begin = _split(max(surplus + extra, 0), auto_pad)[0]
    output = size * stride + (extent - stride - surplus)
    if isinstance(output, int) and output < 0:
        raise ValueError(f"the padding leaves an output of size {output}")
    return begin, surplus - begin, output


def explicit_attributes(attributes: Mapping[str, Any], window: Window, *, transposed: bool) -> dict[str, Any]:
    """The same attributes with the window spelt out, as far as it does not depend on unknown sizes."""
    result = dict(attributes, kernel_shape=window.kernel, strides=window.strides, dilations=window.dilations)
    end = window.end
    if transposed:
        extra = result["output_padding"] = _ints(attributes, "output_padding", len(end), 0)
        end = tuple(pad + more for pad, more in zip(end, extra, strict=True))
    pads = window.begin + end
    if all(isinstance(pad, int) and pad >= 0 for pad in pads):
        if result.get("auto_pad") in _SAME:
            result.pop("ceil_mode", None)
        result.pop("output_shape", None)
        result.update(pads=pads, auto_pad="NOTSET")
    return result


def padded(x: Array, window: Window, fill: Any = 0) -> Array:
    """The input, padded with `fill` until every window lies inside it."""
    overhang = window.overhang
    if not any(window.begin) and not any(overhang):
        return x
    grown = [sum(parts) for parts in zip(window.begin, window.input, overhang, strict=True)]
    result = np.full((*x.shape[:2], *grown), fill, x.dtype)
    result[inside(window.begin, window.input)] = x
    return result


def inside(begin: Sequence[int], sizes: Sequence[int]) -> tuple[Any, ...]:
    """The index of a box in the last axes of an array."""
    return (..., *(slice(start, start + size) for start, size in zip(begin, sizes, strict=True)))


def taps(window: Window, positions: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each tap in row-major order, the index of what it meets in a padded array at all `positions`."""
    axes = zip(window.kernel, window.dilations, window.strides, positions, strict=True)
    slices = [
        [slice(tap * gap, tap * gap + count * stride, stride) for tap in range(size)]
        for size, gap, stride, count in axes
    ]
    return ((..., *index) for index in itertools.product(*slices))
