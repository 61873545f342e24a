"""What the models of one runtime share, and choosing their devices."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorbus._contract import Device
from tensorbus._device import SharedDevice, disarm_for, holding, keep_open
from tensorbus._device.isolation import IsolatedDevice
from tensorbus._locks import fork_safe_lock, holds
from tensorbus._model.loaded_model import LoadedModel
from tensorbus._registry import HOST, Registry
from tensorbus._schema import parse, parse_value, setting_error
from tensorbus.errors import ConfigError, InvalidParameterError, TensorbusError, TensorbusWarning

Options = Mapping[str, Any]


class Environment:
    """A runtime's plugins, its devices and the models that are open on them.

    Attributes:
        on_compiled: callbacks that get every new model.
    """

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.on_compiled: list[Callable[[LoadedModel], None]] = []
        self.closed = False
        self._models: dict[LoadedModel, None] = {}
        self._shared: dict[int, SharedDevice] = {}
        self._stand_ins: dict[SharedDevice, SharedDevice] = {}
        self._used: set[SharedDevice] = set()
        self._unclosed: list[Device] | None = None
        self._closing = fork_safe_lock()

    def add(self, model: LoadedModel) -> None:
        """Keep a model from the start of its load until it has closed, so that its devices wait for it."""
        model.on_closed = lambda closed: self._models.pop(closed, None)
        self._models[model] = None
        self._used.update(model.devices)
        self.require_open()

    def require_open(self) -> None:
        if self.closed:
            raise InvalidParameterError("this runtime is closed")

    def open_models(self) -> list[LoadedModel]:
        return [model for model in list(self._models) if model.is_loaded and not model.hybrid.closed]

    def shared(self, device: Device) -> SharedDevice:
        return self._shared.get(id(device)) or self._shared.setdefault(id(device), SharedDevice.of(device))

    def has_used(self, device: Device) -> bool:
        return any(each.device is device for each in (*self._used, *self._stand_ins))

    @property
    def devices(self) -> Collection[SharedDevice]:
        return self._used.copy()

    def end_faults(self) -> None:
        """End the faults that are armed for this runtime, since a hang would keep it from closing."""
        for device in list(self._shared.values()):
            disarm_for(device, self.registry)
        for model in list(self._models):
            model.hybrid.end_hangs()

    def refuse_requests(self) -> None:
        self.closed = True
        self.end_faults()
        for model in list(self._models):
            model.refuse_requests()

    def is_in_use_by_this_thread(self) -> bool:
        return holds(self._closing) or any(model.is_in_use_by_this_thread() for model in list(self._models))

    def close_now(self) -> None:
        """Close every model, and then every device."""
        self.refuse_requests()
        holding([self._closing], self._close, cleaning_up=True)

    def _close(self) -> None:
        for model in list(self._models):
            model.close_now()
            keep_open(model)
        if self._unclosed is None:
            stand_ins = [each.device for each in self._stand_ins.values()]
            self._unclosed = [*stand_ins, *self.registry.opened_devices()]
        while self._unclosed:
            device = self.shared(self._unclosed[0])
            try:
                if not device.has_sessions:  # or else another runtime has it too, and closes it later
                    device.call(None, "release", (), device.device.close)
            except TensorbusError as error:
                warnings.warn(f"could not close a device: {error}", TensorbusWarning, stacklevel=2)
            del self._unclosed[0]

    def choose(
        self, devices: str | Sequence[str], options: Options, isolate: Sequence[str] = ()
    ) -> list[tuple[SharedDevice, Any]]:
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
        for index, label in enumerate(isolate):
            self._find(label, ("isolate", index))
        apart = {label.strip().lower() for label in isolate}
        return [
            (shared if apart.isdisjoint(_spellings(shared.device)) else self._isolated(shared), parsed)
            for shared, parsed in [self.configured(device, options) for device in chosen]
        ]

    def host(self, options: Options) -> tuple[SharedDevice, Any]:
        """The host device, with its parsed options."""
        return self.configured(self.registry.device(HOST), options)

    def configured(self, device: Device, options: Options) -> tuple[SharedDevice, Any]:
        """A device with its parsed options. Those under `name:1` override those under `name`."""
        name, instance = _spellings(device)
        keys = [key for spelling in (name, instance) for key in options if key.strip().lower() == spelling]
        parsed = [parse(device.Options, options[key], path=("options", key)) for key in keys or ()]
        if len(keys) > 1 and all(isinstance(options[key], Mapping) for key in keys):
            merged = {setting: value for key in keys for setting, value in options[key].items()}
            parsed.append(parse(device.Options, merged, path=("options", keys[-1])))
        return self.shared(device), parsed[-1] if parsed else parse(
            device.Options, {}, path=("options", name)
        )

    def _isolated(self, shared: SharedDevice) -> SharedDevice:
        """The stand-in that this runtime's models share. Faults armed on the device strike it too."""
        if shared not in self._stand_ins:
            stand_in = SharedDevice.of(IsolatedDevice(shared.device, self.registry))
            stand_in.interceptors = shared.interceptors
            self._stand_ins.setdefault(shared, stand_in)
        return self._stand_ins[shared]

    def _find(self, label: str, path: tuple[str | int, ...]) -> Device:
        try:
            return self.registry.device(str(label))
        except ConfigError as error:
            raise ConfigError(str(error), path=path) from None


def _spellings(device: Device) -> tuple[str, str]:
    """The name that stands for all instances of a device, and the one for this instance."""
    return device.name.lower(), f"{device.name}:{device.index}".lower()
