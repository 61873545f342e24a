"""Each fault that the sanitiser knows, with the script's line."""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorbus import TensorbusError
from tensorbus_ascend_sim.acl.sim import SanitiserError, SanitiserWarning
from tests.plugins.ascend_sim.acl.scripting import (
    D2H,
    H2D,
    Loaded,
    counting,
    dataset,
    download,
    kinds,
    line,
    ok,
    upload,
)


def test_a_copy_out_of_bounds(card, caplog):
    host = card.util.bytes_to_ptr(bytes([1] * 64))
    device, allocated = ok(card.rt.malloc(32, 0)), line()
    code, at = card.rt.memcpy(device, 64, host, 33, H2D), line()
    assert code == 107000
    assert f"{__file__}:{at}: acl.rt.memcpy failed" in caplog.text
    assert f"32 bytes of device memory allocated at {__file__}:{allocated}" in caplog.text
    assert [(f.kind, f.file, f.line, f.code) for f in card.sim.findings()] == [
        ("out-of-bounds", __file__, at, 107000)
    ]
    assert card.rt.memcpy(device + 30, 4, host, 4, H2D) == 107000
    assert card.rt.memcpy(device + 32, 4, host, 4, H2D) == 107000
    assert card.rt.memcpy(device, 8, host, 16, H2D) == 107000
    assert card.rt.memcpy(device, 32, host + 40, 32, H2D) == 107000
    assert card.rt.memset(device, 64, 1, 64) == 107000
    assert card.rt.memcpy_async(device, 64, host, 64, H2D, 0) == 107000
    assert not download(card, device, 8).any()


def test_a_pointer_to_a_row_reaches_its_whole_array(card):
    batch, device = counting(4, 8), ok(card.rt.malloc(256, 0))
    pointer = card.util.numpy_to_ptr(batch[1])
    assert [card.rt.memcpy(device, 256, pointer, size, H2D) for size in (96, 97)] == [0, 107000]


def test_a_use_after_free(card, double_om):
    model, host = Loaded(card, double_om), np.zeros(256, np.uint8)
    pointer = model.sources[0][0]
    freed = ok(card.rt.free(pointer)) or line()
    for _ in range(50):
        ok(card.rt.malloc(256, 0))
    assert card.rt.memcpy(host.ctypes.data, 256, pointer, 256, D2H) == 107000
    assert f"freed at {__file__}:{freed}" in card.get_recent_err_msg()
    assert model.execute() == 107000
    with pytest.raises(TensorbusError, match="freed at"):
        card.util.ptr_to_bytes(pointer, 4)
    assert kinds(card) == ["use-after-free"] * 3


def test_a_destroyed_buffer_in_a_dataset(card, double_om):
    model = Loaded(card, double_om)
    buffer = card.mdl.get_dataset_buffer(model.inputs, 0)
    ok(card.destroy_data_buffer(buffer))
    assert model.execute() == 100000
    assert card.destroy_data_buffer(buffer) == 100000
    assert kinds(card) == ["use-after-free", "double-free"]


def test_bad_frees(card):
    device, host = ok(card.rt.malloc(64, 0)), ok(card.rt.malloc_host(64))
    assert card.rt.free(device + 8) == 207002
    assert card.rt.free(card.util.bytes_to_ptr(b"abc")) == 207002
    assert (card.rt.free(host), card.rt.free_host(device)) == (107016, 107016)
    assert card.rt.free(0) == 100000
    assert [card.rt.free(device), card.rt.free(device)] == [0, 207002]
    assert kinds(card) == ["bad-pointer"] * 4 + ["double-free"]


def test_a_thread_with_no_context(card, double_om):
    model = Loaded(card, double_om)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(model.execute).result() == 107002
        assert pool.submit(lambda: card.rt.create_stream()).result() == (0, 107002)
    assert kinds(card) == ["no-context"] * 2
    assert card.sim.findings()[1].file == __file__


@pytest.mark.parametrize("address", [0, 1, 4096, -8, 0xDEAD_0000_0000_0000, 1 << 46, (1 << 63) - 4, 1 << 80])
def test_a_wild_pointer_is_an_error_and_no_crash(card, double_om, address):
    model, device = Loaded(card, double_om), ok(card.rt.malloc(256, 0))
    wild = dataset(card, (address, 256))
    codes = {
        card.rt.memcpy(device, 256, address, 256, H2D),
        card.rt.memcpy(address, 256, device, 256, D2H),
        card.rt.memcpy_async(address, 256, device, 256, D2H, 0),
        card.rt.memset(address, 256, 0, 256),
        card.mdl.load_from_mem(address, 1000)[1],
        card.mdl.execute(model.id, wild, model.outputs),
        card.mdl.execute(model.id, model.inputs, wild),
    }
    assert codes == {107000 if address else 100000}
    for read in (card.util.ptr_to_bytes, lambda pointer, size: card.util.ptr_to_numpy(pointer, (size,), 2)):
        with pytest.raises(TensorbusError):
            read(address, 256)


def test_memory_that_is_read_only_or_ends_early(card, tmp_path):
    page, device = mmap.PAGESIZE, ok(card.rt.malloc(1 << 20, 0))
    with (tmp_path / "pages").open("w+b") as file:
        file.truncate(3 * page)
        array = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        ok(card.rt.memcpy(device, 3 * page, array.ctypes.data, 3 * page, H2D))
        assert card.rt.memcpy(array.ctypes.data, page, device, page, D2H) == 107000
        file.truncate(2 * page)
        assert card.rt.memcpy(device, 3 * page, array.ctypes.data, 2 * page + 1, H2D) == 107000
        assert card.rt.memcpy(card.util.numpy_to_ptr(array), page, device, page, D2H) == 107000


def test_a_wrong_direction_warns_once_and_copies(card):
    device, host = upload(card, counting(4)), np.zeros(4, np.float32)
    with pytest.warns(SanitiserWarning, match="need 2 .ACL_MEMCPY_DEVICE_TO_HOST") as caught:
        for _ in range(3):
            at = ok(card.rt.memcpy(host.ctypes.data, 16, device, 16, H2D)) or line()
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, at)]
    np.testing.assert_array_equal(host, counting(4))


@pytest.mark.parametrize(
    ("run_mode", "expected"), [("host", {"host-access", "direction"}), ("device", set())]
)
@pytest.mark.filterwarnings("ignore::tensorbus.TensorbusWarning")
def test_the_habits_of_a_board_work_in_both_run_modes(card, double_om, run_mode, expected):
    card.sim.configure(run_mode=run_mode)
    model = Loaded(card, double_om)
    inputs = dataset(card, (card.util.bytes_to_ptr(counting(2, 32).tobytes()), 256))
    ok(card.mdl.execute(model.id, inputs, model.outputs))
    assert card.util.ptr_to_bytes(*model.targets[0]) == (2 * counting(2, 32)).tobytes()
    ok(card.rt.memcpy(ok(card.rt.malloc_host(256)), 256, model.targets[0][0], 256, 3))
    assert set(kinds(card)) == expected


def test_leaks_are_listed_at_finalize(card, double_om):
    for _ in range(3):
        at = ok(card.rt.malloc(100, 0)) and line()
    ok(card.rt.free(ok(card.rt.malloc(7, 0))))
    card.rt.malloc_host(8), card.rt.create_stream(), card.rt.create_event(), card.mdl.create_dataset()
    ok(card.mdl.load_from_file(double_om))
    ok(card.rt.reset_device(0))
    with pytest.warns(SanitiserWarning) as caught:
        assert card.finalize() == 0
    lines = str(caught[0].message).splitlines()
    assert lines[1] == f"  3 device blocks of 300 bytes from {__file__}:{at}"
    assert {each.split()[1] for each in lines[2:]} == {"host", "stream", "event", "dataset", "model"}


def test_a_device_before_init(acl):
    with pytest.warns(SanitiserWarning, match="before acl.init"):
        assert acl.rt.set_device(0) == 0


def test_strict_mode_raises_for_warnings(card):
    card.sim.configure(strict=True)
    device, host = ok(card.rt.malloc(16, 0)), ok(card.rt.malloc_host(16))
    with pytest.raises(SanitiserError, match=rf"test_sanitiser.py:{line() + 1}: direction"):
        card.rt.memcpy(device, 16, host, 16, D2H)
    ok(card.rt.memcpy_async(host, 16, device, 16, D2H, 0))
    with pytest.raises(SanitiserError, match="unsynchronised"):
        card.util.ptr_to_bytes(host, 16)
    assert card.rt.free(0) == 100000
    with pytest.raises(SanitiserError, match="leak"):
        card.finalize()
    assert len(card.sim.findings(clear=True)) == 4
