"""The description of an offline model's inputs, outputs and sizes, for our files and a vendor's."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tensorbus.plugin import DType, format_shape
from tensorbus_ascend_sim._om.gears import DYNAMIC, UNKNOWN_RANK, Dims, Gears, is_static

_BLOCK = 32


def round_up(size: int, block: int) -> int:
    return -(-size // block) * block


def padded(nbytes: int) -> int:
    """The bytes that the device allocates for a tensor: whole blocks of 32 bytes, and one more."""
    return round_up(nbytes, _BLOCK) + _BLOCK


@dataclass(frozen=True)
class TensorDescription:
    """An input or an output.

    Attributes:
        name: its name in the source model.
        shape: with -1 for a dynamic dimension, or `(-2,)` if even the rank is not known.
        format: `NCHW`, `NHWC`, `ND` and so on.
        size: its bytes, in the largest gear or at the top of its ranges. 0 if nothing bounds them.
        padded_size: the bytes that a zero-copy buffer needs. 0 if `size` is unbounded.
        ranges: the lowest and highest size of each dimension, if it has any. -1 is no limit.
        label: the name that ACL reports, which for an output is `node:index` or `node:index:name`.
    """

    name: str
    dtype: DType
    shape: Dims
    format: str = "ND"
    size: int = 0
    padded_size: int = 0
    ranges: tuple[tuple[int, int], ...] = ()
    label: str = ""

    @classmethod
    def of(
        cls,
        name: str,
        dtype: DType,
        shape: Dims,
        format: str = "ND",
        *,
        elements: int | None = None,
        ranges: tuple[tuple[int, int], ...] = (),
        label: str = "",
    ) -> TensorDescription:
        """Describe a tensor, and compute its sizes.

        `elements` is the most that a dynamic tensor holds. By default it follows from `ranges`.
        """
        largest = tuple(high for _, high in ranges) or shape
        if elements is None and is_static(largest):
            elements = math.prod(largest)
        size = (elements or 0) * dtype.itemsize
        return cls(
            name, dtype, shape, format, size, 0 if elements is None else padded(size), ranges, label or name
        )

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    def fits(self, shape: Dims) -> bool:
        """Whether the two shapes agree wherever both are known."""
        return UNKNOWN_RANK in (shape, self.shape) or (
            len(shape) == len(self.shape)
            and all(
                DYNAMIC in (ours, theirs) or ours == theirs
                for ours, theirs in zip(self.shape, shape, strict=True)
            )
        )

    def __str__(self) -> str:
        return f"{self.name!r} {self.dtype.name} {format_shape(self.shape)}"


@dataclass(frozen=True)
class ModelDescription:
    """An offline model's inputs, outputs, gears and memory needs, as its file records them.

    Attributes:
        inputs: its own inputs. With `gears`, ACL lists `ascend_mbatch_shape_data` after them.
        memory_size, weight_size: the bytes of its feature-map block and its weight block.
        target: the target type, such as `MINI`.
        soc: the chip that it was built for, or "" if the file does not say.
        version: the version of its `ModelDef`.
        is_dynamic: whether some shapes are known only in a run. Gears alone do not make it so.
    """

    name: str = "model"
    inputs: tuple[TensorDescription, ...] = ()
    outputs: tuple[TensorDescription, ...] = ()
    gears: Gears | None = None
    memory_size: int = 0
    weight_size: int = 0
    stream_count: int = 0
    event_count: int = 0
    target: str = ""
    soc: str = ""
    version: int = 0
    is_dynamic: bool = False

    def gear_shapes(self, gear: Dims) -> list[Dims]:
        """The inputs' shapes in one of `gears.values`."""
        assert self.gears is not None
        return self.gears.shapes(gear, [tensor.shape for tensor in self.inputs])
