"""The `webgpu` device, with one connection to an adapter for each set of options."""

from __future__ import annotations

from tensorbus.plugin import Device, Offer, Session, Subgraph, Task, Tolerance
from tensorbus_webgpu._gpu import Gpu
from tensorbus_webgpu._options import WebGpuOptions


class WebGpuDevice(Device):
    """A GPU, or a software adapter, reached through `wgpu`."""

    name = "webgpu"
    description = "A GPU, through WebGPU"
    Options = WebGpuOptions
    needs_hardware = True

    def __init__(self) -> None:
        self.memory = default = Gpu(WebGpuOptions())
        self._gpus = {default.options: default}

    def open(self, session: Session) -> None:
        session.memory = gpu = self._gpus.setdefault(session.options, Gpu(session.options))
        gpu.connect()
        self.description = f"{WebGpuDevice.description}: {gpu.name}"
        if gpu.is_software and session.options.adapter is None:
            session.warn(f"there is no GPU, so it runs on {gpu.name}, which is far slower than cpu")

    def claim(self, offer: Offer) -> None:
        from tensorbus_webgpu._claims import claim  # here, since every runtime imports this module

        claim(offer, self._gpus[offer.session.options])

    def compile(self, subgraph: Subgraph, session: Session) -> Task:
        from tensorbus_webgpu._task import WebGpuTask

        return WebGpuTask(subgraph, session, self._gpus[session.options])

    def tolerance(self, options: WebGpuOptions) -> Tolerance:
        # WGSL lets a driver assume that there is no NaN or infinity.
        return Tolerance(absolute=1e-6, non_finite=False)

    def reset(self) -> None:
        for gpu in self._gpus.values():
            gpu.disconnect()

    def close(self) -> None:
        self.reset()
