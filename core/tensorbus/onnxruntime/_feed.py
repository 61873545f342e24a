"""Takes the inputs that ONNX Runtime takes, and refuses those that it refuses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorbus._tensors import TensorSpec
from tensorbus.onnxruntime._descriptions import tensor_type
from tensorbus.onnxruntime._errors import InvalidArgument
from tensorbus.onnxruntime._values import OrtValue, content_of


class FeedReader:
    """Checks and converts the `input_feed` of a run, with the errors that ONNX Runtime raises."""

    def __init__(self, inputs: Sequence[TensorSpec], defaulted: Sequence[TensorSpec]) -> None:
        self._specs = {spec.name: spec for spec in (*inputs, *defaulted)}
        self._required = {spec.name: None for spec in inputs if spec.kind != "optional"}.keys()

    def read(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if not self._required <= set(feed.keys()):
            missing = [name for name in self._required if name not in feed]
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        inputs = {}
        for name, value in feed.items():
            spec = self._specs.get(name)
            if spec is None:
                raise InvalidArgument.of(f"Invalid input name: {name}. The inputs are {list(self._specs)}.")
            is_ready = type(value) is np.ndarray and value.dtype is spec.dtype and spec.shape != ()
            inputs[name] = value if is_ready else _converted(spec, value)
        return inputs


def _converted(spec: TensorSpec, value: Any) -> Any:
    if isinstance(value, OrtValue):
        value = content_of(value)
    if spec.kind != "tensor":
        return value
    if isinstance(value, list):
        try:
            value = np.array(value, spec.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise RuntimeError(f"input {spec.name!r}: cannot make a tensor of this list: {error}") from None
    if not isinstance(value, np.ndarray):
        raise RuntimeError(f"input {spec.name!r}: expected a NumPy array or a list, but got {type(value)}")
    if spec.dtype is not None and value.dtype != spec.dtype:
        try:
            actual = tensor_type(value.dtype)
        except TypeError as error:
            raise RuntimeError(f"input {spec.name!r}: {error}") from None
        if actual != (expected := tensor_type(spec.dtype)):
            raise InvalidArgument.of(
                f"Unexpected input data type. Actual: ({actual}) , expected: ({expected}) for {spec.name!r}"
            )
    # ONNX Runtime does not check the rank of a scalar.
    return value.reshape(()) if spec.shape == () and value.size == 1 else value
