"""`acl.rt`: devices, contexts, memory, streams, events and callbacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl import _transfers
from tensorbus_ascend_sim.acl._calls import call, calls_of, invalid, not_simulated
from tensorbus_ascend_sim.acl._cards import Context
from tensorbus_ascend_sim.acl._constants import POLICIES, RUN_MODES
from tensorbus_ascend_sim.acl._machine import machine
from tensorbus_ascend_sim.acl._streams import Event, Mark, Stream, learn

_BANDWIDTH_FLAGS = 0x1100  # ACL_MEM_TYPE_LOW_BAND_WIDTH and HIGH_BAND_WIDTH, which a policy may carry
_NO_CONTEXT = [Status.ACL_ERROR_RT_CONTEXT_NULL]

# Devices and contexts


@call(0)
def get_device_count() -> tuple[int, int]:
    return len(machine().cards), 0


@call(0)
def get_run_mode() -> tuple[int, int]:
    return RUN_MODES[machine().settings.run_mode], 0


@call()
def set_device(device_id: int, /) -> int:
    state = machine()
    with state.lock:
        card = state.card(device_id)
        card.default_context = card.default_context or state.new_context(card, owned_by_script=False)
        card.users += 1
        state.thread.card, state.thread.context = card, card.default_context
    return 0


@call(0, routine=_NO_CONTEXT)
def get_device() -> tuple[int, int]:
    return machine().context().card.device.index, 0


@call()
def reset_device(device_id: int, /) -> int:
    """Undo one `set_device`. The last takes back all that is on the card, unless a context still uses it."""
    state = machine()
    with state.lock:
        card = state.card(device_id)
        card.users = max(card.users - 1, 0)
        if card.users:
            return 0
        default, card.default_context = card.default_context, None
    if default is not None:
        state.destroy_context(default)
    if not any(context.card is card for context in state.handles.of(Context).values()):
        state.release(card)
    return 0


@call(0)
def create_context(device_id: int, /) -> tuple[int, int]:
    state = machine()
    state.thread.context = context = state.new_context(state.card(device_id), owned_by_script=True)
    return context.handle, 0


@call()
def destroy_context(context: int, /) -> int:
    state = machine()
    if context in state.handles.of(Context) and state.handles.made_at(context) is None:
        raise AscendError("a default context goes only with reset_device", Status.ACL_ERROR_RT_PARAM_INVALID)
    state.destroy_context(state.handles.destroy(context, Context, Status.ACL_ERROR_RT_CONTEXT_NULL))
    return 0


@call()
def set_context(context: int, /) -> int:
    state = machine()
    state.thread.context = state.handles.get(context, Context, Status.ACL_ERROR_RT_CONTEXT_NULL)
    return 0


@call(0, routine=_NO_CONTEXT)
def get_context(device_id: int = 0, /) -> tuple[int, int]:
    """The calling thread's context. Some scripts pass a device, which pyACL ignores."""
    return machine().context().handle, 0


# Memory


@call(0)
def malloc(size: int, policy: int, /) -> tuple[int, int]:
    state = machine()
    card = state.context().card
    if not 0 <= policy & ~_BANDWIDTH_FLAGS < len(POLICIES):
        raise invalid(f"{policy} is no allocation policy")
    return state.allocate(size, card).start, 0


@call(0)
def malloc_host(size: int, /) -> tuple[int, int]:
    state = machine()
    state.context()
    return state.allocate(size, None).start, 0


@call()
def free(dev_ptr: int, /) -> int:
    return _transfers.free(machine(), dev_ptr, on_device=True)


@call()
def free_host(host_ptr: int, /) -> int:
    return _transfers.free(machine(), host_ptr, on_device=False)


@call(0, 0)
def get_mem_info(attr: int, /) -> tuple[int, int, int]:
    """Free and total bytes. A card has one memory, whichever kind is asked for."""
    card = machine().context().card
    return card.chip.memory_bytes - card.memory.used, card.chip.memory_bytes, 0


@call()
def memcpy(dst: int, dest_max: int, src: int, count: int, kind: int, /) -> int:
    return _transfers.copy(machine(), dst, dest_max, src, count, kind, None)


@call()
def memcpy_async(dst: int, dest_max: int, src: int, count: int, kind: int, stream: int, /) -> int:
    return _transfers.copy(machine(), dst, dest_max, src, count, kind, machine().stream(stream))


@call()
def memset(dev_ptr: int, max_count: int, value: int, count: int, /) -> int:
    return _transfers.fill(machine(), dev_ptr, max_count, value, count, None)


@call()
def memset_async(dev_ptr: int, max_count: int, value: int, count: int, stream: int, /) -> int:
    return _transfers.fill(machine(), dev_ptr, max_count, value, count, machine().stream(stream))


# Streams


def _seconds(milliseconds: int) -> float | None:
    if milliseconds <= 0 and milliseconds != -1:
        raise invalid(f"a timeout is -1 or a positive number of milliseconds, not {milliseconds}")
    return None if milliseconds == -1 else milliseconds / 1000


def _new_stream() -> tuple[int, int]:
    state = machine()
    context = state.context()
    if len(state.streams(context.card)) >= (most := context.card.chip.max_streams):
        raise AscendError(f"a card has {most} streams", Status.ACL_ERROR_RT_NO_STREAM_RESOURCE)
    return state.handles.add(Stream(state.scheduler, context.card.device.index, context)), 0


@call(0)
def create_stream() -> tuple[int, int]:
    return _new_stream()


@call(0)
def create_stream_with_config(priority: int, flag: int, /) -> tuple[int, int]:
    return _new_stream()


@call()
def destroy_stream(stream: int, /) -> int:
    state = machine()
    state.retire(state.handles.destroy(stream, Stream, Status.ACL_ERROR_RT_STREAM_CONTEXT))
    return 0


@call()
def synchronize_stream(stream: int, /) -> int:
    machine().stream(stream).synchronise()
    return 0


@call(routine=[Status.ACL_ERROR_RT_STREAM_SYNC_TIMEOUT])
def synchronize_stream_with_timeout(stream: int, timeout: int, /) -> int:
    machine().stream(stream).synchronise(_seconds(timeout))
    return 0


@call()
def synchronize_device(device_id: int = 0, /) -> int:
    """Wait for all streams of the current device. Some scripts pass a device, which pyACL ignores."""
    state, errors = machine(), []
    for stream in state.streams(state.context().card):
        try:
            stream.synchronise()
        except AscendError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return 0


# Events


def _event(handle: int) -> Event:
    return machine().handles.get(handle, Event, Status.ACL_ERROR_RT_INVALID_HANDLE)


def _new_event() -> tuple[int, int]:
    state = machine()
    card = state.context().card
    if (
        sum(event.device == card.device.index for event in state.handles.of(Event).values())
        >= card.chip.max_events
    ):
        raise AscendError(f"a card has {card.chip.max_events} events", Status.ACL_ERROR_RT_NO_EVENT_RESOURCE)
    return state.handles.add(Event(card.device.index)), 0


def _is_reached(mark: Mark | None) -> bool:
    if mark is None or mark.time is None:
        return False
    learn(mark.clock)
    return True


def _wait(event: int, timeout: float | None) -> int:
    if (mark := _event(event).mark) is not None:
        if not mark.stream.wait(mark.clock[mark.stream], timeout):
            raise AscendError("the event was not reached in time", Status.ACL_ERROR_RT_WAIT_TIMEOUT)
        learn(mark.clock)
    return 0


@call(0)
def create_event() -> tuple[int, int]:
    return _new_event()


@call(0)
def create_event_with_flag(flag: int, /) -> tuple[int, int]:
    return _new_event()


@call(0)
def create_event_ex_with_flag(flag: int, /) -> tuple[int, int]:
    return _new_event()


@call()
def destroy_event(event: int, /) -> int:
    machine().handles.destroy(event, Event, Status.ACL_ERROR_RT_INVALID_HANDLE)
    return 0


@call()
def record_event(event: int, stream: int, /) -> int:
    machine().stream(stream).record(_event(event))
    return 0


@call()
def reset_event(event: int, stream: int, /) -> int:
    machine().stream(stream)
    _event(event).mark = None
    return 0


@call()
def stream_wait_event(stream: int, event: int, /) -> int:
    machine().stream(stream).wait_for(_event(event))
    return 0


@call()
def synchronize_event(event: int, /) -> int:
    return _wait(event, None)


@call(routine=[Status.ACL_ERROR_RT_WAIT_TIMEOUT])
def synchronize_event_with_timeout(event: int, timeout: int, /) -> int:
    return _wait(event, _seconds(timeout))


@call(0)
def query_event_status(event: int, /) -> tuple[int, int]:
    """Return 1 once the event is reached, and 0 before."""
    return int(_is_reached(_event(event).mark)), 0


@call(0)
def query_event(event: int, /) -> tuple[int, int]:
    """The older form of `query_event_status`, which returns 0 once the event is reached."""
    return int(not _is_reached(_event(event).mark)), 0


@call(0)
def query_event_wait_status(event: int, /) -> tuple[int, int]:
    """Return 0 once every stream that waits for the event has passed it, and 1 before."""
    return int(any(stream.finished < count for stream, count in (_event(event).waiters or {}).items())), 0


@call(0.0)
def event_elapsed_time(start: int, end: int, /) -> tuple[float, int]:
    """The milliseconds between two events on the host's clock, which says nothing of a card's speed."""
    times = [mark.time for mark in (_event(start).mark, _event(end).mark) if mark and mark.time is not None]
    if len(times) < 2:
        raise AscendError("record both events, and synchronise, first", Status.ACL_ERROR_RT_PARAM_INVALID)
    return (times[1] - times[0]) * 1000, 0


# Callbacks


@call()
def subscribe_report(thread_id: int, stream: int, /) -> int:
    state = machine()
    state.scheduler.subscribe(thread_id, state.stream(stream))
    return 0


@call()
def unsubscribe_report(thread_id: int, stream: int, /) -> int:
    state = machine()
    found = state.stream(stream)
    if (thread := state.scheduler.subscribers.get(found)) is None or thread.ident != thread_id:
        raise AscendError("that thread does not serve the stream", Status.ACL_ERROR_RT_THREAD_SUBSCRIBE)
    state.scheduler.unsubscribe(found)
    return 0


@call()
def launch_callback(fn: Callable[[Any], object], user_data: object, block_type: int, stream: int, /) -> int:
    if not callable(fn):
        raise TypeError(f"acl.rt.launch_callback needs a callable, not {type(fn).__name__}")
    if block_type not in (0, 1):
        raise invalid(f"the block type is 0 or 1, not {block_type}")
    machine().stream(stream).launch_callback(fn, user_data, bool(block_type))
    return 0


@call(routine=[Status.ACL_ERROR_RT_REPORT_TIMEOUT, Status.ACL_ERROR_RT_THREAD_SUBSCRIBE])
def process_report(timeout: int, /) -> int:
    machine().scheduler.process_report(_seconds(timeout))
    return 0


if not TYPE_CHECKING:
    __all__ = calls_of("rt")

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> Any:
        not_simulated("acl.rt", name, __all__)
