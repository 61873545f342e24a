"""What stays refused is named, with what to do about it."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import tensorbus
from tests.core.ops.nn.harness import Fixed, node_model
from tests.helpers import normal, text_model

X = normal(1, 16, 8, 8)


def saved_by_onnxruntime(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    model, _ = node_model("Conv", X, Fixed(normal(16, 16, 3, 3)))
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return path


def test_a_file_in_onnx_runtimes_own_format(tmp_path):
    with pytest.raises(tensorbus.ModelError, match=r"use the \.onnx file"):
        tensorbus.load(saved_by_onnxruntime(tmp_path / "model.ort"))


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("com.microsoft.nchwc.ReorderInput", "ORT_ENABLE_EXTENDED"),
        ("com.microsoft.BeamSearch", "without the search"),
        ("com.microsoft.WhisperBeamSearch", "without the search"),
        ("com.microsoft.GreedySearch", "without the search"),
        ("com.microsoft.EPContext", "made from"),
        ("com.microsoft.PagedAttention", "for the CPU"),
        ("ai.onnx.contrib.BertTokenizer", "in Python"),
        ("org.pytorch.aten.ATen", "dynamo=True"),
    ],
)
def test_an_operator_comes_with_advice(op, words):
    body = text_model("decoder (float[2] a) => (float[2] b) { b = Neg(a) }").graph
    model, _ = node_model(op, X, **({"decoder": body} if "Search" in op else {}))
    model.opset_import.append(helper.make_opsetid(op.rpartition(".")[0], 1))
    with pytest.raises(tensorbus.ModelError, match=f"{op}.*{words}"):
        tensorbus.load(model)


BYTES = (np.ones((2, 2), np.uint8), np.float32(1), np.uint8(0))


@pytest.mark.parametrize(
    ("op", "inputs", "given"),
    [
        ("Relu", [X], {}),
        ("com.microsoft.FusedGemm", [X[0, 0], X[0, 0]], {"activation": "Relu"}),
        ("com.microsoft.FusedConv", [X, X], {}),
        ("com.microsoft.QLinearAdd", [*BYTES, *BYTES, *BYTES[1:]], {}),
        ("com.microsoft.QLinearSoftmax", [*BYTES, *BYTES[1:]], {}),
        ("com.microsoft.Gelu", [X], {}),
        ("com.microsoft.MurmurHash3", [X], {}),
        ("com.microsoft.Inverse", [X], {}),
        ("LayerNormalization", [X, X[0, 0, 0]], {"opset": 12}),
        ("ThresholdedRelu", [X], {"opset": 7}),
    ],
)
def test_an_unknown_attribute_is_named(op, inputs, given):
    with pytest.raises(tensorbus.ModelError, match=r"attribute '?novel") as caught:
        tensorbus.load(node_model(op, *inputs, novel=1, **given)[0])
    assert "keyword" not in str(caught.value)
