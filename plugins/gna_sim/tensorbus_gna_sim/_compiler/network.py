"""Build the list of layers, fusing what the hardware does in one.

A tensor is an array of addresses, so reshaping, slicing and joining cost nothing until a layer reads it.
Then it becomes a bind if it lies in one aligned piece, and a copy layer if it does not.
"""

from __future__ import annotations

import bisect
import contextlib
import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorbus.plugin import Array, Node
from tensorbus_gna_sim._compiler.layers import (
    Activation,
    Buffer,
    Extent,
    Feed,
    Function,
    Grid,
    Kind,
    Layer,
    Operand,
    Part,
)
from tensorbus_gna_sim._hardware import ALIGNMENT, Generation

ZERO = 0
"""The address of padding."""

_ALIGNED = ALIGNMENT // 2  # in int16 elements


@dataclass(frozen=True)
class Tensor:
    """A tensor while compiling, as the address of each of its elements.

    `layer` is the layer that makes it, as long as more work may be fused into that layer: while the tensor is
    its whole output and has no other reader. `name` is the model's tensor with the same values.
    """

    addresses: Array
    layer: Layer | None = None
    name: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.addresses.shape

    def shared(self) -> Tensor:
        """The same tensor, marked so that nothing more is fused into its layer."""
        return replace(self, layer=None)

    def arranged(self, addresses: Array) -> Tensor:
        """The same elements in another order or shape."""
        return replace(self, addresses=addresses)

    def __getitem__(self, key: Any) -> Tensor:
        return Tensor(self.addresses[key])


class Network:
    """The layers of one subgraph, in running order.

    Attributes:
        nodes: the nodes being lowered, to which each new or changed layer is attributed.
    """

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.layers: dict[Layer, None] = {}
        self.nodes: tuple[Node, ...] = ()
        self._buffers: list[Buffer] = []
        self._inputs: dict[Buffer, int] = {}
        self._gathered: dict[bytes, Buffer] = {}

    def buffer(self, size: int, **fields: Any) -> Buffer:
        """Create a buffer at the next free address."""
        last = self._buffers[-1] if self._buffers else Buffer(ZERO, 1)
        self._buffers.append(Buffer(last.address + last.size, size, **fields))
        return self._buffers[-1]

    def input(self, position: int, shape: tuple[int, ...], extent: Extent) -> Tensor:
        """Declare an input. It stays on the host, which copies in the elements that each layer reads."""
        buffer = self.buffer(int(np.prod(shape)), extent=extent)
        self._inputs[buffer] = position
        return Tensor(buffer.addresses.reshape(shape), name=extent.name)

    def tensor(self, value: Tensor | Array) -> Tensor:
        """Put a constant in a read-only buffer. A tensor is returned as it is."""
        if isinstance(value, Tensor):
            return value
        buffer = self.buffer(value.size, region="read-only", contents=value.ravel())
        return Tensor(buffer.addresses.reshape(value.shape))

    def emit(self, kind: Kind, x: Tensor, sums_shape: tuple[int, ...], **fields: Any) -> Tensor:
        """Add a layer that reads `x` in C order, and return its result."""
        output = self.buffer(int(np.prod(sums_shape)))
        layer = Layer(kind, output, self.operand(x), x.shape, sums_shape, **fields)
        self.change(layer)
        return Tensor(output.addresses.reshape(sums_shape), layer)

    def change(self, layer: Layer) -> None:
        """Record that the current nodes made or changed a layer, and move it to the end.

        It must run last, since it may now read a newer buffer.
        """
        layer.nodes.update(dict.fromkeys(self.nodes))
        layer.output.extent.name = None
        self.layers.pop(layer, None)
        self.layers[layer] = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Layer]]:
        """Yield a list that, once the block ends, holds the layers that were made in it."""
        layers: list[Layer] = []
        count = len(self.layers)
        yield layers
        layers += itertools.islice(reversed(self.layers), len(self.layers) - count)

    def affine(self, x: Tensor, weights: Array) -> Tensor:
        """`x` [..., inputs] times `weights` [outputs, inputs]."""
        rows = x.arranged(x.addresses.reshape(-1, x.shape[-1]))
        result = self.emit("affine", rows, (rows.shape[0], len(weights)), weights=weights)
        return result.arranged(result.addresses.reshape(*x.shape[:-1], len(weights)))

    def mean(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The mean over `axes`, as an affine layer with one output whose weights are all the same."""
        rows = np.moveaxis(x.addresses, axes, range(-len(axes), 0))
        count = math.prod(x.shape[axis] for axis in axes)
        return self.affine(x.arranged(rows.reshape(-1, count)), np.full((1, count), 1 / count, np.float32))

    def multiply(self, x: Tensor, y: Tensor) -> Tensor:
        return self._diagonal(x, y)

    def scale(self, x: Tensor, gain: Array | float = 1.0, offset: Array | float = 0.0) -> Tensor:
        """`x * gain + offset`, for constants that broadcast."""
        gain, offset = np.asarray(gain, np.float64), np.asarray(offset, np.float64)
        if not self._fold(x, gain, offset):
            if x.layer is not None and x.layer.pooling is None and gain.size == offset.size == 1:
                a, b = gain.item(), offset.item()
                return self.activate(x, Function("Linear", lambda value: value * a + b, a >= 0))
            x = self._diagonal(x)
            self._fold(x, gain, offset)
        return replace(x, name=None)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """`x + y`. One term is kept as int32, and goes in the bias slot of the layer that makes the other."""
        if not _is_summing(x):
            x, y = (y, x) if _is_summing(y) else (self._diagonal(x), y)
        y = y.arranged(_in_memory_order(x, y.addresses))
        if not (_is_summing(y) and _is_run(y.addresses)):
            y = self._diagonal(y, reorder=False)
        assert x.layer is not None and y.layer is not None
        y.layer.output.wide = True
        x.layer.addend, x.layer.sums.name = y.layer.output, None
        self.change(x.layer)
        return replace(x, name=None)

    def activate(self, x: Tensor, *functions: Function) -> Tensor:
        """Apply functions to `x`, in the layer that makes it if possible, and otherwise in a new one."""
        if x.layer is None or (x.layer.pooling is not None and not x.layer.pooling.first):
            x = self._diagonal(x)
        assert x.layer is not None
        x.layer.activation = Activation((*x.layer.activation, *functions))
        self.change(x.layer)
        return replace(x, name=None)

    def quantise(self, x: Tensor, grid: Grid) -> Tensor:
        """Round to the levels of the model's own quantisation, by taking its scale factor."""
        source = self._buffer_at(x.addresses.min()) if x.addresses.min() != ZERO else None
        if source in self._inputs and source is not None and x.addresses.max() < source.address + source.size:
            rounded = self.input(self._inputs[source], (source.size,), Extent(grid=grid))
            return Tensor(rounded.addresses[x.addresses - source.address])
        x = self.activate(x, Function("Quantize", lambda value: value.clip(grid.low, grid.high), True))
        assert x.layer is not None
        x.layer.output.extent.grid = grid
        return x.shared()

    def operand(self, x: Tensor) -> Operand:
        """The tensor's elements in C order, in one aligned piece of device memory."""
        addresses = x.addresses.ravel()
        if addresses[0] != ZERO and _is_run(addresses):
            buffer = self._buffer_at(addresses[0])
            offset = int(addresses[0]) - buffer.address
            if (
                buffer not in self._inputs
                and not offset % _ALIGNED
                and offset + addresses.size <= buffer.size
            ):
                return Operand(buffer, offset, addresses.size)
        key = hashlib.blake2b(addresses.tobytes()).digest()
        if key not in self._gathered:
            self._gathered[key] = self._gather(addresses, x.name)
        return self._gathered[key].whole

    def parts(self, x: Tensor) -> list[Part]:
        """Where in device memory the tensor's elements are. Padding is left out."""
        return [self._on_device(part) for part in self._split(x.addresses.ravel())]

    def bound_buffers(self) -> list[Buffer]:
        """The buffers that lie inside a concatenation."""
        return [buffer for buffer in self._buffers if buffer.inside is not None]

    def _buffer_at(self, address: int) -> Buffer:
        return self._buffers[bisect.bisect(self._buffers, address, key=lambda buffer: buffer.address) - 1]

    def _split(self, addresses: Array) -> list[Part]:
        order = addresses.argsort(kind="stable")
        ordered = addresses[order]
        parts, start = [], int(ordered.searchsorted(ZERO, "right"))
        while start < len(ordered):
            buffer = self._buffer_at(ordered[start])
            end = int(ordered.searchsorted(buffer.address + buffer.size))
            places = np.sort(order[start:end])
            parts.append(Part(buffer, addresses[places] - buffer.address, places))
            start = end
        return parts

    def _fed(self, source: Buffer, elements: Array, name: str | None = None) -> Buffer:
        """Create a buffer that the host fills with these elements of an input."""
        extent = Extent(name or source.extent.name, grid=source.extent.grid)
        feed = Feed(self._inputs[source], elements)
        return self.buffer(elements.size, region="inputs", extent=extent, feed=feed)

    def _on_device(self, part: Part) -> Part:
        if part.buffer not in self._inputs:
            return part
        return Part(self._fed(part.buffer, part.elements), np.arange(part.elements.size), part.places)

    def _gather(self, addresses: Array, name: str | None) -> Buffer:
        """Bring scattered elements into one buffer: through the host, by binds, or with a copy layer."""
        parts = self._split(addresses)
        if len(parts) == 1 and parts[0].buffer in self._inputs:
            elements = np.full(addresses.size, -1)
            elements[parts[0].places] = parts[0].elements
            return self._fed(parts[0].buffer, elements, name)
        parts = [self._on_device(part) for part in parts]
        joined = self.buffer(addresses.size)
        for part in parts:
            part.buffer.extent.tie(joined.extent)
        if sum(part.places.size for part in parts) == joined.size and all(map(_can_bind, parts)):
            for part in parts:
                part.buffer.inside = joined, int(part.places[0])
        else:
            self.change(Layer("copy", joined, sums_shape=(joined.size,), parts=tuple(parts)))
        return joined

    def _diagonal(self, x: Tensor, y: Tensor | None = None, reorder: bool = True) -> Tensor:
        """Add a diagonal layer for `x * y`, or for `x * 1`. It reads `x` in memory order, to save a copy."""
        order = x.addresses.argsort(None, "stable") if reorder else np.arange(x.addresses.size)
        weights = np.ones(1) if y is None else self.operand(y.arranged(y.addresses.ravel()[order]))
        sums = Extent(x.name if y is None else None)
        result = self.emit(
            "diagonal", x.arranged(x.addresses.ravel()[order]), order.shape, weights=weights, sums=sums
        )
        addresses = np.empty_like(order)
        addresses[order] = result.addresses
        return result.arranged(addresses.reshape(x.shape))

    def _fold(self, x: Tensor, gain: Array, offset: Array) -> bool:
        """Fold a gain and an offset into the weights and bias that make `x`, if they vary only by row."""
        layer = x.layer
        if layer is None or not layer.is_linear or (layer.addend is not None and (gain != 1).any()):
            return False
        gains, offsets = (_by_row(x, each, layer.sums_shape[-1]) for each in (gain, offset))
        if gains is None or offsets is None:
            return False
        assert isinstance(layer.weights, np.ndarray)
        if (gains != 1).any():
            layer.weights = layer.weights * gains.reshape(-1, *[1] * (layer.weights.ndim - 1))
        layer.bias, layer.sums.name = layer.bias * gains + offsets, None
        self.change(layer)
        return True


def _is_run(addresses: Array) -> bool:
    return bool((np.diff(addresses.ravel()) == 1).all())


def _is_summing(x: Tensor) -> bool:
    """Whether the tensor is the plain sums of a layer whose bias slot is free."""
    layer = x.layer
    return layer is not None and layer.kind in ("affine", "diagonal") and layer.is_linear and not layer.addend


def _can_bind(part: Part) -> bool:
    """Whether a buffer's producer can write straight into a concatenation."""
    buffer = part.buffer
    is_whole = part.elements.size == buffer.size and _is_run(part.elements) and _is_run(part.places)
    return is_whole and not part.places[0] % _ALIGNED and buffer.inside is None and buffer.contents is None


def _in_memory_order(x: Tensor, values: Array) -> Array:
    """Reorder values, one for each element of `x`, into the order in which its layer writes those."""
    assert x.layer is not None
    ordered = np.empty(x.addresses.size, values.dtype)
    ordered[x.addresses - x.layer.output.address] = values
    return ordered


def _by_row(x: Tensor, values: Array, rows: int) -> Array | None:
    """One value for each row of the layer that makes `x`, or None if the values vary within a row."""
    if values.size == 1:
        return values.reshape(1)
    table = _in_memory_order(x, values).reshape(-1, rows)
    return table[0] if (table == table[0]).all() else None
