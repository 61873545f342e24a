"""`acl.sim`: the controls that a test has over the simulator. The real pyACL has no such module."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorbus.plugin import ConfigError, InvalidParameterError, did_you_mean
from tensorbus_ascend_sim._launcher.toolkit import inherited_settings, settings_variable
from tensorbus_ascend_sim._offline.twins import TensorSpecs
from tensorbus_ascend_sim.acl._calls import CALLS, NotSimulatedError
from tensorbus_ascend_sim.acl._constants import CONSTANTS
from tensorbus_ascend_sim.acl._faults import Fault
from tensorbus_ascend_sim.acl._machine import discard_machine, machine
from tensorbus_ascend_sim.acl._sanitiser import Finding, SanitiserError, SanitiserWarning
from tensorbus_ascend_sim.acl._settings import Settings

__all__ = [
    "Fault",
    "Finding",
    "NotSimulatedError",
    "SanitiserError",
    "SanitiserWarning",
    "configure",
    "findings",
    "inject",
    "map_model",
    "reset",
]


def reset() -> None:
    """Forget all devices, memory, models, twins, faults and findings, as if the process were new."""
    discard_machine()


def configure(**settings: Any) -> None:
    """Change `run_mode`, `strict`, `soc`, `chips`, `options` or `config`, for child processes too."""
    state = machine()
    for name in ("chips", "config"):
        if isinstance(settings.get(name), str | Path):
            settings[name] = os.path.abspath(settings[name])
    given = {**inherited_settings(), "version": 1, **settings}
    new = Settings.of(given)
    if "cards" in vars(state) and new.chip() != state.settings.chip():
        raise ConfigError("the chip cannot change once a device is in use. Call acl.sim.reset first.")
    os.environ.update(settings_variable(settings))
    state.settings, state.sanitiser.strict = new, new.strict
    if "twins" in vars(state):
        new.add_twins(state.twins)


def map_model(
    path: str | os.PathLike[str],
    twin: Any,
    *,
    inputs: TensorSpecs | None = None,
    outputs: TensorSpecs | None = None,
    options: Mapping[str, Any] | None = None,
) -> None:
    """Have an `.om` path, which need not exist, load an ONNX model or a callable, in this process.

    A relative path matches every path that ends with it. A callable takes the inputs as arrays, by position,
    and returns an array or a sequence of them. If the file does not exist, it needs `inputs` and `outputs`,
    as in `{"x": ("float32", [1, 3])}`.
    """
    machine().twins.add(path, twin, inputs=inputs, outputs=outputs, options=options)


def inject(call: str, code: int | str, *, times: int | None = 1, after: int = 0) -> Fault:
    """Make a call such as `"mdl.execute"` do nothing and return `code`, a number or its name.

    The first `after` calls succeed, and then `times` calls fail, or all of them if that is None.
    """
    name = call.removeprefix("acl.")
    if name not in CALLS:
        raise InvalidParameterError(f"there is no call {call!r} that can fail.{did_you_mean(name, CALLS)}")
    number = CONSTANTS.get(code) if isinstance(code, str) and code.startswith("ACL_ERROR") else code
    if not isinstance(number, int) or not number:
        advice = did_you_mean(code, CONSTANTS) if isinstance(code, str) else ""
        raise InvalidParameterError(f"{code!r} is no error code.{advice}")
    if after < 0 or (times is not None and times < 1):
        raise InvalidParameterError(
            f"`after` must be 0 or more, and `times` 1 or more, not {after} and {times}"
        )
    return machine().faults.add(Fault(name, int(number), after, times))


def findings(*, clear: bool = False) -> list[Finding]:
    """What the sanitiser has found. A strict test fails unless it clears those that it expects."""
    kept = machine().sanitiser.findings
    found = list(kept)
    if clear:
        kept.clear()
    return found
