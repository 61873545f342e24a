"""Device resources that nothing refers to any more, and that wait to be given back.

A finalizer may run on any thread, at any moment and under any lock. So it only queues work, which a request
does between two of its stages.
"""

from __future__ import annotations

import weakref
from typing import Any, ClassVar, Protocol

from tensorbus._device.shared_device import SharedDevice


class Resource(Protocol):
    """Something on a device that `Garbage` can release: an allocation or a scope."""

    device: SharedDevice
    is_memory: ClassVar[bool]

    def discard(self) -> None:
        """Give it back, if that has not been done. A device's failure is only warned of."""


class Finalizer(weakref.ref[Any]):
    """Queues a resource when its owner goes. The resource must keep this alive."""

    __slots__ = ("resource",)
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    resource: Resource


class Garbage(set[Finalizer]):
    """One model's queue of device resources that wait to be released."""

    def watch(self, owner: object, resource: Resource) -> Finalizer:
        """Have `resource` queued once `owner` is gone."""
        finalizer = Finalizer(owner, self.add)  # native code, in which no signal handler can run
        finalizer.resource = resource
        return finalizer

    def collect(self, inside: SharedDevice | None = None) -> None:
        """Release what is queued, except on a device that is stuck or that this thread is calling.

        `inside` is a device that has just asked for memory, so its memory may be freed during its call.
        """
        for finalizer in self.copy():
            device = finalizer.resource.device
            is_expected = device is inside and finalizer.resource.is_memory
            if not device.is_stuck() and (is_expected or not device.is_entered()):
                finalizer.resource.discard()
                self.discard(finalizer)
