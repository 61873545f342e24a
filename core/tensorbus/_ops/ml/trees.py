"""The three tree ensemble operators. Each builds a `Forest` from its own form of attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorbus._graph import Array, TensorInfo
from tensorbus._ops.definition import Operator, Prepared
from tensorbus._ops.dtypes import BOOL, FLOAT64, FLOATS, INT64
from tensorbus._ops.ml.forest import AGGREGATES, COMPARISONS, MEMBER, Forest, leaf_weights
from tensorbus._ops.ml.scores import (
    TRANSFORMS,
    both_classes,
    class_labels,
    classifier_infos,
    feature_rows,
    finish,
    scores_info,
)
from tensorbus._ops.shapes import check_choice, check_rank, check_sizes, check_type

_MODES = {name: code for code, name in enumerate(COMPARISONS)}


def _numbers(given: Mapping[str, Any], name: str) -> Array:
    return np.array(given.get(f"{name}_as_tensor", given.get(name, ())), FLOAT64).ravel()


def _missing_is_true(given: Mapping[str, Any]) -> Array:
    return np.array(given.get("nodes_missing_value_tracks_true") or [0] * len(given["nodes_modes"]), BOOL)


def _forest_by_ids(given: Mapping[str, Any], prefix: str, columns: int) -> Forest:
    """The forest of the older operators, which name each node and leaf by its tree's id and its own."""
    trees, modes = given["nodes_treeids"], given["nodes_modes"]
    is_leaf = np.array([mode == "LEAF" for mode in modes], BOOL)
    branches = np.flatnonzero(~is_leaf)
    links = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    link_of = dict(zip(zip(trees, given["nodes_nodeids"], strict=True), links.tolist(), strict=True))

    def follow(tree_ids: Sequence[int], node_ids: Sequence[int]) -> Array:
        try:
            return np.array([link_of[key] for key in zip(tree_ids, node_ids, strict=True)], INT64)
        except KeyError as error:
            raise ValueError(f"there is no (tree, node) {error}") from None

    def children(name: str) -> Array:
        return follow(np.array(trees)[branches].tolist(), np.array(given[name])[branches].tolist())

    for mode in set(modes):
        check_choice(mode, (*_MODES, "LEAF"), "a node's mode")
    aggregate = given.get("aggregate_function", "SUM")
    weighted = follow(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"])
    at_leaf = weighted < 0
    targets, weights = np.array(given[f"{prefix}_ids"], INT64), _numbers(given, f"{prefix}_weights")
    shape = (int(is_leaf.sum()), columns)
    return Forest(
        modes=np.array([_MODES[mode] for mode in modes if mode != "LEAF"], np.uint8),
        features=np.array(given["nodes_featureids"], INT64)[branches],
        thresholds=_numbers(given, "nodes_values")[branches],
        missing_is_true=_missing_is_true(given)[branches],
        if_true=children("nodes_truenodeids"),
        if_false=children("nodes_falsenodeids"),
        roots=links[np.unique(trees, return_index=True)[1]],
        weights=leaf_weights(shape, ~weighted[at_leaf], targets[at_leaf], weights[at_leaf], aggregate),
        aggregate=aggregate,
    )


def _regressor_rule(
    x: TensorInfo,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **_: object,
) -> TensorInfo:
    check_choice(aggregate_function, AGGREGATES, "aggregate_function")
    return scores_info(x, n_targets, post_transform)


def _regressor(*, n_targets: int = 1, post_transform: str = "NONE", **given: Any) -> Callable[[Array], Array]:
    forest, base = _forest_by_ids(given, "target", n_targets), _numbers(given, "base_values")
    return lambda x: finish(forest.scores(feature_rows(x)) + (base if base.size else 0), post_transform)


def _labels(given: Mapping[str, Any]) -> Array:
    return class_labels(given.get("classlabels_int64s", ()), given.get("classlabels_strings", ()))


def _classifier_rule(
    x: TensorInfo, *, post_transform: str = "NONE", **given: Any
) -> tuple[TensorInfo, TensorInfo]:
    labels = _labels(given)
    return classifier_infos(x, labels, len(labels), post_transform)


def _classifier(*, post_transform: str = "NONE", **given: Any) -> Callable[[Array], tuple[Array, Array]]:
    labels, base = _labels(given), _numbers(given, "base_values")
    forest = _forest_by_ids(given, "class", len(labels))
    # With two classes, exporters score only the second, whatever id they give it.
    one_score = len(labels) == 2 and len(set(given["class_ids"])) == 1
    is_probability = post_transform != "LOGISTIC" and bool((forest.weights >= 0).all())

    def kernel(x: Array) -> tuple[Array, Array]:
        scores = forest.scores(feature_rows(x))
        if one_score:
            second = scores.sum(1, keepdims=True) + base[-1:].sum()
            # Rounded first, so that a tie stays one whatever the rounding of the weights.
            second = second.astype(np.float32)
            scores = np.hstack([1 - second, second]) if is_probability else both_classes(second)
        elif base.size:
            scores += base
        return labels[scores.argmax(1)], finish(scores, post_transform)

    return kernel


def _ensemble_rule(
    x: TensorInfo, *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **_: object
) -> TensorInfo:
    check_type(x, FLOATS)
    check_choice(aggregate_function, range(len(AGGREGATES)), "aggregate_function")
    check_choice(post_transform, range(len(TRANSFORMS)), "post_transform")
    return TensorInfo(x.dtype, check_sizes((check_rank(x, 2)[0], n_targets)))


def _ensemble(
    *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **given: Any
) -> Callable[[Array], Array]:
    def children(side: str) -> Array:
        ids = np.array(given[f"nodes_{side}nodeids"], INT64)
        return np.where(given[f"nodes_{side}leafs"], ~ids, ids)

    modes, aggregate = given["nodes_modes"], list(AGGREGATES)[aggregate_function]
    if modes.max(initial=0) > MEMBER:
        raise ValueError(f"a node's mode must be from 0 to {MEMBER}, not {modes.max()}")
    values = _numbers(given, "membership_values")
    sets = np.split(values, np.flatnonzero(np.isnan(values)))
    weights, targets = _numbers(given, "leaf_weights"), np.array(given["leaf_targetids"], INT64)
    forest = Forest(
        modes=modes,
        features=np.array(given["nodes_featureids"], INT64),
        thresholds=_numbers(given, "nodes_splits"),
        missing_is_true=_missing_is_true(given),
        if_true=children("true"),
        if_false=children("false"),
        roots=np.array(given["tree_roots"], INT64),
        weights=leaf_weights((len(weights), n_targets), np.arange(len(weights)), targets, weights, aggregate),
        aggregate=aggregate,
        members=dict(zip(np.flatnonzero(modes == MEMBER).tolist(), sets, strict=False)),
    )
    transform = list(TRANSFORMS.values())[post_transform]
    return lambda x: np.asarray(transform(forest.scores(feature_rows(x))), x.dtype)


OPERATORS = [
    Operator("ai.onnx.ml.TreeEnsembleRegressor", _regressor_rule, Prepared(_regressor), version=3),
    Operator("ai.onnx.ml.TreeEnsembleClassifier", _classifier_rule, Prepared(_classifier), version=3),
    Operator("ai.onnx.ml.TreeEnsemble", _ensemble_rule, Prepared(_ensemble), version=5),
]
