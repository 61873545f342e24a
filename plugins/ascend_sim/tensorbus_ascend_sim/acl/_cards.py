"""A card as pyACL sees it, and its contexts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorbus.plugin import SimulatedMemory
from tensorbus_ascend_sim._device import AscendDevice
from tensorbus_ascend_sim._hardware.chips import Chip
from tensorbus_ascend_sim.acl._streams import Stream


@dataclass(eq=False)
class Card:
    """One simulated card, as a pyACL script sees it.

    Attributes:
        users: how many calls of `set_device` no `reset_device` has undone.
    """

    device: AscendDevice
    label: str
    chip: Chip
    users: int = 0
    default_context: Context | None = None

    @property
    def memory(self) -> SimulatedMemory:
        return self.device.memory_of(self.chip)

    def reserve(self, size: int) -> Callable[[], None]:
        """Allocate in the card's memory, which models use too, and return a function that frees it."""
        memory = self.memory
        return functools.partial(memory.free, memory.allocate(size))


@dataclass(eq=False)
class Context:
    """An ACL context: a card, and the default stream for work on it."""

    card: Card
    default_stream: Stream = field(init=False)
    handle: int = 0
    is_alive: bool = True
