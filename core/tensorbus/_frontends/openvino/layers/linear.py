"""Converters for matrix products and attention."""

from __future__ import annotations

import numpy as np
from onnx_ir import Value

from tensorbus._frontends.openvino.builder import BOOL, LayerBuilder
from tensorbus._frontends.openvino.layers.table import converts
from tensorbus._frontends.openvino.values import dims, dtype, is_float, rank, stored


def _swap_last(b: LayerBuilder, x: Value) -> Value:
    count = rank(x)
    return x if count < 2 else b.transpose(x, [*range(count - 2), count - 1, count - 2])


@converts("MatMul")
def _matmul(b: LayerBuilder, x: Value, y: Value) -> Value:
    swaps_x, swaps_y = b.layer.flag("transpose_a"), b.layer.flag("transpose_b")
    if len(dims(x)) == len(dims(y)) == 2 and is_float(x):
        width = dims(y)[not swaps_y]
        if bias := b.absorb("add", lambda shape: shape in ((width,), (1, width))):
            return b.op("Gemm", x, y, b.op("Reshape", bias, [-1]), transA=int(swaps_x), transB=int(swaps_y))
    x = _swap_last(b, x) if swaps_x else x
    y = _swap_last(b, y) if swaps_y else y
    product = b.op("MatMul", x, y)
    # The converter pads a bias with ones up to the product's rank; kernels look for a vector.
    count = len(b.layer.outputs[0].dims)
    bias = b.absorb("add", lambda shape: 1 < len(shape) <= count and set(shape[:-1]) == {1})
    return product if bias is None else b.op("Add", product, b.op("Reshape", bias, [-1]))


@converts("Einsum")
def _einsum(b: LayerBuilder, *inputs: Value) -> Value:
    return b.op("Einsum", *inputs, equation=b.layer.data["equation"].replace(" ", ""))


@converts("ScaledDotProductAttention")
def _attention(
    b: LayerBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: Value | None = None,
    sink: Value | None = None,
) -> Value:
    if scale is None:
        scale = b.op(
            "Reciprocal", b.op("Sqrt", b.cast(b.op("Gather", b.op("Shape", query), -1), dtype(query)))
        )
    scores = b.op("Mul", b.op("MatMul", query, _swap_last(b, key)), b.scalar(scale))
    if b.layer.flag("causal"):
        rows = b.op("Unsqueeze", b.count_to(b.extent(query, -2)), [1])
        mask = b.op("GreaterOrEqual", rows, b.count_to(b.extent(key, -2)))
    if mask is not None and mask.dtype == BOOL:
        # Not minus infinity, which would make NaN of a row that is all padding.
        lowest = np.array(np.finfo(dtype(query).numpy()).min)
        scores = b.op("Add", scores, b.op("Where", mask, np.zeros_like(lowest), lowest))
    elif mask is not None and (dims(mask) or not stored(mask)):
        scores = b.op("Add", scores, mask)
    if sink is None:
        return b.op("MatMul", b.op("Softmax", scores, axis=-1), value)
    column = b.op("Expand", sink, b.join(b.op("Shape", scores, end=-1), [1]))
    weights = b.op("Softmax", b.op("Concat", scores, column, axis=-1), axis=-1)
    return b.op("MatMul", b.op("Slice", weights, [0], [-1], [-1]), value)
