"""The `npu_sim` device: a configurable accelerator, which really rounds values and estimates times."""

from tensorbus.plugin import Device, hookimpl
from tensorbus_npu_sim._device import NpuDevice

TENSORBUS_API = 1

__all__: list[str] = []


@hookimpl
def tensorbus_devices() -> list[Device]:
    return [NpuDevice()]
