"""Layers that propose, pool and choose boxes."""

import numpy as np

from tests.core.frontends.layer_cases.table import IMAGE, each, floats, made, op8, ov

_random = np.random.default_rng(0)


def uniform(*shape):
    return _random.uniform(0, 1, shape).astype(np.float32)


_corners = 6 * uniform(3, 30, 2)
BOXES, SCORES = np.concatenate([_corners, _corners + 2 + 5 * uniform(3, 30, 2)], 2), uniform(3, 4, 30)
ORDERS = {"sort_result_type": ["score", "classid"], "sort_result_across_batch": [False, True]}
LIMITED = {
    "nms_top_k": 12,
    "keep_top_k": 20,
    "background_class": 1,
    "normalized": False,
    "output_type": "i32",
}

for name, layer, plain, other in [
    (
        "multiclass_nms",
        ov.opset9.multiclass_nms,
        {"iou_threshold": 0.4},
        {"iou_threshold": 0.8, "nms_eta": 0.8},
    ),
    (
        "matrix_nms",
        op8.matrix_nms,
        {"post_threshold": 0.3},
        {"decay_function": "gaussian", "gaussian_sigma": 1.5},
    ),
]:
    for label, given in (
        ("plain", plain),
        ("limited", other | LIMITED),
        ("nothing", {"score_threshold": 2.0}),
    ):
        each(
            f"{name}-{label}",
            lambda *inputs, layer=layer, given=given, **order: layer(
                *inputs, **{"score_threshold": 0.2} | given, **order
            ),
            BOXES,
            SCORES,
            **(ORDERS if label != "nothing" else {}),
        )

each(
    "multiclass_nms-boxes_by_class",
    lambda *inputs, **order: ov.opset9.multiclass_nms(*inputs, iou_threshold=0.4, **order),
    BOXES,
    SCORES[:, 0],
    np.int32([11, 19]),
    sort_result_type=["score"],
)


def proposal(*inputs, framework, clips):
    given = {
        "base_size": 16,
        "pre_nms_topn": 60,
        "post_nms_topn": 10 if clips else 50,
        "nms_thresh": 0.4,
        "feat_stride": 16,
        "min_size": 2,
        "ratio": [0.5, 2.0],
        "scale": [1.0, 3.0],
        "clip_before_nms": clips,
        "clip_after_nms": not clips,
        "normalize": not clips,
        "box_size_scale": 2.0,
        "box_coordinate_scale": 3.0,
        "framework": framework,
    }
    return made("Proposal", 4, *inputs, **given).output(0)


each(
    "proposal",
    proposal,
    uniform(2, 8, 5, 6),
    uniform(2, 16, 5, 6) - 0.5,
    floats(80, 96, 1.5),
    framework=["", "tensorflow"],
    clips=[True, False],
)

ENDED = [[-1, 0, 0, 0, 0], [0, 0, 0, 1, 1]]
for method, scale, rois in [
    ("max", 0.5, [[0, 1, 2, 9, 11], [1, 3, 3, 3, 3], [1, 0, 5, 30, 30]]),
    ("bilinear", 1.0, [[0, 0, 0, 1, 1], [1, 0.1, 0.3, 0.7, 0.6], [1, 0.5, 0.5, 1.3, 0.9]]),
]:
    each(
        f"roi_pooling-{method}",
        lambda x, rois, size, scale=scale, method=method: ov.opset2.roi_pooling(x, rois, size, scale, method),
        IMAGE,
        np.float32(rois + ENDED),
        size=[[2, 3], [1, 1]],
    )
