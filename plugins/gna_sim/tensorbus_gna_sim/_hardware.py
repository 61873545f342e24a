"""What each generation of the hardware can do."""

from __future__ import annotations

from dataclasses import dataclass

ALIGNMENT = 64
PAGE = 4096
DESCRIPTOR_BYTES = 128
MODEL_BYTES = 256 << 20

INPUT_MULTIPLE = 8
MOST_INPUTS = 65528
MOST_OUTPUTS = 65535
MOST_BATCH = 8
MOST_SEGMENTS = 128

Span = tuple[int, int]


@dataclass(frozen=True)
class FlatLimits:
    """The limits of the 1D convolution, which slides over a flat list of inputs."""

    inputs: int
    taps: int
    filters: int
    pooling: int
    pools_first: bool


@dataclass(frozen=True)
class ImageLimits:
    """The limits of the 2D convolution.

    Each row of `kernels` is a number of channels, and the largest kernel height and width for up to that
    many.
    """

    height: Span
    width: Span
    filters: int
    kernels: tuple[tuple[int, int, int], ...]
    pooling: int
    square_pooling: bool
    pads: bool
    multiple: int  # of channels and of filters


@dataclass(frozen=True)
class Generation:
    """The limits and the speed of one generation. `layers` is the most that a model may have."""

    name: str
    layers: int
    macs_per_cycle: int
    activations_per_cycle: int
    chunks: tuple[int, ...]  # how many inputs an affine layer sums between clamps, for a batch of 1 to 8
    flat: FlatLimits
    image: ImageLimits | None
    int8_filters: bool = False


_CHUNKS_2 = (12288, 6144, 4032, 3072, 2400, 2016, 1728, 1536)
_CHUNKS_3 = tuple(64 * (256 // batch) for batch in range(1, MOST_BATCH + 1))
_KERNELS_3 = ((48, 7, 7), (64, 7, 5), (80, 7, 4), (120, 7, 3), (384, 7, 1))

GENERATIONS = {
    "2.0": Generation("2.0", 4096, 48, 1, _CHUNKS_2, FlatLimits(MOST_INPUTS, 768, 65532, 6, True), None),
    "3.0": Generation(
        "3.0",
        8192,
        64,
        16,
        _CHUNKS_3,
        FlatLimits(MOST_INPUTS, 768, 8192, 6, True),
        ImageLimits((16, 384), (16, 240), 1024, _KERNELS_3, 3, square_pooling=True, pads=False, multiple=8),
    ),
    # Intel published neither the speed nor the buffer of 3.5, so those are taken from 3.0.
    "3.5": Generation(
        "3.5",
        8192,
        64,
        16,
        _CHUNKS_3,
        FlatLimits(65535, 2048, 8192, 255, False),
        ImageLimits(
            (1, 65535),
            (1, 65535),
            8192,
            ((1024, 255, 256),),
            255,
            square_pooling=False,
            pads=True,
            multiple=1,
        ),
        int8_filters=True,
    ),
}
