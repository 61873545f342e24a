"""acl.mdl: loading, descriptions, gears and ranges."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tensorbus_ascend_sim.acl.sim import SanitiserWarning
from tests.helpers import text_model
from tests.plugins.ascend_sim.acl.scripting import (
    FLOAT,
    ND,
    Loaded,
    counting,
    dataset,
    download,
    kinds,
    ok,
    upload,
)

GEAR_INPUT = "ascend_mbatch_shape_data"


def result_dims(acl, outputs):
    desc = acl.mdl.get_dataset_tensor_desc(outputs, 0)
    return [ok(acl.get_tensor_desc_dim_v2(desc, n)) for n in range(acl.get_tensor_desc_num_dims(desc))]


def test_a_description(card, double_om):
    mdl, desc = card.mdl, Loaded(card, double_om).desc
    assert (mdl.get_num_inputs(desc), mdl.get_num_outputs(desc)) == (1, 1)
    assert mdl.get_input_dims(desc, 0) == ({"name": "x", "dimCount": 2, "dims": [2, 32]}, 0)
    assert mdl.get_output_dims(desc, 0) == ({"name": "twice:0:y", "dimCount": 2, "dims": [2, 32]}, 0)
    assert mdl.get_cur_output_dims(desc, 0) == mdl.get_output_dims(desc, 0)
    assert (mdl.get_input_size_by_index(desc, 0), mdl.get_output_size_by_index(desc, 0)) == (256, 256)
    assert (mdl.get_input_data_type(desc, 0), mdl.get_input_format(desc, 0)) == (FLOAT, ND)
    assert mdl.get_output_index_by_name(desc, mdl.get_output_name_by_index(desc, 0)) == (0, 0)
    assert mdl.get_input_index_by_name(desc, GEAR_INPUT) == (0, 100000)
    assert mdl.get_dynamic_batch(desc) == ({"batchCount": 0, "batch": []}, 0)
    assert (mdl.get_input_dims(desc, 1), mdl.get_input_size_by_index(desc, -1)) == (({}, 100000), 0)
    assert mdl.get_input_dims(mdl.create_desc(), 0) == ({}, 100000)


def test_ids_count_up_and_end_with_unload(card, double_om):
    first, second = Loaded(card, double_om), Loaded(card, double_om)
    assert (first.id, second.id) == (1, 2)
    ok(card.mdl.unload(1))
    assert [first.execute(), card.mdl.unload(1), card.mdl.get_desc(first.desc, 1)] == [145003] * 3
    ok(second.execute())
    ok(card.rt.set_device(1))
    assert second.execute() == 107004


def test_loading_from_memory(card, double_om):
    data = Path(double_om).read_bytes()
    pointer = card.util.bytes_to_ptr(data)
    assert card.mdl.load_from_mem(pointer, len(data)) == (1, 0)
    assert card.mdl.query_size_from_mem(pointer, len(data)) == card.mdl.query_size(double_om)
    assert [card.mdl.load_from_mem(pointer, size)[1] for size in (10, len(data) - 1)] == [145006] * 2
    assert card.mdl.load_from_file("missing.om") == (0, 145002)
    assert card.mdl.load_from_file(__file__) == (0, 145006)


def test_loading_into_the_scripts_memory(card, om):
    path = om("g (float[1, 8] x) => (float[1, 8] y) { y = MatMul(x, w) }", {"w": counting(8, 8)})
    work_size, weight_size = ok(card.mdl.query_size(path))
    work, weights = ok(card.rt.malloc(work_size, 0)), ok(card.rt.malloc(weight_size, 0))
    assert card.mdl.load_from_file_with_mem(path, work, work_size, weights, weight_size - 1) == (0, 145000)
    model = ok(card.mdl.load_from_file_with_mem(path, work, work_size, weights, weight_size))
    inputs, outputs = (dataset(card, (upload(card, counting(8)), 32)) for _ in range(2))
    ok(card.mdl.execute(model, inputs, outputs))
    ok(card.rt.free(weights))
    assert card.mdl.execute(model, inputs, outputs) == 107000


def test_buffers_of_the_wrong_size_or_number(card, double_om):
    model = Loaded(card, double_om)
    pointer = upload(card, counting(100))

    def execute(*buffers):
        return card.mdl.execute(model.id, dataset(card, *buffers), model.outputs)

    assert execute((pointer, 400)) == 0
    np.testing.assert_array_equal(model.read(64), 2 * counting(64))
    assert [execute(), execute((pointer, 256), (pointer, 256)), execute((pointer, 223))] == [145000] * 3
    with pytest.warns(SanitiserWarning, match="short-buffer"):
        assert execute((pointer, 224)) == 0  # 224 + 64 reaches the padded 288
    assert execute((upload(card, counting(8)), 256)) == 107000


def test_batch_gears(card, batch_om):
    model, mdl = Loaded(card, batch_om), card.mdl
    index = ok(mdl.get_input_index_by_name(model.desc, GEAR_INPUT))
    assert (index, model.sources[0][1], model.targets[0][1]) == (1, 96, 96)
    assert mdl.get_dynamic_batch(model.desc) == ({"batchCount": 3, "batch": [1, 2, 8]}, 0)
    assert ok(mdl.get_input_dims(model.desc, 0))["dims"] == [-1, 3]
    assert ok(mdl.get_output_dims(model.desc, 0))["dims"] == [8, 3]
    assert model.execute() == 145013
    for batch in (2, 8, 1):
        ok(mdl.set_dynamic_batch_size(model.id, model.inputs, index, batch))
        assert ok(mdl.get_cur_output_dims(model.desc, 0))["dims"] == [batch, 3]
        model.write(counting(batch, 3) + batch)
        ok(model.execute())
        np.testing.assert_array_equal(model.read((batch, 3)), 2 * (counting(batch, 3) + batch))
    assert mdl.set_dynamic_batch_size(model.id, model.inputs, index, 3) == 145013
    assert mdl.set_dynamic_batch_size(model.id, model.inputs, 0, 2) == 100000
    assert mdl.set_dynamic_hw_size(model.id, model.inputs, index, 2, 2) == 100019


def test_image_gears(card, image_om):
    model = Loaded(card, image_om)
    assert card.mdl.get_dynamic_hw(model.desc, -1) == ({"hwCount": 2, "hw": [[2, 3], [4, 6]]}, 0)
    ok(card.mdl.set_dynamic_hw_size(model.id, model.inputs, 1, 2, 3))
    model.write(counting(2, 3))
    ok(model.execute())
    np.testing.assert_array_equal(model.read((3, 2)), counting(2, 3).T)


def test_dimension_gears(card, dims_om):
    model = Loaded(card, dims_om)
    count = ok(card.mdl.get_input_dynamic_gear_count(model.desc, -1))
    gears = ok(card.mdl.get_input_dynamic_dims(model.desc, -1, count))
    assert [gear["dims"] for gear in gears] == [[1, 2, 2, 3], [2, 2, 2, 4]]
    ok(card.mdl.set_input_dynamic_dims(model.id, model.inputs, 2, gears[0]))
    model.write(counting(1, 2), counting(2, 3))
    ok(model.execute())
    np.testing.assert_array_equal(model.read((1, 3)), counting(1, 2) @ counting(2, 3))


def test_a_range_of_shapes(card, range_om):
    model = Loaded(card, range_om)
    assert model.sources[0][1] == 72
    assert model.execute() == 145021
    for rows, code in [(4, 0), (1, 0), (7, 145021)]:
        desc = card.create_tensor_desc(FLOAT, [rows, 3], ND)
        assert card.mdl.set_dataset_tensor_desc(model.inputs, desc, 0) == (model.inputs, 0)
        card.destroy_tensor_desc(desc)
        model.write(counting(6, 3))
        assert model.execute() == code
        if not code:
            assert result_dims(card, model.outputs) == [rows, 3]
            np.testing.assert_array_equal(model.read((rows, 3)), 2 * counting(rows, 3))
    assert kinds(card) == []


def test_an_output_whose_size_only_the_run_tells(card, nonzero_om):
    model = Loaded(card, nonzero_om)
    model.write(np.float32([0, 3, 0, 0, 1, 2]))
    assert model.targets == [(0, 0)]
    ok(model.execute())
    assert result_dims(card, model.outputs) == [1, 3]
    pointer = card.get_data_buffer_addr(card.mdl.get_dataset_buffer(model.outputs, 0))
    assert download(card, pointer, 3, np.int64).tolist() == [1, 4, 5]
    model.write(np.ones(6, np.float32))
    assert model.execute() == 145000
    assert "takes 48 bytes, but its buffer has 24" in card.get_recent_err_msg()
    ok(card.rt.free(pointer))


def test_an_onnx_twin_for_a_path_that_does_not_exist(card, tmp_path):
    onnx.save(text_model("g (float[4] x) => (float[4] y) { y = Neg(x) }"), tmp_path / "twin.onnx")
    card.sim.map_model("detector.om", tmp_path / "twin.onnx")
    ok(card.mdl.query_size("/opt/detector.om"))
    model = Loaded(card, "/opt/detector.om")
    model.write(counting(4))
    ok(model.execute())
    np.testing.assert_array_equal(model.read(4), -counting(4))


def test_a_twin_is_held_to_the_files_description(card, double_om):
    card.sim.map_model(double_om, text_model("g (float[4] x) => (float[4] y) { y = Neg(x) }"))
    assert card.mdl.load_from_file(double_om) == (0, 100017)
    card.sim.map_model(double_om, lambda x: x[0])
    assert Loaded(card, double_om).execute() == 100018


def test_device_options_reach_the_model(card, double_om):
    results = []
    for options in ({}, {"precision_mode": "must_keep_origin_dtype"}):
        card.sim.configure(options=options)
        model = Loaded(card, double_om)
        model.write(np.full(64, 2049, np.float32))
        ok(model.execute())
        results.append(model.read(64)[0])
    assert results == [4096, 4098]
