"""OpenVINO's element types, and the reading of constants from a `.bin` file."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from tensorbus._frontends.openvino.document import Layer
from tensorbus._frontends.weights import cut, tensor_over
from tensorbus._graph import Array
from tensorbus._ops.nn.microsoft.packed_weights import NF4

_T = ir.DataType
_TYPES = {
    "f64": _T.DOUBLE,
    "f32": _T.FLOAT,
    "f16": _T.FLOAT16,
    "bf16": _T.BFLOAT16,
    "f8e4m3": _T.FLOAT8E4M3FN,
    "f8e5m2": _T.FLOAT8E5M2,
    "f8e8m0": _T.FLOAT8E8M0,
    "f4e2m1": _T.FLOAT4E2M1,
    "boolean": _T.BOOL,
    "bool": _T.BOOL,
    **{f"i{bits}": ir.DataType[f"INT{bits}"] for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": ir.DataType[f"UINT{bits}"] for bits in (2, 4, 8, 16, 32, 64)},
}


def find_type(name: str) -> ir.DataType | None:
    """The type for either spelling, `f32` or `FP32`."""
    return _TYPES.get(name.lower().replace("fp", "f"))


def element_type(name: str) -> ir.DataType:
    found = find_type(name)
    if found is None:
        raise ValueError(f"the element type {name!r} is not supported")
    return found


def computed_as(dtype: ir.DataType) -> ir.DataType:
    """The type to compute in, which is float32 for half precision, as in OpenVINO on a CPU."""
    return _T.FLOAT if dtype in (_T.FLOAT16, _T.BFLOAT16) else dtype


def stored_tensor(layer: Layer, weights: Array, file: str) -> ir.TensorProtocol:
    """The tensor of a Const layer, as a view of `weights`. Its bytes are not read yet."""
    dims = layer.shape("shape")
    if dims is None or None in dims:
        raise ValueError(f"expected a static shape, but got {layer.text('shape')!r}")
    shape = [dim or 0 for dim in dims]
    size = layer.integer("size") if all(shape) else 0  # OpenVINO writes a byte even for no elements
    data = cut(weights, layer.integer("offset"), size, layer.name, file)
    name = layer.text("element_type")
    if name == "nf4":
        codes = tensor_over(data, _T.UINT4, shape, layer.name)
        return ir.LazyTensor(
            lambda: ir.Tensor(NF4[codes.numpy().astype(np.uint8)]), _T.FLOAT, ir.Shape(shape)
        )
    if name in ("u1", "bin"):
        count = math.prod(shape)
        packed = tensor_over(data, _T.UINT8, [(count + 7) // 8], layer.name)
        return ir.LazyTensor(
            lambda: ir.Tensor(np.unpackbits(packed.numpy(), count=count).reshape(shape)),
            _T.UINT8,
            ir.Shape(shape),
        )
    if name in ("u3", "u6"):
        bits, count = int(name[1]), math.prod(shape)
        stream = tensor_over(data[: (count * bits + 7) // 8], _T.UINT8, [(count * bits + 7) // 8], layer.name)
        return ir.LazyTensor(
            lambda: ir.Tensor(_fields(stream.numpy(), bits, count).reshape(shape)), _T.UINT8, ir.Shape(shape)
        )
    return tensor_over(data, element_type(name), shape, layer.name)


def _fields(stream: Array, bits: int, count: int) -> Array:
    """Unpack `count` numbers of `bits` bits each from a stream of bytes, low bits first."""
    digits = np.unpackbits(stream, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(digits, axis=1, bitorder="little")
