"""Untidy files and requests that were once misread, or raised something other than a `TensorbusError`."""

import unicodedata

import numpy as np
import onnx
import pytest

import tensorbus
from tensorbus import InputError
from tensorbus._data import DataSet, DataSettings
from tensorbus._schema import parse
from tensorbus._serve.tensors import DATATYPES, from_json
from tests.helpers import text_model


@pytest.fixture
def data_set(tmp_path):
    def read(files, **settings):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return DataSet(parse(DataSettings, {"path": "data", **settings}, base=tmp_path))

    return read


def test_an_empty_last_column_gives_samples_without_labels(data_set):
    items = data_set({"data/a.csv": "a,b,label\n1,2,\n3,4,\n"}, labels={"column": "label"})
    assert [str(item.content) for item in items] == ["it has no label"] * 2


def test_a_row_of_totals_is_no_sample(data_set):
    *samples, last = data_set({"data/a.csv": "id,a\nsum,1\nq,3\nTotal,4\n"}, csv={"name": "id"})
    assert [item.content[""].tolist() for item in samples] == [[1], [3]]
    assert "line 4 looks like a row of totals" in str(last.content)


def test_files_may_order_their_columns_differently(data_set):
    items = data_set({"data/1.csv": "a,b\n1,2\n3,4\n", "data/2.csv": "B,A\n6,5\n8,7\n"})
    assert [item.content[""].tolist() for item in items] == [[1, 2], [3, 4], [5, 6], [7, 8]]


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_however_they_are_stored(data_set, on_disk, typed):
    files = {
        unicodedata.normalize(on_disk, "data/café.npy"): "",
        "labels.csv": unicodedata.normalize(typed, "file,label\ncafé,thé\n"),
    }
    items = data_set(files, labels="labels.csv", classes=[unicodedata.normalize(on_disk, "thé")])
    assert [item.label for item in items] == list(items.classes) == ["thé"]


def test_a_request_may_hold_large_whole_numbers_as_bfloat16():
    assert float(from_json([2**70], DATATYPES["BF16"], [1])[0]) == 2.0**70
    with pytest.raises(InputError, match="does not fit BF16"):
        from_json([1e300], DATATYPES["BF16"], [1])


def test_work_at_load_does_not_grow_with_strides_or_windows():
    huge = 1 << 31
    spread = text_model(
        "g (float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y)"
        "{ y = ConvTranspose<strides = [100000, 100000]>(x, w) }",
        w=np.full((1, 1, 1, 1), 2, np.float32),
    )
    assert tensorbus.load(spread).run({"x": np.ones((1, 1, 1, 1), np.float32)})["y"].item() == 2
    pool = f'y = AveragePool<kernel_shape = [{huge}], auto_pad = "SAME_UPPER">(x)'
    pooling = tensorbus.load(text_model(f"g (float[1, 1, 3] x) => (float[1, 1, 3] y) {{ {pool} }}"))
    assert pooling.outputs[0].shape == (1, 1, 3)


def test_a_function_that_onnx_declines_to_build_is_a_model_error():
    with pytest.raises(tensorbus.ModelError, match="bits must be between"):
        tensorbus.load(
            text_model(
                "g (uint8[8] x) => (uint8[n] y) { y = Pack<bits = 99>(x) }",
                opset=onnx.defs.onnx_opset_version(),
            )
        )
