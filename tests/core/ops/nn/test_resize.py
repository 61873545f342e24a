import numpy as np
import pytest

from tensorbus.plugin import Resampling
from tests.core.ops.nn.harness import Fixed, Random, check, run

MODES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("transformation", MODES)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(transformation, rounding):
    random = Random()
    given = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding, "opset": 19}
    for _ in range(8):
        x = random(1, 2, *random.ints(2, 20, 2))
        check("Resize", x, None, None, Fixed([1, 2, *random.ints(1, 30, 2)]), levels=["static"], **given)
    check("Resize", random(1, 2, 10, 7), None, np.float32([1, 1, 0.7, 2.5]), **given)


@pytest.mark.parametrize("transformation", MODES)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("extra", [{}, {"exclude_outside": 1, "antialias": 1}, {"cubic_coeff_a": -0.5}])
def test_interpolation(transformation, mode, extra):
    x = Random()(1, 2, 10, 7)
    given = {"coordinate_transformation_mode": transformation, "mode": mode, "opset": 19} | extra
    check("Resize", x, None, Fixed([1, 1, 0.7, 2.5], np.float32), **given)
    check("Resize", x, None, None, np.array([1, 2, 13, 3]), **given)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    given = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear", "opset": 18}
    check("Resize", Random()(1, 2, 10, 7), None, None, Fixed([5, 13]), **given)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_cropping(mode):
    roi = np.float32([0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4])
    given = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "mode": mode}
    check("Resize", Random()(1, 2, 6, 7), roi, None, Fixed([1, 2, 5, 9]), opset=13, **given)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [[1, 1, 1.7, 3], [1, 1, 0.6, 0.4], [1, 1, 0.6, 1.5]])
def test_opset_10(mode, scales):
    x = Random()(1, 2, 7, 9)
    check("Resize", x, Fixed(scales, np.float32), mode=mode, opset=10)
    check("Resize", x, np.float32(scales), mode=mode, opset=10)


def test_opset_11_with_empty_inputs():
    empty, given = Fixed([], np.float32), {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    check("Resize", Random()(1, 2, 7, 9), empty, empty, Fixed([1, 2, 3, 13]), opset=11, **given)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample(mode):
    x, scales = Random()(1, 2, 3, 4), [1.0, 1.0, 2.0, 2.5]
    check("Upsample", x, scales=scales, mode=mode, opset=7)
    check("Upsample", x, np.float32(scales), mode=mode, opset=9)


def test_nothing_to_resize():
    assert run("Resize", Random()(0, 2, 4), None, Fixed([1, 1, 2], np.float32), mode="linear").shape == (
        0,
        2,
        8,
    )
    assert run("Resize", Random()(1, 2, 4), None, None, Fixed([1, 2, 0]), mode="cubic").shape == (1, 2, 0)


def test_plugins_get_the_taps():
    given = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    (step,) = Resampling.of(given, (5, 2), sizes=np.array([5, 3]))
    assert step.axis == 1
    assert step.indices.tolist() == [[0, 1], [0, 1], [1, 1]]
    assert step.weights.tolist() == [[1, 0], [0.5, 0.5], [1, 0]]
