"""The config of `tensorbus exec`: settings for all of an application's models, and for some by name."""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from tensorbus._applications.handover import Handover
from tensorbus._config import DeviceList, device_name
from tensorbus._config.config import at_origins
from tensorbus._config.yaml_text import read_yaml
from tensorbus._model import LoadOptions
from tensorbus._registry import HOST
from tensorbus._runtime import Runtime, environment_of
from tensorbus._schema import KeyPath, Scalar, fields_schema, normal_key, parse, setting
from tensorbus.errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class SessionSettings(LoadOptions):
    """How one of an application's models is loaded."""

    devices: DeviceList = setting("devices by priority, in place of the program's providers", DeviceList)
    options: dict[str, dict[str, object]] = setting("each device's options", dict)

    def __post_init__(self) -> None:
        if self.state:
            raise ConfigError("state: an application feeds its models' state itself.", path=["state"])

    @property
    def load_options(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(LoadOptions)}


@dataclass(frozen=True)
class Override:
    """Some settings, to lay over others. `keys` are those that were given."""

    settings: SessionSettings
    keys: frozenset[str]

    @classmethod
    def parse_setting(cls, data: Any, path: KeyPath, base: Path | None) -> Self:
        return cls(parse(SessionSettings, data, path=path, base=base), frozenset(map(normal_key, data or ())))

    @classmethod
    def setting_schema(cls) -> dict[str, Any]:
        return fields_schema(SessionSettings)

    def over(self, old: SessionSettings) -> SessionSettings:
        """Apply these to `old`. Options are merged, and a dropped device loses its pins and faults."""
        changes = {key: getattr(self.settings, key) for key in self.keys}
        changes["options"] = merged_options(old.options, self.settings.options)
        if self.settings.devices:
            gone = set(map(device_name, old.devices)) - set(map(device_name, self.settings.devices))
            changes.setdefault(
                "pin", {key: pin for key, pin in old.pin.items() if device_name(key) not in gone}
            )
            changes.setdefault("faults", tuple(f for f in old.faults if device_name(f.device) not in gone))
        return dataclasses.replace(old, **changes)


@dataclass(frozen=True, kw_only=True)
class ExecConfig(SessionSettings):
    """The keys of the file that `tensorbus exec --config` reads."""

    version: Literal[1] = setting("the version of this format", 1)
    models: dict[str, Override] = setting("settings for the models whose file name fits a pattern", dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.profile:
            raise ConfigError("profile: a trace holds one model, so put it under `models`.", path=["profile"])


class ApplicationSettings:
    """A config with the flags that override it."""

    def __init__(self, handover: Handover) -> None:
        self._origins: dict[KeyPath, str] = {}
        self._config = ExecConfig()
        if (name := handover.config) is not None:
            document = read_yaml(Path(name))
            self._origins = {(): name} | {path: f"{name}:{line}" for path, line in document.lines.items()}
            with at_origins(self._origins):
                self._config = parse(ExecConfig, document.data)
        self._flags = Override.parse_setting(_as_typed(handover.flags, Path(handover.base)), (), None)
        self.patterns = list(self._config.models)

    def patterns_for(self, file: str) -> list[str]:
        """The patterns under `models` that fit a file's name, its stem, or the end of its path."""
        path = PurePath(file)
        tails = ["/".join(path.parts[start:]).replace("//", "/") for start in range(len(path.parts))]
        names = [*tails, *(tail.removesuffix(path.suffix) for tail in tails)]

        def fits(pattern: str) -> bool:
            alike = [name for name in names if ("/" in name) == ("/" in pattern)]
            return pattern in alike or any(fnmatch.fnmatchcase(name, pattern) for name in alike)

        return [pattern for pattern in self.patterns if fits(pattern.replace("\\", "/"))]

    def for_patterns(self, patterns: Collection[str]) -> SessionSettings:
        """A model's settings: the config's top level, then the flags, then each pattern's entry."""
        settings = self._flags.over(self._config)
        for pattern in patterns:
            settings = self._config.models[pattern].over(settings)
        return settings

    def located(self, patterns: Collection[str]) -> contextlib.AbstractContextManager[None]:
        """Inside this, a `ConfigError` gains the file and line of the setting, as `for_patterns` chose it."""
        origins = {path: origin for path, origin in self._origins.items() if path}
        origins = {path: at for path, at in origins.items() if normal_key(path[0]) not in self._flags.keys}
        for pattern in patterns:
            origins |= {path[2:]: at for path, at in self._origins.items() if path[1:2] == (pattern,)}
        return at_origins(origins)

    def check(self, runtime: Runtime) -> None:
        """Raise `ConfigError` for a device or an option that is wrong, before the application starts."""
        for patterns in [[], *([pattern] for pattern in self.patterns)]:
            settings = self.for_patterns(patterns)
            with self.located(patterns):
                environment_of(runtime).choose(
                    list(settings.devices) or [HOST], settings.options, settings.isolate
                )


def merged_options(*layers: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Merge several sets of device options. A later value wins, however its name is spelt."""
    merged: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for device, options in layer.items():
            keys = {normal_key(key): value for key, value in options.items()}
            merged.setdefault(device.strip().lower(), {}).update(keys)
    return merged


def _as_typed(value: Any, base: Path) -> Any:
    """Turn the flags' strings back into `Scalar`s, whose paths start from the launcher's folder."""
    if isinstance(value, Mapping):
        return {key: _as_typed(item, base) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_typed(item, base) for item in value]
    return Scalar(value, base=base) if isinstance(value, str) else value
