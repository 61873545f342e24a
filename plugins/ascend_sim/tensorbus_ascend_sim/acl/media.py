"""`acl.media`: DVPP's calls for pictures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensorbus.plugin import Array
from tensorbus_ascend_sim.acl import _jpeg, _transfers
from tensorbus_ascend_sim.acl._calls import bare, call, calls_of, invalid, not_simulated
from tensorbus_ascend_sim.acl._dvpp import (
    BatchPictureDesc,
    ChannelDesc,
    JpegeConfig,
    PictureDesc,
    ResizeConfig,
    RoiConfig,
)
from tensorbus_ascend_sim.acl._machine import machine
from tensorbus_ascend_sim.acl._streams import Stream
from tensorbus_ascend_sim.acl._vpc import VpcJob, vpc_job

_UINT32 = range(2**32)
_LARGEST_BATCH = 256

# Memory


@call(0)
def dvpp_malloc(size: int, /) -> tuple[int, int]:
    state = machine()
    return state.allocate(size, state.context().card).start, 0


@call()
def dvpp_free(dev_ptr: int, /) -> int:
    return _transfers.free(machine(), dev_ptr, on_device=True)


# Descriptions and configs


def _define(name: str, convention: Callable[[Any], Any], function: Callable[..., Any]) -> None:
    """Define the call `dvpp_NAME` in this module."""
    function.__name__ = function.__qualname__ = f"dvpp_{name}"
    globals()[function.__name__] = convention(function)


def _define_field(noun: str, kind: type, field: str, allowed: range) -> None:
    def set_value(handle: int, value: int, /) -> int:
        if value not in allowed:
            raise invalid(f"the {field} must be from {allowed[0]} to {allowed[-1]}, not {value}")
        setattr(machine().handles.get(handle, kind), field, value)
        return 0

    def get_value(handle: int, /) -> int:
        return int(getattr(machine().handles.get(handle, kind), field))

    _define(f"set_{noun}_{field}", call(), set_value)
    _define(f"get_{noun}_{field}", bare(0), get_value)


def _define_object(noun: str, kind: type, **fields: range) -> None:
    """Define dvpp_create_NOUN, dvpp_destroy_NOUN, and dvpp_set_NOUN_FIELD and dvpp_get_NOUN_FIELD."""

    def destroy(handle: int, /) -> int:
        machine().handles.destroy(handle, kind)
        return 0

    _define(f"create_{noun}", bare(0), lambda: machine().handles.add(kind()))
    _define(f"destroy_{noun}", call(), destroy)
    for field, allowed in fields.items():
        _define_field(noun, kind, field, allowed)


_define_object("channel_desc", ChannelDesc, mode=_UINT32)
_define_object("resize_config", ResizeConfig, interpolation=range(5))
_define_object("jpege_config", JpegeConfig, level=range(101))
_define_object(
    "pic_desc",
    PictureDesc,
    **dict.fromkeys(
        ("size", "format", "width", "height", "width_stride", "height_stride", "ret_code"), _UINT32
    ),
)


def _picture(handle: int) -> PictureDesc:
    return machine().handles.get(handle, PictureDesc)


def _area(handle: int) -> RoiConfig:
    return machine().handles.get(handle, RoiConfig)


@call()
def dvpp_set_pic_desc_data(pic_desc: int, data: int, /) -> int:
    desc = _picture(pic_desc)
    desc.data, desc.block = data, machine().addresses.find(data)
    return 0


@bare(0)
def dvpp_get_pic_desc_data(pic_desc: int, /) -> int:
    return _picture(pic_desc).data


@bare(0)
def dvpp_create_roi_config(left: int, right: int, top: int, bottom: int, /) -> int:
    return machine().handles.add(RoiConfig(left, right, top, bottom))


@call()
def dvpp_set_roi_config(config: int, left: int, right: int, top: int, bottom: int, /) -> int:
    vars(_area(config)).update(left=left, right=right, top=top, bottom=bottom)
    return 0


@call()
def dvpp_destroy_roi_config(config: int, /) -> int:
    machine().handles.destroy(config, RoiConfig)
    return 0


@bare(0)
def dvpp_create_batch_pic_desc(batch_size: int, /) -> int:
    if not 0 < batch_size <= _LARGEST_BATCH:
        raise invalid(f"a batch has 1 to {_LARGEST_BATCH} pictures, not {batch_size}")
    handles = machine().handles
    members = [handles.add(PictureDesc(), owned_by_script=False) for _ in range(batch_size)]
    return handles.add(BatchPictureDesc(members))


@bare(0)
def dvpp_get_pic_desc(batch_pic_desc: int, index: int, /) -> int:
    members = machine().handles.get(batch_pic_desc, BatchPictureDesc).handles
    if not 0 <= index < len(members):
        raise invalid(f"the index is {index}, but the batch has {len(members)} picture(s)")
    return members[index]


@call()
def dvpp_destroy_batch_pic_desc(batch_pic_desc: int, /) -> int:
    handles = machine().handles
    for member in handles.destroy(batch_pic_desc, BatchPictureDesc).handles:
        handles.discard(member)
    return 0


# Channels


@call()
def dvpp_create_channel(channel_desc: int, /) -> int:
    state = machine()
    state.context()
    state.handles.get(channel_desc, ChannelDesc).is_open = True
    return 0


@call()
def dvpp_destroy_channel(channel_desc: int, /) -> int:
    _channel(channel_desc).is_open = False
    return 0


def _channel(handle: int) -> ChannelDesc:
    channel = machine().handles.get(handle, ChannelDesc)
    if not channel.is_open:
        raise invalid("the description has no channel. Call acl.media.dvpp_create_channel first.")
    return channel


def _stream(channel_desc: int, stream: int) -> Stream:
    _channel(channel_desc)
    return machine().stream(stream)


# JPEG


def _host_jpeg(address: int, size: int) -> Array:
    if size <= 0:
        raise invalid(f"the size of the JPEG is {size}")
    state = machine()
    span = state.addresses.span(address, size, "the JPEG", write=False)
    state.check_host_read(span)
    return span.data


@call(0, 0, 0)
def dvpp_jpeg_get_image_info(data: int, size: int, /) -> tuple[int, int, int, int]:
    """The width, the height and the number of components."""
    with _jpeg.opened_jpeg(_host_jpeg(data, size)) as image:
        return image.width, image.height, len(image.getbands()), 0


@call(0)
def dvpp_jpeg_predict_dec_size(data: int, size: int, pixel_format: int, /) -> tuple[int, int]:
    with _jpeg.opened_jpeg(_host_jpeg(data, size)) as image:
        return _jpeg.decoded_size(image, pixel_format, machine().chip()), 0


@call()
def dvpp_jpeg_decode_async(channel_desc: int, data: int, size: int, output_desc: int, stream: int, /) -> int:
    _jpeg.decode(machine(), data, size, _picture(output_desc), _stream(channel_desc, stream))
    return 0


@call(0)
def dvpp_jpeg_predict_enc_size(input_desc: int, config: int, /) -> tuple[int, int]:
    machine().handles.get(config, JpegeConfig)
    return _jpeg.encoded_size(_picture(input_desc)), 0


@call()
def dvpp_jpeg_encode_async(
    channel_desc: int, input_desc: int, data: int, size_ptr: int, config: int, stream: int, /
) -> int:
    quality = machine().handles.get(config, JpegeConfig).level or 100  # 0 asks for the best, too
    _jpeg.encode(machine(), _picture(input_desc), data, size_ptr, quality, _stream(channel_desc, stream))
    return 0


# VPC


def _job(
    source: int, target: int, crop: int | None = None, paste: int | None = None, config: int | None = None
) -> VpcJob:
    state = machine()
    crop_area, paste_area = (None if handle is None else _area(handle) for handle in (crop, paste))
    interpolation = 0 if config is None else state.handles.get(config, ResizeConfig).interpolation
    return vpc_job(state, _picture(source), _picture(target), crop_area, paste_area, interpolation)


def _queue(stream: Stream, *jobs: VpcJob) -> int:
    for job in jobs:
        machine().run(job.run, [job.reads], [job.writes], stream)
    return 0


def _batch_jobs(
    sources: int, counts: Sequence[int], targets: int, crops: Sequence[int], pastes: Sequence[int | None]
) -> list[VpcJob]:
    """One job for each area. `counts` says how many areas each input has, and each has its own output."""
    inputs, outputs = (machine().handles.get(each, BatchPictureDesc).handles for each in (sources, targets))
    if len(counts) > len(inputs) or not sum(counts) == len(outputs) <= min(len(crops), len(pastes)):
        raise invalid(
            f"the counts of areas, {list(counts)}, do not match {len(inputs)} input(s), "
            f"{len(outputs)} output(s) and {min(len(crops), len(pastes))} area(s)"
        )
    repeated = [handle for handle, count in zip(inputs, counts, strict=False) for _ in range(count)]
    return list(map(_job, repeated, outputs, crops, pastes))


@call()
def dvpp_vpc_resize_async(
    channel_desc: int, input_desc: int, output_desc: int, config: int, stream: int, /
) -> int:
    return _queue(_stream(channel_desc, stream), _job(input_desc, output_desc, config=config))


@call()
def dvpp_vpc_convert_color_async(channel_desc: int, input_desc: int, output_desc: int, stream: int, /) -> int:
    return _queue(_stream(channel_desc, stream), _job(input_desc, output_desc))


@call()
def dvpp_vpc_crop_async(
    channel_desc: int, input_desc: int, output_desc: int, crop_area: int, stream: int, /
) -> int:
    return _queue(_stream(channel_desc, stream), _job(input_desc, output_desc, crop_area))


@call()
def dvpp_vpc_crop_resize_async(
    channel_desc: int, input_desc: int, output_desc: int, crop_area: int, config: int, stream: int, /
) -> int:
    return _queue(_stream(channel_desc, stream), _job(input_desc, output_desc, crop_area, config=config))


@call()
def dvpp_vpc_crop_and_paste_async(
    channel_desc: int, input_desc: int, output_desc: int, crop_area: int, paste_area: int, stream: int, /
) -> int:
    return _queue(_stream(channel_desc, stream), _job(input_desc, output_desc, crop_area, paste_area))


@call()
def dvpp_vpc_crop_resize_paste_async(
    channel_desc: int,
    input_desc: int,
    output_desc: int,
    crop_area: int,
    paste_area: int,
    config: int,
    stream: int,
    /,
) -> int:
    return _queue(_stream(channel_desc, stream), _job(input_desc, output_desc, crop_area, paste_area, config))


@call(0)
def dvpp_vpc_batch_crop_async(
    channel_desc: int,
    sources: int,
    roi_nums: Sequence[int],
    targets: int,
    crop_areas: Sequence[int],
    stream: int,
    /,
) -> tuple[int, int]:
    jobs = _batch_jobs(sources, roi_nums, targets, crop_areas, [None] * len(crop_areas))
    return targets, _queue(_stream(channel_desc, stream), *jobs)


@call(0)
def dvpp_vpc_batch_crop_and_paste_async(
    channel_desc: int,
    sources: int,
    roi_nums: Sequence[int],
    targets: int,
    crop_areas: Sequence[int],
    paste_areas: Sequence[int],
    stream: int,
    /,
) -> tuple[int, int]:
    jobs = _batch_jobs(sources, roi_nums, targets, crop_areas, paste_areas)
    return targets, _queue(_stream(channel_desc, stream), *jobs)


if not TYPE_CHECKING:
    __all__ = calls_of("media")

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        is_video = name.startswith(("vdec", "venc")) or "stream_desc" in name
        not_simulated("acl.media", name, __all__, "video decoding or encoding" if is_video else "")
