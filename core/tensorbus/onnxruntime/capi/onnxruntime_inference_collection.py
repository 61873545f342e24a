"""Where the real package defines its Python classes."""

from tensorbus.onnxruntime._io_binding import IOBinding
from tensorbus.onnxruntime._session import InferenceSession
from tensorbus.onnxruntime._values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
