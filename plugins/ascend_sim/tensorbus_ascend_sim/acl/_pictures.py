"""DVPP's pixel formats: where each channel of a picture lies among its bytes."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorbus.plugin import Array
from tensorbus_ascend_sim._status import AscendError, Status

if TYPE_CHECKING:
    from PIL.Image import Image


class Channel(NamedTuple):
    """Where the samples of one colour channel lie in a picture's bytes.

    Attributes:
        offset, step: the first sample's byte in a row, and the bytes from each sample to the next.
        across, down: how many pixels share a sample.
        is_second_plane: its rows follow those of Y.
    """

    offset: int
    step: int
    across: int = 1
    down: int = 1
    is_second_plane: bool = False


@dataclass(frozen=True)
class PixelFormat:
    """A layout of the channels of one of Pillow's modes. `pixel_bytes` are those of the first plane."""

    name: str
    mode: str
    pixel_bytes: int
    channels: tuple[Channel, ...]

    def size(self, width_stride: int, height_stride: int) -> int:
        """The bytes of a picture with these strides."""
        chroma = self.channels[-1]
        rows = -(-height_stride // chroma.down) if chroma.is_second_plane else 0
        return width_stride * height_stride + rows * width_stride * chroma.step // chroma.across


def _semi_planar(name: str, across: int, down: int) -> tuple[PixelFormat, ...]:
    """The two semi-planar formats with this subsampling: with U first, and with V first."""
    luma, first, second = Channel(0, 1), *(Channel(offset, 2, across, down, True) for offset in (0, 1))
    return (
        PixelFormat(f"YUV{name}", "YCbCr", 1, (luma, first, second)),
        PixelFormat(f"YVU{name}", "YCbCr", 1, (luma, second, first)),
    )


def _packed_422(order: str) -> PixelFormat:
    chroma = (Channel(order.index(name), 4, across=2) for name in "UV")
    return PixelFormat(f"packed {order}", "YCbCr", 2, (Channel(order.index("Y"), 2), *chroma))


def _packed(order: str) -> PixelFormat:
    names, mode = ("YUV", "YCbCr") if "Y" in order else (("RGBA", "RGBA") if "A" in order else ("RGB", "RGB"))
    channels = tuple(Channel(order.index(name), len(order)) for name in names)
    return PixelFormat(f"packed {order}", mode, len(order), channels)


PIXEL_FORMATS = (
    PixelFormat("YUV400", "L", 1, (Channel(0, 1),)),
    *_semi_planar("420SP", 2, 2),
    *_semi_planar("422SP", 2, 1),
    *_semi_planar("444SP", 1, 1),
    *map(_packed_422, ("YUYV", "UYVY", "YVYU", "VYUY")),
    *map(_packed, ("YUV", "RGB", "BGR", "ARGB", "ABGR", "RGBA", "BGRA")),
)
"""In the order of ACL's numbers for them."""


@dataclass(frozen=True)
class Picture:
    """A picture in memory. `width_stride` is in bytes, and `data` holds `format.size` of the strides."""

    data: Array
    format: PixelFormat
    width: int
    height: int
    width_stride: int
    height_stride: int

    def read(self) -> Image:
        planes = [
            self._samples(channel, 0, 0, self.width, self.height)
            .repeat(channel.down, axis=0)
            .repeat(channel.across, axis=1)[: self.height, : self.width]
            for channel in self.format.channels
        ]
        image: Image = pillow().merge(self.format.mode, [pillow().fromarray(plane) for plane in planes])
        return image

    def write(self, image: Image, left: int = 0, top: int = 0) -> None:
        """Paste an image at an even place. Other pixels, and the padding, stay as they are."""
        if "RGBA" in (image.mode, self.format.mode) and image.mode != self.format.mode:
            image = image.convert("RGB")
        for channel, band in zip(self.format.channels, image.convert(self.format.mode).split(), strict=True):
            shrunk = band.reduce((channel.across, channel.down))
            self._samples(channel, left, top, *image.size)[...] = np.asarray(shrunk)

    def _samples(self, channel: Channel, left: int, top: int, width: int, height: int) -> Array:
        start, row_bytes = 0, self.width_stride
        if channel.is_second_plane:
            start, row_bytes = row_bytes * self.height_stride, row_bytes * channel.step // channel.across
        start += top // channel.down * row_bytes + left // channel.across * channel.step + channel.offset
        shape = (-(-height // channel.down), -(-width // channel.across))
        return np.ndarray(shape, np.uint8, self.data, start, (row_bytes, channel.step))


def pillow() -> ModuleType:
    """Import `PIL.Image`, or raise `AscendError` with advice if Pillow is not installed."""
    try:
        from PIL import Image
    except ImportError:
        problem = "simulating DVPP needs Pillow: pip install 'tensorbus[data]'"
        raise AscendError(problem, Status.ACL_ERROR_API_NOT_SUPPORT) from None
    return Image
