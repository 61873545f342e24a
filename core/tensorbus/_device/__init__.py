"""The core's side of a device: calls into it, its memory, losses, timeouts, faults and isolation."""

from tensorbus._device.calls import Generation, OversizeError, PluginCrash, StaleError, typed_error
from tensorbus._device.closing import Closable, close_safely, close_when_dropped, finish_closing, keep_open
from tensorbus._device.faults import (
    ArmedFault,
    Effect,
    Fault,
    InjectedOutOfMemory,
    Site,
    arm,
    arm_model,
    disarm_for,
)
from tensorbus._device.garbage import Garbage
from tensorbus._device.heap import Allocation, Heap, MemoryCounts, heap_of, is_lost, to_host
from tensorbus._device.scope import Scope, own
from tensorbus._device.session import DeviceSession, HeldTask, ModelContext
from tensorbus._device.shared_device import SharedDevice
from tensorbus._device.timeouts import Deadline, within
from tensorbus._device.waiting import check_timeout, holding, pause, this_thread

__all__ = [
    "Allocation",
    "ArmedFault",
    "Closable",
    "Deadline",
    "DeviceSession",
    "Effect",
    "Fault",
    "Garbage",
    "Generation",
    "Heap",
    "HeldTask",
    "InjectedOutOfMemory",
    "MemoryCounts",
    "ModelContext",
    "OversizeError",
    "PluginCrash",
    "Scope",
    "SharedDevice",
    "Site",
    "StaleError",
    "arm",
    "arm_model",
    "check_timeout",
    "close_safely",
    "close_when_dropped",
    "disarm_for",
    "finish_closing",
    "heap_of",
    "holding",
    "is_lost",
    "keep_open",
    "own",
    "pause",
    "this_thread",
    "to_host",
    "typed_error",
    "within",
]
