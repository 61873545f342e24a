"""OpenVINO's MulticlassNms, MatrixNms and Proposal, which ONNX's NonMaxSuppression cannot express."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorbus._graph import Array, Symbol, TensorInfo
from tensorbus._ops.definition import Operator
from tensorbus._ops.dtypes import FLOAT32, INT64
from tensorbus._ops.nn.common import check_shape, shared_type
from tensorbus._ops.shapes import check_choice, check_rank, check_sizes

Choose = Callable[..., tuple[Array, Array]]
"""Takes one class's boxes and scores, and gives the indices and the final scores of those to keep."""


def _overlaps(box: Array, others: Array, extra: float, *, must_touch: bool = True) -> Array:
    """Intersection over union. `extra` is 1 where a box includes its last pixel."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.maximum(sides + extra, 0).prod(1) * ((sides >= 0).all(1) | (not must_touch))
    own, areas = ((each[..., 2:] - each[..., :2] + extra).prod(-1) for each in (box, others))
    return np.where(shared > 0, shared / (own + areas - shared), 0)


def _best_first(scores: Array, eligible: Array, most: int) -> Array:
    """The indices of the `most` best eligible scores, in falling order. A negative `most` keeps all."""
    order = np.flatnonzero(eligible)
    return order[np.argsort(-scores[order], kind="stable")][: None if most < 0 else most]


def _suppress(boxes: Array, scores: Array, given: dict[str, Any]) -> tuple[Array, Array]:
    """Greedy NMS of one class, with a threshold that `nms_eta` may lower after each box."""
    order = _best_first(scores, scores >= given["score_threshold"], given["nms_top_k"])
    threshold, worst, kept = FLOAT32.type(given["iou_threshold"]), np.full(len(order), -1, FLOAT32), []
    while order.size:
        kept.append(order[0])
        overlaps = _overlaps(boxes[order[0]], boxes[order[1:]], 1 - given["normalized"], must_touch=False)
        if given["nms_eta"] < 1 and threshold > 0.5:
            threshold *= given["nms_eta"]
        worst = np.maximum(worst[1:], overlaps)
        order, worst = order[1:][worst < threshold], worst[worst < threshold]
    return np.array(kept, INT64), scores[kept]


def _decay(boxes: Array, scores: Array, given: dict[str, Any]) -> tuple[Array, Array]:
    """Matrix NMS of one class: a box loses score for overlapping better ones that are not overlapped."""
    order = _best_first(scores, scores > given["score_threshold"], given["nms_top_k"])
    ranked, factors, worst = boxes[order], np.ones(len(order), FLOAT32), np.zeros(len(order), FLOAT32)
    for rank in range(1, len(order)):
        overlaps = _overlaps(ranked[rank], ranked[:rank], 1 - given["normalized"])
        worst[rank] = overlaps.max()
        if given["decay_function"] == "gaussian":
            decays = np.exp((worst[:rank] ** 2 - overlaps**2) * given["gaussian_sigma"])
        else:
            decays = (1 - overlaps) / (1 - worst[:rank] + 1e-10)
        factors[rank] = decays.min(initial=1)
    decayed = scores[order] * factors
    return order[decayed > given["post_threshold"]], decayed[decayed > given["post_threshold"]]


def _infer_selection(
    boxes: TensorInfo, scores: TensorInfo, counts: TensorInfo | None = None, **given: Any
) -> tuple[TensorInfo, ...]:
    check_choice(given["sort_result_type"], ("classid", "score", "none"), "sort_result_type")
    first, count, _ = check_rank(boxes, 3, "the boxes")
    check_shape(boxes, (first, count, 4), "the boxes")
    check_shape(scores, (first, Symbol(), count) if counts is None else (first, count), "the scores")
    images, found = first if counts is None else check_rank(counts, 1, "roisnum")[0], Symbol()
    return (
        TensorInfo(shared_type(boxes, scores), (found, 6)),
        TensorInfo(INT64, (found, 1)),
        TensorInfo(INT64, (images,)),
    )


def _images(boxes: Array, scores: Array, counts: Array | None) -> Iterator[tuple[Array, Array, Array]]:
    """The boxes, the scores and the boxes' numbers in each image, all by class."""
    if counts is None:
        classes, count = scores.shape[1:]
        for image, (own_boxes, own_scores) in enumerate(zip(boxes, scores, strict=True)):
            numbers = np.broadcast_to(image * count + np.arange(count), (classes, count))
            yield np.broadcast_to(own_boxes, (classes, count, 4)), own_scores, numbers
        return
    if (counts < 0).any() or counts.sum() > scores.shape[1]:
        raise ValueError(f"roisnum must share out at most the {scores.shape[1]} boxes")
    numbers = np.arange(scores.size).reshape(scores.shape, order="F")
    for end, count in zip(counts.cumsum(), counts, strict=True):
        yield boxes[:, end - count : end], scores[:, end - count : end], numbers[:, end - count : end]


def _select(
    choose: Choose, boxes: Array, scores: Array, counts: Array | None = None, **given: Any
) -> tuple[Array, ...]:
    """Apply `choose` to each class of each image.

    Returns rows of class, score and corners, the index of each row's box, and each image's number of rows.
    """
    tables = [np.empty((0, 8))]  # with the box's number and the image's
    for image, (own_boxes, own_scores, numbers) in enumerate(_images(boxes, scores, counts)):
        parts = [tables[0]]
        for label in range(len(own_scores)):
            if label != given["background_class"]:
                kept, final = choose(own_boxes[label], own_scores[label], given)
                ones = np.ones(len(kept))
                parts.append(
                    np.c_[label * ones, final, own_boxes[label, kept], numbers[label, kept], image * ones]
                )
        table = np.vstack(parts)
        tables.append(table[_best_first(table[:, 1], np.ones(len(table)), given["keep_top_k"])])
    table = np.vstack(tables)
    label, score, number, image = table.T[[0, 1, 6, 7]]
    keys = [label, image, -score] if given["sort_result_type"] == "classid" else [-score, image, label]
    if not given["sort_result_across_batch"] or given["sort_result_type"] == "none":
        keys.insert(0, image)
    table = table[np.lexsort([number, *keys[::-1]])]
    sizes = np.array([len(each) for each in tables[1:]], INT64)
    return table[:, :6].astype(boxes.dtype), table[:, 6:7].astype(INT64), sizes


def _infer_proposals(
    scores: TensorInfo, deltas: TensorInfo, image: TensorInfo, *, anchors: Sequence[float], **given: Any
) -> tuple[TensorInfo, TensorInfo]:
    batch, _, height, width = check_rank(scores, 4, "the scores")
    check_shape(scores, (batch, len(anchors) // 2, height, width), "the scores")
    check_shape(deltas, (batch, len(anchors), height, width), "the deltas")
    dtype, rows = shared_type(scores, deltas, image), check_sizes((batch * given["post_nms_topn"],))
    return TensorInfo(dtype, (*rows, 5)), TensorInfo(dtype, rows)


def _proposals(
    scores: Array, deltas: Array, image: Array, *, anchors: Sequence[float], tensorflow: int, **given: Any
) -> tuple[Array, Array]:
    """Faster R-CNN's regions: rows of image and corners, ended by an image of -1, and their scores."""
    if image.size not in (3, 4) or not (image.ravel()[:2] > 0).all():
        raise ValueError("image_shape needs a positive height and width, and one or two scales")
    batch, _, height, width = scores.shape
    axes, extra, most = slice(None, None, 1 if tensorflow else -1), 1 - tensorflow, given["post_nms_topn"]
    limits, least = np.tile(image.ravel()[:2][axes], 2), image.ravel()[[-1, 2]] * given["min_size"]
    cells = np.indices((height, width), FLOAT32)[axes].reshape(2, -1).T * given["feat_stride"]
    priors = (np.tile(cells, 2)[:, None] + np.array(anchors, FLOAT32).reshape(-1, 4)).reshape(-1, 4)
    priors = priors.clip(0, limits) if tensorflow else priors
    sides = priors[:, 2:] - priors[:, :2] + extra
    rows, chances = np.zeros((batch, most, 5), scores.dtype), np.zeros((batch, most), scores.dtype)
    for index in range(batch):
        moves = deltas[index].transpose(1, 2, 0).reshape(-1, 4)
        centres = moves[:, :2] / given["box_coordinate_scale"] * sides + (priors[:, :2] + sides / 2)
        halves = np.exp(moves[:, 2:] / given["box_size_scale"]) * sides / 2
        boxes = np.hstack([centres - halves, centres + halves])
        boxes = boxes.clip(0, limits - extra) if given["clip_before_nms"] else boxes
        foreground = scores[index, len(anchors) // 4 :].transpose(1, 2, 0).ravel()
        foreground = foreground * (boxes[:, 2:] - boxes[:, :2] + extra >= least).all(1)
        order = _best_first(foreground, np.ones(len(boxes)), given["pre_nms_topn"])
        kept: list[int] = []
        while order.size and len(kept) < most:
            kept.append(order[0])
            order = order[1:][_overlaps(boxes[order[0]], boxes[order[1:]], extra) <= given["nms_thresh"]]
        chosen = boxes[kept].clip(0, limits) if given["clip_after_nms"] else boxes[kept]
        rows[index, : len(kept), 0], chances[index, : len(kept)] = index, foreground[kept]
        rows[index, : len(kept), 1:] = chosen / limits if given["normalize"] else chosen
        rows[index, len(kept) : len(kept) + 1, 0] = -1
    return rows.reshape(-1, 5), chances.ravel()


OPERATORS = [
    Operator(
        "org.openvino.MulticlassNms", _infer_selection, partial(_select, _suppress), data_dependent=True
    ),
    Operator("org.openvino.MatrixNms", _infer_selection, partial(_select, _decay), data_dependent=True),
    Operator("org.openvino.Proposal", _infer_proposals, _proposals),
]
