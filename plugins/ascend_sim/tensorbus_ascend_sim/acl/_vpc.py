"""DVPP's VPC unit, which crops, resizes and pastes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorbus_ascend_sim.acl._addresses import Span
from tensorbus_ascend_sim.acl._calls import invalid
from tensorbus_ascend_sim.acl._dvpp import PictureDesc, RoiConfig, StrideRules, picture_of
from tensorbus_ascend_sim.acl._machine import Machine
from tensorbus_ascend_sim.acl._pictures import Picture, pillow

_RULES = StrideRules("VPC", 16, 2, (32, 6), 4096)
_WHOLE_420_RULES = _RULES._replace(largest=8192)  # for an input in NV12 or NV21 that is only resized
_SMALLEST_AREA = (10, 6)
_MOST_SHRINKING, _MOST_ENLARGING = 32, 16
_NEAREST = (2, 4)  # ACL's numbers of interpolations. The others are kinds of bilinear.


class VpcJob(NamedTuple):
    """A checked operation that is ready to queue, with the memory that it reads and writes."""

    run: Callable[[], None]
    reads: Span
    writes: Span


def vpc_job(
    state: Machine,
    source: PictureDesc,
    target: PictureDesc,
    crop: RoiConfig | None = None,
    paste: RoiConfig | None = None,
    interpolation: int = 0,
) -> VpcJob:
    """Check and prepare the scaling of one area to another. A missing area means the whole picture."""
    rules = _WHOLE_420_RULES if crop is None and source.format in (1, 2) else _RULES
    given, reads = picture_of(state, source, "the input picture", rules, write=False)
    result, writes = picture_of(state, target, "the output picture", _RULES, write=True)
    box, to = _box("the crop area", crop, given, 2), _box("the paste area", paste, result, 16)
    size = (to[2] - to[0], to[3] - to[1])
    for side, before, after in zip(
        ("width", "height"), (box[2] - box[0], box[3] - box[1]), size, strict=True
    ):
        if not before / _MOST_SHRINKING <= after <= before * _MOST_ENLARGING:
            raise invalid(
                f"VPC scales by 1/{_MOST_SHRINKING} to {_MOST_ENLARGING}, "
                f"but the {side} goes from {before} to {after}"
            )
    filters = pillow().Resampling
    resampling = filters.NEAREST if interpolation in _NEAREST else filters.BILINEAR

    def run() -> None:
        area = given.read().crop(box)
        bands = [band.resize(size, resampling) for band in area.split()]  # or Pillow would weigh by alpha
        result.write(pillow().merge(area.mode, bands), *to[:2])

    return VpcJob(run, reads, writes)


def _box(
    role: str, area: RoiConfig | None, picture: Picture, left_multiple: int
) -> tuple[int, int, int, int]:
    if area is None:
        area = RoiConfig(0, picture.width - 1, 0, picture.height - 1)
    else:
        area.check(role, picture, left_multiple)
    if area.size[0] < _SMALLEST_AREA[0] or area.size[1] < _SMALLEST_AREA[1]:
        raise invalid(
            f"VPC needs at least {_SMALLEST_AREA[0]} x {_SMALLEST_AREA[1]} pixels, "
            f"but {role} has {area.size[0]} x {area.size[1]}"
        )
    return area.left, area.top, min(area.right + 1, picture.width), min(area.bottom + 1, picture.height)
