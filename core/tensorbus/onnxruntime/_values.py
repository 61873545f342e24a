"""`OrtValue`. All values lie in the host's memory; the core copies them to and from devices."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, DType
from tensorbus.onnxruntime._descriptions import element_type, tensor_type
from tensorbus.onnxruntime._errors import NamesWhatItLacks, lacking


class OrtValue(NamesWhatItLacks):
    """A tensor, a sequence or nothing. A tensor shares the memory of the array that it was made from."""

    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        require_host(device_type)
        if not isinstance(numpy_obj, np.ndarray) or numpy_obj.dtype.kind in "OSU":
            raise RuntimeError("an OrtValue can be made only from a NumPy array of numbers")
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(numpy_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        require_host(device_type)
        return cls(np.zeros(shape, numpy_type(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._content, np.ndarray):
            raise RuntimeError("this OrtValue holds no tensor")
        return self._content.view()

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._content:
            return f"seq({tensor_type(self._content[0].dtype)})"
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int:
        return int(element_type(self.numpy().dtype))

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data if self.numpy().size else 0

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(x, np.ndarray) for x in self._content)

    def update_inplace(self, data: Array | OrtValue) -> None:
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"expected an array or an OrtValue, but got {type(data).__name__}")
        new, own = np.asarray(data), self.numpy()
        if (new.size, new.dtype) != (own.size, own.dtype):
            raise RuntimeError(
                f"expected {own.size} values of {own.dtype}, but got {new.size} of {new.dtype}"
            )
        own[...] = new.reshape(own.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


def content_of(value: OrtValue) -> Any:
    return value._content


def require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"{lacking(f'values in {device_type!r} memory')}: use 'cpu'")


def numpy_type(given: Any) -> DType:
    """The dtype for a NumPy type, or for ONNX's number of an element type."""
    return ir.DataType(given).numpy() if isinstance(given, int) else np.dtype(given)


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """An array over the caller's own memory."""
    dtype, dims = numpy_type(element_type), tuple(map(int, shape))
    if dtype.kind in "OSU" or min(dims, default=0) < 0:
        raise RuntimeError(f"cannot bind a buffer of {dtype} with the shape {list(dims)}")
    if 0 in dims:
        return np.empty(dims, dtype)
    if not address:
        raise RuntimeError("cannot bind a null pointer")
    memory = (ctypes.c_byte * (math.prod(dims) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(dims)
