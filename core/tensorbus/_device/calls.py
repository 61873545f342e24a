"""A call into a device: who makes it, what may wrap it, and the errors that come out of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from tensorbus.errors import DeviceError, DeviceLostError, OutOfMemoryError, TensorbusError

CallKind = Literal["open", "claim", "compile", "bind", "allocate", "copy", "launch", "wait", "release"]

CLEANING_UP = frozenset({"wait", "release"})
"""The kinds of call that are still made after a timeout or a loss."""


class Generation:
    """The period of a device's life between two losses.

    Attributes:
        lost: the device has been lost, so what its `callers` hold there can only be released.
        callers: the sessions that were opened in this period and have not closed.
    """

    def __init__(self) -> None:
        self.lost = False
        self.callers: dict[Caller, None] = {}


class Caller(Protocol):
    """A session, as its device sees it.

    Attributes:
        owners: its model and its runtime, by which a fault tells whether it is meant.
        closing: its model is being closed.
        on_host: its launches take and give host arrays.
    """

    generation: Generation
    owners: tuple[object, ...]
    closing: bool
    on_host: bool

    def close(self) -> None: ...


@dataclass(frozen=True)
class DeviceCall:
    """One call to a device, for the user's `nodes`. A launch's `arguments` are its inputs and `Launch`."""

    device: Any
    caller: Caller
    kind: CallKind
    nodes: Sequence[str]
    arguments: Sequence[Any]


class Interceptor(Protocol):
    """Wraps every call into a device, under the device's lock. Timeouts and faults are interceptors."""

    @property
    def applies_here(self) -> bool:
        """Whether it wraps the calls of this thread."""

    def intercept(self, call: DeviceCall, proceed: Callable[[], Any]) -> Any:
        """Return the result of `proceed`, which makes the call."""


class StaleError(DeviceLostError):
    """A request needed something that an earlier loss destroyed. That loss has been reported already."""


class OversizeError(OutOfMemoryError):
    """One allocation is larger than the device's memory allows, however much of that is free."""


class PluginCrash(DeviceError):
    """A device raised something that is not a `TensorbusError`."""


def typed_error(error: Exception, device: str, nodes: Sequence[str]) -> Exception:
    """Convert what a device raised to a `TensorbusError` that names the device and the nodes."""
    typed = error
    if isinstance(error, MemoryError):
        typed = OutOfMemoryError(str(error) or "out of memory")
    elif not isinstance(error, TensorbusError | Warning):
        typed = PluginCrash(f"{type(error).__name__}: {error}")
    if isinstance(typed, DeviceError):
        typed.device = typed.device or device
        typed.nodes = typed.nodes or tuple(nodes)
    return typed
