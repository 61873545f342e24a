"""What the simulator provides in place of the Ascend toolkit, and how its settings reach a child process."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorbus.plugin import ConfigError, Provision

SETTINGS_VARIABLE = "TENSORBUS_ACL"

TOOLKIT = Provision(
    Path(__file__).parent,
    {name: f"tensorbus_ascend_sim.{name}" for name in ("acl", "aclruntime", "ais_bench")},
)


def settings_variable(settings: Mapping[str, Any]) -> dict[str, str]:
    """The environment variable that gives a process these settings, on top of the inherited ones."""
    merged = {**inherited_settings(), "version": 1, **settings}
    return {SETTINGS_VARIABLE: json.dumps(merged, default=os.fspath)}


def inherited_settings() -> dict[str, Any]:
    """The settings in this process's environment."""
    try:
        return dict(json.loads(os.environ.get(SETTINGS_VARIABLE) or "{}"))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{SETTINGS_VARIABLE} must hold a JSON object: {error}") from None
