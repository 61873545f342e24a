"""Quantise a model to an accuracy budget, and write it as ONNX."""

from tensorbus._tools.quantization.outcome import FloatLayer, Quantization
from tensorbus._tools.quantization.pipeline import quantize, quantize_settings

__all__ = ["FloatLayer", "Quantization", "quantize", "quantize_settings"]
