"""Convolution and pooling: which of the hardware's forms a node fits, and lowering it to that."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tensorbus.plugin import Array, Node, Refusal, Window, attributes, info, op_name
from tensorbus_gna_sim._arithmetic import Pooling
from tensorbus_gna_sim._compiler.layers import Extent, Kind
from tensorbus_gna_sim._compiler.network import ZERO, Network, Tensor
from tensorbus_gna_sim._hardware import MODEL_BYTES, Generation, ImageLimits

POOLS = frozenset({"MaxPool", "AveragePool", "GlobalMaxPool"})
_MOST_ROUNDED_TERMS = 9  # of a pooled sum on 3.5, which rounds each term to the result's own steps

Form = Literal["along width", "along height", "image", "pointwise"]


@dataclass(frozen=True)
class Geometry:
    """A node's window over height and width. Sizes are symbols, or None, while they are not known."""

    window: Window
    channels: Any
    filters: Any
    pools: bool

    @classmethod
    def of(cls, node: Node) -> Geometry | None:
        """The geometry of a convolution or pooling node, or None if too little of its shapes is known."""
        x, *rest = (info(value).shape for value in node.inputs if value is not None)
        pools, given = op_name(node) in POOLS, attributes(node)
        weights = None if pools else rest[0]
        if x is None or (weights is None and not pools):
            return None
        if len(x) > 4:
            raise Refusal(f"slides along at most 2 axes, not {len(x) - 2}")
        if op_name(node).startswith("Global"):
            if not _known(*x[2:]):
                return None
            given = {"kernel_shape": x[2:], "strides": x[2:]}
        window = Window.of(given, x, weights)
        if len(x) == 3:
            filler = {"begin": 0, "end": 0}
            window = Window(**{name: (filler.get(name, 1), *axes) for name, axes in vars(window).items()})
        if weights is None:
            return cls(window, x[1], x[1], pools)
        return cls(window, weights[1] * given.get("group", 1), weights[0], pools)

    def padded(self, axis: int) -> Any:
        return self.window.input[axis] + self.window.begin[axis] + self.window.end[axis]

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides, with the kernel's size along any axis on which the window never moves."""
        window = self.window
        return tuple(
            k if n == 1 else s for k, s, n in zip(window.kernel, window.strides, window.output, strict=True)
        )


def forms(node: Node, generation: Generation) -> list[Form]:
    """The hardware's forms of convolution that may fit the node, best first.

    The list is empty while too little of the shapes is known. Raises `Refusal` if no form fits.
    """
    geometry = Geometry.of(node)
    if geometry is None:
        return []
    window = geometry.window
    _check_window(node, geometry)
    candidates: list[Form] = []
    for form, still in (("along width", 0), ("along height", 1)):
        size = window.input[still] if geometry.pools else window.output[still]
        if size == 1 or not _known(size):
            candidates.append(form)  # type: ignore[arg-type]
    is_padded = any(pad != 0 for pad in (*window.begin, *window.end))
    image = generation.image
    candidates.insert(0 if is_padded and image and image.pads else len(candidates), "image")
    if window.kernel == (1, 1) and not geometry.pools:
        candidates.append("pointwise")
    fitting, reasons = [], []
    for form in candidates:
        try:
            if form == "image":
                _check_image(geometry, generation)
            else:
                _check_flat(geometry, generation, form)
            fitting.append(form)
        except Refusal as refusal:
            reasons.append(refusal)
    if not fitting:
        raise reasons[0]
    return fitting


def convolution(network: Network, node: Node, x: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
    """Lower a Conv to the best form that it fits."""
    geometry, form = Geometry.of(node), forms(node, network.generation)[0]
    assert geometry is not None
    window, image = geometry.window, network.generation.image
    addresses, filters = _channels_last(x.addresses), _channels_last(_in_one_group(weights, x.shape[1]))
    pads: tuple[int, ...] = (0, 0)
    if form == "image" and image is not None and _pads_itself(window, image):
        pads = window.begin
    else:
        border = ((0, 0), *zip(window.begin, window.end, strict=True), (0, 0))
        addresses = np.pad(addresses, border, constant_values=ZERO)
    strides = geometry.strides
    if form != "image":
        addresses, filters = (_flattened(each, form, window.kernel) for each in (addresses, filters))
        strides = 1, (1 if form == "pointwise" else strides[form == "along width"])
    counts = window.output if form == "image" else (1, math.prod(window.output))
    shape = (len(addresses), *counts, len(filters))
    result = network.emit(
        _kind(form), x.arranged(addresses), shape, weights=filters, strides=strides, pads=pads
    )
    result = result if bias is None else network.scale(result, offset=bias)
    return result.arranged(_channels_first(result.addresses, node))


def pooling(network: Network, node: Node, x: Tensor) -> Tensor:
    """Lower a pooling node.

    The hardware pools only as a stage of a convolution: the one that makes `x`, or else a new one with
    identity weights.
    """
    geometry, generation = Geometry.of(node), network.generation
    assert geometry is not None
    mode: Literal["max", "sum"] = "max" if "Max" in op_name(node) else "sum"
    kernel, strides = geometry.window.kernel, geometry.strides
    if mode == "sum" and not generation.flat.pools_first and math.prod(kernel) > _MOST_ROUNDED_TERMS:
        image = x.addresses.reshape(*x.shape[:2], *geometry.window.input)
        patches = np.lib.stride_tricks.sliding_window_view(image, kernel, (2, 3))[
            :, :, :: strides[0], :: strides[1]
        ]
        if 2 * patches.size > MODEL_BYTES:
            raise Refusal(f"holds at most {MODEL_BYTES:,} bytes, but these windows need {2 * patches.size:,}")
        return network.mean(Tensor(patches), (4, 5))
    choices = []
    for form in forms(node, generation):
        axes = slice(None, None, -1 if form == "along height" else 1)
        addresses = _channels_last(x.addresses)
        source = x.arranged(addresses.swapaxes(1, 2) if form == "along height" else addresses)
        first = form != "image" and generation.flat.pools_first
        stage = Pooling(mode, geometry.window.kernel[axes], geometry.strides[axes], first)
        choices.append(
            (not _can_pool(source, _kind(form), stage), form, source, stage, geometry.window.output[axes])
        )
    alone, form, source, stage, counts = min(choices, key=lambda choice: choice[0])
    if alone:
        unit = np.eye(geometry.channels, dtype=np.float32)[:, None, None, :]
        source = network.emit(
            _kind(form), source, source.shape, weights=unit, strides=(1, 1), pads=(0, 0), sums=Extent(x.name)
        )
    layer = source.layer
    assert layer is not None
    if mode == "sum":
        network.scale(source, 1 / math.prod(stage.window))
    network.change(layer)
    shape = (source.shape[0], *stage.counts(source.shape[1:3]), source.shape[3])
    layer.pooling, layer.output = stage, network.buffer(math.prod(shape))
    if mode == "max":  # what is activated before pooling has to fit too
        layer.output.extent.covers = (x.name,) if x.name else ()
    wanted = layer.output.addresses.reshape(shape)[:, : counts[0], : counts[1]]
    result = Tensor(_channels_first(wanted, node), layer)
    return result if wanted.shape == shape else replace(result, layer=None)


def _in_one_group(weights: Array, channels: int) -> Array:
    """Expand grouped filters with zeros to span all channels, since the hardware has no groups."""
    filters, own, *kernel = weights.shape
    if own == channels:
        return weights
    if 2 * filters * channels * math.prod(kernel) > MODEL_BYTES:
        raise Refusal(
            f"holds at most {MODEL_BYTES:,} bytes, and these filters need more once they span all groups"
        )
    groups = channels // own
    dense = np.zeros((filters, groups, own, *kernel), weights.dtype)
    dense[np.arange(filters), np.arange(filters) // (filters // groups)] = weights
    return dense.reshape(filters, channels, *kernel)


def _kind(form: Form) -> Kind:
    return "conv2d" if form == "image" else "conv1d"


def _can_pool(x: Tensor, kind: Kind, stage: Pooling) -> bool:
    """Whether a pooling stage can be fused into the convolution that makes `x`."""
    layer = x.layer
    if layer is None or (layer.kind, layer.pooling, layer.sums_shape) != (kind, None, x.shape):
        return False
    if not np.array_equal(x.addresses.ravel(), layer.output.addresses):
        return False
    if stage.mode == "sum":
        return not layer.activation
    return not stage.first or all(function.rises for function in layer.activation)


def _channels_last(array: Array) -> Array:
    return (array[:, :, None] if array.ndim == 3 else array).transpose(0, 2, 3, 1)


def _channels_first(addresses: Array, node: Node) -> Array:
    batch, channels, *sizes = info(node.outputs[0]).static_shape
    return np.moveaxis(addresses.reshape(batch, *sizes, channels), -1, 1)


def _flattened(array: Array, form: Form, kernel: tuple[int, ...]) -> Array:
    """Reshape to [batch, 1, positions, elements]. The axis that the window stays on joins the channels."""
    if form == "pointwise":
        return array.reshape(len(array), 1, -1, array.shape[3])
    rows = array[:, : kernel[0]].swapaxes(1, 2) if form == "along width" else array[:, :, : kernel[1]]
    return rows.reshape(len(rows), 1, rows.shape[1], -1)


def _pads_itself(window: Window, limits: ImageLimits) -> bool:
    is_small = _known(*window.begin) and all(p < k for p, k in zip(window.begin, window.kernel, strict=True))
    return limits.pads and window.begin == window.end and is_small


def _known(*sizes: object) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _at_most(value: object, most: int, what: str, generation: Generation) -> None:
    if isinstance(value, int) and value > most:
        raise Refusal(f"generation {generation.name} takes at most {most} {what}, not {value}")


def _size(sizes: tuple[object, ...]) -> str:
    return "x".join(map(str, sizes))


def _check_window(node: Node, geometry: Geometry) -> None:
    window = geometry.window
    if window.extents != window.kernel:
        raise Refusal(f"takes a dilation of 1, not {max(window.dilations)}")
    for stride, taps in zip(geometry.strides, window.kernel, strict=True):
        if stride > taps:
            raise Refusal(f"takes a stride no larger than the kernel, {taps}, not {stride}")
    if geometry.pools:
        if any(_known(pad) and pad for pad in (*window.begin, *window.end)):
            raise Refusal(f"pools with a padding of 0, not {[*window.begin, *window.end]}")
        if "Average" in op_name(node) and _known(*window.input) and any(window.overhang):
            raise Refusal(f"averages whole windows only, but the last is {max(window.overhang)} short")


def _check_flat(geometry: Geometry, generation: Generation, form: Form) -> None:
    window, limits = geometry.window, generation.flat
    moving = int(form == "along width")
    if geometry.pools:
        _at_most(window.kernel[moving], limits.pooling, "positions in a 1D pooling window", generation)
    taps = geometry.channels * (1 if geometry.pools else math.prod(window.kernel))
    across = geometry.padded(1) if form == "pointwise" else window.kernel[1 - moving]
    _at_most(taps, limits.taps, "taps (kernel times channels) in a 1D convolution", generation)
    _at_most(geometry.filters, limits.filters, "filters in a 1D convolution", generation)
    inputs = geometry.padded(moving) * across * geometry.channels
    _at_most(inputs, limits.inputs, "inputs (length times channels) to a 1D convolution", generation)


def _check_image(geometry: Geometry, generation: Generation) -> None:
    window, limits = geometry.window, generation.image
    if limits is None:
        raise Refusal(
            f"generation {generation.name} slides along 1 axis only, but this {_size(window.kernel)} window "
            f"slides along both of {_size(window.input)}; 2D needs generation 3.0 or 3.5"
        )
    for axis, name, (least, most) in ((0, "height", limits.height), (1, "width", limits.width)):
        size = window.input[axis] if _pads_itself(window, limits) else geometry.padded(axis)
        if _known(size) and not least <= size <= most:
            raise Refusal(f"generation {generation.name} takes a 2D {name} of {least} to {most}, not {size}")
    _at_most(geometry.channels, limits.kernels[-1][0], "channels in 2D", generation)
    _at_most(geometry.filters, limits.filters, "filters in 2D", generation)
    if geometry.pools:
        _at_most(max(window.kernel), limits.pooling, "positions along a 2D pooling window", generation)
        if limits.square_pooling and window.kernel[0] != window.kernel[1]:
            raise Refusal(f"generation {generation.name} pools square windows, not {_size(window.kernel)}")
    elif _known(geometry.channels):
        _, height, width = next(row for row in limits.kernels if geometry.channels <= row[0])
        if window.kernel[0] > height or window.kernel[1] > width:
            raise Refusal(
                f"generation {generation.name} takes a kernel of at most {height}x{width} on "
                f"{geometry.channels} channels, not {_size(window.kernel)}"
            )
