"""LinearRegressor and LinearClassifier."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorbus._graph import Array, TensorInfo
from tensorbus._ops.definition import Operator, Prepared
from tensorbus._ops.ml.scores import (
    both_classes,
    class_labels,
    classifier_infos,
    feature_rows,
    finish,
    scores_info,
)
from tensorbus._ops.shapes import same_dim


def affine(
    coefficients: Sequence[float], intercepts: Sequence[float], columns: int
) -> Callable[[Array], Any]:
    """The function `x @ coefficients.T + intercepts`, for coefficients that are listed flat."""
    weights, bias = np.array(coefficients).reshape(columns, -1).T, np.array(intercepts or 0.0)
    return lambda x: feature_rows(x) @ weights + bias


def _check_features(x: TensorInfo, coefficients: Sequence[float], columns: int) -> None:
    if x.shape:
        same_dim(x.shape[-1], len(coefficients) // columns, "the numbers of features and of coefficients")


def _regressor_rule(
    x: TensorInfo,
    *,
    coefficients: Sequence[float],
    targets: int = 1,
    post_transform: str = "NONE",
    **_: object,
) -> TensorInfo:
    _check_features(x, coefficients, targets)
    return scores_info(x, targets, post_transform)


def _regressor(
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Callable[[Array], Array]:
    score = affine(coefficients, intercepts, targets)
    return lambda x: finish(score(x), post_transform)


def _classifier_rule(
    x: TensorInfo,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    multi_class: int = 0,
) -> tuple[TensorInfo, TensorInfo]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    columns = len(intercepts) or len(labels)
    if columns != len(labels) and (columns, len(labels)) != (1, 2):
        raise ValueError(f"{columns} intercepts do not fit {len(labels)} classes")
    _check_features(x, coefficients, columns)
    return classifier_infos(x, labels, len(labels), post_transform)


def _classifier(
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    multi_class: int = 0,
) -> Callable[[Array], tuple[Array, Array]]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    score = affine(coefficients, intercepts, len(intercepts) or len(labels))

    def kernel(x: Array) -> tuple[Array, Array]:
        scores = score(x)
        if scores.shape[1] < len(labels):
            scores = both_classes(scores)
        return labels[scores.argmax(1)], finish(scores, post_transform)

    return kernel


OPERATORS = [
    Operator("ai.onnx.ml.LinearRegressor", _regressor_rule, Prepared(_regressor)),
    Operator("ai.onnx.ml.LinearClassifier", _classifier_rule, Prepared(_classifier)),
]
