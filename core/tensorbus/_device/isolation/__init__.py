"""Running a device in a process of its own, so that its crash or hang costs only that process.

`worker` starts such a process and calls a service in it, over a `channel`. So does the conformance kit.
`isolated_device` stands in for the device, and `mirror` gives the other process its own copy of the graphs.
"""

from tensorbus._device.isolation.device_copy import DeviceCopy, pickled
from tensorbus._device.isolation.isolated_device import IsolatedDevice, new_session
from tensorbus._device.isolation.mirror import MirrorReader
from tensorbus._device.isolation.service import Parent
from tensorbus._device.isolation.worker import Worker, WorkerDied

__all__ = [
    "DeviceCopy",
    "IsolatedDevice",
    "MirrorReader",
    "Parent",
    "Worker",
    "WorkerDied",
    "new_session",
    "pickled",
]
