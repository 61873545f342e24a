"""DVPP, against Pillow and the layouts that the vendor documents."""

import io

import numpy as np
import pytest
from PIL import Image

from tensorbus_ascend_sim.acl.sim import NotSimulatedError, SanitiserWarning
from tests.plugins.ascend_sim.acl.scripting import download, kinds, ok, upload

NV12, NV21, YUYV, RGB, BGR, BGRA = 1, 2, 7, 12, 13, 17
INVALID = 100000


def ramps(width, height):
    """A smooth picture, in which every channel and direction differs."""
    x, y = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    return Image.fromarray(np.uint8(np.dstack([40 + 160 * x, 200 - 150 * y, 60 + 60 * (x + y)])))


def jpeg_of(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=98)
    return np.frombuffer(file.getvalue(), np.uint8)


def nv12(image):
    """With strides equal to its sides."""
    yuv = np.asarray(image.convert("YCbCr"))
    return np.concatenate([yuv[..., 0], yuv[::2, ::2, 1:].reshape(-1, image.width)])


class Dvpp:
    def __init__(self, acl):
        self.acl, self.media = acl, acl.media
        self.channel, self.stream = acl.media.dvpp_create_channel_desc(), ok(acl.rt.create_stream())
        ok(acl.media.dvpp_create_channel(self.channel))

    def picture(self, width, height, strides=None, format=NV12, data=None, size=None):
        strides = strides or (width, height)
        size = size or strides[0] * strides[1] * (3 if format in (NV12, NV21) else 2) // 2
        pointer = ok(self.media.dvpp_malloc(size)) if data is None else upload(self.acl, data)
        desc = self.media.dvpp_create_pic_desc()
        fields = {"data": pointer, "size": size, "format": format, "width": width, "height": height}
        for name, value in {**fields, "width_stride": strides[0], "height_stride": strides[1]}.items():
            ok(getattr(self.media, f"dvpp_set_pic_desc_{name}")(desc, value))
        return desc

    def run(self, name, *arguments):
        """The code of the call, or else of waiting for it."""
        code = getattr(self.media, f"dvpp_{name}_async")(self.channel, *arguments, self.stream)
        return code or self.acl.rt.synchronize_stream(self.stream)

    def decode(self, jpeg, desc):
        return self.run("jpeg_decode", upload(self.acl, jpeg), jpeg.size, desc)

    def resize(self, source, target):
        return self.run("vpc_resize", source, target, self.media.dvpp_create_resize_config())

    def read(self, desc, *shape):
        return download(self.acl, self.media.dvpp_get_pic_desc_data(desc), shape, np.uint8)


@pytest.fixture
def dvpp(card):
    return Dvpp(card)


@pytest.mark.parametrize(
    ("soc", "given", "room", "written"),
    [
        ("Ascend310", 256, 256, 256),
        ("Ascend310P3", 192, 192, 192),
        ("Ascend310P3", 256, 256, 256),
        ("Ascend310P3", 256, 192, 192),
        ("Ascend310P3", 0, 192, 192),
    ],
)
def test_a_decoded_jpeg_has_the_chips_strides(acl, soc, given, room, written):
    acl.sim.configure(soc=soc)
    ok(acl.init()), ok(acl.rt.set_device(0))
    dvpp, jpeg = Dvpp(acl), jpeg_of(ramps(149, 39))
    assert ok(acl.media.dvpp_jpeg_get_image_info(jpeg.ctypes.data, jpeg.size)) == (149, 39, 3)
    predicted = ok(acl.media.dvpp_jpeg_predict_dec_size(jpeg.ctypes.data, jpeg.size, NV12))
    assert predicted == (256 if soc == "Ascend310" else 192) * 48 * 3 // 2
    desc = dvpp.picture(149, 39, (given, given and 48), size=room * 72)
    ok(dvpp.decode(jpeg, desc))
    assert acl.media.dvpp_get_pic_desc_width_stride(desc) == written
    rows, expected = dvpp.read(desc, 72, written), nv12(ramps(150, 40))
    np.testing.assert_allclose(rows[:40, :150], expected[:40], atol=4)
    np.testing.assert_allclose(rows[48:68, :150], expected[40:], atol=4)
    assert not kinds(acl)


def test_resizing_keeps_the_picture_and_spares_the_padding(dvpp):
    source, target = dvpp.picture(128, 64, data=nv12(ramps(128, 64))), dvpp.picture(40, 30, (48, 32), NV21)
    ok(dvpp.resize(source, target))
    rows, expected = dvpp.read(target, 48, 48), nv12(ramps(40, 30))
    np.testing.assert_allclose(rows[:30, :40], expected[:30], atol=3)
    np.testing.assert_allclose(rows[32:47, 0:40:2], expected[30:, 1::2], atol=4)
    assert not rows[:, 40:].any() and not rows[30:32].any()


def test_only_a_plain_resize_takes_more_than_4096_pixels(dvpp):
    source, target = dvpp.picture(8192, 8, data=np.full(8192 * 12, 7, np.uint8)), dvpp.picture(256, 8)
    ok(dvpp.resize(source, target))
    assert (dvpp.read(target, 12, 256) == 7).all()
    assert dvpp.run("vpc_crop", source, target, dvpp.media.dvpp_create_roi_config(0, 255, 0, 7)) == INVALID


def test_packed_formats(dvpp):
    rgb = np.asarray(ramps(32, 8))
    source = dvpp.picture(32, 8, (96, 8), RGB, rgb)
    bgra, yuyv = dvpp.picture(32, 8, (128, 8), BGRA), dvpp.picture(32, 8, (64, 8), YUYV)
    ok(dvpp.run("vpc_convert_color", source, bgra)), ok(dvpp.run("vpc_convert_color", source, yuyv))
    np.testing.assert_array_equal(
        dvpp.read(bgra, 8, 32, 4), np.dstack([rgb[..., ::-1], np.full((8, 32), 255)])
    )
    yuv = np.asarray(ramps(32, 8).convert("YCbCr"))
    expected = np.dstack([yuv[:, ::2, 0], yuv[:, ::2, 1], yuv[:, 1::2, 0], yuv[:, ::2, 2]])
    np.testing.assert_allclose(dvpp.read(yuyv, 8, 16, 4), expected, atol=2)


def test_resizing_keeps_the_colours_of_pixels_whose_fourth_byte_is_zero(dvpp):
    pixels = np.tile(np.uint8([10, 120, 240, 0]), (16, 64, 1))
    source, target = dvpp.picture(64, 16, (256, 16), BGRA, pixels), dvpp.picture(32, 8, (128, 8), BGRA)
    ok(dvpp.resize(source, target))
    np.testing.assert_array_equal(dvpp.read(target, 8, 32, 4), pixels[:8, :32])


def test_a_crop_is_pasted_and_the_rest_is_left(dvpp):
    data = np.random.default_rng(0).integers(1, 256, (48, 64), np.uint8)
    source, target, area = (
        dvpp.picture(64, 32, data=data),
        dvpp.picture(48, 16),
        dvpp.media.dvpp_create_roi_config,
    )
    ok(dvpp.run("vpc_crop_and_paste", source, target, area(6, 25, 10, 17), area(16, 35, 4, 11)))
    expected = np.zeros((24, 48), np.uint8)
    expected[4:12, 16:36], expected[18:22, 16:36] = data[10:18, 6:26], data[37:41, 6:26]
    np.testing.assert_array_equal(dvpp.read(target, 24, 48), expected)


def test_a_batch_of_crops(dvpp):
    media, data = dvpp.media, np.random.default_rng(0).integers(0, 256, (24, 64), np.uint8)
    sources, targets = media.dvpp_create_batch_pic_desc(1), media.dvpp_create_batch_pic_desc(2)
    members = [media.dvpp_get_pic_desc(*each) for each in ((sources, 0), (targets, 0), (targets, 1))]
    for member, like in zip(
        members, (dvpp.picture(64, 16, data=data), *map(dvpp.picture, (32, 32), (16, 16))), strict=True
    ):
        for name in ("data", "size", "width", "height", "width_stride", "height_stride"):
            getattr(media, f"dvpp_set_pic_desc_{name}")(
                member, getattr(media, f"dvpp_get_pic_desc_{name}")(like)
            )
    areas = [media.dvpp_create_roi_config(left, left + 31, 0, 15) for left in (0, 32)]
    ok(media.dvpp_vpc_batch_crop_async(dvpp.channel, sources, [2], targets, areas, dvpp.stream))
    ok(dvpp.acl.rt.synchronize_stream(dvpp.stream))
    np.testing.assert_array_equal(np.hstack([dvpp.read(each, 24, 32) for each in members[1:]]), data)


def test_encoding_writes_its_length_into_a_bytes_object(dvpp, card):
    source, config = dvpp.picture(64, 48, data=nv12(ramps(64, 48))), card.media.dvpp_create_jpege_config()
    room = ok(card.media.dvpp_jpeg_predict_enc_size(source, config))
    output, length = ok(card.media.dvpp_malloc(room)), np.array([room], np.int32).tobytes()
    ok(dvpp.run("jpeg_encode", source, output, card.util.bytes_to_ptr(length), config))
    jpeg = download(card, output, int.from_bytes(length, "little"), np.uint8).tobytes()
    assert jpeg.endswith(b"\xff\xd9")
    np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(jpeg))), np.asarray(ramps(64, 48)), atol=8)
    small = np.array([100], np.int32)
    assert dvpp.run("jpeg_encode", source, output, card.util.numpy_to_ptr(small), config) == INVALID


def paste(dvpp, *bounds):
    area = dvpp.media.dvpp_create_roi_config
    return dvpp.run(
        "vpc_crop_and_paste", dvpp.picture(64, 32), dvpp.picture(64, 32), area(0, 63, 0, 31), area(*bounds)
    )


JPEG = jpeg_of(ramps(100, 40))
MISTAKES = {
    "multiple of 16 and at least 100, such as 112": (
        "alignment",
        lambda d: d.resize(d.picture(64, 32), d.picture(100, 32)),
    ),
    "height stride of the input": ("alignment", lambda d: d.resize(d.picture(64, 33), d.picture(64, 32))),
    "multiple of 48 and at least 192": (
        "alignment",
        lambda d: d.resize(d.picture(64, 32, format=BGR), d.picture(64, 32)),
    ),
    "decoder of Ascend310P3 needs the width": (
        "alignment",
        lambda d: d.decode(JPEG, d.picture(100, 40, (112, 48))),
    ),
    "a left that is a multiple of 16": ("alignment", lambda d: paste(d, 8, 39, 0, 15)),
    "odd right and bottom": ("alignment", lambda d: paste(d, 0, 32, 0, 16)),
    "128 x 48 takes 9,216": (
        "out-of-bounds",
        lambda d: d.decode(JPEG, d.picture(100, 40, (128, 48), size=6000)),
    ),
    "64 x 32 takes 3,072": (
        "out-of-bounds",
        lambda d: d.resize(d.picture(64, 32, size=2048), d.picture(64, 32)),
    ),
    "is no part of 64 x 32": (None, lambda d: paste(d, 0, 65, 0, 15)),
    "goes from 32 to 528": (None, lambda d: d.resize(d.picture(32, 32), d.picture(528, 32))),
    "is no JPEG": (None, lambda d: d.decode(JPEG[2:], d.picture(128, 48))),
    "cannot be decoded": (None, lambda d: d.decode(JPEG[:-200], d.picture(128, 48))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_broken_rule_is_named(dvpp, card, message):
    kind, mistake = MISTAKES[message]
    assert mistake(dvpp) == INVALID
    assert message in card.get_recent_err_msg()
    assert kinds(card) == ([kind] if kind else [])


def test_reading_a_decoded_picture_with_other_strides_is_noticed(dvpp, card):
    desc = dvpp.picture(100, 40, (128, 48))
    ok(dvpp.decode(JPEG, desc))
    card.media.dvpp_set_pic_desc_width_stride(desc, 112)
    with pytest.warns(SanitiserWarning, match="112 x 48, but the JPEG decoder wrote it with 128 x 48"):
        ok(dvpp.resize(desc, dvpp.picture(64, 32)))


def test_faults_and_races_reach_dvpp(dvpp, card):
    source, target = dvpp.picture(64, 32), dvpp.picture(64, 32)
    card.sim.inject("media.dvpp_vpc_resize_async", 507018)
    assert dvpp.resize(source, target) == 507018
    ok(card.media.dvpp_vpc_convert_color_async(dvpp.channel, source, target, dvpp.stream))
    with pytest.warns(SanitiserWarning, match="unsynchronised"):
        dvpp.read(target, 8)


def test_video_is_refused_by_name(acl):
    with pytest.raises(NotSimulatedError, match=r"vdec_create_channel.*no video"):
        acl.media.vdec_create_channel(0)
