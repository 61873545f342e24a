"""Real models pass in float16, and fail with a fault that changes their task's result."""

import json

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.models import CASES
from benchmarks.sources import Export
from tests.core.data.project import Project
from tests.helpers import onnxruntime_outputs
from tests.models.rendered import LINES, write_lines, write_pages

PIXELS = {"mean": 127.5, "scale": 127.5}
TEXT = {"column": "text", "tokenizer": "Xenova/all-MiniLM-L6-v2"}
TASKS = {
    "ocr-det": ("masks", {"path": "pages", "image": PIXELS}),
    "ocr-rec": ("ctc", {"path": "lines", "image": {**PIXELS, "size": [48, 320]}, "limit": 4}),
    "minilm-16": ("embeddings", {"path": "lines.csv", "text": TEXT, "limit": 4}),
}
REVIEWS = {
    "A warm, funny and moving film.": "positive",
    'Dull from start to "finish".': "negative",
    "I loved every minute of it": "positive",
    "The plot is a mess, and the acting is worse.": "negative",
    "Not bad, for a film that put me to sleep": "negative",
    "I cannot say that I disliked it": "positive",
}


def with_a_kernel_fault(path, target):
    """The last product reads its weights back to front."""
    model = onnx.load(path)
    constants = {
        node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"
    }
    constants |= {tensor.name: tensor for tensor in model.graph.initializer}
    products = [n for n in model.graph.node if n.op_type in ("Conv", "MatMul") and n.input[1] in constants]
    tensor = constants[products[-1].input[1]]
    tensor.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)[::-1].copy(), tensor.name)
    )
    onnx.save(model, target)


@pytest.mark.models
@pytest.mark.parametrize("name", TASKS)
def test_float16_passes_and_a_fault_fails(name, tmp_path):
    write_lines(tmp_path / "lines")
    write_pages(tmp_path / "pages")
    (tmp_path / "lines.csv").write_text("\n".join(["text", *LINES]))
    project, good = Project(tmp_path), str(CASES[name].path())
    config = dict(zip(("task", "dataset"), TASKS[name], strict=True))
    (healthy,) = project.rows(model=good, devices=["ascend_sim", "cpu"], **config)
    assert (healthy["verdict"], healthy["figures"]["agreement"]) == ("pass", 1)
    with_a_kernel_fault(good, tmp_path / "model.onnx")
    result = project.invoke("--json", baseline=good, **config)
    (broken,) = json.loads(result.stdout)["rows"]
    assert (result.exit_code, broken["verdict"]) == (1, "fail")
    assert broken["figures"]["agreement"] <= 0.5


@pytest.mark.more_models
def test_one_config_gives_a_sentiment_models_accuracy(tmp_path):
    model = Export("sentiment-traced").folder() / "sentiment-traced.onnx"
    vocabulary, classes = "distilbert/distilbert-base-uncased", ["negative", "positive"]
    cells = ('"{}",{}'.format(text.replace('"', '""'), label) for text, label in REVIEWS.items())
    (tmp_path / "reviews.csv").write_text("\n".join(["sentence,label", *cells]))
    dataset = {"path": "reviews.csv", "text": {"column": "sentence", "tokenizer": vocabulary}}
    dataset |= {"labels": {"column": "label"}, "classes": classes}
    matrix = {"devices": ["cpu", ["ascend_sim", "cpu"]]}
    rows = Project(tmp_path).rows(model=str(model), dataset=dataset, matrix=matrix)

    tokenizer, right = Tokenizer.from_file(hf_hub_download(vocabulary, "tokenizer.json")), 0
    for text, label in REVIEWS.items():
        ids = np.array([tokenizer.encode(text).ids])
        logits = onnxruntime_outputs(model, {"input_ids": ids, "attention_mask": np.ones_like(ids)})["logits"]
        right += classes[logits.argmax()] == label
    assert right >= 4
    assert [row["figures"]["accuracy"] for row in rows] == [right / len(REVIEWS)] * 2
