"""Products whose weights are packed into 2 to 8 bits, in blocks that each have a scale."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from tensorbus._graph import ACCURACY_LEVEL, Array, constant, info, release_pages, to_tensor
from tensorbus._ops.definition import Builder, Upgrade
from tensorbus._ops.dtypes import FLOAT32, FLOATS, INT64
from tensorbus._ops.nn.common import inputs_of
from tensorbus._ops.nn.lowering import Lowering, settings
from tensorbus._ops.shapes import check_choice

# What the sixteen codes of bitsandbytes' two formats stand for, as fractions of a block's largest weight.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = (-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0)
_NF4_ABOVE = (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)
NF4 = np.array([*_NF4_BELOW, *_NF4_ABOVE], FLOAT32)
"""NormalFloat4: sixteen quantiles of the normal distribution."""
_BNB4_CODES = np.array([[*_FP4, *-_FP4], NF4], FLOAT32)


def fields(data: Array, bits: int) -> Array:
    """Unpack the numbers of `bits` bits along the last axis, low bits first, to a byte each."""
    if bits == 8:
        return data
    wide = data.astype(f"<u{8 // bits}")
    parts = wide & (1 << bits) - 1
    for index in range(1, 8 // bits):
        parts |= (wide << index * (8 - bits)) & ((1 << bits) - 1 << 8 * index)
    return np.ascontiguousarray(parts).view(np.uint8)


def unpack(
    packed: ir.Value, rows: int, count: int, bits: int, what: str, *, transposed: bool = False
) -> ir.Value:
    """A deferred constant that holds the first `count` numbers of each row of a packed one, a byte each."""
    check_choice(bits, (2, 4, 8), "bits")
    data = constant(packed)
    if data is None or data.dtype != np.uint8:
        raise ValueError(f"{what} must be a constant of uint8")
    if not rows or data.size % rows or data.size // rows * 8 < count * bits:
        raise ValueError(f"{what} does not hold {rows} rows of {count} values")

    def unpacked() -> Array:
        matrix = fields(data.reshape(rows, -1), bits)[:, :count]
        release_pages(data)
        return matrix.T if transposed else matrix

    return _computed_when_read(unpacked, data, (count, rows) if transposed else (rows, count))


def middle(bits: int, *shape: int) -> Array:
    """The default zero points, which are the middle of the range of `bits` bits."""
    return np.broadcast_to(np.uint8(1 << (bits - 1)), shape)


def _sizes(given: dict[str, int]) -> tuple[int, int, int]:
    sizes = given["K"], given["N"], given["block_size"]
    if min(sizes) < 1:
        raise ValueError("K, N and block_size must be positive")
    return sizes


def _matmul_n_bits(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    graph = Lowering(builder)
    given = settings(node, {"weight_prepacked": 0}, K=..., N=..., block_size=..., bits=4, accuracy_level=0)
    a, packed, scales, given_zeros, groups, bias = inputs_of(node, 6, 3)
    (depth, width, block_size), bits = _sizes(given), given["bits"]
    blocks = -(-depth // block_size)
    steps = unpack(packed, width, depth, bits, "B", transposed=True)
    assert steps.const_value is not None
    steps.const_value.meta[ACCURACY_LEVEL] = given["accuracy_level"]
    scales = graph.swap_last_axes(graph.reshape(scales, width, blocks))
    fractional = given_zeros is not None and info(given_zeros).dtype in FLOATS
    zeros: Array | ir.Value
    if given_zeros is None:
        zeros = middle(bits, blocks, width)
    elif fractional:
        zeros = graph.swap_last_axes(graph.reshape(given_zeros, width, blocks))
    else:
        zeros = unpack(given_zeros, width, blocks, bits, "zero_points", transposed=True)
    if groups is None and not fractional:
        weights = graph.op("DequantizeLinear", steps, scales, zeros, axis=0, block_size=block_size)
    else:  # as HQQ and GPTQ write them, which DequantizeLinear cannot say
        rows = (
            np.arange(depth, dtype=INT64) // block_size
            if groups is None
            else graph.slice(groups, 0, 0, depth)
        )
        factors, offsets = (graph.op("Gather", table, rows) for table in (scales, zeros))
        centred = graph.op("Sub", *(graph.op("CastLike", x, scales) for x in (steps, offsets)))
        weights = graph.op("Mul", centred, factors)
    return graph.plus(graph.op("MatMul", a, weights), bias)


def _computed_when_read(compute: Callable[[], Array], like: Array, shape: tuple[int, int]) -> ir.Value:
    """A constant that takes memory only while a device packs it."""
    dtype = ir.DataType.from_numpy(like.dtype)
    return ir.Value(const_value=ir.LazyTensor(lambda: to_tensor(compute()), dtype, ir.Shape(shape)))


def _matmul_bnb4(builder: Builder, node: ir.Node, opset: int) -> ir.Value:
    given = settings(node, {"transB": 1}, K=..., N=..., block_size=..., quant_type=..., training_mode=0)
    check_choice(given["quant_type"], (0, 1), "quant_type")
    a, packed, largest = inputs_of(node, 3, 3)
    (depth, width, block_size), scales = _sizes(given), constant(largest)
    data, count = constant(packed), depth * width
    if data is None or data.dtype != np.uint8 or scales is None or scales.dtype not in FLOATS:
        raise ValueError("B must be a constant of uint8, and absmax one of floats")
    if 2 * data.size < count or scales.size * block_size < count:
        raise ValueError(f"B and absmax do not hold {width} rows of {depth} values")

    def weights() -> Array:
        codes = np.stack([data >> 4, data & 15], axis=-1).ravel()[:count]
        values = _BNB4_CODES[given["quant_type"]][codes]
        values *= scales.ravel()[: -(-count // block_size)].repeat(min(block_size, count))[:count]
        return np.asarray(values.astype(scales.dtype, copy=False).reshape(width, depth).T)

    return builder.op("MatMul", a, _computed_when_read(weights, scales, (depth, width)))


LOWERINGS: dict[str, Upgrade] = {"MatMulNBits": _matmul_n_bits, "MatMulBnb4": _matmul_bnb4}
