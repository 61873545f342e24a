"""Write a config out again, as YAML that means the same from any folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tensorbus._config.config import is_config, with_first_model
from tensorbus._config.yaml_text import read_yaml
from tensorbus._schema import Scalar, normal_key, resolve

# No value under these top-level keys, or of these inner keys, is a path, even if a file has its name.
_NAMES = {"devices", "isolate", "pin", "state", "expect", "task", "serve", "faults"}
_NAMES |= {"engine", "on_device_error"}
_WORDS = {"classes", "input", "key", "column", "columns", "name", "format", "fit", "channels", "layers"}
_WORDS |= {"pair", "encoding", "delimiter", "decimal"}
# These are paths, even if no such file exists yet.
_WRITTEN = {("results",), ("junit",), ("output",), ("report",), ("profile",), ("dump",), ("dump", "path")}


def config_text(target: str, flags: Mapping[str, Any], changes: Mapping[str, Any]) -> str:
    """The config that a command line amounts to, with some keys replaced."""
    document = (
        with_first_model(read_yaml(Path(target)).data) if is_config(target) else {"model": Scalar(target)}
    )
    data = {normal_key(key): value for key, value in document.items()}
    for key, value in flags.items():
        if key in ("inputs", "constants") and data.get(key):
            value = [*(data[key] if isinstance(data[key], list) else [data[key]]), *value]
        data[key] = _overlaid(data.get(key), value)
    kept = {key: value for key, value in {**data, **changes}.items() if value is not None}
    return yaml.safe_dump(_plain(kept), sort_keys=False, default_flow_style=None, allow_unicode=True)


def _overlaid(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _overlaid(old.get(key), value) for key, value in new.items()}}


def _plain(value: Any, keys: tuple[str, ...] = ()) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item, (*keys, normal_key(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, keys) for item in value]
    if not isinstance(value, str):
        return value
    is_tensor = len(keys) == 2 and keys[0] in ("inputs", "constants")  # which may well be called `input`
    is_score = keys[0] == "score" and keys[-1] != "alphabet"
    if keys[0] in _NAMES or is_score or (keys[-1] in _WORDS and not is_tensor):
        return str(value)
    base = getattr(value, "base", None) or Path()
    # A path may be a glob, or end in `:key` or `:function`.
    names = (value, value.rpartition(":")[0])
    if keys in _WRITTEN or any(
        n and (os.path.exists(base / n) or glob.glob(n, root_dir=base)) for n in names
    ):
        return os.path.abspath(base / os.path.expanduser(value))
    typed = resolve(value)
    return str(value) if isinstance(typed, str) else typed
