"""Test code that uses Tensorbus, and devices written for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorbus._lazy import export_lazily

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
    "ArmedFault": "testing._injection",
    "ConformanceReport": "testing.conformance._report",
    "DeviceConformance": "testing.conformance._suite",
    "MockCall": "testing._mock",
    "MockDevice": "testing._mock",
    "Sandbox": "testing._sandbox",
    "check_device": "testing.conformance._kit",
    "inject_fault": "testing._injection",
}
export_lazily(globals(), _LAZY)
