"""`hf://` addresses, against a stand-in for the hub's client and a cache of our own."""

from pathlib import PureWindowsPath

import numpy as np
import onnx
import pytest
from huggingface_hub import constants, errors

from tensorbus import ModelError
from tensorbus._frontends import builtin_front_ends, read_model
from tensorbus._frontends.hub import HubFile, parse_address
from tensorbus._graph import constant
from tests.helpers import needs_links, normal, text_model

COMMIT = "c0" * 20


@pytest.fixture
def download(tmp_path, monkeypatch, mocker):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    return mocker.patch("huggingface_hub.hf_hub_download")


@pytest.mark.parametrize(
    ("address", "file", "revision"),
    [
        ("hf://o/r/a/m.onnx", "a/m.onnx", None),
        ("hf:/o/r/m@2x.onnx", "m@2x.onnx", None),
        ("hf://o/r@v1.0/a/m.onnx", "a/m.onnx", "v1.0"),
        ("hf://o/r@refs/pr/3/m.onnx", "m.onnx", "refs/pr/3"),
        ("hf://o/r/a/m.xml@v1.0", "a/m.xml", "v1.0"),
    ],
)
def test_addresses(address, file, revision):
    assert parse_address(address) == HubFile("o/r", file, revision)


@pytest.mark.parametrize("address", ["hf://o/r", "hf://o/r/", "hf://o/r/../m.onnx"])
def test_bad_addresses(address):
    with pytest.raises(ModelError, match="expected hf://OWNER/REPOSITORY"):
        parse_address(address)


@needs_links
def test_external_data_comes_from_the_same_commit_and_the_cache_needs_no_network(download, tmp_path):
    model = text_model("g (float[500] x) => (float[500] y) { y = Add(x, w) }", w=normal(500))
    (tmp_path / "onnx").mkdir()
    onnx.save(model, tmp_path / "onnx/m.onnx", save_as_external_data=True, location="m.data")
    repository = tmp_path / "cache/models--o--r"

    def into_cache(_, file, revision):
        link = repository / "snapshots" / COMMIT / file
        for folder in (link.parent, repository / "refs"):
            folder.mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(COMMIT)
        link.symlink_to(tmp_path / file)
        return str(link)

    download.side_effect = into_cache
    for _ in range(2):
        graph = read_model("hf://o/r/onnx/m.onnx", builtin_front_ends())
        np.testing.assert_array_equal(constant(graph.model.graph.initializers["w"]), normal(500))
    asked = [(call.args[1], call.kwargs["revision"]) for call in download.call_args_list]
    assert asked == [("onnx/m.onnx", None), ("onnx/m.data", COMMIT)]
    assert graph.name == "m"
    assert constants.HF_HUB_DISABLE_TELEMETRY


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.LocalEntryNotFoundError("offline"), "it is not cached"),
        (errors.EntryNotFoundError("404"), "the repository has no file 'm.onnx'"),
        (OSError("disk\nfull"), "disk full"),
    ],
)
def test_failures(download, error, message):
    download.side_effect = error
    with pytest.raises(ModelError, match=f"cannot fetch hf://o/r/m.onnx: {message}"):
        read_model("hf://o/r/m.onnx", builtin_front_ends())


def test_an_address_that_went_through_a_windows_path():
    address = "hf://owner/repo/onnx/model.onnx"
    assert str(parse_address(PureWindowsPath(address))) == address
