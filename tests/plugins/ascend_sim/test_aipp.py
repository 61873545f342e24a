"""Static AIPP, against Pillow's colour conversion and arithmetic."""

import numpy as np
import pytest
from PIL import Image

import tensorbus
from tensorbus_ascend_sim import build_om, read_om
from tests.plugins.ascend_sim.support import graph

TO_RGB = "256 0 359 256 -88 -183 256 454 0"
TO_YUV = "77 150 29 -43 -85 128 128 -107 -21"


def conversion(matrix, kind):
    cells = (f"matrix_r{n // 3}c{n % 3}: {cell}" for n, cell in enumerate(matrix.split()))
    return f"csc_switch: true {' '.join(cells)} {kind}_bias_0: 0 {kind}_bias_1: 128 {kind}_bias_2: 128"


def block(settings, format="RGB888_U8"):
    return f"aipp_op {{ aipp_mode: static input_format: {format}\n{settings} }}"


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture
def build(tmp_path):
    def build(config, shape="1, 3, 4, 6", source=None, **flags):
        path = tmp_path / "aipp.cfg"
        path.write_bytes(config if isinstance(config, bytes) else config.encode())
        source = source or graph(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")
        return build_om(source, tmp_path / "model", insert_op_conf=path, **flags)

    return build


def run(path, x, device=None):
    return tensorbus.load(path, device).run({"x": x})["y"]


@pytest.mark.parametrize("device", ["ascend_sim", "cpu"])
def test_swap_crop_normalise_and_pad_in_that_order(build, device):
    path = build(
        block(
            """src_image_size_w: 10 src_image_size_h: 8 rbuv_swap_switch: true
            crop: true load_start_pos_w: 3 load_start_pos_h: 1 crop_size_w: 4 crop_size_h: 3
            mean_chn_0: 100 min_chn_0: 0.5 var_reci_chn_0: 0.25 mean_chn_2: 7 var_reci_chn_1: 2
            padding: true left_padding_size: 2 bottom_padding_size: 1 padding_value: 9"""
        )
    )
    x, expected = pixels(1, 8, 10, 3), np.full((1, 3, 4, 6), 9.0)
    red, green, blue = x[0, 1:4, 3:7].astype(float).transpose(2, 0, 1)
    expected[0, :, :3, 2:] = (blue - 100.5) / 4, green * 2, red - 7
    np.testing.assert_array_equal(run(path, x, device), expected)
    (described,) = read_om(path).description.inputs
    assert (str(described), described.format, described.size) == ("'x' uint8 [1, 8, 10, 3]", "NHWC", 240)


@pytest.mark.parametrize("is_nv21", [False, True])
def test_yuv_becomes_rgb(build, is_nv21):
    path = build(block(f"{conversion(TO_RGB, 'input')} rbuv_swap_switch: {is_nv21}", "YUV420SP_U8"))
    x = pixels(1, 6, 6, 1)
    chroma = x[0, 4:].reshape(2, 3, 2)[..., :: -1 if is_nv21 else 1].repeat(2, 0).repeat(2, 1)
    expected = Image.frombytes("YCbCr", (6, 4), np.dstack([x[0, :4], chroma]).tobytes()).convert("RGB")
    np.testing.assert_allclose(run(path, x)[0].transpose(1, 2, 0), np.asarray(expected), atol=1)


@pytest.mark.parametrize("channels", [3, 1])
def test_rgb_becomes_yuv_or_grey(build, channels):
    path, x = build(block(conversion(TO_YUV, "output")), f"1, {channels}, 4, 6"), pixels(1, 4, 6, 3)
    expected = np.asarray(Image.fromarray(x[0]).convert("YCbCr"))[..., :channels]
    np.testing.assert_allclose(run(path, x)[0].transpose(1, 2, 0), expected, atol=1)


@pytest.mark.parametrize(("spare_first", "kept"), [(True, slice(1, 4)), (False, slice(3))])
def test_the_spare_byte_is_dropped_for_a_model_in_nhwc(build, spare_first, kept):
    path = build(block(f"ax_swap_switch: {spare_first}", "XRGB8888_U8"), "1, 4, 6, 3", input_format="NHWC")
    np.testing.assert_array_equal(run(path, pixels(1, 4, 6, 4)), pixels(1, 4, 6, 4)[..., kept])


@pytest.mark.parametrize(
    ("shape", "gears"),
    [("N, 3, 4, 6", {"dynamic_batch_size": "1,2"}), ("2, 3, H, W", {"dynamic_image_size": "4,6;8,8"})],
)
def test_gears(build, shape, gears):
    x = pixels(2, 4, 6, 3)
    np.testing.assert_array_equal(run(build(block(""), shape, **gears), x), x.transpose(0, 3, 1, 2))


def test_each_block_treats_its_own_input(build):
    source = graph("g (float[1] a, float[1, 1, 2, 2] b) => (float[1, 1, 2, 2] y) { y = Add(a, b) }")
    path, b = build(block("related_input_rank: 1", "YUV400_U8"), source=source), pixels(1, 2, 2, 1)
    y = tensorbus.load(path).run({"a": np.ones(1, "f"), "b": b})["y"]
    np.testing.assert_array_equal(y.ravel(), b.ravel() + 1.0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_a_file_saved_on_windows(build, encoding):
    text = block("# 均值\nmean_chn_0 : 1\n").replace("\n", "\r\n")
    assert run(build(text.encode(encoding)), np.zeros((1, 4, 6, 3), np.uint8))[0, :, 0, 0].tolist() == [
        -1,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "no `aipp_op"),
        (block("mean_chn0: 1"), "aipp.cfg:2:1.*Did you mean 'mean_chn_0'"),
        (block("mean_chn_0\N{FULLWIDTH COLON}1"), "full-width"),
        (block("").encode("utf-16"), "UTF-16"),
        (block("mean_chn_0: 256"), "mean_chn_0 must be from 0 to 255"),
        (block("var_reci_chn_0: nan"), "var_reci_chn_0 must be"),
        (block("var_reci_chn_0: 1 var_reci_chn_0: 2"), "more than once"),
        (block("").replace("static", "dynamic"), "Dynamic AIPP"),
        (block("resize: true"), "reserved"),
        (block("src_image_size_w: 8"), "a width of 8, but the model takes 4 and 6"),
        (block("crop: true"), "need src_image_size_w"),
        (block("src_image_size_w: 8 src_image_size_h: 8 crop: 1 load_start_pos_w: 3"), "no part of"),
        (block("src_image_size_w: 8 src_image_size_h: 8 crop: 1 load_start_pos_w: 1", "YUV420SP_U8"), "even"),
        (block("", "YUV400_U8"), "1 channel"),
        (block("related_input_rank: 1"), "from 0 to 0"),
        (block("") * 2, "two blocks"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_is_refused_with_its_cause(build, config, message):
    with pytest.raises(tensorbus.ConfigError, match=message):
        build(config)
