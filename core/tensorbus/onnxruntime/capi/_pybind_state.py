"""Another name for `onnxruntime_pybind11_state`, as in the real package."""

from tensorbus.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from tensorbus.onnxruntime.capi.onnxruntime_pybind11_state import __getattr__  # noqa: F401
