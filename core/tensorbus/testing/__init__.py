"""Test code that uses Tensorbus, and devices written for it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorbus._device import ArmedFault
    from tensorbus.testing._injection import inject_fault
    from tensorbus.testing._mock import MockCall, MockDevice
    from tensorbus.testing._sandbox import Sandbox
    from tensorbus.testing.conformance._kit import check_device
    from tensorbus.testing.conformance._report import ConformanceReport
    from tensorbus.testing.conformance._suite import DeviceConformance

__all__ = [
    "ArmedFault",
    "ConformanceReport",
    "DeviceConformance",
    "MockCall",
    "MockDevice",
    "Sandbox",
    "check_device",
    "inject_fault",
]

# Every pytest run imports this package, so each name is loaded on first use.
_LAZY = {
    "ArmedFault": "_injection",
    "ConformanceReport": "conformance._report",
    "DeviceConformance": "conformance._suite",
    "MockCall": "_mock",
    "MockDevice": "_mock",
    "Sandbox": "_sandbox",
    "check_device": "conformance._kit",
    "inject_fault": "_injection",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
        return found


def __dir__() -> list[str]:
    return sorted(__all__)
