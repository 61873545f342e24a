"""Passes the settings of `tensorbus exec` to an application's processes. It imports nothing heavy."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tensorbus._launcher import Provision
from tensorbus.errors import ConfigError

VARIABLE = "TENSORBUS_EXEC"

ONNXRUNTIME = Provision(Path(__file__).parent, {"onnxruntime": "tensorbus.onnxruntime"}, shadows=True)


@dataclass(frozen=True)
class Handover:
    """The settings that `tensorbus exec` or pytest gives every process, in one environment variable.

    Attributes:
        config: the absolute path of the config, if there is one.
        flags: keys of a config that override those at its top. Their paths start from `base`.
        journal: the folder in which sessions leave their records, if a summary is wanted.
        python, path: the launcher's kind of interpreter and its packages, for an environment without them.
    """

    version: int = 1
    config: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    base: str = "."
    journal: str | None = None
    compare: bool = False
    record: bool = False
    python: str = sys.implementation.cache_tag
    path: list[str] = field(default_factory=lambda: list(filter(os.path.isabs, sys.path[1:])))

    @classmethod
    def inherited(cls) -> Handover:
        """Read the settings from this process's environment. Without them, it gives the defaults."""
        try:
            return cls(**json.loads(os.environ.get(VARIABLE) or "{}"))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{VARIABLE} is not as this release of Tensorbus sets it: {error}") from None

    def variables(self) -> dict[str, str]:
        """The environment variables that pass these settings to a child process."""
        return {VARIABLE: json.dumps(asdict(self), default=os.fspath)}
