"""The modules inside ONNX Runtime from which libraries import its errors and classes."""

import importlib

from tensorbus.onnxruntime._real_package import real_folders

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]

onnxruntime_inference_collection = importlib.import_module(f"{__name__}.onnxruntime_inference_collection")
onnxruntime_pybind11_state = importlib.import_module(f"{__name__}.onnxruntime_pybind11_state")
_pybind_state = importlib.import_module(f"{__name__}._pybind_state")

__path__ = [*__path__, *real_folders("capi")]
