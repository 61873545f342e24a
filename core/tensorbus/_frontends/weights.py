"""Makes tensors that are views of a file's bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from tensorbus._graph import Array, format_shape
from tensorbus.errors import ModelError


def stored_size(dtype: ir.DataType, shape: Sequence[int]) -> int:
    """The bytes that a tensor takes in a file, where narrow types are packed."""
    return (math.prod(shape) * dtype.bitwidth + 7) // 8


def cut(data: Array, offset: int, size: int, name: str, file: str) -> Array:
    """The bytes of tensor `name`, checked against the file's size."""
    if offset < 0 or size < 0 or offset + size > data.size:
        raise ModelError(
            f"tensor {name!r} expects bytes {offset} to {offset + size} of {file}, which has {data.size}. "
            "The file is cut short, or belongs to another model."
        )
    return data[offset : offset + size]


def tensor_over(data: Array, dtype: ir.DataType, shape: Sequence[int], name: str) -> ir.TensorProtocol:
    """A tensor that is a view of `data`, which is not read yet. Packed types are unpacked on each use."""
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {name!r} has a negative dimension: {format_shape(shape)}")
    if data.size != stored_size(dtype, shape):
        raise ModelError(
            f"tensor {name!r} of {dtype.numpy().name} {format_shape(shape)} "
            f"needs {stored_size(dtype, shape)} bytes, but has {data.size}"
        )
    if dtype.bitwidth >= 8:
        return ir.Tensor(data.view(dtype.numpy()).reshape(shape), name=name)

    def unpack() -> ir.TensorProtocol:
        return ir.serde.deserialize_tensor(
            onnx.TensorProto(data_type=dtype, dims=shape, raw_data=data.tobytes())
        )

    return ir.LazyTensor(unpack, dtype, ir.Shape(shape), name=name)
