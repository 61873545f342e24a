"""The `ascend_sim` device, `.om` files, and pyACL without hardware.

Importing this package is cheap: each name below loads its module on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorbus_ascend_sim._hardware.chips import Chip, chips
    from tensorbus_ascend_sim._offline.atc import build_om
    from tensorbus_ascend_sim._om.file import read_om
    from tensorbus_ascend_sim._status import AscendError, Status
    from tensorbus_ascend_sim.acl._session import AclSession

__all__ = [
    "AclSession",
    "AscendError",
    "Chip",
    "Status",
    "build_om",
    "chips",
    "read_om",
]

_LAZY = {
    "AclSession": "acl._session",
    "AscendError": "_status",
    "Chip": "_hardware.chips",
    "Status": "_status",
    "build_om": "_offline.atc",
    "chips": "_hardware.chips",
    "read_om": "_om.file",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
