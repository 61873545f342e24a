"""Matrix products."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from tensorbus._graph import Array, Shape, TensorInfo, attributes, info
from tensorbus._ops.definition import Builder, Operator
from tensorbus._ops.dtypes import NUMBERS, widen
from tensorbus._ops.nn.common import inputs_of, shared_type
from tensorbus._ops.nn.lowering import Lowering
from tensorbus._ops.shapes import broadcast, check_broadcasts_to, check_rank, same_dim


def matmul_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    """The shape of `a @ b` by NumPy's rules, or None if a rank is unknown."""
    if a is None or b is None:
        return None
    if not a or not b:
        raise ValueError("a scalar is not a matrix")
    same_dim(a[-1], b[-2] if len(b) > 1 else b[0], "the inner dimensions")
    if len(b) <= 2:
        return a[:-1] + b[1:]
    return (*(broadcast(a[:-2], b[:-2]) or ()), *a[-2:-1], b[-1])


def multiply(a: Array, b: Array) -> Array:
    """`a @ b`, as one call of BLAS where `b` is a single matrix."""
    if a.ndim > 2 and b.ndim == 2:
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def _infer_matmul(a: TensorInfo, b: TensorInfo) -> TensorInfo:
    return TensorInfo(shared_type(a, b, types=NUMBERS), matmul_shape(a.shape, b.shape))


def _matmul(a: Array, b: Array) -> Array:
    return multiply(widen(a), widen(b)).astype(a.dtype, copy=False)


def _infer_gemm(
    a: TensorInfo, b: TensorInfo, c: TensorInfo | None = None, *, transA: int = 0, transB: int = 0, **_: float
) -> TensorInfo:
    rows, left = check_rank(a, 2, "A")[:: -1 if transA else 1]
    right, columns = check_rank(b, 2, "B")[:: -1 if transB else 1]
    same_dim(left, right, "the inner dimensions")
    if c is not None:
        check_broadcasts_to(c.shape, (rows, columns), "C")
    return TensorInfo(shared_type(a, b, c, types=NUMBERS), (rows, columns))


def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    result = multiply(widen(a.T if transA else a), widen(b.T if transB else b))
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result = result + (widen(c) if beta == 1 else widen(c) * beta)
    return result.astype(a.dtype, copy=False)


def _upgrade_gemm(builder: Builder, node: ir.Node, opset: int) -> ir.Value | None:
    """Lower a Gemm whose A is no matrix, as opset 29 allows, to MatMul. The canonical A is a matrix."""
    (a, b, c), given = inputs_of(node, 3), attributes(node)
    if opset < 29 or info(a).rank == 2:
        return None
    graph = Lowering(builder)
    a = graph.swap_last_axes(a) if given.get("transA") else a
    b = graph.swap_last_axes(b) if given.get("transB") else b
    result = graph.scaled(graph.op("MatMul", a, b), given.get("alpha", 1.0))
    beta = given.get("beta", 1.0)
    return result if c is None or beta == 0 else graph.op("Add", result, graph.scaled(c, beta))


OPERATORS = [
    Operator("MatMul", _infer_matmul, _matmul),
    Operator("Gemm", _infer_gemm, _gemm, upgrade=_upgrade_gemm),
]
