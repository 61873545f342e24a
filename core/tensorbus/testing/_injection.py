"""Arm a fault from a test."""

from __future__ import annotations

from typing import Any

from tensorbus._device import ArmedFault, Effect, Fault, Site
from tensorbus._model import Model
from tensorbus._runtime import Runtime
from tensorbus._schema import parse
from tensorbus.errors import InvalidParameterError


def inject_fault(
    target: Model | Runtime, device: str, at: Site = "launch", effect: Effect = "fail", **details: Any
) -> ArmedFault:
    """Make a device misbehave, for one loaded model or for every model of a runtime.

    Args:
        target: the model or the runtime. Calls are counted from now on.
        device: the device's name.
        at: "allocate", "copy", "compile" or "launch".
        effect: "fail", "hang", "lose" or "corrupt".
        details: `nth`, `times`, `node` and `seconds`, as in a config.
    """
    armed = unarmed(device, at, effect, details)
    if isinstance(target, Runtime):
        armed._arm(target._environment.port(target.device(device)))
    elif isinstance(target, Model):
        armed._arm_model(target._engine.sessions)
    else:
        raise InvalidParameterError(f"expected a model or a runtime, but got {type(target).__name__}")
    return armed


def unarmed(device: str, at: Site, effect: Effect, details: dict[str, Any]) -> ArmedFault:
    return ArmedFault(parse(Fault, {"device": device, "at": at, "effect": effect, **details}))
