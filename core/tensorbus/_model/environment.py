"""What the models of one runtime share, and choosing their devices."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorbus._contract import Device
from tensorbus._device import SharedDevice, without_hanging
from tensorbus._executor import HybridModel
from tensorbus._model.model import Model
from tensorbus._registry import HOST, Registry
from tensorbus._schema import parse, parse_value, setting_error
from tensorbus.errors import ConfigError, TensorbusError, TensorbusWarning

Options = Mapping[str, Any]


class Environment:
    """A runtime's plugins, a port for each device, and the models compiled on them."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.on_compiled: list[Callable[[Model], None]] = []
        self._models: weakref.WeakSet[Model] = weakref.WeakSet()
        # An engine outlives a dropped model while it closes in the background, and devices must wait for it.
        self._engines: weakref.WeakSet[HybridModel] = weakref.WeakSet()
        self._ports: dict[int, SharedDevice] = {}
        self._devices_closed = False
        self._lock = threading.Lock()

    def add(self, model: Model) -> None:
        with self._lock:
            self._models.add(model)
            self._engines.add(model._engine)
        for adopt in self.on_compiled:
            adopt(model)

    def open_models(self) -> list[Model]:
        with self._lock:
            return [model for model in self._models if not model.closed]

    def port(self, device: Device) -> SharedDevice:
        with self._lock:
            if id(device) not in self._ports:
                self._ports[id(device)] = SharedDevice(device)
            return self._ports[id(device)]

    def disarm(self) -> None:
        """End every injected fault, since a hang in one model would keep the others from closing."""
        with self._lock:
            ports = list(self._ports.values())
        for port in ports:
            port.faults.clear()

    def close(self) -> None:
        """Close every model and then every device, without waiting for a request that was abandoned."""
        for model in self.open_models():
            model.close()
        with self._lock:
            ports, engines = list(self._ports.values()), list(self._engines)
        without_hanging(functools.partial(self._close_devices, engines), ports)

    def _close_devices(self, engines: Sequence[HybridModel]) -> None:
        for engine in engines:
            engine.close()  # waits for one that is still closing in the background
        with self._lock:
            done, self._devices_closed = self._devices_closed, True
        for device in () if done else self.registry.opened_devices():
            try:
                with self.port(device).call():
                    device.close()
            except TensorbusError as error:
                warnings.warn(f"could not close a device: {error}", TensorbusWarning, stacklevel=2)

    def choose(self, devices: str | Sequence[str], options: Options) -> list[tuple[SharedDevice, Any]]:
        """The listed devices with their parsed options, or `ConfigError`."""
        labels = parse_value(list[str], devices, ("devices",))
        if not labels:
            raise setting_error(["devices"], f"list at least one device, such as {HOST!r}")
        chosen: list[Device] = []
        for index, label in enumerate(labels):
            device = self._find(label, ("devices", index))
            if device in chosen:
                raise setting_error(("devices", index), f"{label!r} is listed twice")
            chosen.append(device)
        for key in options:
            self.configured(self._find(key, ("options", key)), options)
        return [self.configured(device, options) for device in chosen]

    def host(self, options: Options) -> tuple[SharedDevice, Any]:
        return self.configured(self.registry.device(HOST), options)

    def configured(self, device: Device, options: Options) -> tuple[SharedDevice, Any]:
        """Options under a device's name hold for all its instances; those under `name:1` add to them."""
        name, instance = device.name.lower(), f"{device.name}:{device.index}".lower()
        keys = [key for spelling in (name, instance) for key in options if key.strip().lower() == spelling]
        parsed = [parse(device.Options, options[key], path=("options", key)) for key in keys or ()]
        if len(keys) > 1 and all(isinstance(options[key], Mapping) for key in keys):
            merged = {setting: value for key in keys for setting, value in options[key].items()}
            parsed.append(parse(device.Options, merged, path=("options", keys[-1])))
        return self.port(device), parsed[-1] if parsed else parse(device.Options, {}, path=("options", name))

    def _find(self, label: str, path: tuple[str | int, ...]) -> Device:
        try:
            return self.registry.device(str(label))
        except ConfigError as error:
            raise ConfigError(str(error), path=path) from None
