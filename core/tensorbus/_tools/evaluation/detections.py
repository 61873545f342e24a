"""The raw outputs of YOLO detectors, and how many boxes two of them share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorbus._config import ScoreSettings
from tensorbus._graph import Array, format_shape
from tensorbus._schema import setting_error

USUAL_THRESHOLD = 0.25

_SUPPRESSION_IOU = 0.45
_MOST_BOXES = 300
_SCORE_MARGIN = 0.05  # so that a box at the threshold is not lost to rounding
_FEWEST_ANCHORS = 16


class Candidates(NamedTuple):
    """For each anchor: its corners, its score for each class, and the raw numbers behind those scores."""

    corners: Array
    scores: Array
    raw_scores: Array


def looks_like_detections(output: Array) -> bool:
    """Whether many anchors each have four coordinates in pixels, and then nothing but probabilities."""
    if output.ndim != 2 or output.dtype.kind != "f" or min(output.shape) < 5:
        return False
    rows = output.T if output.shape[0] < output.shape[1] else output
    return len(rows) >= _FEWEST_ANCHORS and are_probabilities(rows[:, 4:]) and rows[:, :4].mean(0).min() > 2


def are_probabilities(values: Array) -> bool:
    return bool(values.size and values.min() >= 0 and values.max() <= 1)


def layout_of(output: Array, settings: ScoreSettings) -> str:
    """The config's layout, or else the one that the baseline's output has."""
    if output.ndim != 2 or (min(output.shape) < 5 and output.shape[1] != 6):
        shape = format_shape(output.shape)
        raise setting_error(["task"], f"detections need anchors with 4 coordinates and scores, not {shape}.")
    if settings.layout:
        return settings.layout
    is_sorted_out = output.shape[1] == 6 and (output[:, 5] % 1 == 0).all()
    if is_sorted_out and (output[:, 2:4] >= output[:, :2]).all():
        return "yolov10"
    return "yolov8" if output.shape[0] < output.shape[1] or output.shape[1] == 5 else "yolov5"


def candidates(output: Array, layout: str) -> Candidates:
    """Decode a detector's raw output, which has one of the YOLO layouts."""
    rows = np.nan_to_num(output.astype(np.float32))
    if layout == "yolov10":
        classes = rows[:, 5].clip(0, 1 << 12).astype(int)
        scores = np.zeros((len(rows), classes.max(initial=0) + 1), np.float32)
        scores[np.arange(len(rows)), classes] = rows[:, 4]
        return Candidates(rows[:, :4], scores, output[:, 4])
    is_turned = rows.shape[0] < rows.shape[1]
    rows, raw = (rows.T, output.T) if is_turned else (rows, output)
    centres, halves = rows[:, :2], rows[:, 2:4] / 2
    scores = rows[:, 5:] * rows[:, 4:5] if layout == "yolov5" and rows.shape[1] > 5 else rows[:, 4:]
    return Candidates(np.hstack([centres - halves, centres + halves]), scores, raw[:, 4:])


def detected(found: Candidates, threshold: float) -> list[tuple[int, int]]:
    """The anchor and class of each box that non-maximum suppression keeps, the best first."""
    best, classes = found.scores.max(1), found.scores.argmax(1)
    left = np.flatnonzero(best >= threshold)
    left, kept = left[np.argsort(-best[left], kind="stable")], list[tuple[int, int]]()
    while left.size and len(kept) < _MOST_BOXES:
        first, left = left[0], left[1:]
        kept.append((int(first), int(classes[first])))
        overlaps = _iou(found.corners[first], found.corners[left])
        left = left[(overlaps <= _SUPPRESSION_IOU) | (classes[left] != classes[first])]
    return kept


def matched_boxes(got: Candidates, wanted: Candidates, threshold: float, iou: float) -> tuple[int, int]:
    """How many of both sides' boxes the other side has too, and how many there are.

    A box is looked for among the other side's candidates before suppression, since rounding alone decides
    which of two equally good ones is kept.
    """
    matched = total = 0
    for own, other in ((got, wanted), (wanted, got)):
        needed = np.maximum(other.scores.max(1), threshold) - min(_SCORE_MARGIN, threshold / 2)
        for anchor, kind in detected(own, threshold):
            total += 1
            if kind < other.scores.shape[1]:
                alike = other.corners[other.scores[:, kind] >= needed]
                matched += bool((_iou(own.corners[anchor], alike) >= iou).any())
    return matched, total


def _iou(box: Array, others: Array) -> Array:
    with np.errstate(all="ignore"):
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
        areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
        return np.where((others == box).all(1), 1, shared / (areas - shared))
