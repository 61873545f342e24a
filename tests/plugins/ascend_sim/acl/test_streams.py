"""Streams, events and callbacks. Gates, not sleeps, decide the order of things."""

import threading

import numpy as np
import pytest

from tensorbus_ascend_sim.acl.sim import SanitiserWarning
from tests.plugins.ascend_sim.acl.scripting import (
    D2D,
    D2H,
    H2D,
    counting,
    download,
    function_model,
    kinds,
    line,
    ok,
    upload,
)


@pytest.fixture
def gate(card):
    opened = threading.Event()
    yield opened
    opened.set()


@pytest.fixture
def gated(card, gate):
    """A model that adds one, once the gate opens."""
    model = function_model(card, lambda x: x + gate.wait(60))
    model.write(counting(4))
    return model


@pytest.fixture
def stream(card):
    return ok(card.rt.create_stream())


@pytest.fixture
def reporter(card, stream):
    """The id of a thread that serves the stream's callbacks."""
    stop = threading.Event()

    def serve(args):
        context, timeout = args
        ok(card.rt.set_context(context))
        while not stop.is_set():
            card.rt.process_report(timeout)

    thread = ok(card.util.start_thread(serve, [ok(card.rt.get_context()), 20]))
    ok(card.rt.subscribe_report(thread, stream))
    yield thread
    ok(card.rt.unsubscribe_report(thread, stream))
    stop.set()
    ok(card.util.stop_thread(thread))


def test_work_is_asynchronous_and_in_order(card, gate, gated, stream):
    host, (source, _), (target, _) = np.zeros(4, np.float32), gated.sources[0], gated.targets[0]
    for _ in range(5):
        ok(gated.execute_async(stream))
        ok(card.rt.memcpy_async(source, 16, target, 16, D2D, stream))
    ok(card.rt.memcpy_async(card.util.numpy_to_ptr(host), 16, target, 16, D2H, stream))
    assert card.rt.synchronize_stream_with_timeout(stream, 1) == 507046
    assert not host.any()
    gate.set()
    ok(card.rt.synchronize_stream(stream))
    np.testing.assert_array_equal(host, counting(4) + 5)
    assert kinds(card) == []


def test_streams_are_independent_until_an_event_joins_them(card, gate, gated, stream):
    other, start, done = ok(card.rt.create_stream()), ok(card.rt.create_event()), ok(card.rt.create_event())
    copy = ok(card.rt.malloc(16, 0))
    ok(card.rt.record_event(start, stream))
    ok(gated.execute_async(stream))
    ok(card.rt.record_event(done, stream))
    ok(card.rt.memset_async(copy, 16, 0, 16, other))
    ok(card.rt.synchronize_stream(other))
    ok(card.rt.stream_wait_event(other, done))
    ok(card.rt.memcpy_async(copy, 16, gated.targets[0][0], 16, D2D, other))
    assert (card.rt.query_event_status(done), card.rt.query_event_wait_status(done)) == ((0, 0), (1, 0))
    assert card.rt.synchronize_event_with_timeout(done, 1) == 107019
    assert card.rt.event_elapsed_time(start, done) == (0.0, 107000)
    gate.set()
    ok(card.rt.synchronize_stream(other))
    np.testing.assert_array_equal(download(card, copy, 4), counting(4) + 1)
    np.testing.assert_array_equal(gated.read(4), counting(4) + 1)
    assert (card.rt.query_event_status(done), card.rt.query_event(done)) == ((1, 0), (0, 0))
    assert ok(card.rt.event_elapsed_time(start, done)) > 0
    assert kinds(card) == []


def test_a_read_before_synchronising_warns_even_if_the_work_is_done(card, stream):
    ran = threading.Event()
    model = function_model(card, lambda x: ran.set() or x)
    device, host = upload(card, counting(4)), ok(card.rt.malloc_host(32))
    queued = ok(card.rt.memcpy_async(host, 16, device, 16, D2H, stream)) or line()
    ok(model.execute_async(stream))
    assert ran.wait(60)
    card.util.ptr_to_bytes(host + 16, 16)
    download(card, device, 4)
    assert kinds(card) == []
    with pytest.warns(SanitiserWarning, match=f"queued at .*:{queued} may still be writing") as caught:
        at = card.util.ptr_to_bytes(host, 16) and line()
    assert (caught[0].filename, caught[0].lineno) == (__file__, at)


@pytest.mark.parametrize("race", ["read", "overwrite", "free", "other stream", "unload"])
def test_races_with_a_stream(card, gate, gated, stream, race):
    ok(gated.execute_async(stream))
    gate.set()
    with pytest.warns(SanitiserWarning, match="unsynchronised"):
        {
            "read": lambda: gated.read(4),
            "overwrite": lambda: gated.write(counting(4)),
            "free": lambda: ok(card.rt.free(gated.targets[0][0])),
            "other stream": lambda: ok(gated.execute_async(0)),
            "unload": lambda: ok(card.mdl.unload(gated.id)),
        }[race]()
    ok(card.rt.synchronize_device())


@pytest.mark.parametrize("wait", ["synchronize_device", "synchronize_event", "destroy_stream"])
def test_every_way_of_waiting_counts(card, gate, gated, stream, wait):
    event = ok(card.rt.create_event())
    ok(gated.execute_async(stream))
    ok(card.rt.record_event(event, stream))
    gate.set()
    ok(getattr(card.rt, wait)(*{"synchronize_event": [event], "destroy_stream": [stream]}.get(wait, [])))
    np.testing.assert_array_equal(gated.read(4), counting(4) + 1)
    assert kinds(card) == []


def test_unknown_memory_is_copied_before_the_call_returns(card, stream):
    device, array = ok(card.rt.malloc(16, 0)), counting(4)
    ok(card.rt.memcpy_async(device, 16, array.ctypes.data, 16, H2D, stream))
    array[:] = -1
    ok(card.rt.synchronize_stream(stream))
    np.testing.assert_array_equal(download(card, device, 4), counting(4))


def test_an_error_comes_at_the_next_synchronise(card, stream):
    model = function_model(card, lambda x: 1 / 0)
    ok(model.execute_async(stream))
    assert card.rt.synchronize_stream(stream) == 507011
    assert "ZeroDivisionError" in card.get_recent_err_msg()
    assert card.rt.synchronize_stream(stream) == 0


def test_a_stream_belongs_to_its_context(card, stream):
    context = ok(card.rt.create_context(0))
    assert card.rt.synchronize_stream(stream) == 107003
    own = ok(card.rt.create_stream())
    ok(card.rt.destroy_context(context))
    assert [card.rt.synchronize_stream(each) for each in (own, stream)] == [107003, 0]


def test_callbacks_follow_the_work_on_their_thread(card, gate, gated, stream, reporter):
    seen = []

    def callback(args):
        seen.append((args, threading.get_ident(), gated.read(4)[0]))
        gated.write(counting(4) + 10)

    for number in range(2):
        ok(gated.execute_async(stream))
        ok(card.rt.launch_callback(callback, [number], 1, stream))
    assert seen == []
    gate.set()
    ok(card.rt.synchronize_stream(stream))
    assert seen == [([0], reporter, 1), ([1], reporter, 11)]
    assert kinds(card) == []


def test_a_callback_that_does_not_block(card, gate, stream, reporter):
    finished = threading.Event()
    ok(card.rt.launch_callback(lambda _: gate.wait(60) and finished.set(), [], 0, stream))
    ok(card.rt.synchronize_stream(stream))
    assert not finished.is_set()
    gate.set()
    assert finished.wait(60)


def test_the_codes_of_reports(card, stream):
    thread = threading.get_ident()
    assert card.rt.launch_callback(print, [], 0, stream) == 107015
    assert [card.rt.process_report(timeout) for timeout in (0, -2, 1)] == [100000, 100000, 107012]
    assert [card.rt.subscribe_report(thread, stream) for _ in range(2)] == [0, 107011]
    assert card.rt.process_report(1) == 507012
    assert [card.rt.unsubscribe_report(thread, stream) for _ in range(2)] == [0, 107012]


def test_waiting_for_ones_own_callback_is_an_error_and_no_hang(card, stream):
    seen = []
    ok(card.rt.subscribe_report(threading.get_ident(), stream))
    ok(card.rt.launch_callback(seen.append, "ran", 1, stream))
    assert card.rt.synchronize_stream(stream) == 100036
    ok(card.rt.process_report(-1))
    ok(card.rt.synchronize_stream(stream))
    assert seen == ["ran"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_thread_that_died_does_not_hang_its_stream(card, gate, stream):
    thread = ok(card.util.start_thread(lambda _: gate.wait(60) / 0, []))
    ok(card.rt.subscribe_report(thread, stream))
    gate.set()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        card.util.stop_thread(thread)
    ok(card.rt.launch_callback(print, [], 1, stream))
    assert card.rt.synchronize_stream(stream) == 107012
