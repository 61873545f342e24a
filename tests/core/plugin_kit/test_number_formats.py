import gfloat
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from gfloat import formats

from tensorbus.plugin import InvalidParameterError, NumberFormat

FLOATS = {
    "float16": formats.format_info_binary16,
    "bfloat16": formats.format_info_bfloat16,
    "float8_e4m3": formats.format_info_ocp_e4m3,
    "float8_e5m2": formats.format_info_ocp_e5m2,
    "float6_e2m3": formats.format_info_ocp_e2m3,
    "float6_e3m2": formats.format_info_ocp_e3m2,
    "float4_e2m1": formats.format_info_ocp_e2m1,
}
BLOCKS = {
    "mxfp8": formats.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": formats.format_info_mxfp8_e5m2,
    "mxfp6": formats.format_info_mxfp6_e2m3,
    "mxfp6_e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxint8": formats.format_info_mxint8,
}
MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "down": gfloat.RoundMode.TowardNegative,
}


def assert_same_bits(got, wanted):
    np.testing.assert_array_equal(got.view(np.uint32), wanted.astype(np.float32).view(np.uint32))


def values_and_ties(name):
    """Every finite value, the ties between them, their float32 neighbours, and values beyond the type."""
    values = gfloat.decode_ndarray(FLOATS[name], np.arange(2 ** FLOATS[name].k))
    values = np.sort(values[np.isfinite(values)])
    beyond = np.clip(values[-1] * np.array([1.0001, 1.01, 1.04, 1.1, 2, 100]), 0, 3.4e38)
    x = np.concatenate([values, (values[1:] + values[:-1]) / 2, beyond, -beyond]).astype(np.float32)
    return np.concatenate([x, np.nextafter(x, np.float32(np.inf)), np.nextafter(x, np.float32(-np.inf))])


@pytest.mark.parametrize("rounding", MODES)
@pytest.mark.parametrize("name", FLOATS)
def test_floats_match_gfloat(name, rounding):
    x = values_and_ties(name)
    wanted = gfloat.round_ndarray(FLOATS[name], x.astype(np.float64), MODES[rounding], sat=True)
    number_format = NumberFormat.named(name, rounding=rounding)
    assert_same_bits(number_format.round(x)[0], wanted)
    codes = number_format.quantize(x).codes
    np.testing.assert_array_equal(
        codes.view(f"u{codes.itemsize}"), gfloat.encode_ndarray(FLOATS[name], wanted)
    )


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3", "float8_e5m2"])
def test_without_saturation_floats_overflow_as_in_gfloat(name):
    x = values_and_ties(name)
    wanted = gfloat.round_ndarray(FLOATS[name], x.astype(np.float64), sat=False)
    got, saturated = NumberFormat.named(name, saturate=False).round(x)
    np.testing.assert_array_equal(got, wanted)
    assert saturated == np.count_nonzero(~np.isfinite(wanted)) > 0


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_match_gfloat(name):
    random = np.random.default_rng(0)
    x = (random.standard_t(3, (40, 75)) * 2.0 ** random.integers(-145, 120, (40, 1))).astype(np.float32)
    x[0], x[1, :32], x[2] = 0, np.linspace(-1.999, 1.999, 32), x[2] * 0 + 2.0**-135

    def oracle(block):
        return gfloat.quantize_block(BLOCKS[name], block.astype(np.float64), gfloat.compute_scale_amax)

    wanted = np.array([np.concatenate([oracle(b) for b in np.split(row, [32, 64])]) for row in x])
    number_format = NumberFormat.named(name)
    assert_same_bits(number_format.round(x)[0], wanted)
    assert_same_bits(number_format.round(x.T, axis=0)[0], wanted.T)
    codes, scales, _, _ = number_format.quantize(x)
    np.testing.assert_array_equal(codes.astype(np.float32) * np.repeat(scales, 32, 1)[:, :75], wanted)


@pytest.mark.parametrize(
    ("peak", "scales"), [(5.0, (1, 1, 1)), (6.5, (1, 1, 2)), (7.5, (1, 2, 2)), (3.0, (0.5, 0.5, 0.5))]
)
def test_the_rules_for_a_power_of_two(peak, scales):
    rules = (NumberFormat.named("mxfp4", scale_rule=rule) for rule in ("ocp", "even", "ceil"))
    assert tuple(rule.scale_for(0, peak)[0] for rule in rules) == scales


@pytest.mark.parametrize(
    "name", ["int8_channel", "uint8_block16", "int4_block32", "uint4_channel", "int16_block8"]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_integers_match_onnx_runtime(name, axis):
    x = np.random.default_rng(1).normal(0.5, 1, (40, 70)).astype(np.float32)
    number_format = NumberFormat.named(name)
    _, scales, zeros, _ = number_format.quantize(x, axis)
    block = number_format.block if number_format.scaling == "block" else x.shape[axis]
    zeros = zeros.astype(getattr(ml_dtypes, number_format.element, zeros.dtype))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[40, 70] x) => (float[40, 70] y) {{
            q = QuantizeLinear <axis = {axis}, block_size = {block}> (x, s, z)
            y = DequantizeLinear <axis = {axis}, block_size = {block}> (q, s, z) }}""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (scales, zeros), "sz"))
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(number_format.round(x, axis)[0], wanted)
    assert np.abs(wanted - x).max() <= scales.max() * 0.501


def test_a_calibrated_range_clips_and_counts():
    x = np.array([-9, -1, 0.4, 2, 2.4, 2.6, np.inf, np.nan], np.float32)
    values, saturated = NumberFormat.named("uint2").round(x, covering=(-1, 2))
    np.testing.assert_array_equal(values, [-1, -1, 0, 2, 2, 2, 2, np.nan])
    assert saturated == 3
    assert NumberFormat.named("uint2").quantize(x, covering=(-1, 2)).codes.tolist() == [
        0,
        0,
        1,
        3,
        3,
        3,
        3,
        1,
    ]


def test_several_summed_axes_are_one_line_in_the_order_given():
    filters = np.random.default_rng(2).normal(size=(4, 20, 3, 3)).astype(np.float32)
    lines = filters.transpose(0, 2, 3, 1).reshape(4, -1)
    mx = NumberFormat.named("mxfp4")
    np.testing.assert_array_equal(
        mx.round(filters, (2, 3, 1))[0].transpose(0, 2, 3, 1).reshape(4, -1), mx.round(lines)[0]
    )


@pytest.mark.parametrize(
    "name", ["int8", "uint8_channel", "int3_block4", "mxfp4", "bfloat16", "float8_e4m3_tensor"]
)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 5), (2, 5)])
def test_zeros_and_empty_tensors_stay_as_they_are(name, shape):
    x, number_format = np.zeros(shape, np.float16), NumberFormat.named(name)
    np.testing.assert_array_equal(number_format.round(x)[0], x, strict=True)
    assert number_format.quantize(x).codes.shape == shape
    assert NumberFormat.named(str(number_format)) == number_format


def test_sizes_include_the_scales_of_blocks():
    assert [NumberFormat.named(name).bits for name in ("MXFP4", "int4_block32", "bf16", "int5")] == [
        4.25,
        4.5,
        16,
        5,
    ]


@pytest.mark.parametrize("name", ["int17", "mxfp5", "", "int8_channel4"])
def test_an_unknown_name_lists_the_formats(name):
    with pytest.raises(InvalidParameterError, match=r"unknown number format.*int2 to int16"):
        NumberFormat.named(name)
