"""Execution providers. Only the CPU's is listed, since any other sends libraries to a GPU's pointers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

CPU_PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def options_by_provider(providers: Any, options: Any) -> dict[str, dict[str, str]]:
    """Each provider's options by its name, from either form that `InferenceSession` takes them in."""
    if providers is None:
        return {}
    if not isinstance(providers, Sequence) or not isinstance(options, Sequence | None):
        raise ValueError("'providers' and 'provider_options' must be sequences")
    if isinstance(providers, str):
        providers = [providers]
    if options is not None and len(options) != len(providers):
        raise ValueError("'providers' and 'provider_options' must be equally long")
    found: dict[str, dict[str, str]] = {}
    for entry in providers if options is None else zip(providers, options, strict=True):
        pair = (entry, {}) if isinstance(entry, str) else entry
        match pair:
            case (str(name), dict(given)) if isinstance(pair, tuple):
                found.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case _:
                raise ValueError(f"a provider is a name, or a tuple of a name and a dict, but got {entry!r}")
    return found
