"""Files as people save them are read rightly, or refused with the key to set."""

import json
import pickle
import struct

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tensorbus
from tests.helpers import text_model

VALUES = [[1.5, 2, -3], [4, 5.25, 6]]


@pytest.fixture
def echo(project):
    project.echo("n, 3")
    return project


def fed(project, content, name="a.csv", **dataset):
    (project.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [r.outputs["y"].ravel().tolist() for r in project.results(dataset={"path": name, **dataset})]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(",a,b,c\n0,1.5,2,-3\n1,4.0,5.25,6\n", id="pandas"),
        pytest.param(",0,1,2\n0,1.5,2,-3\n1,4.0,5.25,6\n", id="pandas without names"),
        pytest.param('"","a","b","c"\n"1",1.5,2,-3\n"2",4,5.25,6\n', id="write.csv"),
        pytest.param('"";"a";"b";"c"\n"1";1,5;2;-3\n"2";4;5,25;6\n', id="write.csv2"),
        pytest.param('"a" "b" "c"\n"1" 1.5 2 -3\n"2" 4 5.25 6\n', id="write.table"),
        pytest.param("1.5,2,-3\r\n4,5.25,6\r\n,,\r\n".encode("utf-8-sig"), id="spreadsheet"),
        pytest.param("sep=;\r\n°C;é;c\r\n1,5;2;-3\r\n4;5,25;6\r\n".encode("cp1252"), id="German spreadsheet"),
        pytest.param("a\tb\tc\r\n1.5\t2\t-3\r\n4\t5.25\t6\r\n".encode("utf-16"), id="Unicode text"),
    ],
)
def test_a_table_as_a_program_saves_it(echo, content):
    assert fed(echo, content) == VALUES


def test_the_encoding_can_be_set(echo):
    content = "温度,b,c\n1.5,2,-3\n4,5.25,6\n".encode("shift_jis")
    assert fed(echo, content, csv={"encoding": "shift_jis", "columns": ["温度", "b", "c"]}) == VALUES


@pytest.mark.parametrize(
    ("content", "key", "value", "last"),
    [
        ("a;b;c\n" + "1;2;3\n" * 250 + "1,250;2;3\n", "decimal", ",", [1.25, 2, 3]),
        ("0,1,2\n5,6,7\n0,1,2\n", "header", False, [0, 1, 2]),
    ],
    ids=["decimal", "header"],
)
def test_a_guess_that_a_later_row_contradicts_stops_the_run(echo, content, key, value, last):
    assert fed(echo, content, csv={key: value})[-1] == last
    assert f"Set csv.{key}" in echo.error(dataset="a.csv")


@pytest.mark.parametrize(
    "labels",
    [",label\n0,0\n1,1\n2,2\n", "3.npy,2\n1.npy,0\n2.npy,1\n", "type 0\ntype 1\ntype 2\n"],
    ids=["by position", "by name", "with spaces"],
)
def test_labels_go_wholly_by_name_or_by_position(echo, labels):
    (echo.folder / "data").mkdir()
    for number, row in enumerate(np.eye(3, dtype="f"), 1):
        np.save(echo.folder / "data" / f"{number}.npy", row)
    (echo.folder / "labels.csv").write_text(labels)
    dataset = {"path": "data", "labels": "labels.csv", "classes": ["type 0", "type 1", "type 2"]}
    assert echo.figures(dataset=dataset)["accuracy"] == 1


@pytest.mark.parametrize(
    ("kind", "body", "rows"),
    [
        (b"CM2", struct.pack("<3H", 0, 13107, 65535), [[-1, 1, 9]]),
        (b"CM3", bytes([0, 51, 255]), [[-1, 1, 9]]),
        # Each column has its quartiles, and the bytes 0, 64, 192 and 255 stand for them.
        (b"CM", struct.pack("<4H", 0, 13107, 52428, 65535) * 3 + bytes([64, 128, 255]), [[1, 4, 9]]),
    ],
)
def test_a_compressed_kaldi_matrix(echo, kind, body, rows):
    content = b"utt \0B" + kind + b" " + struct.pack("<ffii", -1, 10, 1, 3) + body
    np.testing.assert_allclose(fed(echo, content, "a.ark"), rows, atol=1e-5)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_sentences_reach_the_model_as_tokens(project, name):
    tokenizer = Tokenizer(models.WordLevel({"[PAD]": 0, "?": 1, "good": 2, "bad": 3, ",": 4}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(project.folder / "tokenizer.json"))
    project.model(
        "g (int64[n, 3] input_ids, int64[n, 3] mask) => (int64[n, 3] y) { y = Add(input_ids, mask) }"
    )
    texts = ["good, bad film", "bad"]
    table = "id,text\n" + "".join(f'{number},"{text}"\n' for number, text in enumerate(texts))
    content = table if name == "a.csv" else "\n".join(json.dumps({"text": text}) for text in texts)
    text = {"column": "text", "tokenizer": "tokenizer.json"}
    assert fed(project, content, name, text=text) == [[3, 5, 4], [4, 0, 0]]


def test_results_change_with_an_imported_module(echo):
    (echo.folder / "pre.py").write_text("def f(x):\n    import neighbour\n    return x\n")
    np.save(echo.folder / "x.npy", np.eye(3, dtype="f"))
    folders = []
    for content in ("", None, "# changed"):
        if content is not None:
            (echo.folder / "neighbour.py").write_text(content)
        folders.append(echo.rows(dataset="x.npy", preprocess="pre.py:f", results="out")[0]["results"])
    assert folders[0] == folders[1] != folders[2]


def test_results_change_with_weights_in_another_folder(project):
    model = text_model("g (float[n, 3] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=np.eye(3, dtype="f"))
    weights = project.folder / "weights"
    weights.mkdir()
    onnx.save(model, weights / "m.onnx", save_as_external_data=True, location="w.dat", size_threshold=0)
    (weights / "m.onnx").rename(project.folder / "model.onnx")
    np.savez(project.folder / "x.npz", x=np.eye(3, dtype="f"), y=np.arange(3))
    config = {"dataset": {"path": "x.npz", "labels": {"key": "y"}}, "weights": "weights", "results": "out"}
    assert project.figures(**config)["accuracy"] == 1
    (1 - np.eye(3, dtype="f")).tofile(weights / "w.dat")
    assert project.figures(**config)["accuracy"] == 0


def test_results_change_with_a_hub_models_commit(project, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(project.folder))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = project.folder / "models--me--net"
    (repository / "refs").mkdir(parents=True)
    np.savez(project.folder / "x.npz", x=np.eye(3, dtype="f"), y=np.arange(3))
    config = {"model": "hf://me/net/m.onnx", "dataset": {"path": "x.npz", "labels": {"key": "y"}}}
    for commit, op, accuracy in (("a" * 40, "Abs", 1), ("b" * 40, "Neg", 0)):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "refs" / "main").write_text(commit)
        model = text_model(f"g (float[n, 3] x) => (float[n, 3] y) {{ y = {op}(x) }}")
        onnx.save(model, repository / "snapshots" / commit / "m.onnx")
        assert project.figures(**config, results="out")["accuracy"] == accuracy


def test_messages_name_the_cause_and_the_place_once(echo):
    assert echo.error(inputs={"x": {"random": "normal", "shape": [10**9, 3]}}).count("run.yaml") == 1
    with pytest.raises(TypeError, match="Each process must load"):
        pickle.dumps(tensorbus.load(echo.folder / "model.onnx"))


def transcribed(project, texts, name, labels):
    """The config of a model that reads these texts, with this file of labels."""
    letters = '017.,#"ab '
    (project.folder / "alphabet.txt").write_text("\n".join(letters[:-1]))
    project.echo(f"n, 12, {len(letters) + 1}")
    (project.folder / "data").mkdir()
    for number, text in enumerate(texts):
        path = np.zeros(12, int)
        path[: 2 * len(text) : 2] = [letters.index(letter) + 1 for letter in text]
        np.save(project.folder / "data" / f"s{number}.npy", np.eye(len(letters) + 1, dtype="f")[path])
    (project.folder / name).write_text(labels)
    return {"task": "ctc", "score": {"alphabet": "alphabet.txt"}, "dataset": {"path": "data", "labels": name}}


@pytest.mark.parametrize(
    ("texts", "name", "labels", "accuracy"),
    [
        (["7", "1.1", "007"], "a.txt", "007\n1.10\n007\n", 1 / 3),
        (["ab", "1", "7"], "a.txt", "ab\n1\n7\n", 1),
        (["a, 1", "b, 7"], "a.txt", "a, 1\nb, 7\n", 1),
        (['"a" b', "# 1"], "a.txt", 's1.npy\t# 1\ns0.npy\t"a" b\n', 1),
        (["a, b", "01"], "a.csv", 'file,label\ns0,"a, b"\ns1,01\n', 1),
    ],
)
def test_a_transcript_is_read_as_it_is_written(project, texts, name, labels, accuracy):
    assert project.figures(**transcribed(project, texts, name, labels))["accuracy"] == accuracy


def test_a_name_is_not_taken_for_part_of_a_transcript(project):
    config = transcribed(project, ["a", "b"], "a.txt", "s0.npy a\ns1.npy b\n")
    assert "Put a tab after it" in project.error(**config)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"])
def test_wide_text_needs_no_byte_order_mark(echo, encoding):
    assert fed(echo, "a,b,c\n1.5,2,-3\n4,5.25,6\n".encode(encoding)) == VALUES


@pytest.mark.parametrize("labels", [b"0\n1\0\n2\n", b"0\n1\0\n22\n", b"0\n1" + b"\0" * 61])
def test_a_nul_byte_among_the_labels_is_named_with_its_line(echo, labels):
    np.save(echo.folder / "x.npy", np.eye(3, dtype="f"))
    (echo.folder / "labels.txt").write_bytes(labels)
    error = echo.error(dataset={"path": "x.npy", "labels": "labels.txt"})
    assert "labels.txt:2: this line holds a NUL byte" in error
