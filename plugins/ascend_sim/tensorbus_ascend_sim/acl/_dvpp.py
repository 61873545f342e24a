"""The descriptions that a script gives DVPP, the image processor, and the checks of their rules."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tensorbus_ascend_sim._om.description import round_up
from tensorbus_ascend_sim._status import Status
from tensorbus_ascend_sim.acl._addresses import Block, DecodedPicture, Span
from tensorbus_ascend_sim.acl._calls import invalid
from tensorbus_ascend_sim.acl._machine import Machine
from tensorbus_ascend_sim.acl._pictures import PIXEL_FORMATS, Picture, PixelFormat
from tensorbus_ascend_sim.acl._sanitiser import Misuse


@dataclass(eq=False)
class ChannelDesc:
    mode: int = 0
    is_open: bool = False


@dataclass(eq=False)
class PictureDesc:
    """A picture's description. `block` is what `data` lay in when it was given."""

    data: int = 0
    size: int = 0
    format: int = 1
    width: int = 0
    height: int = 0
    width_stride: int = 0
    height_stride: int = 0
    ret_code: int = 0
    block: Block | None = None


@dataclass(eq=False)
class BatchPictureDesc:
    handles: list[int] = field(default_factory=list)


@dataclass(eq=False)
class ResizeConfig:
    interpolation: int = 0


@dataclass(eq=False)
class JpegeConfig:
    level: int = 100


@dataclass(eq=False)
class RoiConfig:
    """A region of interest in a picture. All four bounds are inclusive."""

    left: int
    right: int
    top: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left + 1, self.bottom - self.top + 1

    def check(self, role: str, picture: Picture, left_multiple: int = 2) -> None:
        bounds = f"left {self.left}, right {self.right}, top {self.top} and bottom {self.bottom}"
        if self.left % left_multiple or self.top % 2 or not (self.right % 2 and self.bottom % 2):
            left = "an even left" if left_multiple == 2 else f"a left that is a multiple of {left_multiple}"
            raise misaligned(
                f"{role} needs {left}, an even top and an odd right and bottom, but has {bounds}"
            )
        width, height = round_up(picture.width, 2), round_up(picture.height, 2)
        if not (0 <= self.left < self.right < width and 0 <= self.top < self.bottom < height):
            raise invalid(f"{role}, with {bounds}, is no part of {picture.width} x {picture.height} pixels")


class StrideRules(NamedTuple):
    """The alignment and the sizes that one of DVPP's units requires of a picture. Widths are in pixels."""

    unit: str
    width_multiple: int
    height_multiple: int
    smallest: tuple[int, int]
    largest: int

    def check_alignment(self, role: str, format: PixelFormat, desc: PictureDesc) -> None:
        for side, stride, multiple, least in (
            ("width", desc.width_stride, self.width_multiple, desc.width * format.pixel_bytes),
            ("height", desc.height_stride, self.height_multiple, desc.height),
        ):
            multiple *= format.pixel_bytes if side == "width" else 1
            if stride % multiple or stride < least:
                raise misaligned(
                    f"{self.unit} needs the {side} stride of {role} to be a multiple of {multiple} and at "
                    f"least {least}, such as {round_up(least, multiple)}, but it is {stride}"
                )

    def check_size(self, what: str, width: int, height: int) -> None:
        narrowest, lowest = self.smallest
        if not (narrowest <= width <= self.largest and lowest <= height <= self.largest):
            raise invalid(
                f"{self.unit} takes {narrowest} x {lowest} to {self.largest} x {self.largest} pixels, "
                f"but {what} has {width} x {height}"
            )


def misaligned(problem: str) -> Misuse:
    return Misuse("alignment", problem, Status.ACL_ERROR_INVALID_PARAM)


def pixel_format(
    number: int, role: str, allowed: range | tuple[int, ...] = range(len(PIXEL_FORMATS))
) -> PixelFormat:
    """The pixel format with this ACL number. Raises `AscendError` unless it is `allowed`."""
    if number not in allowed:
        names = ", ".join(f"{each} ({PIXEL_FORMATS[each].name})" for each in allowed)
        raise invalid(f"the format of {role} is {number}, but must be one of {names}")
    return PIXEL_FORMATS[number]


def device_span(
    state: Machine, address: int, size: int, role: str, *, write: bool, known: Block | None = None
) -> Span:
    """Check an access by DVPP and return its bytes, with a warning if they are host memory."""
    if size <= 0:
        raise invalid(f"the size of {role} is {size}")
    span = state.addresses.span(address, size, role, write=write, known=known)
    if not (span.on_device or state.shares_memory):
        state.sanitiser.warn(
            "host-access", f"{role} is host memory, which DVPP reaches only in the run mode `device`"
        )
    return span


def check_room(role: str, format: PixelFormat, strides: tuple[int, int], size: int) -> None:
    """Raise `Misuse` unless `size` bytes hold a picture with this format and these strides."""
    if size < (needed := format.size(*strides)):
        raise Misuse(
            "out-of-bounds",
            f"{role} has a size of {size:,} bytes, but {format.name} with strides of {strides[0]} x "
            f"{strides[1]} takes {needed:,}",
            Status.ACL_ERROR_INVALID_PARAM,
        )


def picture_of(
    state: Machine, desc: PictureDesc, role: str, rules: StrideRules, *, write: bool
) -> tuple[Picture, Span]:
    """Check a description against a unit's rules, and find its memory."""
    format, strides = pixel_format(desc.format, role), (desc.width_stride, desc.height_stride)
    if min(desc.width, desc.height) <= 0:
        raise invalid(f"{role} has {desc.width} x {desc.height} pixels")
    rules.check_alignment(role, format, desc)
    rules.check_size(f"{role}, with its padding,", strides[0] // format.pixel_bytes, strides[1])
    check_room(role, format, strides, desc.size)
    span = device_span(state, desc.data, format.size(*strides), role, write=write, known=desc.block)
    if not write and span.block is not None and span.block.decoded is not None:
        _compare_strides(state, desc, role, span.block.decoded)
    return Picture(span.data, format, desc.width, desc.height, *strides), span


def _compare_strides(state: Machine, desc: PictureDesc, role: str, decoded: DecodedPicture) -> None:
    """Warn if a picture's strides differ from those that the decoder wrote it with, which shears it."""
    is_same = (desc.data, round_up(desc.width, 2), round_up(desc.height, 2)) == decoded[:3]
    if is_same and (desc.width_stride, desc.height_stride) != decoded.strides:
        state.sanitiser.warn(
            "alignment",
            f"{role} has strides of {desc.width_stride} x {desc.height_stride}, but the JPEG decoder wrote "
            f"it with {decoded.strides[0]} x {decoded.strides[1]}",
        )
