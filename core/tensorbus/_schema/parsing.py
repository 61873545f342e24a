"""Parses data from YAML, flags or Python into typed dataclasses, with errors that name the key."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tensorbus._schema import scalars
from tensorbus._schema.hints import Hint, KeyPath, classify, default_of, expectation, normal_key, settings_of
from tensorbus.errors import ConfigError, did_you_mean

T = TypeVar("T")

_READERS: dict[Any, Callable[[Any], Any]] = {
    bool: scalars.as_bool,
    int: scalars.as_int,
    float: scalars.as_float,
    str: scalars.as_str,
}
_LISTS = (list, tuple, set, frozenset, range)


def setting(meaning: str, default: Any = None, **limits: float) -> Any:
    """A dataclass field with help, and perhaps `min` and `max`. A class as the default is called."""
    metadata = {"help": meaning, **limits}
    if isinstance(default, type):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def setting_error(path: Sequence[str | int], problem: str) -> ConfigError:
    """An error that starts with the setting's name, as in `options.cpu.threads: ...`."""
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).removeprefix(".")
    return ConfigError(f"{name}: {problem}" if name else problem, path=path)


def mismatch(path: KeyPath, expected: str, value: Any, advice: str = "") -> ConfigError:
    """An error of the form `key: expected X, got Y`."""
    return setting_error(path, f"expected {expected}, got {scalars.shown(value)}.{advice}")


def parse(cls: type[T], data: Any, *, path: Sequence[str | int] = (), base: Path | None = None) -> T:
    """Make the dataclass `cls` from a mapping, an instance or None, or raise `ConfigError`.

    `path` leads to `data` in errors, and relative paths start from `base`.
    """
    path = tuple(path)
    settings = settings_of(cls)
    if isinstance(data, cls):
        given = {name: getattr(data, name) for name in settings}
        data = {name: value for name, value in given.items() if value is not settings[name][0].default}
    elif data is None:
        data = {}
    elif not isinstance(data, Mapping):
        raise mismatch(path, expectation(cls), data, _advice(cls, data))

    names = {normal_key(name): name for name in settings}
    values: dict[str, Any] = {}
    for key, value in data.items():
        at = (*path, str(key))
        name = str(key) if key in settings else names.get(normal_key(key))
        if name is None:
            known = f" The keys here are: {', '.join(settings)}." if settings else " There are no keys here."
            problem = f"unknown key {str(key)!r}.{did_you_mean(str(key), settings) or known}"
            raise ConfigError(str(setting_error(path, problem)), path=at)
        if name in values:
            raise setting_error(at, f"{name!r} is given twice. Keep one.")
        field, hint = settings[name]
        values[name] = parse_value(hint, value, at, base)
        _check_range(values[name], field.metadata, at)
    for name, (field, hint) in settings.items():
        if name not in values and default_of(field) is dataclasses.MISSING:
            wanted = field.metadata.get("help") or expectation(hint)
            raise setting_error(path, f"the key {name!r} is missing ({wanted}).")
    try:
        return cls(**values)
    except ValueError as error:
        inner = error.path if isinstance(error, ConfigError) else ()
        raise ConfigError(str(setting_error(path, str(error))), path=(*path, *inner)) from error


def parse_value(hint: Any, value: Any, path: KeyPath = (), base: Path | None = None) -> Any:
    """Like `parse`, for any type hint."""
    wanted = classify(hint)
    match wanted.kind:
        case "any":
            return value if hint is object else scalars.resolve(value)
        case "custom":
            return value if isinstance(value, wanted.origin) else hint.parse_setting(value, path, base)
        case "record":
            return parse(wanted.origin, value, path=path, base=base)
        case "union":
            return _parse_union(hint, value, path, base)
        case "class" if wanted.origin not in (*_READERS, Path) and isinstance(value, wanted.origin):
            return value
    if hasattr(value, "__array__") and hasattr(value, "tolist"):
        value = value.tolist()
    match wanted.kind:
        case "choice":
            result = _parse_choice(wanted, value)
        case "list" | "tuple":
            result = _parse_list(wanted, value, path, base)
        case "dict":
            result = _parse_dict(wanted, value, path, base)
        case _ if hint is Path:
            result = scalars.as_path(value, base)
        case _:
            result = _READERS[hint](value) if hint in _READERS else None
    if result is None and not (value is None and wanted.kind == "choice" and None in wanted.args):
        raise mismatch(path, expectation(hint), value, _advice(hint, value))
    return result


def _parse_choice(wanted: Hint, value: Any) -> Any:
    if isinstance(wanted.origin, type) and isinstance(value, wanted.origin):
        return value
    found = scalars.matching_choices(value, wanted.choices)
    return wanted.args[wanted.choices.index(found[0])] if len(found) == 1 else None


def _parse_list(wanted: Hint, value: Any, path: KeyPath, base: Path | None) -> Any:
    if wanted.kind == "list" and not isinstance(value, _LISTS):
        return wanted.origin(() if value is None else [parse_value(wanted.args[0], value, path, base)])
    if not isinstance(value, _LISTS) or (wanted.kind == "tuple" and len(value) != len(wanted.args)):
        return None
    hints = wanted.args if wanted.kind == "tuple" else wanted.args * len(value)
    return wanted.origin(parse_value(hints[i], item, (*path, i), base) for i, item in enumerate(value))


def _parse_dict(wanted: Hint, value: Any, path: KeyPath, base: Path | None) -> Any:
    if not isinstance(value, Mapping):
        return {} if value is None else None
    key_hint, item_hint = wanted.args
    result = {}
    for key, item in value.items():
        at = (*path, str(key))
        name = str(key) if key_hint is Any and isinstance(key, str) else parse_value(key_hint, key, at, base)
        if name in result:
            raise setting_error(at, f"{name!r} is given twice. Keep one.")
        result[name] = parse_value(item_hint, item, at, base)
    return result


def _parse_union(hint: Any, value: Any, path: KeyPath, base: Path | None) -> Any:
    members = classify(hint).args
    if value is None and types.NoneType in members:
        return None
    natural = scalars.resolve(value) if isinstance(value, str) else value
    ranked = sorted((m for m in members if m is not types.NoneType), key=lambda m: _distance(m, natural))
    errors = []
    for member in ranked:
        try:
            return parse_value(member, value, path, base)
        except ConfigError as error:
            errors.append(error)
    deepest = max(errors, key=lambda error: len(error.path))
    if len(errors) == 1 or len(deepest.path) > len(path):
        raise deepest
    if isinstance(value, Mapping) and _distance(ranked[0], value) == 0:
        raise errors[0]
    raise mismatch(path, expectation(hint), value, "".join(_advice(member, value) for member in ranked))


def _distance(hint: Any, value: Any) -> int:
    """Orders a union's members: those that take the value as it is come before those that convert it."""
    wanted = classify(hint)
    if wanted.kind == "choice" or type(value) is wanted.origin:
        return 0
    if wanted.kind in ("dict", "record") and isinstance(value, Mapping):
        return 0
    if wanted.kind in ("list", "tuple"):
        return 0 if isinstance(value, _LISTS) else 3
    return 2 if hint in (bool, str, Path) else 1


def _advice(hint: Any, value: Any) -> str:
    wanted = classify(hint)
    if not isinstance(value, str):
        return ""
    if wanted.kind == "choice":
        return did_you_mean(value, map(str, wanted.choices))
    if hint is bool:
        return did_you_mean(value, ("true", "false"))
    if hint in (int, float) and "," in value and scalars.as_float(value.replace(",", "")) is not None:
        return " Write a number with a decimal point and no commas."
    if wanted.kind in ("dict", "record") and (":" in value or "=" in value):
        return " Write `key: value`, with a colon and a space."
    return ""


def _check_range(value: Any, metadata: Mapping[str, Any], path: KeyPath) -> None:
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check_range(item, metadata, (*path, index))
    elif isinstance(value, int | float):
        if "min" in metadata and not value >= metadata["min"]:
            raise mismatch(path, f"at least {metadata['min']}", value)
        if "max" in metadata and not value <= metadata["max"]:
            raise mismatch(path, f"at most {metadata['max']}", value)
