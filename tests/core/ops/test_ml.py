"""`ai.onnx.ml` against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

from tensorbus import ExecutionError
from tests.core.ops.nn.harness import KNOWLEDGE, Random, interpret, node_model
from tests.helpers import assert_outputs_match, onnxruntime_outputs

X = Random()(40, 3)
WORDS = np.array([["b", "zebra"], ["a", "c"]], object)


def ml_model(op, *inputs, version=3, **keywords):
    model, feed = node_model(f"ai.onnx.ml.{op}", *inputs, **keywords)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return model, feed


def check(op, *inputs, **keywords):
    expected = onnxruntime_outputs(*ml_model(op, *inputs, **keywords))
    for knowledge in KNOWLEDGE:
        assert_outputs_match(interpret(*ml_model(op, *inputs, knowledge=knowledge, **keywords)), expected)


def floats(count, seed=1):
    return Random(seed)(count).tolist()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Scaler", [X], {"offset": floats(3), "scale": floats(3, 2)}),
        *[("Normalizer", [np.vstack([X, 0 * X])], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
        ("Binarizer", [X], {"threshold": 0.5}),
        (
            "Imputer",
            [np.where(X > 0, X, np.nan)],
            {"imputed_value_floats": floats(3), "replaced_value_float": np.nan},
        ),
        ("Imputer", [X.astype(np.int64)], {"imputed_value_int64s": [7]}),
        ("ArrayFeatureExtractor", [X, np.array([[2], [0]])], {}),
        ("ArrayFeatureExtractor", [WORDS[0], np.array([1, 1, 0])], {}),
        ("FeatureVectorizer", [X, X], {"inputdimensions": [2, 4]}),
        ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b", "c"]}),
        ("OneHotEncoder", [X.astype(np.int64)], {"cats_int64s": [1, -1]}),
        (
            "LabelEncoder",
            [WORDS],
            {"keys_strings": ["a", "b"], "values_floats": [1.5, 2.5], "default_float": 9.0},
        ),
        ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "version": 1}),
        ("CategoryMapper", [np.array([5, 6, 7])], {"cats_strings": ["a", "b"], "cats_int64s": [7, 5]}),
        ("LinearRegressor", [X], {"coefficients": floats(6), "intercepts": floats(2), "targets": 2}),
    ],
)
def test_pipeline_steps(op, inputs, attributes):
    check(op, *inputs, **attributes)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"])
def test_linear_classifier(transform):
    weights = {"coefficients": floats(9), "intercepts": floats(3), "post_transform": transform}
    check("LinearClassifier", X, outputs=2, classlabels_strings=["x", "y", "z"], **weights)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 4])
def test_support_vector_machines(kernel, classes):
    vectors, pairs = 2 * classes, classes * (classes - 1) // 2
    common = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 2.0], "support_vectors": floats(3 * vectors)}
    check("SVMRegressor", X, n_supports=vectors, coefficients=floats(vectors), rho=[0.2], **common)
    common |= {
        "classlabels_ints": list(range(10, 10 + classes)),
        "vectors_per_class": [2] * classes,
        "coefficients": floats(vectors * (classes - 1), 2),
        "rho": floats(pairs, 3),
    }
    check("SVMClassifier", X, outputs=2, **common)
    check("SVMClassifier", X, outputs=2, prob_a=floats(pairs, 4), prob_b=floats(pairs, 5), **common)


def forest(prefix, targets, weights):
    """Two trees of five nodes, of which 1, 3 and 4 are leaves."""
    return {
        "nodes_treeids": [0] * 5 + [1] * 5,
        "nodes_nodeids": [0, 1, 2, 3, 4] * 2,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF"] * 2,
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0, 0, 0],
        "nodes_values": [0.1, 0, -0.2, 0, 0, 0.4, 0, 0.3, 0, 0],
        "nodes_truenodeids": [1, 0, 3, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 4, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [1] + [0] * 9,
        f"{prefix}_treeids": [0, 0, 0, 1, 1, 1],
        f"{prefix}_nodeids": [1, 3, 4] * 2,
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(aggregate):
    x = np.where(X > 1, np.nan, X)
    trees = forest("target", [0, 1, 0, 0, 0, 1], floats(6))
    check("TreeEnsembleRegressor", x, n_targets=2, aggregate_function=aggregate, **trees)
    trees = forest("target", [0] * 6, floats(6))
    check("TreeEnsembleRegressor", x, n_targets=1, aggregate_function=aggregate, base_values=[2.0], **trees)


@pytest.mark.parametrize(
    ("classes", "targets", "weights", "attributes"),
    [
        (3, [0, 1, 2, 2, 1, 0], [0.1, 0.2, 0.3, 0.45, 0.55, 0.65], {"post_transform": "SOFTMAX"}),
        (2, [0] * 6, [0.1, 0.2, 0.5, 0.45, 0.05, 0.25], {}),
        (2, [0] * 6, floats(6), {"post_transform": "LOGISTIC", "base_values": [0.3]}),
    ],
)
def test_tree_classifier(classes, targets, weights, attributes):
    trees = forest("class", targets, weights)
    check(
        "TreeEnsembleClassifier", X, outputs=2, classlabels_int64s=list(range(classes)), **trees, **attributes
    )


def test_a_tree_with_a_cycle_is_an_error():
    trees = forest("target", [0] * 6, floats(6)) | {"nodes_falsenodeids": [0] * 10}
    with pytest.raises(ExecutionError, match="cycle"):
        interpret(*ml_model("TreeEnsembleRegressor", X, n_targets=1, **trees))
