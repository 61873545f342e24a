"""The model manager's offline cases, vendors' files, and twins."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import tensorbus
from tensorbus._cli import main
from tensorbus_ascend_sim import AscendError, Status, read_om
from tensorbus_ascend_sim._offline.model import load_offline
from tensorbus_ascend_sim._offline.twins import Twins
from tests.plugins.ascend_sim.om_files import EMPTY_MODEL, adder, om_file
from tests.plugins.ascend_sim.support import graph, load

A = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def runtime():
    with tensorbus.Runtime() as runtime:
        yield runtime


@pytest.fixture
def vendor_file(tmp_path):
    (tmp_path / "adder.om").write_bytes(adder())
    return tmp_path / "adder.om"


def twin(shape="N, 3", result="y = Add(p, q)"):
    return graph(f"g (float[{shape}] p, float[{shape}] q) => (float[{shape}] y) {{ {result} }}")


@pytest.mark.parametrize("format", [None, "om"])
@pytest.mark.parametrize(
    ("data", "key", "status"),
    [
        (b"", None, "EXEC_MODEL_DATA_SIZE_INVALID"),
        (bytes(10), None, "PARAM_INVALID"),
        (b"IMOD" + bytes(6), None, "PARAM_INVALID"),
        (om_file(EMPTY_MODEL, extra_length=1), None, "PARAM_INVALID"),
        (om_file(EMPTY_MODEL), "secret", "PARAM_INVALID"),
        (om_file(EMPTY_MODEL, encrypt=255), None, "PARAM_INVALID"),
        (om_file(EMPTY_MODEL, count=0), None, "PARAM_INVALID"),
    ],
    ids=[
        "no data",
        "10 bytes",
        "10 bytes with the magic",
        "length",
        "key",
        "encryption flag",
        "no partitions",
    ],
)
def test_bad_offline_models_give_their_codes(runtime, data, key, status, format):
    with pytest.raises(tensorbus.ModelError) as raised:
        runtime.models.load(data, key=key, format=format)
    assert raised.value.code == Status[f"ACL_ERROR_GE_{status}"]


def test_a_short_file_that_is_no_model_is_still_called_what_it_is(runtime):
    with pytest.raises(tensorbus.ModelError, match="but got an HTML page"):
        runtime.models.load(b"<html></html>")


def test_a_model_built_byte_by_byte_loads(runtime):
    assert runtime.models.info(runtime.models.load(om_file(EMPTY_MODEL))).version == 123


@pytest.mark.parametrize("new_table", [False, True])
def test_a_vendors_file_is_described(new_table):
    found = read_om(adder(new_table=new_table)).description
    tensors = (*found.inputs, *found.outputs)
    assert [(each.name, each.label) for each in tensors] == [("a", "a"), ("b", "b"), ("sum", "add:0:sum")]
    assert {(t.dtype.name, t.shape, t.format, t.size, t.padded_size) for t in tensors} == {
        ("float32", (2, 3), "NCHW", 24, 64)
    }
    assert (found.memory_size, found.weight_size, found.stream_count, found.event_count) == (4096, 512, 2, 1)
    assert (found.target, found.soc, found.version) == ("MINI", "Ascend310", 2)


def test_the_manager_records_what_a_vendors_file_says(runtime):
    found = runtime.models.info(runtime.models.load(adder()))
    assert (found.memory_size, found.weight_size, found.stream_count, found.event_count) == (4096, 512, 2, 1)
    assert (found.target_type, found.version) == ("MINI", 2)


def test_a_vendors_gears_are_read():
    found = read_om(adder(batches=(1, 2))).description
    assert (found.gears.kind, found.gears.values) == ("dynamic_batch_size", ((1,), (2,)))
    assert [(each.shape, each.size) for each in found.inputs] == [((-1, 3), 24)] * 2


def test_machine_code_loads_and_says_plainly_that_it_cannot_run(runtime, vendor_file):
    model = tensorbus.load(vendor_file)
    assert [(spec.name, spec.shape) for spec in model.outputs] == [("sum", (2, 3))]
    for run in (lambda: model.run({"a": A, "b": A}), lambda: load_offline(runtime, vendor_file).run([A, A])):
        with pytest.raises(AscendError, match="machine code that cannot be simulated"):
            run()


def test_any_damage_to_a_vendors_file_is_an_error_or_harmless():
    data, errors = adder(batches=(1, 2)), 0
    for position in range(len(data)):
        for flip in (1, 0x80):
            try:
                read_om(data[:position] + bytes([data[position] ^ flip]) + data[position + 1 :])
            except AscendError:
                errors += 1
    assert errors > 100


def test_the_option_twin_runs_in_place_of_machine_code(vendor_file, tmp_path):
    onnx.save(twin(), tmp_path / "twin.onnx")
    model = load(vendor_file, twin=tmp_path / "twin.onnx")
    np.testing.assert_array_equal(model.run({"a": A, "b": A + 1})["sum"], 2 * A + 1)


@pytest.mark.parametrize("model", [twin(), np.add], ids=["onnx", "callable"])
@pytest.mark.parametrize("exists", [True, False])
def test_any_path_maps_to_a_twin(runtime, vendor_file, model, exists):
    twins, tensor = Twins(), ("float32", [2, 3])
    if exists:
        twins.add(vendor_file, model)
    else:
        vendor_file.unlink()
        twins.add("adder.om", model, inputs={"p": tensor, "q": tensor}, outputs={"y": tensor})
    loaded = load_offline(runtime, vendor_file, twins=twins)
    assert [each.size for each in (*loaded.description.inputs, *loaded.description.outputs)] == [24] * 3
    np.testing.assert_array_equal(loaded.run([A, A + 1]), [2 * A + 1])


@pytest.mark.parametrize(
    ("model", "status"),
    [
        (twin("N, 4"), "INPUT"),
        (graph("g (float[2, 3] p) => (float[2, 3] y) { y = Abs(p) }"), "INPUT"),
        (twin(result="y = Concat<axis=0>(p, q)"), "OUTPUT"),
        (lambda a, b: (a + b).astype(np.float64), "OUTPUT"),
    ],
)
def test_a_twin_is_checked_against_the_file(runtime, vendor_file, model, status):
    twins = Twins()
    twins.add(vendor_file, model)
    with pytest.raises(AscendError, match="does not match") as raised:
        load_offline(runtime, vendor_file, twins=twins).run([A, A])
    assert raised.value.code == Status[f"ACL_ERROR_MODEL_{status}_NOT_MATCH"]


def test_twins_come_from_a_config(runtime, vendor_file, tmp_path):
    onnx.save(twin("2, 3"), tmp_path / "twin.onnx")
    twins = Twins()
    twins.update({"models/missing.om": "twin.onnx", "adder.om": {"callable": "operator:mul"}}, tmp_path)
    np.testing.assert_array_equal(
        load_offline(runtime, "/opt/models/missing.om", twins=twins).run([A, A]), [2 * A]
    )
    np.testing.assert_array_equal(load_offline(runtime, vendor_file, twins=twins).run([A, A]), [A * A])
    with pytest.raises(AscendError) as raised:
        load_offline(runtime, "/opt/other/missing.om", twins=twins)
    assert raised.value.code == Status.ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID


def test_explain_gives_the_files_own_chip_and_sizes_and_no_estimate(tmp_path):
    (path := tmp_path / "adder.om").write_bytes(adder())
    found = json.loads(CliRunner().invoke(main, ["explain", str(path), "--json"]).stdout)
    memory = found["memory"]["ascend_sim"]
    assert (memory["weights"], memory["workspace"], memory["capacity"]) == (512, 4096, 8 << 30)
    assert (found["placement"][0]["kernel"], found["steps"]) == ("machine code for Ascend310", [])
