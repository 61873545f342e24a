"""The matrix products that a node amounts to, for cost models."""

from __future__ import annotations

import math
from typing import NamedTuple

import onnx_ir as ir

from tensorbus._contract import Binding
from tensorbus._graph import attributes, op_name

_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
_RECURRENT = ("RNN", "GRU", "LSTM")
_PRODUCTS = (*_CONVOLUTIONS, *_RECURRENT, "MatMul", "Gemm", "MatMulInteger", "QLinearMatMul", "Einsum")


class MatrixProduct(NamedTuple):
    """The dimensions of the matrix multiplications that a node amounts to, for a simulator's cost model.

    The node does `repeats` products of a [rows, taps x depth] matrix by a [taps x depth, columns] one.

    Attributes:
        repeats: a convolution's groups, the size of a batch of right operands, or a recurrent layer's steps.
        rows: the rows of the result. A convolution has one for each output position in the batch.
        depth: the length of the summed axis. For a convolution, the input channels of one group.
        columns: the columns of the result. For a convolution, the output channels of one group.
        taps: the number of positions in a convolution's window.
        overlap: in how many of a convolution's windows an input element lies, on average.
    """

    repeats: int
    rows: int
    depth: int
    columns: int
    taps: int = 1
    overlap: float = 1.0

    @property
    def multiplications(self) -> int:
        """The number of multiply-adds in all the products."""
        return self.repeats * self.rows * self.depth * self.taps * self.columns

    @classmethod
    def of(cls, node: ir.Node, binding: Binding) -> MatrixProduct | None:
        """The products of a convolution, matrix product, Einsum or recurrent node, or None for any other."""
        name, given = op_name(node), attributes(node)
        if name not in _PRODUCTS or len(node.inputs) < 2:
            return None
        first, second = node.inputs[0], node.inputs[3 if name.startswith("QLinear") else 1]
        assert first is not None and second is not None
        left, right = binding.shape(first), binding.shape(second)
        if name in _RECURRENT:
            steps, batch = left[1::-1] if given.get("layout") else left[:2]
            recurrence = node.inputs[2]  # the attribute hidden_size is optional
            assert recurrence is not None
            return cls(steps * right[0], batch, left[2] + binding.shape(recurrence)[2], right[1])
        result = binding.shape(node.outputs[0])
        if name in _CONVOLUTIONS:
            groups, taps = given.get("group", 1), math.prod(right[2:])
            if name == "ConvTranspose":
                return cls(groups, left[0] * math.prod(left[2:]), right[0] // groups, right[1] * taps)
            overlap = max(taps / math.prod(given.get("strides") or (1,)), 1)
            return cls(groups, result[0] * math.prod(result[2:]), right[1], right[0] // groups, taps, overlap)
        columns = result[-1] if result and len(right) > 1 else 1
        count = math.prod(result[:-2]) if name != "Einsum" and math.prod(right[:-2]) > 1 else 1
        if name == "Einsum":
            depth = _contracted(given["equation"], left)
        else:
            depth = left[0] if given.get("transA") else left[-1]
        return cls(count, math.prod(result) // max(count * columns, 1), depth, columns)


def _contracted(equation: str, shape: tuple[int, ...]) -> int:
    """The product of the first operand's dimensions that an Einsum sums over."""
    terms, arrow, kept = equation.replace(" ", "").partition("->")
    before, _, after = terms.split(",")[0].partition("...")
    sizes = dict(zip(before, shape, strict=False)) | dict(zip(after[::-1], shape[::-1], strict=False))
    return math.prod(
        size for axis, size in sizes.items() if (axis not in kept if arrow else terms.count(axis) > 1)
    )
