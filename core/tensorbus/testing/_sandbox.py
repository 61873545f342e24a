"""Mock devices and faults that every new runtime sees, for a while."""

from __future__ import annotations

from typing import Any, Self

from tensorbus._device import ArmedFault, Effect, Site, finish_closing
from tensorbus._model import Environment
from tensorbus._plugin_kit import SimulatedMemory
from tensorbus._registry import device_label
from tensorbus._runtime import Runtime, environment_of, on_created, open_environments
from tensorbus.errors import ConfigError, InvalidParameterError
from tensorbus.testing._injection import arm_runtime, unarmed
from tensorbus.testing._mock import MockDevice


class Sandbox:
    """A context manager that adds its mocks and faults to every new runtime, `tensorbus.load`'s included.

    On the way out it closes the runtimes that used a mock, and raises `AssertionError` if memory leaked.
    """

    def __init__(self) -> None:
        self._mocks: dict[str, MockDevice] = {}
        self._faults: list[ArmedFault] = []
        self._runtimes: list[Runtime] = []
        self._own: Runtime | None = None
        self._is_entered = False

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
            environment_of(runtime).registry.substitute(device)
        self._mocks[label] = device
        for armed in self._faults:
            for runtime in self._runtimes:
                _arm(armed, environment_of(runtime))
        return device

    def inject_fault(
        self,
        device: str,
        at: Site = "launch",
        effect: Effect = "fail",
        *,
        everywhere: bool = False,
        **details: Any,
    ) -> ArmedFault:
        """Like the function `inject_fault`, with one count of calls over all of the sandbox's runtimes.

        With `everywhere`, it also reaches the runtimes that are older than the sandbox, such as that of a
        model which a module's fixture loaded. It leaves them when the sandbox ends.
        """
        armed = unarmed(device, at, effect, details)
        self._require_entered()
        own = map(environment_of, [self.runtime, *self._runtimes])
        if not [each for each in (open_environments() if everywhere else own) if _arm(armed, each)]:
            self.runtime.device(device)  # which says why there is none
        self._faults.append(armed)
        return armed

    def __enter__(self) -> Self:
        if self._is_entered:
            raise InvalidParameterError("this sandbox is in use already")
        self._is_entered = True
        on_created.append(self._adopt)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        mocks, runtimes, own = list(self._mocks.values()), self._runtimes, self._own
        on_created.remove(self._adopt)
        for armed in (*self._faults, *(armed for device in mocks for armed in device._faults)):
            armed.disarm()
        self._is_entered, self._mocks, self._faults, self._runtimes, self._own = False, {}, [], [], None
        for runtime in runtimes:
            # Any other may be a cache of the application's, which later tests go on using.
            if runtime is own or any(environment_of(runtime).has_used(device) for device in mocks):
                runtime.close()
            for device in mocks:
                environment_of(runtime).registry.withdraw(device)
        if kind is None:
            for device in mocks:
                device.assert_no_leak()
            if own is not None:
                _assert_no_leak(own)

    def _adopt(self, runtime: Runtime) -> None:
        self._runtimes.append(runtime)
        for device in list(self._mocks.values()):
            environment_of(runtime).registry.substitute(device)
        for armed in list(self._faults):
            _arm(armed, environment_of(runtime))

    def _require_entered(self) -> None:
        if not self._is_entered:
            raise InvalidParameterError("use a sandbox as a context manager: `with Sandbox() as sandbox:`")


def _arm(armed: ArmedFault, environment: Environment) -> bool:
    try:
        arm_runtime(armed, environment)
    except ConfigError:  # a device that is registered in another runtime only
        return False
    return True


def _assert_no_leak(runtime: Runtime) -> None:
    finish_closing()
    for device in environment_of(runtime).registry.opened_devices():
        if isinstance(device.memory, SimulatedMemory) and device.memory.used:
            raise AssertionError(f"device {device_label(device)} leaked {device.memory.used:,} bytes")
