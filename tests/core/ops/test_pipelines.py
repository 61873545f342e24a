"""What skl2onnx and old Core ML conversions write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorbus
from tests.core.ops.nn.harness import Fixed, Random, check, node_model
from tests.core.ops.test_ml import check as check_ml
from tests.helpers import assert_outputs_match, onnxruntime_outputs

IMAGE = Random()(2, 3, 6, 7)
TEXTS = np.array([["Thé à côté, 2 ab abc!", ""], ["a_b;c  d\te", "日本語 x\ny"]], object)


@pytest.mark.parametrize(
    ("op", "given"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Scale", {"scale": 3.0}),
        ("ImageScaler", {"scale": 0.25, "bias": [-1.0, 0.0, 2.0]}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 4]}),
        *[
            ("MeanVarianceNormalization", {"across_channels": across, "normalize_variance": variance})
            for across in (0, 1)
            for variance in (0, 1)
        ],
    ],
)
def test_withdrawn_operators(op, given):
    check(op, IMAGE, opset=7, **given)


def test_dynamic_slice():
    check("DynamicSlice", IMAGE, np.array([1, -3]), np.array([3, 99]), np.array([1, 3]), opset=9)


def test_batch_normalization_with_outputs_that_nothing_reads():
    random = Random()
    inputs = (IMAGE, *(Fixed(random.positive(3)) for _ in range(4)))
    model, feed = node_model("BatchNormalization", *inputs, outputs=5, opset=9)
    del model.graph.output[1:]
    assert_outputs_match(tensorbus.load(model).run(feed), onnxruntime_outputs(model, feed))


def test_regions_of_interest():
    rois = np.float32(
        [[0, 0, 2, 12, 9], [1, 3, 3, 3, 3], [1, -7, -3, 5, 30], [0, 40, 40, 50, 50], [0, 9, 9, 1, 1]]
    )
    check("MaxRoiPool", IMAGE, rois, pooled_shape=[2, 3], spatial_scale=0.5, opset=17)
    boxes, images = (
        np.float32([[0, 0, 1, 1], [0.8, 0.1, 0.2, 0.7], [-0.3, 0.2, 0.9, 1.4]]),
        np.int32([1, 0, 1]),
    )
    for mode in ("bilinear", "nearest"):
        for size in ([3, 4], [1, 2]):
            inputs = (IMAGE, boxes, images, np.int32(size))
            check("com.microsoft.CropAndResize", *inputs, mode=mode, extrapolation_value=7.0)


def test_feature_vectorizer_flattens():
    check_ml("FeatureVectorizer", IMAGE[:, :1, 0], IMAGE[:, 0, 0], inputdimensions=[7, 2])


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "given",
    [
        *[
            {"tokenexp": pattern}
            for pattern in (
                "[a-zA-Z0-9_]+",
                r"\b\w\w+\b",
                ".",
                "a|ab|abc",
                r"\pL+",
                r"[^\s,]+",
                r"[\W\d]+",
                r"\x{65e5}.",
                r"\S*",
            )
        ],
        {"tokenexp": "[[:alpha:]]+", "mincharnum": 2},
        {"tokenexp": "no match"},
        {"separators": [""]},
        {"separators": [" ", ";", r"\t|,"]},
        {"separators": [r"\s"], "mincharnum": 3},
    ],
    ids=str,
)
def test_tokenizer(given, mark):
    given = {"mincharnum": 1, "pad_value": "#", "mark": mark} | given
    check("com.microsoft.Tokenizer", TEXTS, **given)
    check("com.microsoft.Tokenizer", TEXTS[0], levels=["dynamic"], **given)


@pytest.mark.parametrize("keys", [TEXTS, np.int32([0, -1, 7]), np.int64([1 << 40]), IMAGE[0, 0]])
def test_hashing(keys):
    check("com.microsoft.MurmurHash3", keys, seed=42, positive=0)
    check("com.microsoft.MurmurHash3", keys)


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(metric, dtype):
    check("com.microsoft.CDist", *(Random(n)(n, 5).astype(dtype) for n in (3, 7)), metric=metric)


def map_model(op, key, value, **given):
    kind = helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
    node = helper.make_node(op, ["row"], ["y"], domain="ai.onnx.ml", **given)
    graph = helper.make_graph(
        [node], op, [helper.make_value_info("row", kind)], [onnx.ValueInfoProto(name="y")]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


WORDS, NUMBERS = {"string_vocabulary": ["b", "a", "c"]}, {"int64_vocabulary": [7, 1, 3]}


@pytest.mark.parametrize(
    ("op", "key", "value", "given", "row"),
    [
        ("DictVectorizer", "STRING", "FLOAT", WORDS, {"a": 1.5, "zebra": 2.0}),
        ("DictVectorizer", "INT64", "FLOAT", NUMBERS, {3: 0.5}),
        ("CastMap", "INT64", "FLOAT", {}, {5: 1.5, 2: 2.5}),
        *[
            (
                "CastMap",
                "INT64",
                "FLOAT",
                {"cast_to": f"TO_{to}", "map_form": "SPARSE", "max_map": 4},
                {2: 2.5, 9: 1.0},
            )
            for to in ("FLOAT", "INT64", "STRING")
        ],
    ],
)
def test_maps(op, key, value, given, row):
    model = map_model(op, getattr(TensorProto, key), getattr(TensorProto, value), **given)
    loaded = tensorbus.load(model)
    assert loaded.inputs[0].kind == "map"
    assert_outputs_match(loaded.run({"row": row}), onnxruntime_outputs(model, {"row": row}))


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({1: 2.0}, "keys must be strings"),
        ([1.0], "dict"),
        ([{}, {}], "dict"),
        ([{}, [{}]], "dict"),
        ({"a": "x"}, "'x'"),
    ],
)
def test_a_wrong_map_is_named(row, words):
    loaded = tensorbus.load(map_model("DictVectorizer", TensorProto.STRING, TensorProto.FLOAT, **WORDS))
    with pytest.raises(tensorbus.TensorbusError, match=words):
        loaded.run({"row": row})


def test_maps_of_types_that_onnx_runtime_cannot_be_fed_from_python():
    counts = tensorbus.load(map_model("DictVectorizer", TensorProto.STRING, TensorProto.INT64, **WORDS))
    assert_outputs_match(counts.run({"row": [{"c": 4, "b": 2}]}), {"y": np.array([[2, 0, 4]])})
    names = tensorbus.load(map_model("DictVectorizer", TensorProto.INT64, TensorProto.STRING, **NUMBERS))
    assert names.run({"row": {1: "one"}})["y"].tolist() == [["", "one", ""]]
