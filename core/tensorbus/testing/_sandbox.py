"""Mock devices and faults that every new runtime sees, for a while."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Self
from unittest import mock

from tensorbus._device import ArmedFault, Effect, Site
from tensorbus._plugin_kit import SimulatedMemory
from tensorbus._registry import device_label
from tensorbus._runtime import Runtime
from tensorbus.errors import ConfigError, InvalidParameterError
from tensorbus.testing._injection import unarmed
from tensorbus.testing._mock import MockDevice


class Sandbox:
    """Inside `with Sandbox()`, each new runtime has these mocks and faults: `tensorbus.load`'s too.

    On the way out it closes the runtimes that used a mock, and raises `AssertionError` if memory leaked.
    """

    def __init__(self) -> None:
        self._mocks: dict[str, MockDevice] = {}
        self._faults: list[ArmedFault] = []
        self._runtimes: list[Runtime] = []
        self._own: Runtime | None = None
        self._undo: contextlib.ExitStack | None = None

    @property
    def runtime(self) -> Runtime:
        """A runtime that lasts as long as the sandbox."""
        self._require_entered()
        if self._own is None:
            self._own = Runtime()
        return self._own

    def mock_device(self, name: str = "mock", *arguments: Any, **keywords: Any) -> MockDevice:
        """Add a `MockDevice`. It stands in for an installed device of the same name."""
        self._require_entered()
        device = MockDevice(name, *arguments, **keywords)
        label = device_label(device).lower()
        if label in self._mocks:
            raise InvalidParameterError(f"there is a mock named {name!r} already")
        for runtime in [self.runtime, *self._runtimes]:
            runtime._registry.substitute(device)
        self._mocks[label] = device
        for armed in self._faults:
            for runtime in self._runtimes:
                _arm(armed, runtime)
        return device

    def inject_fault(
        self, device: str, at: Site = "launch", effect: Effect = "fail", **details: Any
    ) -> ArmedFault:
        """Like the function `inject_fault`, with one count of calls over all of the sandbox's runtimes."""
        armed = unarmed(device, at, effect, details)
        self.runtime.device(device)
        self._faults.append(armed)
        for runtime in self._runtimes:
            _arm(armed, runtime)
        return armed

    def __enter__(self) -> Self:
        if self._undo is not None:
            raise InvalidParameterError("this sandbox is in use already")
        create = Runtime.__init__

        # A patch, unlike a context variable, is also seen by threads that the code under test starts.
        @functools.wraps(create)
        def create_and_adopt(runtime: Runtime, *arguments: Any, **keywords: Any) -> None:
            create(runtime, *arguments, **keywords)
            self._adopt(runtime)

        self._undo = contextlib.ExitStack()
        self._undo.enter_context(mock.patch.object(Runtime, "__init__", create_and_adopt))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        undo, mocks, runtimes, own = self._undo, list(self._mocks.values()), self._runtimes, self._own
        assert undo is not None
        undo.close()
        for armed in (*self._faults, *(armed for device in mocks for armed in device._faults)):
            armed.disarm()
        self._undo, self._mocks, self._faults, self._runtimes, self._own = None, {}, [], [], None
        for runtime in runtimes:
            # Any other may be a cache of the application's, which later tests go on using.
            if runtime is own or any(_has_used(runtime, device) for device in mocks):
                runtime.close()
            for device in mocks:
                runtime._registry.withdraw(device)
        if kind is None:
            for device in mocks:
                device.assert_no_leak()
            if own is not None:
                _assert_no_leak(own)

    def _adopt(self, runtime: Runtime) -> None:
        self._runtimes.append(runtime)
        for device in list(self._mocks.values()):
            runtime._registry.substitute(device)
        for armed in list(self._faults):
            _arm(armed, runtime)

    def _require_entered(self) -> None:
        if self._undo is None:
            raise InvalidParameterError("use a sandbox as a context manager: `with Sandbox() as sandbox:`")


def _arm(armed: ArmedFault, runtime: Runtime) -> None:
    with contextlib.suppress(ConfigError):  # a device that is registered in another runtime only
        armed._arm(runtime._environment.port(runtime.device(armed.fault.device)))


def _has_used(runtime: Runtime, device: MockDevice) -> bool:
    return bool(runtime._environment.port(device).engines)


def _assert_no_leak(runtime: Runtime) -> None:
    for device in runtime._registry.opened_devices():
        if isinstance(device.memory, SimulatedMemory) and device.memory.used:
            raise AssertionError(f"device {device_label(device)} leaked {device.memory.used:,} bytes")
