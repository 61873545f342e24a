"""DVPP's JPEG decoder and encoder."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tensorbus.plugin import Array
from tensorbus_ascend_sim._hardware.chips import Chip
from tensorbus_ascend_sim._om.description import round_up
from tensorbus_ascend_sim._status import Status
from tensorbus_ascend_sim.acl._addresses import DecodedPicture
from tensorbus_ascend_sim.acl._calls import invalid
from tensorbus_ascend_sim.acl._dvpp import (
    PictureDesc,
    StrideRules,
    check_room,
    device_span,
    picture_of,
    pixel_format,
)
from tensorbus_ascend_sim.acl._machine import Machine
from tensorbus_ascend_sim.acl._pictures import Picture, pillow
from tensorbus_ascend_sim.acl._sanitiser import Misuse, call_site
from tensorbus_ascend_sim.acl._streams import Stream

if TYPE_CHECKING:
    from PIL.Image import Image

_ENCODER = StrideRules("the JPEG encoder", 16, 1, (32, 32), 8192)
_DECODED_FORMATS = range(7)
_ENCODED_FORMATS = (1, 2, 7, 8, 9, 10)
_HEADER_BYTES = 4096


@contextlib.contextmanager
def opened_jpeg(data: Array, role: str = "the data") -> Iterator[Image]:
    """Open a JPEG with Pillow. Any failure to read it, also within the block, raises `AscendError`."""
    module = pillow()
    try:
        with module.open(io.BytesIO(data.tobytes()), formats=["JPEG"]) as image:
            yield image
    except module.UnidentifiedImageError:
        raise invalid(f"{role} is no JPEG: it starts with {data[:8].tobytes()!r}") from None
    except (OSError, module.DecompressionBombError) as error:
        raise invalid(f"{role} is a JPEG that cannot be decoded: {error}") from None


def decoded_size(image: Image, format_number: int, chip: Chip) -> int:
    """The bytes of the decoded picture, with the decoder's own strides."""
    format = pixel_format(format_number, "the decoded picture", _DECODED_FORMATS)
    return format.size(*_own_strides(image, _decoder(chip)))


def decode(state: Machine, address: int, size: int, desc: PictureDesc, stream: Stream) -> None:
    """Queue the decoding. The JPEG is read in its turn, since a copy ahead on the stream may bring it."""
    role, rules, site = "the output picture", _decoder(state.context().card.chip), call_site()
    format, given = pixel_format(desc.format, role, _DECODED_FORMATS), dataclasses.replace(desc)
    if given.width_stride or given.height_stride:
        rules.check_alignment(role, format, given)
    source = device_span(state, address, size, "the JPEG", write=False)
    target = device_span(state, given.data, given.size, role, write=True, known=given.block)

    def run() -> None:
        with opened_jpeg(source.data, f"the data given at {site}") as image:
            rules.check_size(f"the JPEG given at {site}", *image.size)
            own, strides = _own_strides(image, rules), (given.width_stride, given.height_stride)
            # AclLite gives a 310P wider strides than its buffer holds, and relies on the chip's own.
            if strides[0] < own[0] or strides[1] < own[1] or format.size(*strides) > given.size:
                strides = own
            check_room(f"{role} given at {site}", format, strides, given.size)
            even = _with_even_sides(image.convert("YCbCr"))
        Picture(target.data, format, *even.size, *strides).write(even)
        desc.width, desc.height = even.size
        desc.width_stride, desc.height_stride = strides
        if target.block is not None:
            target.block.decoded = DecodedPicture(given.data, *even.size, strides)

    state.run(run, [source], [target], stream)
    stream.wait(stream.issued)  # so that the next call finds the same description in every run


def encoded_size(desc: PictureDesc) -> int:
    """An upper bound on the bytes of a JPEG of this picture."""
    if min(desc.width, desc.height) <= 0:
        raise invalid(f"the picture has {desc.width} x {desc.height} pixels")
    return 4 * round_up(desc.width, 16) * round_up(desc.height, 16) + _HEADER_BYTES


def encode(
    state: Machine, desc: PictureDesc, address: int, size_address: int, quality: int, stream: Stream
) -> None:
    """Queue the encoding. `size_address` leads to the capacity, which the JPEG's length replaces."""
    role, site = "the input picture", call_site()
    is_packed = pixel_format(desc.format, role, _ENCODED_FORMATS).pixel_bytes > 1
    picture, source = picture_of(state, desc, role, _ENCODER, write=False)
    _ENCODER.check_size(role, picture.width, picture.height)
    length = state.addresses.span(size_address, 4, "the pointer to the size", write=True)
    target = device_span(state, address, int(length.data.view(np.uint32)[0]), "the output", write=True)

    def run() -> None:
        file = io.BytesIO()
        picture.read().save(file, "JPEG", quality=quality, subsampling="4:2:2" if is_packed else "4:2:0")
        jpeg = np.frombuffer(file.getvalue(), np.uint8)
        if jpeg.size > target.data.size:
            problem = (
                f"the JPEG takes {jpeg.size:,} bytes, but the output given at {site} has {target.data.size:,}"
            )
            raise Misuse("out-of-bounds", problem, Status.ACL_ERROR_INVALID_PARAM)
        target.data[: jpeg.size] = jpeg
        length.data.view(np.uint32)[0] = jpeg.size

    state.run(run, [source], [target, length], stream)


def _decoder(chip: Chip) -> StrideRules:
    return StrideRules(f"the JPEG decoder of {chip.name}", chip.jpeg_width_stride, 16, (32, 32), 8192)


def _own_strides(image: Image, rules: StrideRules) -> tuple[int, int]:
    return round_up(image.width, rules.width_multiple), round_up(image.height, rules.height_multiple)


def _with_even_sides(image: Image) -> Image:
    """Pad an image to an even width and height, by repeating its last column or row."""
    pixels = np.pad(np.asarray(image), ((0, image.height % 2), (0, image.width % 2), (0, 0)), "edge")
    even: Image = pillow().frombytes(image.mode, pixels.shape[1::-1], pixels.tobytes())
    return even
