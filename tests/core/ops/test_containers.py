"""Sequences and text, against ONNX Runtime."""

import numpy as np
import pytest

from tensorbus import ExecutionError, ModelError, load
from tests.core.ops.nn.harness import check, node_model, run
from tests.helpers import assert_outputs_match, normal, onnxruntime_outputs, text_model

TEXTS = np.array(["The cat  sat", "", "a,b,,c", "ÉTÉ 42", "the"], object)


def sequence_model(body):
    positions = {"back": np.array(-1), "two": np.array(2), "far": np.array(9)}
    return text_model(f"g (float[N, 5] x) => (y) {{ {body} }}", **positions)


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<axis=1>(x, two) y = SequenceAt(s, back)",
        "s = SplitToSequence<keepdims=0>(x) t = SequenceErase(s) "
        "y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
        "n = Neg(x) s = SequenceConstruct(x, x) t = SequenceInsert(s, n, back) "
        "y = ConcatFromSequence<axis=0>(t)",
        "s = SequenceEmpty() t = SequenceInsert(s, x) u = SequenceErase(t, back) y = SequenceLength(u)",
        "s = SequenceConstruct(x) o = Optional(s) t = OptionalGetElement(o) y = SequenceAt(t, back)",
        "o = Optional(x) t = OptionalGetElement(o) y = Neg(t)",
    ],
)
def test_sequences_and_optionals(body):
    model, feed = sequence_model(body), {"x": normal(3, 5)}
    assert_outputs_match(load(model).run(feed), onnxruntime_outputs(model, feed))


def test_a_position_out_of_range_is_an_error():
    with pytest.raises(ExecutionError, match="position 9 is out of range for a sequence of 1"):
        load(sequence_model("s = SequenceConstruct(x) y = SequenceAt(s, far)")).run({"x": normal(3, 5)})


def test_zip_map_gives_a_dict_for_each_row():
    model, feed = node_model("ai.onnx.ml.ZipMap", normal(2, 2), classlabels_strings=["no", "yes"])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    assert load(model).run(feed) == onnxruntime_outputs(model, feed)


def test_text():
    check("StringConcat", TEXTS[:, None], TEXTS[:2])
    check("StringSplit", TEXTS[[0, 2, 3]], outputs=2)
    check("StringSplit", TEXTS[[0, 2, 3]], delimiter=",", maxsplit=2, outputs=2)
    for pattern in (r"[[:alpha:] ]+", r"\w+ \d+", r"(?i)the.*"):
        check("RegexFullMatch", TEXTS, pattern=pattern)
    lowered = run("StringNormalizer", TEXTS[3:], case_change_action="LOWER", stopwords=["THE"])
    assert lowered.tolist() == ["été 42"]


def test_a_malformed_pattern_is_refused():
    with pytest.raises(ModelError, match="cannot use the pattern"):
        run("RegexFullMatch", TEXTS, pattern=r"(\p{L}+")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf(mode):
    tokens = np.random.default_rng(0).integers(0, 4, (3, 12))
    pool = {"pool_int64s": [1, 2, 0, 1, 3, 3], "ngram_counts": [0, 2], "ngram_indexes": [2, 0, 3, 1]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    check("TfIdfVectorizer", tokens, mode=mode, weights=[0.5, 2.0, 3.0, 0.25], **pool, **lengths)
