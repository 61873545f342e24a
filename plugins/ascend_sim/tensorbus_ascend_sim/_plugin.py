"""The hooks through which Tensorbus finds the simulator."""

from __future__ import annotations

import os

from tensorbus.plugin import ConfigError, Device, FrontEnd, Operator, Session, Subgraph, Task, hookimpl
from tensorbus_ascend_sim._device import AscendDevice
from tensorbus_ascend_sim._hardware.aipp import AIPP_OPERATOR
from tensorbus_ascend_sim._offline.front_end import OmFrontEnd
from tensorbus_ascend_sim._offline.vendor import MACHINE_CODE_OPERATOR

TENSORBUS_API = 1

DEVICES_VARIABLE = "TENSORBUS_ASCEND_DEVICES"
_MOST_DEVICES = 64


@hookimpl
def tensorbus_devices() -> list[Device]:
    count = os.environ.get(DEVICES_VARIABLE, "").strip() or "2"
    if not count.isdecimal() or not 1 <= int(count) <= _MOST_DEVICES:
        raise ConfigError(f"{DEVICES_VARIABLE} must be a number from 1 to {_MOST_DEVICES}, not {count!r}")
    return [AscendDevice(index) for index in range(int(count))]


@hookimpl
def tensorbus_front_ends() -> list[FrontEnd]:
    return [OmFrontEnd()]


@hookimpl
def tensorbus_operators() -> list[Operator]:
    return [AIPP_OPERATOR, MACHINE_CODE_OPERATOR]


@hookimpl(trylast=True)  # so that another plugin can replace an executor
def tensorbus_load_task(subgraph: Subgraph, device: Device, session: Session) -> Task | None:
    return device.compile(subgraph, session) if isinstance(device, AscendDevice) else None
