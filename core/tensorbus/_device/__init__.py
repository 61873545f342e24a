"""One device as its models share it: calls, memory, loss, timeouts and faults."""

from tensorbus._device.faults import ArmedFault, Effect, Fault, InjectedOutOfMemory, Site, corrupted, strike
from tensorbus._device.heap import Allocation, Heap, heap_of, is_lost, to_host
from tensorbus._device.session import DeviceSession, HeldTask, ModelContext, own
from tensorbus._device.shared_device import PluginCrash, SharedDevice
from tensorbus._device.timeouts import (
    POLL_SECONDS,
    check_timeout,
    this_thread,
    visiting,
    within,
    without_hanging,
)

__all__ = [
    "POLL_SECONDS",
    "Allocation",
    "ArmedFault",
    "DeviceSession",
    "Effect",
    "Fault",
    "Heap",
    "HeldTask",
    "InjectedOutOfMemory",
    "ModelContext",
    "PluginCrash",
    "SharedDevice",
    "Site",
    "check_timeout",
    "corrupted",
    "heap_of",
    "is_lost",
    "own",
    "strike",
    "this_thread",
    "to_host",
    "visiting",
    "within",
    "without_hanging",
]
