"""Loads a model in ONNX Runtime or OpenVINO, with the settings under which Tensorbus is compared to them.

Neither is a dependency, so each is imported when it is used. `threads` of None leaves the number to the peer.
"""

from __future__ import annotations

import importlib
import os
from typing import Any

from tensorbus._launcher import import_real


def onnxruntime_session(path: os.PathLike[str], threads: int | None) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    peer = import_real("onnxruntime")
    options = peer.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    return peer.InferenceSession(os.fspath(path), options, providers=["CPUExecutionProvider"])


def openvino_model(path: os.PathLike[str], threads: int | None, *, in_float32: bool = True) -> Any:
    """Compile a model for OpenVINO's CPU. Without `in_float32`, it picks bfloat16 where it can."""
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    hints = {
        "PERFORMANCE_HINT": "LATENCY",
        **({"INFERENCE_PRECISION_HINT": "f32"} if in_float32 else {}),
        "INFERENCE_NUM_THREADS": threads or 0,
    }
    return importlib.import_module("openvino").Core().compile_model(os.fspath(path), "CPU", hints)
