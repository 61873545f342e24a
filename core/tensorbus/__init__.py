"""Run ONNX and OpenVINO models on any mix of devices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorbus._lazy import export_lazily
from tensorbus.errors import (
    ConfigError,
    DeviceError,
    DeviceLostError,
    DeviceTimeoutError,
    ExecutionError,
    FallbackWarning,
    InputError,
    InvalidParameterError,
    ModelError,
    OutOfMemoryError,
    PlacementError,
    PluginError,
    QueueFullError,
    ShapeError,
    TensorbusError,
    TensorbusWarning,
)

if TYPE_CHECKING:
    from tensorbus._graph import ModelGraph
    from tensorbus._model import Model, State
    from tensorbus._runtime import Runtime, load
    from tensorbus._tools.evaluation import read_results
    from tensorbus._tools.quantization import quantize

__version__ = "0.1.0"

__all__ = [
    "ConfigError",
    "DeviceError",
    "DeviceLostError",
    "DeviceTimeoutError",
    "ExecutionError",
    "FallbackWarning",
    "InputError",
    "InvalidParameterError",
    "Model",
    "ModelError",
    "ModelGraph",
    "OutOfMemoryError",
    "PlacementError",
    "PluginError",
    "QueueFullError",
    "Runtime",
    "ShapeError",
    "State",
    "TensorbusError",
    "TensorbusWarning",
    "load",
    "quantize",
    "read_results",
]

# onnx-ir takes most of a second to import, so whatever needs it is loaded on first use.
_LAZY = {
    "Model": "_model",
    "ModelGraph": "_graph",
    "Runtime": "_runtime",
    "State": "_model",
    "load": "_runtime",
    "onnx_backend": "onnx_backend",
    "plugin": "plugin",
    "quantize": "_tools.quantization",
    "read_results": "_tools.evaluation",
}
export_lazily(globals(), _LAZY)
