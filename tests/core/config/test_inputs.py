import dataclasses
import io
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

from tensorbus import ConfigError, InvalidParameterError
from tensorbus._config.inputs import Tensors
from tensorbus._config.random_inputs import guess_shapes
from tensorbus._config.yaml_text import parse_yaml
from tensorbus._tensors import TensorSpec
from tensorbus._tensors.files import save_arrays

X = TensorSpec("x", np.dtype("float32"), ("batch", 3))
IDS = TensorSpec("ids", np.dtype("int8"), ("batch", "length"))
DATA = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def read(tmp_path):
    np.save(tmp_path / "x.npy", DATA)
    np.savez(tmp_path / "one.npz", DATA)
    np.savez_compressed(tmp_path / "all.npz", x=DATA, ids=[[7]], labels=[1])
    onnx.save_tensor(onnx.numpy_helper.from_array(DATA, "x"), tmp_path / "x.pb")

    def read(text, *wanted):
        return Tensors.parse_setting(parse_yaml(text, tmp_path).data, ("inputs",), None).read(wanted or [X])

    return read


@pytest.mark.parametrize(
    "text",
    [
        "x: x.npy",
        "x.npy",
        "x: x.pb",
        "x.pb",
        "one.npz",
        "all.npz",
        "x: all.npz",
        "x: one.npz:arr_0",
        "x: {file: all.npz, key: x}",
        "x: [[0, 1, 2e0], [3, 4., +5]]",
        "x: {value: [0, 1, 2, 3, 4, 5], shape: 2x3}",
        "[{x: zeros}, x.npy]",
    ],
)
def test_every_source_gives_the_array(read, text):
    np.testing.assert_array_equal(read(text)["x"], DATA, strict=True)


def test_a_whole_npz_gives_each_input(read):
    assert {name: a.tolist() for name, a in read("all.npz", X, IDS).items()} == {
        "x": DATA.tolist(),
        "ids": [[7]],
    }


def test_inline_values_take_the_models_type_and_its_batch_axis(read):
    np.testing.assert_array_equal(read("ids: [1, 010]", IDS)["ids"], np.int8([[1, 10]]), strict=True)
    assert read("s: [no, 010]", TensorSpec("s", np.dtype(object), (2,)))["s"].tolist() == ["no", "010"]
    assert read("b: off", TensorSpec("b", np.dtype(bool), ()))["b"].item() is False


def test_random_inputs_are_numpys_own(read):
    expected = np.random.default_rng(5).standard_normal((4, 3)).astype(np.float32)
    np.testing.assert_array_equal(
        read("x: {random: normal, shape: [4, 3], seed: 5}")["x"], expected, strict=True
    )
    ids = read("ids: {random: integers, low: -3, high: 3, shape: [9, 99]}", IDS)["ids"]
    assert (ids.dtype, ids.min(), ids.max()) == (np.int8, -3, 2)


def test_random_inputs_differ_from_each_other_and_follow_given_sizes(read):
    arrays = read("{x: normal, y: normal}", X, dataclasses.replace(X, name="y"))
    assert not np.array_equal(arrays["x"], arrays["y"])
    assert read("{ids: ones, x: x.npy}", IDS, X)["ids"].shape == (2, 16)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ([("n", 3, "h", "w")], [(1, 3, 224, 224)]),
        ([(None, None, None, 3)], [(1, 224, 224, 3)]),
        ([("b", "t"), ("b",), ()], [(1, 16), (1,), ()]),
        ([("batch", 12, "past_length", 64), ("batch", "past_length + 1")], [(1, 12, 0, 64), (1, 16)]),
    ],
)
def test_guessed_shapes(declared, expected):
    wanted = [TensorSpec(str(index), None, shape) for index, shape in enumerate(declared)]
    shapes = next(guess_shapes(wanted, {}))
    assert [shapes[spec.name] for spec in wanted] == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("idz: 1", "no input 'idz'. Did you mean 'ids'?"),
        ("x: xx.npy", "Did you mean 'x.npy'?"),
        ("x: .", "cannot read"),
        ("x: all.npz:label", "Did you mean 'labels'?"),
        ("x.npy", "holds one unnamed array"),
        ("x: [[1, 2], [3]]", "differ in length"),
        ("x: [1, yes]", "expected a number, got 'yes'"),
        ("x: [1e39]", "does not fit float32"),
        ("x: {value: [1, 2], shape: [3]}", "2 values do not fill"),
        ("ids: [1.5]", "expected a whole number"),
        ("ids: [128]", "128 does not fit int8"),
        ("ids: normal", "Use `random: integers`"),
        ("ids: {random: integers, high: 1000}", "does not fit int8"),
        ("x: {random: zeros, shape: [1e6, 1e6]}", "too large"),
    ],
)
def test_bad_sources(read, text, words):
    with pytest.raises(ConfigError) as caught:
        read(text, X, IDS)
    assert words in str(caught.value)


def npy(array=None, shape=None):
    file = io.BytesIO()
    if shape:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    else:
        np.save(file, array, allow_pickle=True)
    return file.getvalue()


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", content)
    return file.getvalue()


BAD_FILES = {
    "empty": (b"", "is empty"),
    "page": (b"<html>", "starts with b'<html>'"),
    "short npy": (npy(DATA)[:-4], "cut short"),
    "short npz": (zipped(npy(DATA))[:-30], "cut short"),
    "other zip": (zipped(b"text"), "is not an array"),
    "pickle": (npy(np.array([{}])), "pickled objects"),
    "zipped pickle": (zipped(npy(np.array([{}]))), "pickled objects"),
    "huge npy": (npy(shape=(1 << 30, 1 << 30)), "declares more data"),
    "huge npz": (zipped(npy(shape=(1 << 30, 1 << 30))), "declares more data"),
    "huge pb": (onnx.TensorProto(data_type=1, dims=[1 << 50]).SerializeToString(), "damaged"),
    "external pb": (onnx.TensorProto(data_type=1, data_location=1).SerializeToString(), "another file"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_files(read, tmp_path, case):
    content, words = BAD_FILES[case]
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ConfigError) as caught:
        read("x: bad")
    assert words in str(caught.value)


def test_outputs_are_saved_under_any_name_and_load_without_pickles(tmp_path):
    outputs = {
        "file": DATA,
        "a/b": np.array(["é", ""], object),
        "allow_pickle": DATA.astype(ml_dtypes.bfloat16),
        "sequence": [np.int64(1), {"cat": 0.5}],
        "absent": None,
    }
    save_arrays(tmp_path / "new" / "out.npz", outputs)
    with np.load(tmp_path / "new" / "out.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {
            "file": DATA.tolist(),
            "a/b": ["é", ""],
            "allow_pickle": DATA.tolist(),
            "sequence/0": 1,
            "sequence/1/keys": ["cat"],
            "sequence/1/values": [0.5],
        }


def test_a_failed_save_keeps_the_old_file(tmp_path, mocker):
    path = tmp_path / "out.npz"
    path.write_bytes(b"old")
    mocker.patch("numpy.lib.format.write_array", side_effect=OSError(28, "No space left on device"))
    with pytest.raises(InvalidParameterError, match="No space left"):
        save_arrays(path, {"y": DATA})
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("out.npz", b"old")]
