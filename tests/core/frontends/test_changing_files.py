"""Models and caches on a disk that does not hold still."""

import errno
import os
import sys

import numpy as np
import onnx
import pytest

import tensorbus
from tensorbus_cpu._jit import library
from tests.helpers import normal, text_model

W = normal(200, 200)
ROWS = {"i": np.array([0, 199])}


def save(path, weights=W, external=False):
    model = text_model("g (int64[2] i) => (float[2, 200] y) { y = Gather(w, i) }", w=weights)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.stem}.data")
    return path


def assert_right(model):
    np.testing.assert_array_equal(model.run(ROWS)["y"], W[[0, 199]])


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps a mapped file from being replaced")
@pytest.mark.parametrize("external", [False, True])
def test_a_mapped_file_may_be_replaced_by_a_rename_or_deleted(tmp_path, external):
    path = save(tmp_path / "live" / "m.onnx", external=external)
    model = tensorbus.load(path)
    for newer in list(save(tmp_path / "next" / "m.onnx", -W, external).parent.iterdir()):
        newer.replace(path.parent / newer.name)
    assert_right(model)
    np.testing.assert_array_equal(tensorbus.load(path).run(ROWS)["y"], -W[[0, 199]])
    for file in list(path.parent.iterdir()):
        file.unlink()
    assert_right(model)


@pytest.mark.parametrize("external", [False, True])
def test_without_mapping_a_file_may_be_overwritten_in_place(tmp_path, external):
    model = tensorbus.Runtime(mmap=False).compile(save(tmp_path / "m.onnx", external=external))
    for file in tmp_path.iterdir():
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    assert_right(model)


@pytest.mark.parametrize(
    "name", ["my model (2)", "модель 模型", "a#b%20[c]" if sys.platform == "win32" else "a#b?c%20[d]"]
)
def test_any_name_for_a_folder_a_model_and_its_data(tmp_path, name):
    path = save(tmp_path / name / f"{name}.onnx", external=True)
    model = tensorbus.load(str(path))
    assert model.name == name
    assert_right(model)


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch, code):
    """Permissions would not stop a test that runs as root."""
    path, cache, refused = save(tmp_path / "m.onnx"), tmp_path / "cache", []
    real_open = os.open

    def open_read_only(file, flags, *rest, **keywords):
        if str(file).startswith(str(cache)) and flags & (os.O_WRONLY | os.O_RDWR):
            refused.append(file)
            raise OSError(code, os.strerror(code))
        return real_open(file, flags, *rest, **keywords)

    monkeypatch.setattr(library, "_loaded", {})  # as in a new process
    monkeypatch.setattr(os, "open", open_read_only)
    assert_right(tensorbus.load(path, options={"cpu": {"cache_dir": cache}}))
    assert refused


def test_models_that_differ_only_in_weights_share_a_cache(tmp_path):
    for weight in np.float32([2, 3]):
        scaled = text_model("g (float[4] x) => (float[4] y) { y = Mul(x, w) }", w=weight)
        model = tensorbus.load(scaled, options={"cpu": {"cache_dir": tmp_path}})
        assert model.run({"x": np.ones(4, np.float32)})["y"].tolist() == [weight] * 4
