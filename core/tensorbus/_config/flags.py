"""Command-line flags, turned into a config's keys so that one schema reads both."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from tensorbus._config.yaml_text import YamlError, parse_yaml
from tensorbus._schema import Scalar
from tensorbus.errors import ConfigError

_NUMBERS = re.compile(r"[-+.\deE\s]+(,[-+.\deE\s]+)+")


def flag_settings(
    *,
    devices: Sequence[str] = (),
    options: Sequence[str] = (),
    isolate: Sequence[str] = (),
    shapes: Sequence[str] = (),
    constants: Sequence[str] = (),
    inputs: Sequence[str] = (),
    state: Sequence[str] = (),
    dump: str | None = None,
    dump_layers: Sequence[str] = (),
    **plain: Any,
) -> dict[str, Any]:
    """The settings that the flags give. `plain` holds flags whose values need no splitting."""
    if dump_layers and dump is None:
        raise ConfigError("--dump-layer: name a folder with --dump too.")
    settings = {
        "devices": list(devices),
        "options": _options(options),
        "isolate": [name for names in isolate for name in names.split(",")],
        "shapes": dict(_pair("--shape", "NAME=1,3,224,224", text) for text in shapes),
        "constants": _tensors("--constant", constants),
        "inputs": _tensors("--input", inputs),
        "state": dict(_pair("--state", "INPUT=OUTPUT", text) for text in state),
        "dump": dump and {"path": dump, "layers": list(dump_layers)},
        **plain,
    }
    return {key: value for key, value in settings.items() if value not in (None, [], {})}


def _pair(flag: str, form: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name):
        raise ConfigError(f"{flag}: expected {form}, got {text!r}.")
    return name, value


def flag_value(flag: str, text: str) -> Any:
    """Parse a flag's value. Only brackets and quotes are YAML, so a path may hold `#` or `: `."""
    if not text.startswith(("[", "{", "'", '"')) or os.path.exists(text):
        return None if text in ("", "null") else Scalar(text)
    try:
        return parse_yaml(text).data
    except YamlError as error:
        raise ConfigError(f"{flag} {text}: {error}") from error


def _options(texts: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for text in texts:
        name, value = _pair("--option", "DEVICE.KEY=VALUE", text)
        *parents, key = name.strip().split(".")
        if not parents:
            raise ConfigError(
                f"--option: expected DEVICE.KEY=VALUE, got {text!r}. Did you mean 'cpu.{text}'?"
            )
        level = options
        for parent in parents:
            if not isinstance(level.get(parent), dict):
                level[parent] = {}
            level = level[parent]
        level[key] = flag_value("--option", value)
    return options


def _tensors(flag: str, texts: Sequence[str]) -> list[Any]:
    """Parse `--input` or `--constant`. Whole files come first, so a named input overrides a file's."""
    files = [text for text in texts if "=" not in text or os.path.isfile(text)]
    named = {}
    for text in texts:
        if text not in files:
            name, value = _pair(flag, "NAME=FILE or NAME=VALUES", text)
            if name in named:
                raise ConfigError(f"{flag}: {name!r} is given twice. Keep one.")
            named[name] = flag_value(flag, f"[{value}]" if _NUMBERS.fullmatch(value) else value)
    return [*map(Scalar, files), *([named] if named else [])]
