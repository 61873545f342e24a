"""The shapes that a dynamic model was built for: gears, or a range for each dimension."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tensorbus.plugin import ConfigError, format_shape
from tensorbus_ascend_sim._status import AscendParameterError, Status

DYNAMIC = -1
UNKNOWN_RANK = (-2,)
GEAR_INPUT = "ascend_mbatch_shape_data"
"""The extra input through which ACL picks a gear."""

Dims: TypeAlias = tuple[int, ...]
Ranges: TypeAlias = Sequence[tuple[int, int]]
GearKind: TypeAlias = Literal["dynamic_batch_size", "dynamic_image_size", "dynamic_dims"]

GEAR_KINDS: tuple[GearKind, ...] = ("dynamic_batch_size", "dynamic_image_size", "dynamic_dims")
_FEWEST, _MOST = 2, 100


@dataclass(frozen=True)
class Gears:
    """A model's gears: the few sizes of its dynamic dimensions that it was built for.

    Each of `values` is a batch size, a height and a width, or a size for each dynamic dimension.
    """

    kind: GearKind
    values: tuple[Dims, ...]

    def __post_init__(self) -> None:
        width = {"dynamic_batch_size": 1, "dynamic_image_size": 2}.get(self.kind)
        if not _FEWEST <= len(self.values) <= _MOST:
            raise self._error(f"expected {_FEWEST} to {_MOST} gears, but got {len(self.values)}")
        if len(set(self.values)) < len(self.values):
            raise self._error("a gear is listed twice")
        for gear in self.values:
            if len(gear) != (width or len(self.values[0])) or min(gear, default=0) < 1:
                wanted = width or len(self.values[0])
                raise self._error(f"expected {wanted} positive size(s) in each gear, but got {list(gear)}")

    def __str__(self) -> str:
        separator = "," if self.kind == "dynamic_batch_size" else ";"
        return f"{self.kind} {separator.join(','.join(map(str, gear)) for gear in self.values)}"

    def check(self, shapes: Mapping[str, Dims]) -> None:
        """Raise `ConfigError` unless the gears fill exactly the -1s of these input shapes."""
        open_axes = {
            name: [a for a, dim in enumerate(dims) if dim == DYNAMIC] for name, dims in shapes.items()
        }
        count = sum(map(len, open_axes.values()))
        if not count:
            raise self._error("no input has a dynamic dimension; mark one with -1")
        if self.kind == "dynamic_dims" and count != len(self.values[0]):
            raise self._error(f"the inputs have {count} dynamic dimension(s), a gear {len(self.values[0])}")
        for name, axes in open_axes.items():
            has = f"input {name!r} is {format_shape(shapes[name])}"
            if self.kind == "dynamic_batch_size" and axes not in ([], [0]):
                raise self._error(f"only the first dimension may be dynamic, but {has}")
            if self.kind == "dynamic_image_size" and len(axes) not in (0, 2):
                raise self._error(f"just the height and the width must be dynamic, but {has}")

    def shapes(self, gear: Dims, shapes: Sequence[Dims]) -> list[Dims]:
        """The inputs' shapes in one gear."""
        filled, sizes = [], iter(gear)
        for dims in shapes:
            if self.kind != "dynamic_dims":
                sizes = iter(gear)
            filled.append(tuple(next(sizes, DYNAMIC) if dim == DYNAMIC else dim for dim in dims))
        return filled

    def select(self, declared: Mapping[str, Dims], given: Mapping[str, Dims]) -> Dims:
        """Find the gear in which the `given` inputs have these shapes, or raise `AscendParameterError`."""
        for gear in self.values:
            shapes = dict(zip(declared, self.shapes(gear, list(declared.values())), strict=True))
            if all(shapes[name] == dims for name, dims in given.items()):
                return gear
        found = ", ".join(f"{name!r} {format_shape(dims)}" for name, dims in given.items())
        batch = self.kind == "dynamic_batch_size"
        raise AscendParameterError(
            f"the shapes {found} are none of the model's gears ({self})",
            Status.ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID if batch else Status.ACL_ERROR_GE_SHAPE_INVALID,
        )

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.kind}: {problem}", path=(self.kind,))


def dims_of(shape: Iterable[object] | None) -> Dims:
    """A shape as Ascend writes it: -1 for whatever is not a size."""
    return UNKNOWN_RANK if shape is None else tuple(dim if isinstance(dim, int) else DYNAMIC for dim in shape)


def is_static(shape: Sequence[int]) -> bool:
    """Whether the rank and every size are known."""
    return min(shape, default=0) >= 0


def check_ranges(name: str, ranges: Ranges, shape: Dims) -> None:
    """Raise unless each dimension is within its range. An upper end of -1 is no limit."""
    for axis, ((low, high), size) in enumerate(zip(ranges, shape, strict=False)):
        if size < low or size > high != DYNAMIC:
            raise AscendParameterError(
                f"dimension {axis} of input {name!r} is {size}, but the model was built for {low}~{high}",
                Status.ACL_ERROR_GE_SHAPE_INVALID,
            )
