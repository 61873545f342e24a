"""How the stand-in and its settings reach an application's processes. It imports nothing heavy."""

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
    """What `tensorbus exec` or pytest tells every process, in one variable.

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
        try:
            return cls(**json.loads(os.environ.get(VARIABLE) or "{}"))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{VARIABLE} is not as this release of Tensorbus sets it: {error}") from None

    def variables(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self), default=os.fspath)}
