"""The `gna_sim` device: a simulator of Intel's GNA, with the chip's integer arithmetic and its limits."""

from tensorbus.plugin import Device, hookimpl
from tensorbus_gna_sim._arena import Arena, ArenaError, Handle
from tensorbus_gna_sim._device import GnaDevice

__all__ = ["Arena", "ArenaError", "Handle"]

TENSORBUS_API = 1


@hookimpl
def tensorbus_devices() -> list[Device]:
    return [GnaDevice()]
