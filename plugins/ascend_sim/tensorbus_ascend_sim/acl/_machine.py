"""All that the `acl` module holds in one process: cards, contexts, memory and models."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from tensorbus.plugin import OutOfMemoryError, fork_safe_lock
from tensorbus_ascend_sim._device import AscendDevice
from tensorbus_ascend_sim._hardware.chips import Chip
from tensorbus_ascend_sim._launcher.toolkit import inherited_settings
from tensorbus_ascend_sim._offline.twins import Twins
from tensorbus_ascend_sim._om.description import padded
from tensorbus_ascend_sim._status import AscendError, Status
from tensorbus_ascend_sim.acl._addresses import AddressSpace, Block, Span
from tensorbus_ascend_sim.acl._cards import Card, Context
from tensorbus_ascend_sim.acl._faults import Faults
from tensorbus_ascend_sim.acl._handles import Handles, noun
from tensorbus_ascend_sim.acl._models import LoadedModel
from tensorbus_ascend_sim.acl._races import Races
from tensorbus_ascend_sim.acl._sanitiser import Misuse, Sanitiser, Site, call_site, log
from tensorbus_ascend_sim.acl._settings import Settings
from tensorbus_ascend_sim.acl._streams import Event, Scheduler, Stream

if TYPE_CHECKING:
    from tensorbus.plugin import Runtime

_LEAKS_SHOWN = 10


class _ThreadState(threading.local):
    context: Context | None = None
    card: Card | None = None  # from set_device: its default context serves when the thread has no other
    message: str | None = None


class Machine:
    """The state of the simulated pyACL in one process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sanitiser = Sanitiser(settings.strict, settings.report)
        self.faults = Faults()
        self.handles = Handles()
        self.addresses = AddressSpace()
        self.races = Races(self.sanitiser)
        self.scheduler = Scheduler()
        self.thread = _ThreadState()
        self.models: dict[int, LoadedModel] = {}
        self.model_ids = itertools.count(1)
        self.dumps: list[tuple[str | None, dict[str, object]]] = []
        self.is_initialised = self.was_finalised = self.parent_was_initialised = False
        self.lock = threading.RLock()
        self._leaks: list[tuple[str, Site, int]] = []

    @functools.cached_property
    def runtime(self) -> Runtime:
        from tensorbus.plugin import Runtime

        return Runtime()

    @functools.cached_property
    def cards(self) -> list[Card]:
        chip = self.settings.chip()
        self.runtime.device(AscendDevice.name)  # says why, if the plugin did not load
        devices = self.runtime.devices.items()
        return [
            Card(cast(AscendDevice, d), label, chip) for label, d in devices if d.name == AscendDevice.name
        ]

    @functools.cached_property
    def twins(self) -> Twins:
        return self.settings.add_twins(Twins())

    @property
    def shares_memory(self) -> bool:
        """Whether the script runs on the board itself, where host and device memory are one."""
        return self.settings.run_mode == "device"

    def card(self, device_id: int) -> Card:
        with self.lock:
            cards = self.cards
        if not 0 <= device_id < len(cards):
            problem = f"there is no device {device_id}: the devices are 0 to {len(cards) - 1}"
            raise AscendError(problem, Status.ACL_ERROR_RT_INVALID_DEVICEID)
        return cards[device_id]

    def chip(self) -> Chip:
        """The chip of the calling thread's card, or else of the first card."""
        return (self.thread.context.card if self.thread.context else self.card(0)).chip

    def check_host_read(self, span: Span) -> None:
        """Warn if the host cannot reach this memory, or if a stream may still be writing it."""
        if span.on_device and not self.shares_memory:
            self.sanitiser.warn(
                "host-access",
                f"this reads {span.block}, which the host reaches only in the run mode `device`",
            )
        self.races.check([span], [])

    def new_context(self, card: Card, *, owned_by_script: bool) -> Context:
        if not (self.is_initialised or self.parent_was_initialised):
            self.sanitiser.warn("uninitialised", "a device is used before acl.init")
        context = Context(card)
        context.default_stream = Stream(self.scheduler, card.device.index, context)
        context.handle = self.handles.add(context, owned_by_script=owned_by_script)
        return context

    def context(self) -> Context:
        """The calling thread's context."""
        card = self.thread.card
        for context in (self.thread.context, card.default_context if card else None):
            if context is not None and context.is_alive:
                return context
        problem = (
            f"thread {threading.current_thread().name!r} has no context. "
            "Call acl.rt.set_context or acl.rt.set_device on it."
            if self.thread.context is None
            else "this thread's context was destroyed, or its device was reset"
        )
        raise Misuse("no-context", problem, Status.ACL_ERROR_RT_CONTEXT_NULL)

    def stream(self, handle: int) -> Stream:
        """A stream of the calling thread's context. 0 is the context's default stream."""
        context = self.context()
        if not handle:
            return context.default_stream
        stream = self.handles.get(handle, Stream, Status.ACL_ERROR_RT_STREAM_CONTEXT)
        if stream.context is not context:
            raise AscendError("the stream belongs to another context", Status.ACL_ERROR_RT_STREAM_CONTEXT)
        return stream

    def streams(self, card: Card) -> list[Stream]:
        defaults = [context.default_stream for context in self.handles.of(Context).values()]
        return [s for s in (*defaults, *self.handles.of(Stream).values()) if s.device == card.device.index]

    def allocate(self, size: int, card: Card | None) -> Block:
        """Memory on a card, or on the host."""
        if size <= 0:
            raise AscendError(f"the size must be positive, not {size}", Status.ACL_ERROR_INVALID_PARAM)
        release = None
        try:
            release = None if card is None else card.reserve(padded(size))
            return self.addresses.allocate(size, None if card is None else card.device.index, release)
        except (OutOfMemoryError, MemoryError, OSError, OverflowError) as error:
            if release is not None:
                release()
            problem = f"cannot allocate {size:,} bytes: {error}"
            raise AscendError(problem, Status.ACL_ERROR_RT_MEMORY_ALLOCATION) from None

    def run(
        self, task: Callable[[], object], reads: Sequence[Span], writes: Sequence[Span], stream: Stream | None
    ) -> None:
        """Run a task that touches this memory: at once, or in its turn on a stream."""
        self.races.check(reads, writes, stream)
        for span in writes:
            if span.block is not None:
                span.block.decoded = None
        if stream is None:
            task()
            return

        def in_context() -> None:
            # The collector may run a script's __del__ on the stream's thread.
            self.thread.context = cast(Context, stream.context)
            task()

        number = stream.submit(in_context)
        self.races.note(reads, writes, stream, number)
        if any(span.block is None for span in (*reads, *writes)):
            stream.wait(number)  # nothing keeps unknown memory alive once the call has returned

    def destroy_context(self, context: Context) -> None:
        """Wait for a context's work, and destroy it with its streams."""
        streams = {handle: s for handle, s in self.handles.of(Stream).items() if s.context is context}
        for stream in (context.default_stream, *streams.values()):
            self.retire(stream)
        context.is_alive = False
        for handle in (*streams, context.handle):
            self._reclaim(handle, Stream if handle in streams else Context)

    def retire(self, stream: Stream) -> None:
        """Wait for a stream that is being destroyed, and log any error that it still holds."""
        try:
            stream.synchronise()
        except AscendError as error:
            log.error("%s: a stream ended with an error that nothing had read: %s", call_site(), error)
        self.scheduler.unsubscribe(stream)

    def release(self, card: Card) -> None:
        """Free all that is on a card. What the script should have freed counts as leaked."""
        for context in self.handles.of(Context).values():
            if context.card is card:
                self.destroy_context(context)
        for handle, event in self.handles.of(Event).items():
            if event.device == card.device.index:
                self._reclaim(handle, Event)
        for model_id, model in self.models.copy().items():
            if model.card is card:
                self._leaks.append(("model", model.site, 0))
                self.models.pop(model_id).close()
        self._free_blocks(card.device.index)
        card.users, card.default_context = 0, None

    def finalise(self) -> None:
        """Free everything, as `acl.finalize` does, and report the leaks."""
        for card in vars(self).get("cards", ()):
            self.release(card)
        self._free_blocks(None)
        for handle, thing in self.handles.of(object).items():
            self._reclaim(handle, type(thing))
        self.is_initialised, self.was_finalised = False, True
        leaks, self._leaks = self._leaks, []
        if leaks:
            self.sanitiser.warn("leak", _describe_leaks(leaks))

    def close(self) -> None:
        """Stop the streams and give everything back, with no report."""
        self.scheduler.close()
        if "runtime" in vars(self):
            self.runtime.close()

    def _free_blocks(self, device: int | None) -> None:
        for block in self.addresses.live():
            if block.device == device:
                self._leaks.append(
                    ("host block" if device is None else "device block", block.site, block.size)
                )
                self.addresses.free(block)

    def _reclaim(self, handle: int, kind: type) -> None:
        if site := self.handles.made_at(handle):
            self._leaks.append((noun(kind), site, 0))
        self.handles.discard(handle)


def _describe_leaks(leaks: Sequence[tuple[str, Site, int]]) -> str:
    counts = Counter((what, site) for what, site, _ in leaks)
    sizes = Counter[tuple[str, Site]]()
    for what, site, size in leaks:
        sizes[what, site] += size
    # Not most_common, which imports a module. That fails in a finaliser, while Python exits.
    largest = sorted(sizes.items(), key=lambda item: -item[1])
    lines = [
        f"{count:,} {what}{'s' * (count > 1)}{f' of {size:,} bytes' if size else ''} from {site}"
        for (what, site), size in largest[:_LEAKS_SHOWN]
        for count in [counts[what, site]]
    ]
    if len(counts) > _LEAKS_SHOWN:
        lines.append(f"and more from {len(counts) - _LEAKS_SHOWN} other lines")
    return "\n  ".join(["never released:", *lines])


_machines: list[Machine] = []
_inherited: list[Machine] = []
_lock = fork_safe_lock()


def machine() -> Machine:
    """This process's machine, which is made on first use."""
    with _lock:
        if not _machines:
            _machines.append(Machine(Settings.of(inherited_settings())))
        return _machines[0]


def discard_machine() -> None:
    """Close this process's machine, so that the next call starts with a new one."""
    with _lock:
        old, _machines[:] = list(_machines), []
    for each in old:
        each.close()


@atexit.register
def _stop_streams() -> None:
    """Stop the streams' threads, since none may be inside native code as Python exits.

    All else stays, for the script's finalisers.
    """
    for each in _machines:
        each.scheduler.close()
        each.scheduler.is_exiting = True


def _after_fork() -> None:
    """Give a forked child a new machine. As on a card, it starts again from `acl.init`."""
    if _machines:
        _inherited.append(parent := _machines.pop())
        _machines.append(child := Machine(parent.settings))
        child.parent_was_initialised = parent.is_initialised
        if "twins" in vars(parent):
            child.twins = parent.twins


os.register_at_fork(after_in_child=_after_fork)
