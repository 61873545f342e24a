"""The device under test in a runtime of its own, with the audits of its memory and launches."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from tensorbus._contract import Device, Session, Tolerance
from tensorbus._device import SharedDevice
from tensorbus._model import Model
from tensorbus._registry import device_label
from tensorbus._runtime import Runtime
from tensorbus._schema import normal_key, parse
from tensorbus.errors import InvalidParameterError, PluginError
from tensorbus.testing.conformance._comparison import is_float
from tensorbus.testing.conformance._oracle import ReferenceDevice
from tensorbus.testing.conformance.cases._case import Case, Feed
from tensorbus.testing.conformance.checks._launch_audit import LaunchAudit
from tensorbus.testing.conformance.checks._memory_audit import MemoryAudit

DeviceSource = str | Callable[[], Device]

_CALIBRATION = "calibration"
_NO_NODES = '<ir_version: 10, opset_import: ["": 21]> empty (float[1, 8] x) => (float[1, 8] x) {}'


@dataclass(frozen=True)
class DeviceSetup:
    """The device to test and its options. `host_options` are for `cpu`, where it serves that device."""

    source: DeviceSource
    options: Mapping[str, Any]
    host_options: Mapping[str, Any]
    host_jit: bool = False


class DeviceUnderTest:
    """Loads cases on the device. Nodes that it leaves run on the core's kernels, so any fault is its own."""

    def __init__(self, setup: DeviceSetup) -> None:
        self.setup = setup
        self.runtime = Runtime()
        self.device = _device(self.runtime, setup.source)
        self.label = device_label(self.device)
        self.launch_audit = LaunchAudit(self.device)
        self.memory_audit = MemoryAudit()
        self.runtime.register(ReferenceDevice())
        self.runtime.register(self.launch_audit)
        self.memory = self.device.memory  # that of the model opened last
        self._audit_memory()
        fields = (
            dataclasses.fields(self.device.Options) if dataclasses.is_dataclass(self.device.Options) else ()
        )
        given = set(map(normal_key, setup.options))
        self.calibrates = _CALIBRATION in {field.name for field in fields} - given
        options = parse(self.device.Options, self._options([{"x": np.ones(1)}]), path=("options", self.label))
        self.tolerance = _checked(self.device.tolerance(options))

    def check_opens(self) -> None:
        """Raise the device's own error if it cannot be used at all."""
        feeds = [{"x": np.ones((1, 8), np.float32)}]
        self.load(Case("empty", onnx.parser.parse_model(_NO_NODES), feeds), feeds).close()

    def load(self, case: Case, feeds: Sequence[Feed]) -> Model:
        """Compile a case for these requests, which must be one of its `batches`."""
        host = {normal_key(key): value for key, value in self.setup.host_options.items()}
        if self.device.name.lower() != "cpu":  # or else the option would reach the device itself
            host.setdefault("jit", self.setup.host_jit)
        options = {"cpu": host, self.label: self._options(feeds)}
        # The tolerance is for one of the device's own operators, and the error of many parts would add up.
        return self.runtime.compile(case.model, [self.label, ReferenceDevice.name], options, parts=False)

    def batches(self, case: Case) -> list[list[Feed]]:
        """Group a case's requests by the model that can serve them: by shape if the device calibrates."""
        batches: dict[object, list[Feed]] = {}
        for feed in case.feeds:
            shapes = tuple(getattr(item, "shape", None) for item in feed.values())
            batches.setdefault(self.calibrates and shapes, []).append(feed)
        return list(batches.values())

    def _options(self, feeds: Sequence[Feed]) -> dict[str, Any]:
        options = dict(self.setup.options)
        if self.calibrates and feeds[0] and all(isinstance(item, np.ndarray) for item in feeds[0].values()):
            samples = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
            options[_CALIBRATION] = {
                name: np.where(np.isfinite(array), array, array.dtype.type(0)) if is_float(array) else array
                for name, array in samples.items()
            }
        return options

    def _audit_memory(self) -> None:
        open_device, reset = self.device.open, self.device.reset

        def open_and_audit(session: Session) -> None:
            open_device(session)
            self.memory_audit.attach(session.memory)
            self.memory = session.memory

        def reset_and_forget() -> None:
            reset()
            self.memory_audit.forget_all()

        if SharedDevice.of(self.device).resets:
            vars(self.device)["reset"] = reset_and_forget
        self.memory_audit.attach(self.device.memory)
        vars(self.device)["open"] = open_and_audit


def _device(runtime: Runtime, source: DeviceSource) -> Device:
    if isinstance(source, str):
        return runtime.device(source)
    device = source()
    if not isinstance(device, Device):
        raise InvalidParameterError(f"expected {source!r} to make a Device, but it gave {device!r}")
    # The package that is being tested is usually installed too, and has the name already.
    while getattr(device, "name", "") and device_label(device).lower() in map(str.lower, runtime.devices):
        device.index += 1
    runtime.register(device)
    return device


def _checked(tolerance: object) -> Tolerance:
    if not isinstance(tolerance, Tolerance):
        raise PluginError(f"a device's tolerance() must return a Tolerance, but returned {tolerance!r}")
    parts = (tolerance.relative, tolerance.of_peak, tolerance.absolute)
    if any(part < 0 or math.isnan(part) for part in parts) or not (
        tolerance.limit is None or tolerance.limit > 0
    ):
        raise PluginError(f"no part of a tolerance can be negative, and its limit is above zero: {tolerance}")
    return tolerance
