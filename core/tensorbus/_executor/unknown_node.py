"""The executor of an unknown node: one whose shapes depend on the values that reach it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import onnx_ir as ir

from tensorbus._executor.call_node import CallNode, is_tensor
from tensorbus._graph import TensorInfo
from tensorbus._placement import Flow


class UnknownNode(CallNode):
    """Runs one node alone, so that the stages after it are known again.

    A node such as Range is bound for each value of the inputs that decide its shapes. One such as NonZero
    sizes its outputs itself, so only their type is checked here. The next stage checks their rank.
    """

    prefix = "node"

    @staticmethod
    def results(flow: Flow, nodes: Sequence[ir.Node], graph_outputs: Container[ir.Value]) -> list[ir.Value]:
        return [value for node in nodes for value in node.outputs]

    def accepts(self, tensor: Any, expected: TensorInfo) -> bool:
        if expected.is_static or expected.kind != "tensor" or expected.dtype is None or not is_tensor(tensor):
            return super().accepts(tensor, expected)
        return bool(tensor.dtype == expected.dtype)
