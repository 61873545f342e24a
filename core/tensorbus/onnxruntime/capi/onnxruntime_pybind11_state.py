"""Where the real package defines its errors and options, and the native helpers of its tools."""

from typing import Any

from tensorbus.onnxruntime._descriptions import ModelMetadata, NodeArg
from tensorbus.onnxruntime._errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoaded,
    NoModel,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
    lacking,
)
from tensorbus.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tensorbus.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from tensorbus.onnxruntime._real_package import real_folders, real_package

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "ModelMetadata",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
]

_TOOL_HELPERS = ("quantize_", "get_shape_inference_function", "get_all_op")


def __getattr__(name: str) -> Any:
    if name.startswith(_TOOL_HELPERS) and real_folders():
        return getattr(real_package().capi._pybind_state, name)
    raise AttributeError(lacking(repr(f"capi.{name}")), name=name)
