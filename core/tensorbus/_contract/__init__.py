"""The interfaces between the core and its plugins. Plugins import them from `tensorbus.plugin`."""

from tensorbus._contract.calibration import Calibration
from tensorbus._contract.device import Device, NoOptions, Offer, Tolerance
from tensorbus._contract.front_end import FrontEnd, ModelSource
from tensorbus._contract.growing import GrowingArray
from tensorbus._contract.hooks import API_VERSION, hookimpl
from tensorbus._contract.memory import Buffer, Memory, oversize, padded_size
from tensorbus._contract.session import Host, HostFunction, Session
from tensorbus._contract.task import (
    Binding,
    Estimate,
    Launch,
    MemoryRegion,
    Plan,
    Refusal,
    ShapeFormulas,
    Step,
    Task,
)

__all__ = [
    "API_VERSION",
    "Binding",
    "Buffer",
    "Calibration",
    "Device",
    "Estimate",
    "FrontEnd",
    "GrowingArray",
    "Host",
    "HostFunction",
    "Launch",
    "Memory",
    "MemoryRegion",
    "ModelSource",
    "NoOptions",
    "Offer",
    "Plan",
    "Refusal",
    "Session",
    "ShapeFormulas",
    "Step",
    "Task",
    "Tolerance",
    "hookimpl",
    "oversize",
    "padded_size",
]
