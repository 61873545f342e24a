"""Recognises block-quantised weights: small integers, with a scale for each block of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tensorbus._graph.info import Array
from tensorbus._graph.mapped import release_pages
from tensorbus._graph.nodes import attributes, info, op_name, to_array

RECIPE = "tensorbus.recipe"
"""In the `meta` of a constant that is computed when read: the operator's name, and its input tensors."""

ACCURACY_LEVEL = "tensorbus.accuracy_level"
"""In the `meta` of the integers of a MatMulNBits: its attribute of that name."""

_Tensor = ir.TensorProtocol
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


@dataclass(frozen=True)
class BlockWeights:
    """A constant matrix whose elements are `(integer - zero) * scale`, with integers of at most 8 bits.

    Each of its `lines` is cut into blocks of `block` elements, which share a scale and a whole zero point.
    """

    lines: int
    length: int
    block: int
    _integers: _Tensor
    _scales: _Tensor
    _zeros: _Tensor | None
    _lines_last: bool
    _parameter_shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, value: ir.Value | None, axis: int) -> BlockWeights | None:
        """The value as block-quantised weights whose lines run along `axis`, or None if it is not.

        It may come from DequantizeLinear, or be a constant that the file spells with Cast, Sub, Mul and
        Reshape. Either may be transposed.
        """
        if value is None or info(value).rank != 2 or not info(value).is_static or not info(value).size:
            return None
        node = value.producer()
        if node is None:
            return None if value.const_value is None else _of_recipe(value.const_value, axis)
        if op_name(node) == "Transpose":
            return cls.of(node.inputs[0], attributes(node).get("perm", (1, 0))[axis] % 2)
        return _of_dequantizer(node, axis) if op_name(node) == "DequantizeLinear" else None

    @property
    def allows_int8_activations(self) -> bool:
        """Whether the model lets a matrix product quantise its activations to int8, block by block."""
        return bool(self._integers.meta.get(ACCURACY_LEVEL) == 4)

    def read(self) -> tuple[Array, Array, Array]:
        """Copies of the integers as bytes, [lines, length], and of scales and zeros, [lines, blocks]."""
        integers, scales = to_array(self._integers), to_array(self._scales)
        zeros = np.zeros(1, np.uint8) if self._zeros is None else to_array(self._zeros)
        byte = np.int8 if self._integers.dtype.is_signed() else np.uint8
        matrix = integers.reshape(self.length, -1).T if self._lines_last else integers.reshape(self.lines, -1)
        results = [np.array(matrix, byte, order="C")]
        for array, shape, dtype in zip(
            (scales, zeros), self._parameter_shapes, (np.float32, byte), strict=True
        ):
            table = array.reshape(shape).T if self._lines_last else array.reshape(shape)
            results.append(np.broadcast_to(table.astype(dtype), (self.lines, self.length // self.block)))
        for array in (integers, scales, zeros):
            release_pages(array)
        return results[0], results[1], results[2]


def _is_narrow(tensor: _Tensor) -> bool:
    return tensor.dtype.is_integer() and tensor.dtype.bitwidth <= 8


def _of_dequantizer(node: ir.Node, axis: int) -> BlockWeights | None:
    """The weights of a DequantizeLinear whose inputs are all constant."""
    tensors = [value.const_value for value in node.inputs if value is not None]
    integers, scales, zeros = [*tensors, None][:3]
    if integers is None or scales is None or any(tensor is None for tensor in tensors):
        return None
    sizes, given = info(node.outputs[0]).static_shape, attributes(node)
    length, lines, along = sizes[axis], sizes[1 - axis], given.get("axis", 1) % 2 == axis
    block = min(given.get("block_size") or length, length)
    if scales.size == 1:
        block, shape = length, (1, 1)
    elif along == bool(given.get("block_size")) and length % block == 0:
        shape = (lines, length // block) if axis else (length // block, lines)
    else:
        return None
    if not _is_narrow(integers):
        return None
    shapes = (shape, (1, 1) if zeros is None else shape)
    return BlockWeights(lines, length, block, integers, scales, zeros, not axis, shapes)


def _operands(tensor: _Tensor, operator: str) -> list[_Tensor]:
    """What a deferred constant is computed from, if that is by this operator."""
    name, tensors = tensor.meta.get(RECIPE, ("", ()))
    return list(tensors) if name == operator else []


def _of_recipe(tensor: _Tensor, axis: int) -> BlockWeights | None:
    """The weights of a deferred constant that computes `(Cast(integers) - zeros) * scales`."""
    sizes = tensor.shape.numpy()
    length, lines = sizes[axis], sizes[1 - axis]
    while found := _operands(tensor, "Transpose") or _operands(tensor, "Cast"):
        if found[0].dtype not in _FLOATS:
            return None
        tensor, axis = found[0], 1 - axis if _operands(tensor, "Transpose") else axis
    tensor = (_operands(tensor, "Reshape") or [tensor])[0]
    if not (factors := _operands(tensor, "Mul")):
        return None
    stored = tensor.shape.numpy()
    scales, centred = sorted(factors, key=lambda factor: factor.size)
    widened, zeros = _operands(centred, "Sub") or (centred, None)
    integers = (_operands(widened, "Cast") or [widened])[0]
    if len(stored) not in (2, 3) or stored[0 if axis else -1] != lines or integers.size != math.prod(stored):
        return None
    if not _is_narrow(integers) or not (zeros is None or _could_hold(integers, to_array(zeros))):
        return None
    within = len(stored) - 2 + axis  # the axis that runs inside one block
    shapes = []
    for parameter in (scales, zeros):
        dims = [*[1] * len(stored), *(() if parameter is None else parameter.shape.numpy())][-len(stored) :]
        if dims.pop(within) != 1:
            return None
        shapes.append(tuple(dims) if len(dims) == 2 else (dims[0], 1) if axis else (1, dims[0]))
    return BlockWeights(lines, length, stored[within], integers, scales, zeros, not axis, tuple(shapes))


def _could_hold(integers: _Tensor, zeros: Array) -> bool:
    """Whether the zero points are whole numbers that fit a byte of the integers' signedness."""
    with np.errstate(all="ignore"):
        return np.array_equal(zeros.astype(np.int8 if integers.dtype.is_signed() else np.uint8), zeros)
