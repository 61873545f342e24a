"""The device under test in a runtime of its own, with everything that watches it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from tensorbus._contract import Device, Session, Tolerance
from tensorbus._model import Model
from tensorbus._registry import device_label
from tensorbus._runtime import Runtime
from tensorbus._schema import normal_key, parse
from tensorbus.errors import InvalidParameterError, PluginError
from tensorbus.testing.conformance._case import Case, Feed
from tensorbus.testing.conformance._comparison import is_float
from tensorbus.testing.conformance._ledger import Ledger
from tensorbus.testing.conformance._oracle import Reference
from tensorbus.testing.conformance._watcher import Watcher

DeviceSource = str | Callable[[], Device]

_CALIBRATION = "calibration"
_NO_NODES = '<ir_version: 10, opset_import: ["": 21]> empty (float[1, 8] x) => (float[1, 8] x) {}'


@dataclass(frozen=True)
class Subject:
    """What is to be tested. `host_options` are for `cpu`, where it serves another device."""

    source: DeviceSource
    options: Mapping[str, Any]
    host_options: Mapping[str, Any]
    host_jit: bool = False


class Bench:
    """Nodes that the device does not take run on the core's kernels, so any fault is the device's."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.runtime = Runtime()
        self.device = _device(self.runtime, subject.source)
        self.label = device_label(self.device)
        self.watcher = Watcher(self.device)
        self.ledger = Ledger()
        self.runtime.register(Reference())
        self.runtime.register(self.watcher)
        self.memory = self.device.memory  # that of the model opened last
        self._audit_memory()
        fields = (
            dataclasses.fields(self.device.Options) if dataclasses.is_dataclass(self.device.Options) else ()
        )
        given = set(map(normal_key, subject.options))
        self.calibrates = _CALIBRATION in {field.name for field in fields} - given
        options = parse(self.device.Options, self._options([{"x": np.ones(1)}]), path=("options", self.label))
        self.tolerance = _checked(self.device.tolerance(options))

    def check_opens(self) -> None:
        """Raise the device's own error if it cannot be used at all."""
        feeds = [{"x": np.ones((1, 8), np.float32)}]
        self.load(Case("empty", onnx.parser.parse_model(_NO_NODES), feeds), feeds).close()

    def load(self, case: Case, feeds: Sequence[Feed]) -> Model:
        """A model for these requests, which must be one of `batches`."""
        host = {normal_key(key): value for key, value in self.subject.host_options.items()}
        if self.device.name.lower() != "cpu":  # or else the option would reach the device itself
            host.setdefault("jit", self.subject.host_jit)
        options = {"cpu": host, self.label: self._options(feeds)}
        return self.runtime.compile(case.model, [self.label, Reference.name], options)

    def batches(self, case: Case) -> list[list[Feed]]:
        """The requests that one model can serve: all, or those of one shape if it is calibrated on them."""
        batches: dict[object, list[Feed]] = {}
        for feed in case.feeds:
            shapes = tuple(getattr(item, "shape", None) for item in feed.values())
            batches.setdefault(self.calibrates and shapes, []).append(feed)
        return list(batches.values())

    def _options(self, feeds: Sequence[Feed]) -> dict[str, Any]:
        options = dict(self.subject.options)
        if self.calibrates and feeds[0] and all(isinstance(item, np.ndarray) for item in feeds[0].values()):
            samples = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
            options[_CALIBRATION] = {
                name: np.where(np.isfinite(array), array, array.dtype.type(0)) if is_float(array) else array
                for name, array in samples.items()
            }
        return options

    def _audit_memory(self) -> None:
        open_device = self.device.open

        def open_and_audit(session: Session) -> None:
            open_device(session)
            self.ledger.audit(session.memory)
            self.memory = session.memory

        self.ledger.audit(self.device.memory)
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
