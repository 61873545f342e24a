"""A plugin's own YAML files, read as configs are."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

from tensorbus._config.yaml_text import read_yaml
from tensorbus._schema import parse
from tensorbus.errors import ConfigError

T = TypeVar("T")


def read_options(cls: type[T], path: Path) -> T:
    """Make the dataclass `cls` from a YAML file, or raise `ConfigError` with the file's name and the line."""
    document = read_yaml(path)
    if document.data is None:
        raise ConfigError(f"{path}: the file is empty. Write at least one option in it.")
    try:
        return parse(cls, document.data, base=path.parent)
    except ConfigError as error:
        keys = (tuple(error.path[:length]) for length in range(len(error.path), 0, -1))
        line = next((document.lines[key] for key in keys if key in document.lines), 1)
        raise ConfigError(f"{path}:{line}: {error}") from error
