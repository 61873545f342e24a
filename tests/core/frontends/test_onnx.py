"""The ONNX front end, and what is said of files that are no model."""

import io

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from tensorbus import ModelError
from tensorbus._frontends import builtin_front_ends, read_model
from tensorbus._graph import attributes, constant, is_mapped
from tests.helpers import needs_links, normal, text_model

W = normal(40, 50)


def read(model, **keywords):
    return read_model(model, builtin_front_ends(), **keywords)


def weight(graph, name="w"):
    return constant(graph.model.graph.initializers[name])


def adder(w=W):
    return text_model("g (float[40, 50] x) => (float[40, 50] y) { y = Add(x, w) }", w=w)


def saved(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def external(folder, **entries):
    model = adder()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "w.data", "offset": 3, "length": W.nbytes, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "w.data").write_bytes(b"abc" + W.tobytes())
    return saved(model, folder / "m.onnx")


@pytest.mark.parametrize("mmap", [True, False])
def test_weights_inside_the_file_are_mapped_wherever_they_are(mmap, tmp_path):
    model = text_model(
        """g (bool c) => (float[40, 50] y) {
            y = If(c) <then_branch = t () => (float[40, 50] a) { a = Constant<value = float {0}>() },
                       else_branch = e () => (float[40, 50] b) { b = Add(w, listed) }>
        }""",
        w=W,
    )
    then, otherwise = (attribute.g for attribute in model.graph.node[0].attribute)
    then.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(W + 1))
    otherwise.initializer.append(
        helper.make_tensor("listed", onnx.TensorProto.FLOAT, W.shape, (W + 2).ravel())
    )
    graph = read(saved(model, tmp_path / "no suffix"), mmap=mmap)
    bodies = attributes(graph.model.graph[0])
    found = (
        weight(graph),
        attributes(bodies["then_branch"][0])["value"],
        constant(bodies["else_branch"][0].inputs[1]),
    )
    for offset, array in enumerate(found):
        np.testing.assert_array_equal(array, W + offset)
        assert is_mapped(array) == mmap
    assert graph.name == "no suffix"


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.bfloat16, bool, np.int64, np.complex64]
)
@pytest.mark.parametrize("count", [0, 3, 9001])
def test_element_types(dtype, count):
    values = (np.arange(count) % 4).astype(dtype)
    found = weight(read(adder(values).SerializeToString()))
    assert (found.dtype, found.tolist()) == (values.dtype, values.tolist())


@pytest.mark.parametrize("values", [W, W[:2, :2]], ids=["large", "small"])
@pytest.mark.parametrize("rows", [41, -1])
def test_data_must_fit_the_dimensions(values, rows):
    model = adder(values)
    model.graph.initializer[0].dims[0] = rows
    with pytest.raises(ModelError, match="tensor 'w'"):
        read(model.SerializeToString())


def test_a_tensor_without_data_is_not_taken_for_zeros():
    model = adder()
    model.graph.initializer[0].ClearField("raw_data")
    with pytest.raises(ModelError, match="no data"):
        read(model)


@needs_links
def test_external_data_through_links_as_in_a_hub_cache(tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    external(tmp_path)
    for name, blob in (("m.onnx", "1f"), ("w.data", "2e")):
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / blob))
    found = weight(read(snapshot / "m.onnx"))
    np.testing.assert_array_equal(found, W)
    assert is_mapped(found)


@needs_links
def test_external_data_beside_the_target_of_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "latest.onnx").symlink_to(external(tmp_path / "real"))
    np.testing.assert_array_equal(weight(read(tmp_path / "latest.onnx")), W)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../w.data"}, "inside the model's folder"),
        ({"location": "a\\..\\..\\w.data"}, "inside the model's folder"),
        ({"location": "{folder}/w.data"}, "inside the model's folder"),
        ({"location": "v.data"}, "no such file. Did you mean 'w.data'"),
        ({"offset": 4}, "expects bytes 4 to 8004 of 'w.data', which has 8003"),
        ({"offset": -1}, "-1"),
        ({"length": 16}, "needs 8000 bytes, but has 16"),
    ],
)
def test_bad_external_data(entries, message, tmp_path):
    entries = {key: str(value).format(folder=tmp_path) for key, value in entries.items()}
    with pytest.raises(ModelError, match=message):
        read(external(tmp_path, **entries))


def test_a_model_in_memory_needs_its_external_data_named_and_is_left_alone(tmp_path):
    data = external(tmp_path).read_bytes()
    proto = onnx.ModelProto.FromString(data)
    for model in (data, proto):
        with pytest.raises(ModelError, match=r"'w\.data'.*weights="):
            read(model)
        for weights in (tmp_path, tmp_path / "w.data", (tmp_path / "w.data").read_bytes()):
            np.testing.assert_array_equal(weight(read(model, weights=weights)), W)
    assert proto.SerializeToString() == data


def test_onnx_ir_objects_are_left_alone(tmp_path):
    model = ir.load(external(tmp_path))
    for given in (model, model.graph):
        np.testing.assert_array_equal(weight(read(given)), W)
    assert isinstance(model.graph.initializers["w"].const_value, ir.ExternalTensor)


def test_sparse_initializers_become_dense():
    model = adder()
    model.graph.ClearField("initializer")
    parts = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.int64([1, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert weight(read(model)).tolist() == [[0, 5], [7, 0]]
    assert not model.graph.initializer


def test_a_value_that_nothing_gives():
    with pytest.raises(ModelError, match="reads 'w', which nothing gives"):
        read(text_model("g (float[1] x) => (float[1] y) { y = Add(x, w) }"))


def npy():
    np.save(file := io.BytesIO(), W)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected an ONNX model or .*OpenVINO IR, but got an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "an HTML page"),
        (b'{"error": "not found"}', "text that starts with '{\"error"),
        (b"<svg/>", "text that starts with '<svg/>'"),
        (npy(), "a NumPy array"),
        (numpy_helper.from_array(W).SerializeToString(), r"\d+ bytes that start with 08"),
        (adder().SerializeToString()[:4000], r"expected at least \d+ bytes, but got 4000"),
    ],
    ids=range(8),
)
def test_files_that_are_no_model(content, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=rf"m\.onnx.*{message}"):
        read(tmp_path / "m.onnx")


@needs_links
def test_things_that_are_no_file(tmp_path):
    saved(adder(), tmp_path / "model.onnx")
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    for given, message in (
        (tmp_path / "modle.onnx", "no such file. Did you mean 'model.onnx'"),
        (tmp_path, "is a folder"),
        (tmp_path / "link", "gone, which is missing"),
        ("a\0b", "cannot be read"),
        (42, "but got int"),
    ):
        with pytest.raises(ModelError, match=message):
            read(given)


def test_every_cut_of_a_file_is_refused():
    data = adder(normal(300)).SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ModelError):
            read(data[:length])
