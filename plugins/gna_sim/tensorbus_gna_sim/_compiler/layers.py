"""The compiler's representation of the hardware's layers and their buffers, before quantisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tensorbus.plugin import Array, Node
from tensorbus_gna_sim._arithmetic import Pooling

Kind = Literal["affine", "diagonal", "conv1d", "conv2d", "copy"]
Region = Literal["inputs", "outputs", "scratch", "states", "read-only"]


class Grid(NamedTuple):
    """The range and scale that one of the model's own quantisation nodes sets. `scale` is 1 / its step."""

    low: float
    high: float
    scale: float


@dataclass(eq=False)
class Extent:
    """The range of a buffer or of a layer's sums. Extents that are tied get one scale factor.

    Attributes:
        name: the model's tensor that has this very range.
        covers: tensors whose ranges it is known to include.
    """

    name: str | None = None
    covers: tuple[str, ...] = ()
    grid: Grid | None = None
    low: float = 0.0
    high: float = 0.0
    _tied_to: Extent | None = None

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def leader(self) -> Extent:
        """The representative of all extents that are tied to this one (the root in a union-find)."""
        extent = self
        while extent._tied_to is not None:
            extent._tied_to = extent._tied_to._tied_to or extent._tied_to
            extent = extent._tied_to
        return extent

    def tie(self, other: Extent) -> None:
        """Make two extents share one scale factor."""
        if self.leader is not other.leader:
            self.leader._tied_to = other.leader


class Feed(NamedTuple):
    """How the host fills a buffer: with these elements of one input, where -1 is a zero."""

    position: int
    elements: Array


@dataclass(eq=False)
class Buffer:
    """A contiguous array in device memory.

    While compiling, every element of every buffer has a number of its own. `address` is the first one's.

    Attributes:
        wide: holds a layer's int32 sums, and not int16.
        inside: the buffer of a concatenation that this one is bound into, and at which element.
    """

    address: int
    size: int
    region: Region = "scratch"
    extent: Extent = field(default_factory=Extent)
    wide: bool = False
    inside: tuple[Buffer, int] | None = None
    contents: Array | None = None
    feed: Feed | None = None

    @property
    def addresses(self) -> Array:
        return np.arange(self.address, self.address + self.size)

    @property
    def whole(self) -> Operand:
        return Operand(self, 0, self.size)


class Operand(NamedTuple):
    """A contiguous slice of a buffer, which a layer reads."""

    buffer: Buffer
    offset: int
    size: int


class Part(NamedTuple):
    """The `elements` to gather from one buffer, and the `places` in the result that they go to."""

    buffer: Buffer
    elements: Array
    places: Array


class Function(NamedTuple):
    """One elementwise function of an activation."""

    name: str
    apply: Callable[[Array], Array]
    rises: bool = False
    """Whether it never falls, so that it may swap places with max pooling."""


class Activation(tuple[Function, ...]):
    """Functions that are applied in turn, and become one table of segments."""

    def __call__(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            for function in self:
                x = function.apply(x)
        return x


@dataclass(eq=False)
class Layer:
    """One operation of the hardware. One that is too large stands for several, which each do a part.

    Attributes:
        shape: the shape of the input: [batch, inputs], [batch, height, width, channels], or flat.
        sums_shape: the shape of the result before pooling. Its last axis is what `bias` runs along.
        weights: [outputs, ...] for a product or a convolution. A diagonal layer may read them from a buffer.
        addend: a wide buffer in the bias slot.
        parts: what a copy layer gathers.
    """

    kind: Kind
    output: Buffer
    x: Operand | None = None
    shape: tuple[int, ...] = ()
    sums_shape: tuple[int, ...] = ()
    weights: Array | Operand | None = None
    bias: Array = field(default_factory=lambda: np.zeros(1))
    addend: Buffer | None = None
    strides: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    activation: Activation = field(default_factory=Activation)
    pooling: Pooling | None = None
    parts: tuple[Part, ...] = ()
    sums: Extent = field(default_factory=Extent)
    nodes: dict[Node, None] = field(default_factory=dict)

    @property
    def is_linear(self) -> bool:
        """Whether the output is just constant weights times the input, plus the bias."""
        return isinstance(self.weights, np.ndarray) and not self.activation and self.pooling is None

    @property
    def operands(self) -> list[Operand]:
        """All that the layer reads from buffers."""
        whole = [part.buffer.whole for part in self.parts] + ([self.addend.whole] if self.addend else [])
        return [each for each in (self.x, self.weights) if isinstance(each, Operand)] + whole

    @property
    def products(self) -> int:
        """The number of multiplications in one run."""
        taps = self.weights[0].size if isinstance(self.weights, np.ndarray) else 1
        return math.prod(self.sums_shape) * taps

    @property
    def label(self) -> str:
        names = ",".join(function.name for function in self.activation)
        stages = [f"pwl({names})"] if names else []
        if self.pooling is not None:
            stages.insert(0 if self.pooling.first else 1, f"{self.pooling.mode}-pool")
        return "+".join([self.kind, *stages])
