"""The `webgpu` device: generated WGSL kernels on any GPU that Vulkan, Metal or DirectX reaches."""

from tensorbus.plugin import Device, hookimpl
from tensorbus_webgpu._device import WebGpuDevice

__all__: list[str] = []

TENSORBUS_API = 1


@hookimpl
def tensorbus_devices() -> list[Device]:
    return [WebGpuDevice()]
