"""Arm a fault from a test."""

from __future__ import annotations

from typing import Any

from tensorbus._device import ArmedFault, Effect, Fault, Site, arm, arm_model
from tensorbus._model import Environment, Model, loaded_model
from tensorbus._runtime import Runtime, environment_of
from tensorbus._schema import parse
from tensorbus.errors import InvalidParameterError


def inject_fault(
    target: Model | Runtime, device: str, at: Site = "launch", effect: Effect = "fail", **details: Any
) -> ArmedFault:
    """Make a device misbehave, for one loaded model or for every model of a runtime.

    Args:
        target: the model or the runtime. Calls are counted from now on.
        device: the device's name.
        at: "allocate", "copy", "compile", "launch" or "open".
        effect: "fail", "hang", "lose" or "corrupt".
        details: `nth`, `times`, `node` and `seconds`, as in a config.
    """
    armed = unarmed(device, at, effect, details)
    if isinstance(target, Runtime):
        arm_runtime(armed, environment_of(target))
    elif isinstance(target, Model):
        arm_model(armed, list(loaded_model(target).hybrid.sessions))
    else:
        raise InvalidParameterError(f"expected a model or a runtime, but got {type(target).__name__}")
    return armed


def arm_runtime(armed: ArmedFault, environment: Environment) -> None:
    """Arm a fault for all of a runtime's models. Raises `ConfigError` if the runtime lacks the device."""
    arm(armed, environment.shared(environment.registry.device(armed.fault.device)), environment.registry)


def unarmed(device: str, at: Site, effect: Effect, details: dict[str, Any]) -> ArmedFault:
    """Check a fault's arguments, and return it before it is armed on any device."""
    return ArmedFault(parse(Fault, {"device": device, "at": at, "effect": effect, **details}))
