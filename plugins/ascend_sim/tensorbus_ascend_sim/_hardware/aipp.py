"""AIPP, the unit that turns a picture's bytes into a model's input, as an operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorbus.plugin import Array, Dim, Operator, Symbol, TensorInfo

AIPP = "ascend.Aipp"
YUV420SP, XRGB, RGB, GREY = "YUV420SP_U8", "XRGB8888_U8", "RGB888_U8", "YUV400_U8"
BYTES_PER_PIXEL = {YUV420SP: 1, XRGB: 4, RGB: 3, GREY: 1}

_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Aipp:
    """One input's preprocessing. The fields are the operator's attributes.

    The source is uint8 in NHWC. In YUV420SP, half as many rows of interleaved U and V follow the rows of Y.

    Attributes:
        dtype, channels, channels_last: those of the model's own input.
        swap: exchange R and B, or U and V.
        spare_first: in XRGB, the byte to drop is the first, not the last.
        crop: top, left, height and width. Empty for none.
        matrix, bias: the colour conversion, row by row. Empty for none.
        padding: top, bottom, left and right.
    """

    source_format: str
    dtype: str
    channels: int
    mean: Sequence[int]
    minimum: Sequence[float]
    scale: Sequence[float]
    channels_last: bool = False
    swap: bool = False
    spare_first: bool = False
    crop: Sequence[int] = ()
    matrix: Sequence[int] = ()
    bias: Sequence[int] = ()
    padding: Sequence[int] = (0, 0, 0, 0)
    padding_value: float = 0.0

    def source_shape(self, batch: int, height: int, width: int) -> tuple[int, ...]:
        """The shape of the uint8 input for pictures of this size."""
        rows = height * 3 // 2 if self.source_format == YUV420SP else height
        return batch, rows, width, BYTES_PER_PIXEL[self.source_format]

    def result_shape(self, source: Sequence[Dim]) -> tuple[Dim, ...]:
        batch, height, width, depth = source
        if isinstance(depth, int) and depth != BYTES_PER_PIXEL.get(self.source_format):
            raise ValueError(f"{self.source_format} does not have {depth} bytes for each pixel")
        if self.source_format == YUV420SP:
            height = height * 2 // 3 if isinstance(height, int) else Symbol()
        if self.crop:
            height, width = self.crop[2:]
        top, bottom, left, right = self.padding
        height, width = _longer(height, top + bottom), _longer(width, left + right)
        if self.channels_last:
            return batch, height, width, self.channels
        return batch, self.channels, height, width

    def apply(self, source: Array) -> Array:
        """Preprocess pictures: swap channels, crop, convert colours, normalise and pad."""
        pixels = self._pixels(source)
        if self.crop:
            top, left, height, width = self.crop
            pixels = pixels[:, top : top + height, left : left + width]
        if self.matrix:
            pixels = self._converted(pixels.astype(np.int32))
        result = pixels[..., : self.channels]
        if self.dtype != "uint8":
            result = self._normalised(result)
        if any(self.padding):
            sides = ((0, 0), tuple(self.padding[:2]), tuple(self.padding[2:]), (0, 0))
            result = np.pad(result, sides, constant_values=self.padding_value)
        return (result if self.channels_last else result.transpose(0, 3, 1, 2)).astype(self.dtype, order="C")

    def _pixels(self, source: Array) -> Array:
        """The channels of every pixel, after the swaps."""
        if self.source_format == YUV420SP:
            batch, height, width = source.shape[0], source.shape[1] * 2 // 3, source.shape[2]
            chroma = source[:, height:].reshape(batch, height // 2, width // 2, 2)
            chroma = (chroma[..., ::-1] if self.swap else chroma).repeat(2, axis=1).repeat(2, axis=2)
            return np.concatenate([source[:, :height], chroma], axis=-1)
        if self.source_format == XRGB:
            source = source[..., 1:] if self.spare_first else source[..., :3]
        return source[..., ::-1] if self.swap else source

    def _converted(self, pixels: Array) -> Array:
        matrix, bias = np.array(self.matrix, np.int32).reshape(3, 3).T, np.array(self.bias, np.int32)
        is_from_yuv = self.source_format == YUV420SP
        converted = (pixels - bias) @ matrix >> 8 if is_from_yuv else (pixels @ matrix >> 8) + bias
        return np.asarray(converted.clip(0, 255))

    def _normalised(self, pixels: Array) -> Array:
        mean, minimum, scale = (
            np.array(each[: self.channels], np.float16).astype(np.float32)
            for each in (self.mean, self.minimum, self.scale)
        )
        exact = (pixels.astype(np.float32) - mean - minimum) * scale
        return np.asarray(exact.clip(-_LARGEST_HALF, _LARGEST_HALF), np.float16)


def _longer(size: Dim, extra: int) -> Dim:
    if isinstance(size, int):
        return size + extra
    return Symbol() if extra else size


def _infer(source: TensorInfo, **attributes: Any) -> TensorInfo:
    aipp = Aipp(**attributes)
    return TensorInfo(np.dtype(aipp.dtype), source.shape and aipp.result_shape(source.shape))


def _compute(source: Array, **attributes: Any) -> Array:
    return Aipp(**attributes).apply(source)


AIPP_OPERATOR = Operator(AIPP, _infer, _compute)
