"""Devices, contexts, memory, and the module's own surface."""

import gc
import json
import multiprocessing
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorbus import ConfigError, InvalidParameterError, TensorbusError, TensorbusWarning
from tests.helpers import text_model
from tests.plugins.ascend_sim.acl.scripting import (
    D2D,
    D2H,
    H2D,
    Loaded,
    counting,
    download,
    kinds,
    ok,
    upload,
)

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def test_init_and_finalize_happen_once(acl):
    assert [acl.init(""), acl.init(), acl.finalize(), acl.finalize(), acl.init()] == [0, 100002, 0, 100037, 0]
    assert kinds(acl) == []


def test_init_reads_its_config(acl, tmp_path):
    config = tmp_path / "acl.json"
    assert acl.init(str(config)) == 100003
    for text, code in [("{", 100006), ("[]", 100006), ('{"dump": {"dump_mode": "all"}}', 100009)]:
        config.write_text(text)
        assert acl.init(str(config)) == code
    config.write_text('{"profiler": {"switch": "on"}}')
    with pytest.warns(TensorbusWarning, match="ignores 'profiler'"):
        assert acl.init(str(config)) == 0


def test_the_config_dumps_layers(acl, tmp_path, double_om):
    config = tmp_path / "acl.json"
    config.write_text(json.dumps({"dump": {"dump_path": str(tmp_path), "dump_list": [{"layer": ["twice"]}]}}))
    ok(acl.init(str(config)))
    ok(acl.rt.set_device(0))
    model = Loaded(acl, double_om)
    model.write(counting(2, 32))
    ok(model.execute())
    assert any(np.array_equal(np.load(file), 2 * counting(2, 32)) for file in tmp_path.rglob("*.npy"))


def test_devices(acl):
    ok(acl.init())
    assert acl.rt.get_device_count() == (2, 0)
    assert acl.rt.get_run_mode() == (1, 0)
    assert acl.get_soc_name() == "Ascend310P3"
    assert [acl.rt.set_device(n) for n in (-1, 2, 1)] == [107001, 107001, 0]
    assert acl.rt.get_device() == (1, 0)
    acl.sim.configure(run_mode="device")
    assert acl.rt.get_run_mode() == (0, 0)


def test_contexts_belong_to_threads(card):
    default = ok(card.rt.get_context())
    own = ok(card.rt.create_context(1))
    assert card.rt.get_context() == (own, 0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(card.rt.get_context).result() == (0, 107002)
        assert pool.submit(card.rt.set_context, own).result() == 0
        assert pool.submit(card.rt.get_device).result() == (1, 0)
        ok(card.rt.destroy_context(own))
        assert pool.submit(card.rt.malloc, 8, 0).result() == (0, 107002)
    assert card.rt.get_context() == (default, 0)
    assert card.rt.set_context(own) == 107002
    assert card.rt.destroy_context(default) == 107000


def test_the_last_reset_takes_the_memory_back(card):
    total = ok(card.rt.get_mem_info(0))[1]
    ok(card.rt.set_device(0))
    pointer = upload(card, counting(25))
    ok(card.rt.reset_device(0))
    assert card.rt.get_mem_info(0) == (total - 160, total, 0)  # 100 bytes, rounded up to 32, plus 32
    np.testing.assert_array_equal(download(card, pointer, 25), counting(25))
    ok(card.rt.reset_device(0))
    assert card.rt.malloc(8, 0) == (0, 107002)
    ok(card.rt.set_device(0))
    assert card.rt.get_mem_info(0) == (total, total, 0)


def test_models_and_malloc_share_each_cards_memory(small_chip, card, om):
    weights = {"w": np.ones((512, 600), np.float32)}  # 600 KiB in float16
    path = om("g (float[1, 512] x) => (float[1, 600] y) { y = MatMul(x, w) }", weights)
    pointer = ok(card.rt.malloc(600_000, 0))
    assert card.rt.malloc(600_000, 0) == (0, 207001)
    assert card.mdl.load_from_file(path) == (0, 245000)
    ok(card.rt.free(pointer))
    with pytest.warns(TensorbusWarning, match="built for 'Ascend310P3', but runs here on Small"):
        model = ok(card.mdl.load_from_file(path))
    assert card.rt.malloc(600_000, 0) == (0, 207001)
    ok(card.rt.set_device(1))
    ok(card.rt.malloc(600_000, 0))
    ok(card.mdl.unload(model))
    ok(card.rt.set_device(0))
    assert card.rt.get_mem_info(1) == (1 << 20, 1 << 20, 0)


def test_streams_and_events_run_out(small_chip, card):
    assert [card.rt.create_stream()[1] for _ in range(3)] == [0, 0, 207008]  # one is the default stream
    assert [card.rt.create_event()[1] for _ in range(3)] == [0, 0, 207007]


@pytest.mark.parametrize("twin", [None, np.abs, text_model(RELU)], ids=["file", "callable", "onnx"])
def test_an_empty_card_takes_the_chip_of_its_model(card, om, twin):
    path = om(RELU, soc_version="Ascend910B2")
    if twin is not None:
        card.sim.map_model(path, twin)
    ok(card.mdl.load_from_file(path))
    assert card.get_soc_name() == "Ascend910B2"
    assert ok(card.rt.get_mem_info(1))[1] == 64 << 30


def test_a_card_holds_more_than_this_machine(card):
    pointer = ok(card.rt.malloc(20 << 30, 0))
    ok(card.rt.memset(pointer + (19 << 30), 4, 1, 4))
    assert download(card, pointer + (19 << 30), 4, np.uint8).tolist() == [1] * 4
    assert card.rt.malloc(20 << 30, 0) == (0, 207001)


def test_copies_and_fills(card):
    first, second = upload(card, counting(8)), ok(card.rt.malloc(32, 2))
    assert first % 64 == 0
    ok(card.rt.memset(second, 32, 0, 32))
    ok(card.rt.memcpy(second + 8, 24, first + 4, 16, D2D))
    assert download(card, second, 8).tolist() == [0, 0, 1, 2, 3, 4, 0, 0]
    ok(card.rt.memcpy(first + 4, 28, first, 28, 4))
    assert download(card, first, 8).tolist() == [0, 0, 1, 2, 3, 4, 5, 6]
    assert card.rt.memcpy(0, 0, 0, 0, H2D) == 0
    assert card.rt.memcpy(first, 4, second, 4, 9) == 100000
    assert [card.rt.malloc(*args) for args in [(0, 0), (-1, 0), (8, 99)]] == [(0, 100000)] * 3
    assert card.rt.malloc_host(1 << 70) == (0, 207001)
    assert kinds(card) == []


def test_host_pointers_are_real_addresses(card):
    array = counting(300_000)
    device = ok(card.rt.malloc(array.nbytes, 0))
    ok(card.rt.memcpy(device, array.nbytes, array.__array_interface__["data"][0], array.nbytes, H2D))
    received = bytes(array.nbytes)
    ok(card.rt.memcpy(card.util.bytes_to_ptr(received), len(received), device, len(received), D2H))
    assert received == array.tobytes()
    np.testing.assert_array_equal(download(card, device, array.shape), array)


def test_the_pointer_of_a_temporary_stays_good(card):
    pointers = [card.util.bytes_to_ptr(np.full(1000, n, np.float32).tobytes()) for n in range(20)]
    gc.collect()
    for n, pointer in enumerate(pointers):
        assert card.util.ptr_to_bytes(pointer, 4000) == np.full(1000, n, np.float32).tobytes()


def test_shown_objects_are_not_kept_for_ever(card):
    first = np.zeros(1 << 20, np.uint8)
    card.util.numpy_to_ptr(first)
    first = weakref.ref(first)
    for _ in range(80):
        card.util.numpy_to_ptr(np.zeros(1 << 20, np.uint8))
    assert first() is None


@pytest.mark.parametrize(
    ("number", "dtype"),
    [(0, "?"), (1, "i1"), (2, "u1"), (5, "i4"), (7, "i8"), (9, "i8"), (11, "f4"), (23, "f2")],
)
def test_ptr_to_numpy_gives_a_view(card, number, dtype):
    array = counting(2, 3).astype(dtype)
    view = card.util.ptr_to_numpy(card.util.numpy_to_ptr(array), (3, 2), number)
    np.testing.assert_array_equal(view, array.reshape(3, 2), strict=True)
    assert np.shares_memory(view, array)


def test_a_view_outlives_its_memory(card):
    pointer = ok(card.rt.malloc_host(16))
    view = card.util.ptr_to_numpy(pointer, (4,), 11)
    view[:] = 7
    ok(card.rt.free_host(pointer))
    assert view.tolist() == [7] * 4


def test_arrays_that_are_not_contiguous(card):
    array = counting(2, 3).T
    pointer, copy = card.util.numpy_contiguous_to_ptr(array)
    assert card.util.ptr_to_bytes(pointer, 24) == array.tobytes() == copy.tobytes()
    with pytest.warns(TensorbusWarning, match="not contiguous"):
        card.util.numpy_to_ptr(array)


def test_tensor_descriptions_and_buffers(acl):
    desc = acl.create_tensor_desc(acl.ACL_FLOAT16, [2, 5], acl.ACL_FORMAT_ND)
    assert (acl.get_tensor_desc_size(desc), acl.get_tensor_desc_num_dims(desc)) == (20, 2)
    assert (acl.get_tensor_desc_type(desc), acl.get_tensor_desc_format(desc)) == (1, 2)
    assert [acl.get_tensor_desc_dim_v2(desc, n) for n in (1, 2)] == [(5, 0), (0, 100000)]
    assert [acl.data_type_size(code) for code in (0, 1, 9, 12, -1)] == [4, 2, 8, 1, 0]
    assert (acl.float_to_float16(1.0), acl.float16_to_float(0xC000)) == (0x3C00, -2.0)
    buffer = acl.create_data_buffer(0, 0)
    ok(acl.update_data_buffer(buffer, 4096, 12))
    assert (acl.get_data_buffer_addr(buffer), acl.get_data_buffer_size_v2(buffer)) == (4096, 12)
    assert acl.destroy_data_buffer(desc) == 100000
    assert "expected a data buffer" in acl.get_recent_err_msg()
    assert acl.get_recent_err_msg() is None


def test_every_way_of_importing(acl):
    import acl.media
    import acl.rt as rt
    from acl import mdl
    from acl.util import bytes_to_ptr

    assert (rt, mdl, bytes_to_ptr) == (acl.rt, acl.mdl, acl.util.bytes_to_ptr)
    assert "bytes_to_ptr" in dir(acl.util) and "malloc" in dir(rt) and "init" in dir(acl)
    assert (acl.ACL_MEMCPY_DEVICE_TO_HOST, acl.ACL_HOST, acl.ACL_ERROR_RT_CONTEXT_NULL) == (2, 1, 107002)


@pytest.mark.parametrize(
    "name", ["media.vdec_send_frame", "op.execute_v2", "mdl.create_aipp", "rt.mallok", "get_x"]
)
def test_what_is_lacking_fails_by_name(acl, name):
    module, _, function = name.rpartition(".")
    module = getattr(acl, module) if module else acl
    assert not hasattr(module, function)
    with pytest.raises(TensorbusError, match=f"acl.{name} is not part of"):
        getattr(module, function)


def test_a_wrong_type_raises_as_in_pyacl(card):
    with pytest.raises(TypeError, match=r"acl\.rt\.malloc args parse failed: size must be an int, not float"):
        card.rt.malloc(8.0, 0)
    with pytest.raises(TypeError):
        card.rt.free(None)
    with pytest.raises(ValueError, match="needs bytes"):
        card.util.bytes_to_ptr("text")


def test_faults_are_return_codes(card):
    fault = card.sim.inject("acl.rt.malloc", "ACL_ERROR_RT_MEMORY_ALLOCATION", after=1, times=2)
    assert [card.rt.malloc(8, 0)[1] for _ in range(4)] == [0, 207001, 207001, 0]
    assert (fault.calls, fault.fired) == (4, 2)
    always = card.sim.inject("rt.get_mem_info", 507000, times=None)
    assert [card.rt.get_mem_info(0) for _ in range(2)] == [(0, 0, 507000)] * 2
    always.cancel()
    ok(card.rt.get_mem_info(0))
    card.sim.inject("mdl.create_dataset", 200000)
    assert card.mdl.create_dataset() == 0
    for call, code, advice in [("rt.maloc", 1, "'rt.malloc'"), ("init", 0, "no error code")]:
        with pytest.raises(InvalidParameterError, match=advice):
            card.sim.inject(call, code)


@pytest.mark.parametrize(
    "settings",
    [
        {"run_mode": "board"},
        {"soc": "Ascend0"},
        {"stict": True},
        {"options": {"precision": 1}},
        {"soc": "Ascend310"},
    ],
)
def test_bad_settings_are_refused(card, settings):
    with pytest.raises(ConfigError):
        card.sim.configure(**settings)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_afresh(card):
    def child():
        codes = [card.rt.malloc(8, 0)[1], card.init(), card.rt.set_device(0), card.rt.malloc(8, 0)[1]]
        os._exit(codes != [107002, 0, 0, 0])

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
