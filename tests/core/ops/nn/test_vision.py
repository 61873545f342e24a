import numpy as np
import pytest

from tests.core.ops.nn.harness import Fixed, Random, check


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (5,), (100, 0.3), (7, 0.1, 0.5)])
def test_suppression(centred, limits):
    random = Random()
    boxes = random.positive(2, 60, 4) if centred else random(2, 60, 4)
    limits = [np.array([limit], np.float32 if index else np.int64) for index, limit in enumerate(limits)]
    check("NonMaxSuppression", boxes, random(2, 3, 60).round(1), *limits, center_point_box=centred)


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("given", [{}, {"sampling_ratio": 2}, {"mode": "max", "sampling_ratio": 1}])
def test_roi_align(opset, given):
    rois = np.float32([[0, 0, 17, 15], [3.3, 2.1, 9.7, 13], [-6, -4, 30, 9], [5, 5, 5.5, 5.2]])
    given = given | {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "opset": opset}
    check("RoiAlign", Random()(2, 3, 8, 9), rois, np.array([0, 1, 1, 0]), **given)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    random, given = Random(), {"padding_mode": padding_mode, "align_corners": align_corners}
    old_name = mode if mode == "nearest" else f"bi{mode}"
    check("GridSample", random(2, 3, 5, 6), random(2, 4, 7, 2), mode=old_name, opset=16, **given)
    if mode != "cubic":
        check("GridSample", random(2, 3, 4, 5, 6), random(2, 2, 4, 3, 3), mode=mode, opset=20, **given)


@pytest.mark.parametrize("size", [[2, 1, 3, 4], [2, 1, 3, 4, 5]])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(size, align_corners):
    check(
        "AffineGrid", Random()(2, len(size) - 2, len(size) - 1), np.array(size), align_corners=align_corners
    )


def test_blocks():
    x = Random()(2, 8, 4, 6)
    check("SpaceToDepth", x, blocksize=2, opset=7)
    check("DepthToSpace", x, blocksize=2, opset=7)
    check("DepthToSpace", x, blocksize=2, mode="CRD")
    given = {"strides": [2, 1], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    check("Col2Im", Random()(2, 12, 15), np.array([5, 6]), Fixed([3, 2]), **given)
