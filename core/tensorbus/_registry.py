"""Finds and validates a runtime's plugins, and holds the devices, front ends and operators they provide."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import inspect
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pluggy

from tensorbus._contract import API_VERSION, Device, FrontEnd, Memory, hookimpl
from tensorbus._contract.hooks import PROJECT, cli, device, model_manager, node_executor
from tensorbus._locks import fork_safe_lock
from tensorbus._ops import Operator, Operators, builtin_operators
from tensorbus.errors import ConfigError, PluginError, did_you_mean

HOST = "cpu"

_DEVICE_NAME = re.compile(r"[A-Za-z][\w-]*")


@dataclass(frozen=True)
class PluginRecord:
    """A plugin that was found or registered, with the `devices` it provides or the `error` it failed with."""

    name: str
    distribution: str = ""
    version: str = ""
    error: str | None = None
    devices: tuple[str, ...] = ()


def device_label(found: Device) -> str:
    """The name by which users list a device: `name`, or `name:index` if the index is not 0."""
    return f"{found.name}:{found.index}" if found.index else found.name


def label_key(label: str) -> str:
    """A device's label as a user typed it, in the form for comparing: in lower case, and without `:0`."""
    return label.strip().lower().removesuffix(":0")


class _OneDevice:
    """Makes a plugin of a bare device."""

    def __init__(self, only: Device) -> None:
        self._device = only

    @hookimpl
    def tensorbus_devices(self) -> list[Device]:
        return [self._device]


class Registry:
    """One runtime's plugins and what they provide. Installed plugins are imported on first use."""

    def __init__(self, built_in: Iterable[object] = ()) -> None:
        self._manager = pluggy.PluginManager(PROJECT)
        for family in (device, model_manager, node_executor, cli):
            self._manager.add_hookspecs(family)
        self._hook_names = set(vars(self._manager.hook))
        self._records: list[PluginRecord] = []
        self._devices: dict[str, Device] = {}
        self._stand_ins: dict[str, Device] = {}
        self._front_ends: list[FrontEnd] = []
        self._operators: dict[str, Operator] = {}
        self._operator_owners: dict[str, str] = {}
        self._registered: list[object] = []
        self._installed: list[Device] = []
        self._installed_operators: set[str] = set()
        self._lock = fork_safe_lock()
        self._discovered = False
        for plugin in built_in:
            self._add(plugin, PluginRecord(type(plugin).__name__))

    @property
    def hook(self) -> Any:
        self._discover()
        return self._manager.hook

    @property
    def plugins(self) -> list[PluginRecord]:
        self._discover()
        return list(self._records)

    @property
    def devices(self) -> dict[str, Device]:
        self._discover()
        replaced = {label.lower() for label in self._stand_ins}
        return {k: found for k, found in self._devices.items() if k.lower() not in replaced} | self._stand_ins

    @property
    def front_ends(self) -> list[FrontEnd]:
        """Every front end, the latest first, so that a plugin can take a format over."""
        self._discover()
        return self._front_ends[::-1]

    @property
    def operators(self) -> Operators:
        self._discover()
        return dict(ChainMap(self._operators, dict(builtin_operators())))

    @property
    def registered_operators(self) -> Operators:
        """The custom operators that did not come from an entry point, so another process would lack them."""
        return {name: each for name, each in self._operators.items() if name not in self._installed_operators}

    def is_installed(self, found: Device) -> bool:
        """Whether a device came from an entry point."""
        return any(found is each for each in self._installed)

    def task_loaders(self) -> list[object]:
        """The registered plugins that implement `tensorbus_load_task`."""
        loaders = [found.plugin for found in self.hook.tensorbus_load_task.get_hookimpls()]
        return [plugin for plugin in self._registered if any(plugin is each for each in loaders)]

    def add_hooks(self, plugin: object) -> None:
        """Add a plugin that another process has checked, without asking it for devices."""
        self._discover()
        self._manager.register(plugin, f"registered {id(plugin)}")

    def opened_devices(self) -> list[Device]:
        """The devices made so far, without looking for more."""
        return [*self._devices.values(), *self._stand_ins.values()]

    @property
    def substitutes(self) -> list[str]:
        """The names of the stand-ins, such as a test's mocks."""
        return list(self._stand_ins)

    def substitute(self, stand_in: Device) -> None:
        """Make a device replace any other of its name, until `withdraw` is called."""
        self._stand_ins[_checked_label(stand_in)] = stand_in

    def withdraw(self, stand_in: Device) -> None:
        self._stand_ins.pop(device_label(stand_in), None)

    def device(self, label: str) -> Device:
        """The device of that name, in any letter case, or a `ConfigError` that says why there is none."""
        devices = {name.lower(): found for name, found in self.devices.items()}
        wanted = label_key(label)
        if wanted in devices:
            return devices[wanted]
        broken = [record for record in self._records if record.error]
        for record in broken:
            if record.name.lower() == wanted.partition(":")[0]:
                raise ConfigError(f"device {label!r} is not available: {_failure(record)}")
        message = f"unknown device {label!r}.{did_you_mean(label, self.devices)}"
        message += f" The devices are: {', '.join(self.devices) or 'none'}."
        raise ConfigError(" ".join([message, *(f"Note that {_failure(record)}." for record in broken)]))

    def implementations(self, hook: str) -> Iterator[tuple[str, Any]]:
        """Each plugin's name and its function for a hook, to be called with all of the hook's keywords.

        Calling them one by one lets the core chain their results, and keep one's failure from the others.
        """
        for found in getattr(self.hook, hook).get_hookimpls():
            yield found.plugin_name, _with_own_arguments(found)

    def register(self, plugin: object, name: str | None = None) -> None:
        """Add a plugin object or a bare device, or raise `PluginError`."""
        self._discover()
        name = name or getattr(plugin, "name", None) or getattr(plugin, "__name__", type(plugin).__name__)
        record = PluginRecord(str(name))
        with self._lock:
            try:
                self._records.append(self._add(plugin, record))
            except Exception as error:
                raise PluginError(_failure(_failed(record, error))) from error

    def _discover(self) -> None:
        with self._lock:
            if self._discovered:
                return
            self._discovered = True
            found = [(_record_of(entry), entry) for entry in importlib.metadata.entry_points(group=PROJECT)]
            # Our own devices come first, so that no other distribution can take their names.
            found.sort(key=lambda item: (item[0].distribution != PROJECT, item[0].distribution, item[0].name))
            for record, entry in found:
                try:
                    self._records.append(self._add(entry.load(), record))
                except (Exception, SystemExit) as error:
                    self._records.append(_failed(record, error))
            self._installed, self._installed_operators = list(self._devices.values()), set(self._operators)

    def _add(self, plugin: Any, record: PluginRecord) -> PluginRecord:
        """Register a plugin with all that it provides. If any part is invalid, register none of it."""
        home = sys.modules.get(getattr(plugin, "__module__", ""))
        wanted = getattr(plugin, "TENSORBUS_API", getattr(home, "TENSORBUS_API", 1))
        if wanted != API_VERSION:
            raise PluginError(f"it wants plugin API {wanted!r}, and this Tensorbus has API {API_VERSION}")
        if inspect.isclass(plugin):
            plugin = plugin()
        if isinstance(plugin, Device):
            plugin = _OneDevice(plugin)
        if self._manager.is_registered(plugin):
            raise PluginError("it is registered already")
        self._check_hook_names(plugin)
        name = record.name
        while self._manager.has_plugin(name):
            name += "'"
        try:
            self._manager.register(plugin, name)
            self._check_signatures(plugin)
            devices = self._labelled(self._ask(plugin, "tensorbus_devices", Device))
            front_ends = self._ask(plugin, "tensorbus_front_ends", FrontEnd)
            operators = self._ask(plugin, "tensorbus_operators", Operator)
            for operator in operators:
                if owner := self._operator_owners.get(operator.name):
                    raise PluginError(f"the operator {operator.name!r} is defined by plugin {owner!r}")
        except BaseException:
            self._manager.unregister(name=name)
            raise
        self._registered += [] if record.distribution else [plugin]
        self._devices.update(devices)
        self._front_ends += front_ends
        self._operators.update({operator.name: operator for operator in operators})
        self._operator_owners.update({operator.name: record.name for operator in operators})
        return dataclasses.replace(record, devices=tuple(devices))

    def _check_hook_names(self, plugin: Any) -> None:
        marked = {
            options.get("specname") or name
            for name in dir(plugin)
            if (options := self._manager.parse_hookimpl_opts(plugin, name)) is not None
            and (not options.get("optionalhook") or name in self._hook_names)
        }
        for name in sorted(marked - self._hook_names):
            raise PluginError(f"there is no hook {name!r}.{did_you_mean(name, self._hook_names)}")
        for name in sorted(self._hook_names.intersection(dir(plugin)) - marked):
            raise PluginError(f"its function {name!r} lacks the decorator @tensorbus.plugin.hookimpl")
        if not marked:
            raise PluginError("it implements no hook")

    def _check_signatures(self, plugin: Any) -> None:
        """Reject the hook implementations that pluggy accepts, but that would fail when they are called."""
        for caller in self._manager.get_hookcallers(plugin) or ():
            for found in (each for each in caller.get_hookimpls() if each.plugin is plugin):
                if (found.wrapper or found.hookwrapper) and not (
                    caller.spec and caller.spec.opts["firstresult"]
                ):
                    raise PluginError(f"{caller.name} cannot be a pluggy wrapper: it is called on its own")
                try:
                    inspect.signature(found.function).bind(*found.argnames)
                except TypeError as error:
                    raise PluginError(f"{caller.name} is called by position, but is {error}") from None

    def _ask(self, plugin: Any, hook: str, expected: type) -> list[Any]:
        given: list[Any] = []
        for found in getattr(self._manager.hook, hook).get_hookimpls():
            if found.plugin is plugin:
                result = found.function()
                given += [result] if isinstance(result, expected) else result or ()
        for item in given:
            if not isinstance(item, expected):
                raise PluginError(f"{hook} must give {expected.__name__} objects, but gave {item!r}")
        return given

    def _labelled(self, devices: Iterable[Device]) -> Mapping[str, Device]:
        labelled: dict[str, Device] = {}
        for found in devices:
            label = _checked_label(found)
            if label.lower() in map(str.lower, (*self._devices, *labelled)):
                owners = {each.lower(): record for record in self._records for each in record.devices}
                owner = owners.get(label.lower())
                by = f" by plugin {owner.name!r}" if owner else ""
                raise PluginError(f"the device name {label!r} is taken{by}")
            labelled[label] = found
        return labelled


def _checked_label(found: Device) -> str:
    name = getattr(found, "name", None)
    if not isinstance(name, str) or not _DEVICE_NAME.fullmatch(name):
        raise PluginError(f"a device's name must be a word, but {type(found).__name__}'s is {name!r}")
    # A device may make its memory on first use, which every runtime should not have to pay for.
    lanes, memory = found.concurrency, inspect.getattr_static(found, "memory")
    if lanes is not None and not (isinstance(lanes, int) and lanes > 0):
        raise PluginError(f"the concurrency of device {name!r} must be None or at least 1, not {lanes!r}")
    if memory is not None and not isinstance(memory, Memory) and not hasattr(memory, "__get__"):
        raise PluginError(f"the memory of device {name!r} must be None or a Memory, not {memory!r}")
    return device_label(found)


def _with_own_arguments(found: pluggy.HookImpl) -> Any:
    return lambda **keywords: found.function(*(keywords[name] for name in found.argnames))


def _record_of(entry: importlib.metadata.EntryPoint) -> PluginRecord:
    metadata: Any = (entry.dist and entry.dist.metadata) or {}
    return PluginRecord(entry.name, metadata.get("Name", ""), metadata.get("Version", ""))


def _failed(record: PluginRecord, error: BaseException) -> PluginRecord:
    kind = "" if isinstance(error, PluginError) else f"{type(error).__name__}: "
    return dataclasses.replace(record, error=kind + " ".join(str(error).split()))


def _failure(record: PluginRecord) -> str:
    source = f" ({record.distribution} {record.version})" if record.distribution else ""
    return f"plugin {record.name!r}{source} failed to load: {record.error}"
