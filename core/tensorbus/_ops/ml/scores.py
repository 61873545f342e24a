"""Helpers that classifiers and regressors share, for their features, scores and labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from tensorbus._graph import Array, Dim, Symbol, TensorInfo
from tensorbus._ops.activations import sigmoid
from tensorbus._ops.dtypes import FLOAT32, FLOAT64, INT64, NUMBERS, STRING
from tensorbus._ops.nn.softmax import softmax
from tensorbus._ops.shapes import check_choice, check_sizes, check_type


def _softmax_zero(scores: Array) -> Any:
    """Softmax in which scores of zero stay zero."""
    return softmax(np.where(np.abs(scores) > 1e-7, scores, -np.inf))


def _probit(probability: float) -> float:
    if 0 < probability < 1:
        return NormalDist().inv_cdf(probability)
    return {0.0: -np.inf, 1.0: np.inf}.get(probability, np.nan)


TRANSFORMS: dict[str, Callable[[Array], Any]] = {  # in the order of TreeEnsemble's codes
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": np.vectorize(_probit, otypes=[FLOAT64]),
}


def finish(scores: Array, post_transform: str) -> Array:
    """Apply a `post_transform` to the scores, and round them to float32."""
    return np.asarray(TRANSFORMS[post_transform](scores), FLOAT32)


def feature_rows(x: Array) -> Array:
    return np.atleast_2d(x).astype(FLOAT64)


def class_labels(numbers: Sequence[int], strings: Sequence[str]) -> Array:
    if not numbers and not strings:
        raise ValueError("there are no class labels")
    return np.array(strings, STRING) if strings else np.array(numbers, INT64)


def batch_size(x: TensorInfo) -> Dim:
    """The number of rows of features. A tensor of rank 1 is one row."""
    check_type(x, NUMBERS)
    if x.shape is None:
        return Symbol()
    if len(x.shape) not in (1, 2):
        raise ValueError(f"the input must have rank 1 or 2, not {len(x.shape)}")
    return 1 if len(x.shape) == 1 else x.shape[0]


def scores_info(x: TensorInfo, columns: int, post_transform: str) -> TensorInfo:
    check_choice(post_transform, TRANSFORMS, "post_transform")
    return TensorInfo(FLOAT32, check_sizes((batch_size(x), columns)))


def classifier_infos(
    x: TensorInfo, labels: Array, columns: int, post_transform: str
) -> tuple[TensorInfo, TensorInfo]:
    return TensorInfo(labels.dtype, (batch_size(x),)), scores_info(x, columns, post_transform)


def both_classes(margin: Array) -> Array:
    """The scores of both classes of a binary classifier, from the margin of the second."""
    return np.hstack([-margin, margin])
