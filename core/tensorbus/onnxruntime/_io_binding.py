"""Inputs and outputs that are bound before a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorbus._graph import Array
from tensorbus.onnxruntime._errors import NamesWhatItLacks
from tensorbus.onnxruntime._values import OrtValue, array_at, content_of, require_host


class IOBinding(NamesWhatItLacks):
    """A session's bound inputs and outputs. Inputs are read at each run, and buffers written in place."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._input_names = {
            each.name for each in (*session._inputs_meta, *session._overridable_initializers)
        }
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, Array | None] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}")
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self.bind_ortvalue_input(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(None))
            return
        if element_type is None or shape is None:
            raise ValueError("an output's buffer needs `element_type` and `shape`")
        require_host(device_type)
        self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        self._buffers[name] = ortvalue.numpy() if ortvalue.is_tensor() else None

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were first bound."""
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = map(content_of, self._outputs.values())
        return [each.copy() if isinstance(each, np.ndarray) else each for each in contents]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing, since no copy is ever under way between runs."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: Callable[[list[str], dict[str, OrtValue]], list[Any]]) -> None:
        if not self._outputs:
            raise ValueError("no output is bound")
        results = dict(zip(self._outputs, run(list(self._outputs), self._inputs), strict=True))
        for name, result in results.items():
            buffer = self._buffers[name]
            if buffer is None:
                self._outputs[name] = OrtValue(result)
            elif (buffer.shape, buffer.dtype) != (result.shape, result.dtype):
                raise ValueError(
                    f"output {name!r} is {result.dtype} {list(result.shape)}, "
                    f"but its buffer is {buffer.dtype} {list(buffer.shape)}"
                )
            else:
                buffer[...] = result
