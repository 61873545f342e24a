"""Reads images and sound as arrays, and cuts streams into frames."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensorbus._data.settings import AudioSettings, FrameSettings, ImageSettings, require
from tensorbus._graph import Array
from tensorbus.errors import InputError, TensorbusError

Dims = Sequence[int | None]
"""A model input's shape, with None for a dynamic dimension."""

_AUDIO_BLOCK = 1 << 16


def read_image(path: Path, settings: ImageSettings, wanted: Dims) -> Array:
    """One image without a batch axis: as bytes if nothing is subtracted or divided, else as floats."""
    pillow, operations = require("PIL.Image", "reading images"), require("PIL.ImageOps", "reading images")
    dims = list(wanted[-3:]) if len(wanted) >= 3 else [None] * 3
    layout = settings.layout or ("nhwc" if dims[2] in (1, 3) and dims[0] not in (1, 3) else "nchw")
    channels, height, width = dims if layout == "nchw" else (dims[2], dims[0], dims[1])
    if settings.size:
        height, width = settings.size[0], settings.size[-1]
    colours = settings.channels or ("grey" if channels == 1 else "rgb")
    with _decoding("an image"), pillow.open(path) as opened:
        image = operations.exif_transpose(opened)
        if image.mode.startswith("I;16"):  # converting would clip, not scale
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L" if colours == "grey" else "RGB")
    if height or width:
        size = (width or max(round(image.width * (height or 1) / image.height), 1),
                height or max(round(image.height * (width or 1) / image.width), 1))  # fmt: skip
        smooth = pillow.Resampling.BILINEAR
        if settings.fit == "letterbox":
            image = operations.pad(image, size, smooth, color=(settings.fill,) * len(image.getbands()))
        else:
            image = (
                operations.fit(image, size, smooth) if settings.fit == "crop" else image.resize(size, smooth)
            )
    pixels: Array = np.atleast_3d(np.asarray(image))[:, :, :: -1 if colours == "bgr" else 1]
    if (settings.mean, settings.scale) != ((0,), (1,)):
        if not {len(settings.mean), len(settings.scale)} <= {1, pixels.shape[2]}:
            raise InputError(f"expected one mean and one scale, or {pixels.shape[2]} of each")
        pixels = (pixels - np.array(settings.mean, np.float32)) / np.array(settings.scale, np.float32)
    return pixels.transpose(2, 0, 1) if layout == "nchw" else pixels


def read_sound(path: Path, settings: AudioSettings) -> Iterator[Array]:
    """A sound file in blocks, mixed down to one channel."""
    soundfile = require("soundfile", "reading sound")
    with _decoding("sound"), soundfile.SoundFile(path) as sound:
        if settings.sample_rate not in (None, sound.samplerate):
            raise InputError(f"expected {settings.sample_rate} Hz, but got {sound.samplerate} Hz")
        for block in sound.blocks(_AUDIO_BLOCK, dtype="float32", always_2d=True):
            yield block.mean(axis=1) * np.float32(settings.scale)


def frames(blocks: Iterator[Array], settings: FrameSettings | None) -> Iterator[Array]:
    """Cut a stream along its first axis; zeros fill the last frame. Without settings it is one frame."""
    if settings is None:
        yield np.concatenate(list(blocks) or [np.empty(0, np.float32)])
        return
    size, hop = settings.size, settings.hop or settings.size
    pending: Array | None = None
    start = covered = 0
    for block in blocks:
        pending = block if pending is None else np.concatenate([pending, block])
        while start + size <= len(pending):
            yield pending[start : start + size]
            start, covered = start + hop, start + size
        done = min(start, len(pending))
        pending, start, covered = pending[done:], start - done, covered - done
    if pending is not None and len(pending) > max(start, covered):
        rest = pending[start:]
        yield np.concatenate([rest, np.zeros((size - len(rest), *rest.shape[1:]), rest.dtype)])


@contextlib.contextmanager
def _decoding(what: str) -> Iterator[None]:
    try:
        yield
    except TensorbusError:
        raise
    except Exception as error:  # decoders raise many types for a damaged file
        raise InputError(f"expected {what}, but decoding failed: {error!r}") from error
