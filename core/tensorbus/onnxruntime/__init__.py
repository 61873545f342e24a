"""A stand-in for the module `onnxruntime`, whose sessions run on the devices of Tensorbus.

`tensorbus exec` and pytest's `--tensorbus-onnxruntime` put it in the real one's place. The real package's
tools, such as `quantization` and `transformers`, stay reachable as its submodules.
"""

from __future__ import annotations

import importlib
from typing import Any

from tensorbus.onnxruntime import _real_package, capi
from tensorbus.onnxruntime._descriptions import ModelMetadata, NodeArg
from tensorbus.onnxruntime._errors import lacking as _lacking
from tensorbus.onnxruntime._io_binding import IOBinding
from tensorbus.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tensorbus.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from tensorbus.onnxruntime._session import InferenceSession
from tensorbus.onnxruntime._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

__version__ = _real_package.version()
__path__ = [*__path__, *_real_package.real_folders()]

_TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return "Tensorbus's stand-in for ONNX Runtime"


def _without_effect(*arguments: Any, **keywords: Any) -> None:
    """Do nothing, since Tensorbus has no log, no telemetry and no libraries to load."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
set_default_logger_severity = set_default_logger_verbosity = _without_effect


def __getattr__(name: str) -> Any:
    if name not in _TOOLS:
        raise AttributeError(_lacking(repr(name)), name=name)
    if not _real_package.real_folders():
        raise AttributeError(f"{_lacking(repr(name))} without the real package", name=name)
    return importlib.import_module(f"onnxruntime.{name}")
