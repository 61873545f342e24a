"""The one way into a device: its lock, its errors and the count of its memory."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from tensorbus._contract import Device, Memory
from tensorbus._device.timeouts import Deadline, in_background, this_thread, visiting
from tensorbus._plugin_kit import out_of_memory
from tensorbus._registry import device_label
from tensorbus.errors import DeviceError, DeviceLostError, OutOfMemoryError, TensorbusError

if TYPE_CHECKING:
    from tensorbus._device.faults import ArmedFault
    from tensorbus._device.session import DeviceSession


class LossListener(Protocol):
    def lose(self, port: SharedDevice) -> None: ...


class SharedDevice:
    """A device as all the models of one runtime share it.

    Attributes:
        lock: held around every call but a launch.
        launch_lock: held around a launch, or None if launches need no lock.
        faults: those that are armed, each with the one session that it is for, if any.
        watches: the requests with a timeout that may use the device.
        engines: those to tell when the device is lost.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.label = device_label(device)
        self.lock: AbstractContextManager[Any] = contextlib.nullcontext()
        self.launch_lock: AbstractContextManager[Any] | None = None
        if device.concurrency == 1:
            self.lock = self.launch_lock = threading.RLock()
        elif device.concurrency is not None:
            self.launch_lock = threading.BoundedSemaphore(device.concurrency)
        self.faults: dict[tuple[ArmedFault, DeviceSession | None], None] = {}
        self.watches: set[Deadline] = set()
        self.engines: list[weakref.ref[LossListener]] = []
        self._used: Counter[int] = Counter()
        self._accounts = threading.RLock()

    def call(self, nodes: Sequence[str] = ()) -> AbstractContextManager[None]:
        """Call into the device under its lock. Whatever it raises comes out as a `TensorbusError`."""
        return self._watched_call(nodes) if self.faults or self.watches else _Call(self, nodes)

    @contextlib.contextmanager
    def _watched_call(self, nodes: Sequence[str]) -> Iterator[None]:
        try:
            with visiting(self, nodes), self.lock:
                yield
        except Exception as error:
            self.reraise(error, nodes)

    def reraise(self, error: Exception, nodes: Sequence[str] = ()) -> NoReturn:
        """Raise what the device raised as a typed error that names the device and the nodes."""
        typed = error
        if isinstance(error, MemoryError):
            typed = OutOfMemoryError(str(error) or "out of memory")
        elif not isinstance(error, TensorbusError | Warning):
            typed = PluginCrash(f"{type(error).__name__}: {error}")
        if isinstance(typed, DeviceError):
            typed.device = typed.device or self.label
            typed.nodes = typed.nodes or tuple(nodes)
        if (
            isinstance(typed, DeviceLostError)
            and typed.device == self.label
            and type(typed) is not StaleError
        ):
            for engine in filter(None, [each() for each in self.engines]):
                engine.lose(self)
        try:
            if typed is error:
                raise error
            raise typed from error
        finally:
            del error, typed  # in a cycle with this frame, they would keep device memory until a collection

    def tell_of_loss(self, engine: LossListener) -> None:
        with self._accounts:
            self.engines = [*(each for each in self.engines if each() is not None), weakref.ref(engine)]

    def is_stuck(self, seconds: float = 0.0) -> bool:
        """Whether another thread's request is in the device, abandoned for that long."""
        if not self.watches:
            return False
        since = time.monotonic() - seconds
        return any(
            watch.abandoned_at is not None and watch.abandoned_at <= since and self in watch.inside
            for watch in list(self.watches)
            if watch is not this_thread.watch
        )

    def tidy(self, give_back: Callable[[], None]) -> None:
        """Give something back now, or else once the device is no longer stuck."""
        if self.is_stuck():
            in_background(give_back)
        else:
            give_back()

    def reserve(self, memory: Memory, nbytes: int) -> None:
        """Count bytes against a memory's capacity, or give them back if `nbytes` is negative."""
        with self._accounts:
            used = self._used[id(memory)]
            if nbytes > 0 and memory.capacity is not None and used + nbytes > memory.capacity:
                raise out_of_memory(nbytes, used, memory.capacity)
            self._used[id(memory)] = used + nbytes
            if not used + nbytes:
                del self._used[id(memory)]


class _Call:
    """Each tensor at a device's border takes three calls, and a generator costs several times as much."""

    __slots__ = ("_nodes", "_port")

    def __init__(self, port: SharedDevice, nodes: Sequence[str]) -> None:
        self._port = port
        self._nodes = nodes

    def __enter__(self) -> None:
        self._port.lock.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._port.lock.__exit__(None, None, None)
        if isinstance(error, Exception):
            try:
                self._port.reraise(error, self._nodes)
            finally:
                del error  # as in `reraise`


class StaleError(DeviceLostError):
    """Something was needed that went with an earlier loss."""


class PluginCrash(DeviceError):
    """A device raised something that is not a `TensorbusError`."""
