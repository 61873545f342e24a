"""The data types of a task list, which is the same for all shapes.

A fractal is the block of 16 x 16 elements (16 x 32 in 8-bit types) that the cube, the matrix unit, works on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tensorbus.plugin import Array, DType, Node, Value, info
from tensorbus_ascend_sim._davinci.units import Unit
from tensorbus_ascend_sim._om.description import round_up

Order: TypeAlias = tuple[int, ...]
Format: TypeAlias = Literal["ND", "NC1HWC0", "FRACTAL_NZ", "FRACTAL_Z"]
Place: TypeAlias = Literal["feature map", "weights", "input", "output", "parameter", "shape constant"]

FRACTAL = 16
OFFSET_ALIGNMENT = 512


@dataclass(eq=False)
class Storage:
    """Bytes that one or more tensors are views of.

    Attributes:
        index: the position among the subgraph's inputs, outputs or parameters, or a weight's offset.
        contents: makes a constant, in the type that the model has it in.
    """

    name: str
    place: Place = "feature map"
    index: int = 0
    contents: Callable[[], Array] | None = None


@dataclass(frozen=True, eq=False)
class HeldTensor:
    """A value of the graph as the device holds it.

    Attributes:
        order: its axes as the simulator lays them out, outermost first. This suits the host's kernels.
        format: the chip's layout, which decides its size and cost, and moves no bytes.
        copy: where the chip would hold it, after a conversion that the simulator needs no copy for.
    """

    value: Value
    dtype: DType
    storage: Storage
    order: Order
    format: Format = "ND"
    copy: Storage | None = None

    @property
    def is_constant(self) -> bool:
        return self.storage.contents is not None

    @property
    def is_plain(self) -> bool:
        return self.order == plain_order(self.value)

    def chip_bytes(self, shape: Sequence[int]) -> int:
        """Its size in the chip's format, which fills whole fractals."""
        dims, c0 = list(shape), channel_block(self.dtype)
        blocks = {"NC1HWC0": {1: c0}, "FRACTAL_NZ": {-1: c0, -2: FRACTAL}, "FRACTAL_Z": {0: FRACTAL, 1: c0}}
        for axis, block in blocks.get(self.format, {}).items():
            dims[axis] = round_up(dims[axis], block)
        return math.prod(dims) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Op:
    """One node within a task.

    Attributes:
        converts: it only copies its input to another type or order, for the sake of `node`.
        as_declared: it computes in the model's own types, and not in those that its inputs are held in.
    """

    node: Node
    inputs: tuple[HeldTensor | None, ...]
    outputs: tuple[HeldTensor, ...]
    converts: bool = False
    as_declared: bool = False


@dataclass(frozen=True, eq=False)
class KernelTask:
    """One launch on one unit. Only the last op's results are stored; with no ops, no bytes move.

    Attributes:
        nodes: the nodes that it computes, or converts a tensor for.
        inputs: all that it reads from memory, constants included.
        is_epilogue: it quantises a cube task's result, which the chip does before that leaves the core.
    """

    label: str
    unit: Unit
    nodes: tuple[Node, ...]
    inputs: tuple[HeldTensor, ...]
    outputs: tuple[HeldTensor, ...]
    ops: tuple[Op, ...] = ()
    is_int8: bool = False
    is_custom: bool = False
    is_epilogue: bool = False


@dataclass
class TaskList:
    """A subgraph's tasks in running order, and its weights. `kernels` names what runs each node."""

    tasks: list[KernelTask] = field(default_factory=list)
    weights: list[HeldTensor] = field(default_factory=list)
    weight_size: int = 0
    kernels: dict[Node, str] = field(default_factory=dict)


def plain_order(value: Value) -> Order:
    """The order of a value's axes in a C-contiguous array."""
    return tuple(range(info(value).rank or 0))


def channel_block(dtype: DType) -> int:
    """C0: the channels, or columns, of one fractal."""
    return 2 * FRACTAL if dtype.itemsize == 1 else FRACTAL
