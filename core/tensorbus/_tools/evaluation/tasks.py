"""What an output is, such as a mask or a line of text, and the measure of likeness that suits it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorbus._config import ScoreSettings
from tensorbus._data import require
from tensorbus._graph import Array, format_shape
from tensorbus._schema import setting_error
from tensorbus._tools.evaluation import detections

PERHAPS_CLASSES = "perhaps classes"
"""A long vector that may as well be an embedding. It is taken for classes only if `expect` bounds it so."""

_EMBEDDING_NAME = re.compile("embed|feature|hidden|pool", re.IGNORECASE)
_CLASSES_NAME = re.compile("logit|prob|class|score", re.IGNORECASE)
_FEWEST_EMBEDDED = 64


class Likeness(NamedTuple):
    """How many units match, of how many. A `total` of 0 means that neither side found anything."""

    matched: float
    total: float


@dataclass(frozen=True)
class OutputKind:
    """One value of a config's `task`.

    Attributes:
        figure: the name of its measure.
        enough: the measure from which a sample counts as having the same result.
        measure: takes an output, the baseline's of the same shape, and the settings.
    """

    figure: str
    enough: float
    measure: Callable[[Array, Array, ScoreSettings], Likeness]

    def least(self, settings: ScoreSettings) -> float:
        """The measure that a sample must reach to agree: the config's, or else `enough`."""
        return self.enough if settings.match is None else settings.match


def inferred_task(name: str, output: Array, maker: str, expects_classes: bool) -> str:
    """The task that the baseline's output leaves no doubt of, or "". `maker` is the operator that made it."""
    if output.dtype.kind != "f" and output.size == 1:
        return "classes"
    if detections.looks_like_detections(output):
        return "detections"
    if output.dtype.kind not in "fiub" or np.squeeze(output).ndim != 1:
        return ""
    if expects_classes or maker in ("Softmax", "LogSoftmax") or _CLASSES_NAME.search(name):
        return "classes"
    if _looks_like_embedding(name, output):
        return ""
    return PERHAPS_CLASSES if output.size >= _FEWEST_EMBEDDED else "classes"


def _looks_like_embedding(name: str, output: Array) -> bool:
    if _EMBEDDING_NAME.search(name):
        return True
    is_long = output.dtype.kind == "f" and output.size >= _FEWEST_EMBEDDED
    return is_long and output.min() < 0 and abs(float(np.linalg.norm(output)) - 1) < 1e-3


def choices(output: Array) -> Array:
    """The best index at each position, or -1 where scores hold a NaN. Integers are choices already."""
    if output.dtype.kind != "f":
        return output.ravel()
    if not output.ndim or output.shape[-1] < 2:
        shape = format_shape(output.shape)
        raise setting_error(["task"], f"expected several scores along the last axis, but got {shape}.")
    return np.where(np.isnan(output).any(-1), -1, output.argmax(-1)).ravel()


def ctc_decoded(output: Array, settings: ScoreSettings) -> list[int]:
    """The best path, less repeats and blanks."""
    path = choices(output)
    blank = settings.blank % output.shape[-1] if output.dtype.kind == "f" else settings.blank
    return [int(i) for i in path[np.diff(path, prepend=blank) != 0] if i != blank]


def _same_choices(got: Array, wanted: Array, settings: ScoreSettings) -> Likeness:
    same = choices(got) == choices(wanted)
    return Likeness(int(same.sum()), same.size)


def _same_characters(got: Array, wanted: Array, settings: ScoreSettings) -> Likeness:
    lines = ctc_decoded(got, settings), ctc_decoded(wanted, settings)
    edits = require("rapidfuzz.distance", "comparing decoded text").Levenshtein.distance(*lines)
    longest = max(map(len, lines))
    return Likeness(longest - edits, longest)


def _cosine(got: Array, wanted: Array, settings: ScoreSettings) -> Likeness:
    """The cosine of the worst vector along the last axis, so good tokens do not hide a ruined one."""
    ours, theirs = (np.atleast_2d(np.squeeze(each)).astype(np.float64) for each in (got, wanted))
    with np.errstate(all="ignore"):
        cosines = (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)
    cosines = np.nan_to_num(np.where((ours == theirs).all(-1), 1, cosines))
    return Likeness(float(cosines.min(initial=1)), 1)


def _overlap(got: Array, wanted: Array, settings: ScoreSettings) -> Likeness:
    """Intersection over union, and for several classes its mean over those that either side has."""
    got, wanted = np.squeeze(got), np.squeeze(wanted)
    if wanted.dtype.kind != "f":
        pairs = [(got == kind, wanted == kind) for kind in np.union1d(got, wanted) if kind]
    elif settings.threshold is None and (axis := _class_axis(wanted)) is not None:
        got, wanted = got.argmax(axis), wanted.argmax(axis)
        pairs = [(got == kind, wanted == kind) for kind in np.union1d(got, wanted)]
    else:
        usual = 0.5 if detections.are_probabilities(wanted) else 0
        threshold = usual if settings.threshold is None else settings.threshold
        pairs = [(got > threshold, wanted > threshold)]
    shares = [(a & b).sum() / union for a, b in pairs if (union := (a | b).sum())]
    return Likeness(float(np.mean(shares)), 1) if shares else Likeness(0, 0)


def _class_axis(scores: Array) -> int | None:
    """The axis along which classes compete. Probabilities that do not add up to 1 are separate masks."""
    if scores.ndim <= 2:
        return None
    ends = (0, -1) if scores.shape[0] <= scores.shape[-1] else (-1, 0)
    if not detections.are_probabilities(scores):
        return ends[0]
    return next((axis for axis in ends if np.allclose(scores.sum(axis), 1, atol=0.05)), None)


def _same_boxes(got: Array, wanted: Array, settings: ScoreSettings) -> Likeness:
    layout = detections.layout_of(wanted, settings)
    ours, theirs = detections.candidates(got, layout), detections.candidates(wanted, layout)
    if theirs.scores.size and not detections.are_probabilities(theirs.scores):
        problem = f"read as {layout}, the baseline's scores are not from 0 to 1. Set the right layout."
        raise setting_error(("score", "layout"), problem)
    threshold = detections.USUAL_THRESHOLD if settings.threshold is None else settings.threshold
    return Likeness(*detections.matched_boxes(ours, theirs, threshold, settings.iou))


KINDS = {
    "classes": OutputKind("agreement", 0.99, _same_choices),
    "embeddings": OutputKind("cosine", 0.99, _cosine),
    "masks": OutputKind("overlap", 0.9, _overlap),
    "tokens": OutputKind("tokens", 0.95, _same_choices),
    "ctc": OutputKind("characters", 1, _same_characters),
    "detections": OutputKind("boxes", 0.95, _same_boxes),
}
