"""One connection to an adapter. No other module calls `wgpu`, or sees its errors."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorbus.plugin import Array, ConfigError, DeviceError, DeviceLostError, Memory, OutOfMemoryError
from tensorbus_webgpu._options import WebGpuOptions

_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "software"}
_BEST_FIRST = ("discrete", "integrated", "other", "software")
_PORTABLE_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroups-per-dimension": 65535,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
_LARGEST_BINDING = (1 << 31) - 256  # kernels count elements in 32 bits, some with a sign
_SOFTWARE_MB = 4096
_MOST_SPARES, _LARGEST_SPARE = 32, 256 << 10

_driver_process: list[int] = []
"""The process that loaded the driver, once one has. The driver's threads do not survive a fork."""
_environment_lock = threading.Lock()

Span = tuple[Any, int, int]
"""A buffer, and the offset and size of a part of it."""


class Command(NamedTuple):
    """One dispatch of a kernel."""

    pipeline: Any
    bind_group: Any
    workgroups: tuple[int, int]


class Gpu(Memory):
    """An adapter's memory, compiled kernels and queue. It does nothing until `connect` is called."""

    alignment = 256  # no adapter needs more, and a binding of no bytes would abort the process

    def __init__(self, options: WebGpuOptions) -> None:
        self.options = options
        self._device: Any = None
        self._pipelines: dict[str, Any] = {}
        self._layouts: dict[int, Any] = {}
        self._spares: list[Any] = []

    def connect(self) -> None:
        _require_own_process()
        if self._device is not None:
            return
        adapter = _choose_adapter(self.options.adapter)
        self.name, self.is_software = _name(adapter), _kind(adapter) == "software"
        self.has_timestamps = "timestamp-query" in adapter.features
        with _typed_errors():
            self._device = adapter.request_device_sync(
                required_features=["timestamp-query"] if self.has_timestamps else [],
                required_limits=_PORTABLE_LIMITS if self.options.limits == "portable" else {},
            )
        self.largest_allocation = self._device.limits["max-buffer-size"]
        self._largest_tensor = min(self._device.limits["max-storage-buffer-binding-size"], _LARGEST_BINDING)
        # WebGPU does not tell how much memory there is. In software, taking too much would end the process.
        megabytes = self.options.memory_mb or (_SOFTWARE_MB if self.is_software else None)
        self.capacity = megabytes and megabytes << 20
        # In software, loads cost most. A GPU needs many threads, so it gets small tiles.
        self.tile: int = self.options.tile or (8 if self.is_software else 4)

    def disconnect(self) -> None:
        if self._device is not None and _driver_process == [os.getpid()]:
            device, self._device = self._device, None
            self._pipelines.clear()
            self._layouts.clear()
            self._spares.clear()
            device.destroy()

    def oversize(self, name: str | None, nbytes: int) -> str | None:
        """Why a kernel cannot be given a tensor of this size, or None if it can."""
        if nbytes <= self._largest_tensor:
            return None
        return f"binds at most {self._largest_tensor:,} bytes, and {name!r} has {nbytes:,}"

    def allocate(self, nbytes: int) -> Any:
        # Small buffers are reused. Choosing by id gives a repeated request the same ones, whatever the order
        # in which they were freed, so its bind groups still hold.
        if fitting := [spare for spare in self._spares if spare.size == nbytes]:
            self._spares.remove(handle := min(fitting, key=id))
            return handle
        with _typed_errors():
            usage = "STORAGE|UNIFORM|COPY_SRC|COPY_DST|QUERY_RESOLVE"
            return self._device.create_buffer(size=nbytes + -nbytes % 4, usage=usage)

    def free(self, handle: Any) -> None:
        if handle.size <= _LARGEST_SPARE:
            self._spares.append(handle)
            if len(self._spares) <= _MOST_SPARES:
                return
            handle = self._spares.pop(0)
        with _typed_errors():
            handle.destroy()

    def write(self, handle: Any, array: Array) -> None:
        data = array.reshape(-1).view(np.uint8)
        if data.size % 4:  # copies go by whole words
            data = np.pad(data, (0, -data.size % 4))
        if data.size:
            with _typed_errors():
                self._device.queue.write_buffer(handle, 0, data)

    def read(self, handle: Any, out: Array) -> None:
        if out.size:
            with _typed_errors():
                data = self._device.queue.read_buffer(handle, 0, out.nbytes + -out.nbytes % 4)
            out.reshape(-1).view(np.uint8)[:] = np.frombuffer(data, np.uint8, out.nbytes)

    def pipeline(self, source: str, tensors: int) -> Any:
        """The compiled kernel. Its bindings are its arguments, and then that many tensors."""
        if source not in self._pipelines:
            with _typed_errors():
                self._pipelines[source] = self._device.create_compute_pipeline(
                    layout=self._device.create_pipeline_layout(bind_group_layouts=[self._layout(tensors)]),
                    compute={"module": self._device.create_shader_module(code=source)},
                )
        return self._pipelines[source]

    def bind_group(self, arguments: Span, tensors: Sequence[Span]) -> Any:
        entries = [
            {"binding": index, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for index, (buffer, offset, size) in enumerate([arguments, *tensors])
        ]
        with _typed_errors():
            return self._device.create_bind_group(layout=self._layout(len(tensors)), entries=entries)

    def submit(self, commands: Sequence[Command]) -> None:
        """Queue the commands, behind all earlier writes and commands."""
        with _typed_errors():
            encoder = self._device.create_command_encoder()
            _encode(encoder.begin_compute_pass(), commands)
            self._device.queue.submit([encoder.finish()])

    def submit_timed(self, steps: Sequence[Sequence[Command]]) -> Array:
        """Run the steps, and return when each began and ended, in nanoseconds on the adapter's clock."""
        from wgpu.backends.wgpu_native._api import libf  # wgpu has no public way to the length of a tick

        stamps = np.empty((len(steps), self.alignment // 8), np.uint64)
        with _typed_errors(), contextlib.ExitStack() as cleanup:
            results = self.allocate(stamps.nbytes)
            cleanup.callback(self.free, results)
            encoder = self._device.create_command_encoder()
            for index, commands in enumerate(steps):
                queries = self._device.create_query_set(type="timestamp", count=2)
                writes = {
                    "query_set": queries,
                    "beginning_of_pass_write_index": 0,
                    "end_of_pass_write_index": 1,
                }
                _encode(encoder.begin_compute_pass(timestamp_writes=writes), commands)
                encoder.resolve_query_set(queries, 0, 2, results, index * self.alignment)
            self._device.queue.submit([encoder.finish()])
            self.read(results, stamps)
            tick: float = libf.wgpuQueueGetTimestampPeriod(self._device.queue._internal)
        return np.asarray((stamps[:, :2] - stamps[0, 0]) * tick, np.int64)

    def wait(self) -> None:
        """Block until all that is queued has been done."""
        with _typed_errors():
            self._device.queue.on_submitted_work_done_sync()

    def _layout(self, tensors: int) -> Any:
        # All tensors are writable, since one buffer, the workspace, cannot be bound in two ways at once.
        if tensors not in self._layouts:
            entries = [
                {"binding": index, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for index, kind in enumerate(["uniform", *["storage"] * tensors])
            ]
            self._layouts[tensors] = self._device.create_bind_group_layout(entries=entries)
        return self._layouts[tensors]


def _encode(compute_pass: Any, commands: Sequence[Command]) -> None:
    current = None
    for pipeline, bind_group, workgroups in commands:
        if pipeline is not current:
            compute_pass.set_pipeline(current := pipeline)
        compute_pass.set_bind_group(0, bind_group)
        compute_pass.dispatch_workgroups(*workgroups)
    compute_pass.end()


@contextlib.contextmanager
def _typed_errors() -> Iterator[None]:
    """Raise the core's errors in place of wgpu's, which tell a loss only by their text."""
    import wgpu

    _require_own_process()
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        message = " ".join(str(error).split())
        if "device is lost" in message.lower():
            raise DeviceLostError(message) from error
        if isinstance(error, wgpu.GPUOutOfMemoryError) or "not enough memory" in message.lower():
            raise OutOfMemoryError(message) from error
        raise DeviceError(message) from error


def _require_own_process() -> None:
    if _driver_process and _driver_process[0] != os.getpid():
        raise DeviceError("a GPU driver does not survive a fork. Start this process with the method 'spawn'.")


def _choose_adapter(wanted: str | None) -> Any:
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError:
        raise DeviceError("it needs the extra `webgpu`: pip install wgpu") from None
    if not _driver_process:
        _driver_process.append(os.getpid())
        with contextlib.suppress(RuntimeError):  # the program has used wgpu before
            set_instance_extras(backends=["Primary"])  # OpenGL is slow to list, and lacks what kernels need
    with _runtime_folder():
        found = wgpu.gpu.enumerate_adapters_sync()
    adapters = [each for each in found if each.info["backend_type"] != "OpenGL"]
    if not adapters:
        raise DeviceError(
            "found no adapter. Install your GPU's Vulkan driver, or Mesa's, which also runs without a GPU: "
            "apt-get install mesa-vulkan-drivers libvulkan1"
        )
    matching = [each for each in adapters if (wanted or "").lower() in _name(each).lower()]
    if not matching:
        raise ConfigError(
            f"no adapter is named like {wanted!r}. There are: {'; '.join(map(_name, adapters))}"
        )
    return min(matching, key=lambda each: _BEST_FIRST.index(_kind(each)))


@contextlib.contextmanager
def _runtime_folder() -> Iterator[None]:
    """Mesa prints an error if `XDG_RUNTIME_DIR` is unset, and some builds crash if it cannot be written."""
    name = "XDG_RUNTIME_DIR"
    with _environment_lock, contextlib.ExitStack() as cleanup:
        given = os.environ.get(name)
        if not (given and os.path.isdir(given) and os.access(given, os.W_OK)):
            with contextlib.suppress(OSError):
                os.environ[name] = cleanup.enter_context(tempfile.TemporaryDirectory())
                cleanup.callback(os.environ.update, {} if given is None else {name: given})
                cleanup.callback(os.environ.pop, name, None)
        yield


def _kind(adapter: Any) -> str:
    return _KINDS.get(adapter.info["adapter_type"], "other")


def _name(adapter: Any) -> str:
    return f"{adapter.info['device']}, {_kind(adapter)}, on {adapter.info['backend_type']}"
